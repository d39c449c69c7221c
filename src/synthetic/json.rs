//! Blocks and receipts in geth's JSON.

use std::fmt::{LowerHex, Write};

use alloy_primitives::hex;

use crate::{
    chain::{Block, Log, Transaction, TransactionType},
    dataset::json::{access_list, authorization_list},
};

/// Writes an object's members. Those without a value are left out.
struct Object<'a>(&'a mut String);

impl Object<'_> {
    fn write(out: &mut String, members: impl FnOnce(&mut Object<'_>)) {
        out.push('{');
        members(&mut Object(out));
        out.push('}');
    }

    fn key(&mut self, key: &str) -> &mut String {
        let separator = if self.0.ends_with('{') { "" } else { "," };
        self.0.extend([separator, "\"", key, "\":"]);
        self.0
    }

    fn raw(&mut self, key: &str, json: &str) -> &mut Self {
        self.key(key).push_str(json);
        self
    }

    fn hex(&mut self, key: &str, value: impl LowerHex) -> &mut Self {
        quoted(self.key(key), value);
        self
    }

    fn maybe(&mut self, key: &str, value: Option<impl LowerHex>) -> &mut Self {
        match value {
            Some(value) => self.hex(key, value),
            None => self,
        }
    }

    fn or_null(&mut self, key: &str, value: Option<impl LowerHex>) -> &mut Self {
        match value {
            Some(value) => self.hex(key, value),
            None => self.raw(key, "null"),
        }
    }

    fn bytes(&mut self, key: &str, bytes: &[u8]) -> &mut Self {
        self.key(key).extend(["\"0x", &hex::encode(bytes), "\""]);
        self
    }

    /// What a transaction, its receipt and its logs all repeat.
    fn place(&mut self, block: &Block, index: usize) -> &mut Self {
        self.hex("blockHash", block.hash).hex("blockNumber", block.header.number).hex("transactionIndex", index)
    }
}

fn quoted(out: &mut String, value: impl LowerHex) {
    write!(out, "\"{value:#x}\"").expect("a String takes any text");
}

fn array<T>(out: &mut String, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut String, T)) {
    out.push('[');
    for (position, item) in items.into_iter().enumerate() {
        out.push_str(if position > 0 { "," } else { "" });
        write(out, item);
    }
    out.push(']');
}

/// With whole transactions, or only their hashes.
pub fn block(block: &Block, is_full: bool, out: &mut String) {
    let header = &block.header;
    Object::write(out, |object| {
        object
            .hex("hash", block.hash)
            .hex("parentHash", header.parent_hash)
            .hex("sha3Uncles", header.uncles_hash)
            .hex("miner", header.miner)
            .hex("stateRoot", header.state_root)
            .hex("transactionsRoot", header.transactions_root)
            .hex("receiptsRoot", header.receipts_root)
            .hex("logsBloom", header.logs_bloom)
            .hex("difficulty", header.difficulty)
            .hex("number", header.number)
            .hex("gasLimit", header.gas_limit)
            .hex("gasUsed", header.gas_used)
            .hex("timestamp", header.timestamp)
            .bytes("extraData", &header.extra_data)
            .maybe("mixHash", header.mix_hash)
            .maybe("nonce", header.nonce)
            .maybe("baseFeePerGas", header.base_fee_per_gas)
            .maybe("withdrawalsRoot", header.withdrawals_root)
            .maybe("blobGasUsed", header.blob_gas_used)
            .maybe("excessBlobGas", header.excess_blob_gas)
            .maybe("parentBeaconBlockRoot", header.parent_beacon_block_root)
            .maybe("requestsHash", header.requests_hash)
            .maybe("blockAccessListHash", header.block_access_list_hash)
            .maybe("slotNumber", header.slot_number)
            .maybe("size", block.size);
        array(object.key("uncles"), &block.uncles, quoted);
        array(object.key("transactions"), block.transactions.iter().enumerate(), |out, (index, tx)| {
            if is_full { transaction(block, index, tx, out) } else { quoted(out, tx.hash) }
        });
        array(object.key("withdrawals"), &block.withdrawals, |out, withdrawal| {
            Object::write(out, |object| {
                object.hex("index", withdrawal.index).hex("validatorIndex", withdrawal.validator_index);
                object.hex("address", withdrawal.address).hex("amount", withdrawal.amount);
            });
        });
    });
}

