//! The calls that synthetic transactions make, as `callTracer` and as `trace_block` report them, each with its habits.

use alloy_primitives::{Address, U256, hex};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::chain::{Block, Receipt, Transaction};

const ECRECOVER: Address = Address::with_last_byte(1);
const INTRINSIC_GAS: u64 = 21_000;
const DEEPEST: usize = 3;

struct Call {
    opcode: &'static str,
    from: Address,
    to: Address,
    value: U256,
    gas: u64,
    gas_used: u64,
    input: String,
    output: String,
    failure: Option<Failure>,
    calls: Vec<Self>,
}

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    Revert,
    OutOfGas,
}

/// The answer to `debug_traceBlockByNumber`.
pub(super) fn nested(block: &Block) -> Value {
    let transactions = block.transactions.iter().zip(&block.receipts);
    transactions
        .map(|(tx, receipt)| json!({"txHash": word(tx.hash), "result": Call::of(tx, receipt).nested()}))
        .collect()
}

/// The answer to `trace_block`.
pub(super) fn flat(block: &Block) -> Value {
    let mut items = Vec::new();
    for (position, (tx, receipt)) in block.transactions.iter().zip(&block.receipts).enumerate() {
        let (root, first) = (Call::of(tx, receipt), items.len());
        let (gas, gas_used) = (root.gas - INTRINSIC_GAS, root.gas_used - INTRINSIC_GAS);
        Call { gas, gas_used, ..root }.flatten(&[], &mut items);
        for item in &mut items[first..] {
            (item["transactionHash"], item["transactionPosition"]) = (word(tx.hash), position.into());
        }
    }
    let reward = json!({"author": word(block.header.miner), "rewardType": "block", "value": "0x1bc16d674ec80000"});
    items.push(json!({"type": "reward", "action": reward, "result": null, "subtraces": 0, "traceAddress": []}));
    for item in &mut items {
        (item["blockHash"], item["blockNumber"]) = (word(block.hash), block.header.number.into());
    }
    items.into()
}

fn word(value: impl std::fmt::LowerHex) -> Value {
    format!("{value:#x}").into()
}

impl Call {
    fn of(tx: &Transaction, receipt: &Receipt) -> Self {
        let mut root = Self {
            opcode: if tx.to.is_some() { "CALL" } else { "CREATE" },
            from: tx.from,
            to: tx.to.or(receipt.contract_address).unwrap_or_default(),
            value: tx.value,
            gas: tx.gas_limit,
            gas_used: receipt.gas_used.unwrap_or(tx.gas_limit),
            input: hex::encode_prefixed(&tx.input),
            output: "0x".into(),
            failure: (receipt.status == Some(false)).then_some(Failure::Revert),
            calls: Vec::new(),
        };
        if !tx.input.is_empty() {
            root.make_calls(&mut Rng::with_seed(U256::from_be_bytes(tx.hash.0).wrapping_to()), 1);
        }
        root
    }

    fn make_calls(&mut self, rng: &mut Rng, depth: usize) {
        for _ in 0..rng.usize(..=DEEPEST + 1 - depth) {
            let (other, amount) = (Address::repeat_byte(rng.u8(1..)), U256::from(rng.u64(..1000)));
            let (opcode, to, value) = match rng.u8(..12) {
                0 => ("STATICCALL", ECRECOVER, U256::ZERO),
                1 | 2 => ("STATICCALL", other, U256::ZERO),
                3 | 4 => ("DELEGATECALL", other, self.value),
                5 => ("CREATE2", other, amount),
                6 => ("SELFDESTRUCT", other, amount),
                _ => ("CALL", other, amount),
            };
            let (from, calls) = (self.to, Vec::new());
            if opcode == "SELFDESTRUCT" {
                let (input, output) = ("0x".into(), "0x".into());
                let last = Self { opcode, from, to, value, gas: 0, gas_used: 0, input, output, failure: None, calls };
                return self.calls.push(last);
            }
            let failure = [Failure::Revert, Failure::OutOfGas].get(rng.usize(..12)).copied();
            let (gas, is_halted) = (self.gas / 2, failure == Some(Failure::OutOfGas));
            let [input, output] = [36, if is_halted { 0 } else { rng.usize(..2) * 32 }]
                .map(|length| hex::encode_prefixed(vec![rng.u8(..); length]));
            let gas_used = if is_halted { gas } else { gas / 3 };
            let mut call = Self { opcode, from, to, value, gas, gas_used, input, output, failure, calls };
            if to != ECRECOVER {
                call.make_calls(rng, depth + 1);
            }
            self.calls.push(call);
        }
    }

    fn nested(&self) -> Value {
        let error = |failure| if failure == Failure::Revert { "execution reverted" } else { "out of gas" };
        let members = [
            ("type", Some(self.opcode.into())),
            ("from", Some(word(self.from))),
            ("to", Some(word(self.to))),
            ("value", (self.opcode != "STATICCALL").then(|| word(self.value))),
            ("gas", Some(word(self.gas))),
            ("gasUsed", Some(word(self.gas_used))),
            ("input", Some(self.input.as_str().into())),
            ("output", (self.output != "0x").then(|| self.output.as_str().into())),
            ("error", self.failure.map(|failure| error(failure).into())),
            ("calls", (!self.calls.is_empty()).then(|| self.calls.iter().map(Self::nested).collect())),
        ];
        members.into_iter().filter_map(|(key, value): (_, Option<Value>)| Some((key, value?))).collect()
    }

    fn flatten(&self, path: &[usize], items: &mut Vec<Value>) {
        let Self { input, output, .. } = self;
        let [from, to, value] = [word(self.from), word(self.to), word(self.value)];
        let (gas, gas_used, call_type) = (word(self.gas), word(self.gas_used), self.opcode.to_lowercase());
        let (kind, action, result) = match self.opcode {
            "SELFDESTRUCT" => ("suicide", json!({"address": from, "refundAddress": to, "balance": value}), Value::Null),
            "CREATE" | "CREATE2" => (
                "create",
                json!({"from": from, "value": value, "gas": gas, "init": input}),
                json!({"address": to, "gasUsed": gas_used, "code": output}),
            ),
            _ => (
                "call",
                json!({"callType": call_type, "from": from, "to": to, "value": value, "gas": gas, "input": input}),
                json!({"gasUsed": gas_used, "output": output}),
            ),
        };
        let calls = || self.calls.iter().filter(|call| call.to != ECRECOVER);
        let mut item = json!({"type": kind, "action": action, "result": result, "subtraces": calls().count(), "traceAddress": path});
        match self.failure {
            Some(Failure::Revert) => item["error"] = "Reverted".into(),
            Some(Failure::OutOfGas) => (item["error"], item["result"]) = ("Out of gas".into(), Value::Null),
            None => {}
        }
        items.push(item);
        calls().enumerate().for_each(|(position, call)| call.flatten(&[path, &[position]].concat(), items));
    }
}