fn transaction(block: &Block, index: usize, tx: &Transaction, out: &mut String) {
    Object::write(out, |object| {
        object
            .place(block, index)
            .hex("hash", tx.hash)
            .hex("type", tx.kind.0)
            .maybe("chainId", tx.chain_id)
            .hex("from", tx.from)
            .or_null("to", tx.to)
            .hex("nonce", tx.nonce)
            .hex("value", tx.value)
            .bytes("input", &tx.input)
            .hex("gas", tx.gas_limit)
            .maybe("gasPrice", tx.gas_price)
            .maybe("maxFeePerGas", tx.max_fee_per_gas)
            .maybe("maxPriorityFeePerGas", tx.max_priority_fee_per_gas)
            .maybe("maxFeePerBlobGas", tx.max_fee_per_blob_gas);
        if let Some(list) = &tx.access_list {
            object.raw("accessList", &access_list(list));
        }
        if let Some(list) = &tx.authorization_list {
            object.raw("authorizationList", &authorization_list(list));
        }
        if let Some(hashes) = &tx.blob_versioned_hashes {
            array(object.key("blobVersionedHashes"), hashes, quoted);
        }
        if let Some(signature) = tx.signature {
            object.hex("v", signature.v).hex("r", signature.r).hex("s", signature.s);
            object.maybe("yParity", (tx.kind != TransactionType::LEGACY).then_some(signature.v));
        }
    });
}

pub fn receipts(block: &Block, out: &mut String) {
    let mut logs_before = 0;
    array(out, 0..block.receipts.len(), |out, index| {
        receipt_after(block, index, logs_before, out);
        logs_before += block.receipts[index].logs.len();
    });
}

pub fn receipt(block: &Block, index: usize, out: &mut String) {
    receipt_after(block, index, block.receipts[..index].iter().map(|receipt| receipt.logs.len()).sum(), out);
}

fn receipt_after(block: &Block, index: usize, logs_before: usize, out: &mut String) {
    let (tx, receipt) = (&block.transactions[index], &block.receipts[index]);
    let log = |out: &mut String, (log_index, entry)| log(block, index, log_index, entry, out);
    Object::write(out, |object| {
        object
            .place(block, index)
            .hex("transactionHash", tx.hash)
            .hex("type", tx.kind.0)
            .hex("from", tx.from)
            .or_null("to", tx.to)
            .maybe("status", receipt.status.map(u8::from))
            .maybe("root", receipt.state_root)
            .hex("cumulativeGasUsed", receipt.cumulative_gas_used)
            .maybe("gasUsed", receipt.gas_used)
            .maybe("effectiveGasPrice", receipt.effective_gas_price)
            .maybe("blobGasUsed", receipt.blob_gas_used)
            .maybe("blobGasPrice", receipt.blob_gas_price)
            .or_null("contractAddress", receipt.contract_address)
            .maybe("logsBloom", receipt.logs_bloom);
        array(object.key("logs"), (logs_before..).zip(&receipt.logs), log);
    });
}

/// Those that `is_wanted` selects, as `eth_getLogs` lists them.
pub fn logs<'a>(blocks: impl Iterator<Item = &'a Block>, is_wanted: impl Fn(&Log) -> bool, out: &mut String) {
    let of_block = |block: &'a Block| {
        let by_transaction = block
            .receipts
            .iter()
            .enumerate()
            .flat_map(|(index, receipt)| receipt.logs.iter().map(move |log| (index, log)));
        by_transaction.enumerate().map(move |(log_index, (index, log))| (block, index, log_index, log))
    };
    let wanted = blocks.flat_map(of_block).filter(|(.., entry)| is_wanted(entry));
    array(out, wanted, |out, (block, index, log_index, entry)| log(block, index, log_index, entry, out));
}

fn log(block: &Block, index: usize, log_index: usize, log: &Log, out: &mut String) {
    Object::write(out, |object| {
        object.place(block, index).hex("transactionHash", block.transactions[index].hash).hex("logIndex", log_index);
        object.hex("address", log.address).bytes("data", &log.data).raw("removed", "false");
        array(object.key("topics"), &log.topics, quoted);
    });
}
