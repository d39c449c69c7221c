//! `trace_block`'s list of calls, put back together into each transaction's tree.

use std::fmt;

use alloy_primitives::{Address, U256};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{Item, Text, within_limit};
use crate::{
    chain::trace::{Frame, FrameKind, Trace},
    source::rpc::decode::{
        hex::HexField,
        object::{Absent, Key, object},
    },
};

/// What a call, a creation or a self-destruction was given, under one set of names.
pub(in crate::source::rpc) struct Action {
    call_type: Option<Text>,
    from: Option<Address>,
    to: Option<Address>,
    value: U256,
    gas: Option<u64>,
    input: Vec<u8>,
}

object! {
    WireAction(Action) is "an action" {
        hex {
            from: Address = "from",
            destroyed: Address = "address",
            to: Option<Address> = "to",
            heir: Address = "refundAddress",
            value: U256 = "value",
            balance: U256 = "balance",
            gas: u64 = "gas",
            input: Vec<u8> = "input",
            init: Vec<u8> = "init",
        }
        nested { call_type: Text = "callType", }
        build {
            Action {
                call_type,
                from: from.or(destroyed),
                to: to.flatten().or(heir),
                value: value.or(balance).unwrap_or_default(),
                gas,
                input: input.or(init).unwrap_or_default(),
            }
        }
    }
}

#[derive(Default)]
pub(in crate::source::rpc) struct Outcome {
    created: Option<Address>,
    gas_used: Option<u64>,
    output: Option<Vec<u8>>,
}

object! {
    WireOutcome(Outcome) is "a call's result" {
        hex {
            created: Address = "address",
            gas_used: u64 = "gasUsed",
            output: Vec<u8> = "output",
            code: Vec<u8> = "code",
        }
        build { Outcome { created, gas_used, output: Some(output.or(code).unwrap_or_default()) } }
    }
}

struct Listed {
    path: Vec<usize>,
    children: usize,
    frame: Frame,
}

#[derive(Default)]
pub(super) struct Trees(Vec<(Trace, Vec<Listed>)>);

impl Trees {
    pub(super) fn add(&mut self, action: Action, item: Item<'_>) -> Result<(), String> {
        let (trace, error) = (item.without_frames(), item.error());
        let (Some(Text(kind)), Some(path)) = (action.call_type.or(item.r#type), item.trace_address) else {
            return Err("a call has no `type` or no `traceAddress`".into());
        };
        // No transaction made it, and the other method does not report it.
        if kind == "reward" {
            return Ok(());
        }
        let outcome = item.result.map(|result| serde_json::from_str(result.get()).map(|WireOutcome(outcome)| outcome));
        let Outcome { created, gas_used, output } =
            outcome.transpose().map_err(|error| error.to_string())?.unwrap_or_default();
        let Action { to, value, gas, input, .. } = action;
        let (depth, kind) = (within_limit(path.len())?, FrameKind::named(&kind));
        let (from, to) = (action.from.ok_or("a call has no `from`")?, to.or(created));
        let frame = Frame { depth, kind, from, to, value, gas, gas_used, input, output, error };
        let listed = Listed { path, children: item.subtraces.ok_or("a call has no `subtraces`")?, frame };

        let hashes = |trace: &Trace| (trace.transaction_hash, trace.block_hash);
        match self.0.last_mut() {
            Some((last, calls)) if depth > 0 && hashes(last) == hashes(&trace) => calls.push(listed),
            _ => self.0.push((trace, vec![listed])),
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<Trace>, &'static str> {
        let tree = |(trace, mut calls): (Trace, Vec<Listed>)| {
            calls.sort_by(|left, right| left.path.cmp(&right.path));
            if !is_whole(&calls) {
                return Err("a transaction's calls are not those that its `subtraces` announce");
            }
            Ok(Trace { frames: calls.into_iter().map(|listed| listed.frame).collect(), ..trace })
        };
        self.0.into_iter().map(tree).collect()
    }
}

/// Whether the sorted calls are one tree, with none left out and none twice.
fn is_whole(calls: &[Listed]) -> bool {
    // The path of the call that must come next, and how many calls each of its ancestors made.
    let (mut expected, mut widths, mut is_done) = (Vec::new(), Vec::new(), false);
    for Listed { path, children, .. } in calls {
        if is_done || *path != expected {
            return false;
        }
        expected.push(0);
        widths.push(*children);
        while !widths.is_empty() && expected.last() == widths.last() {
            expected.pop();
            widths.pop();
            expected.last_mut().into_iter().for_each(|position| *position += 1);
        }
        is_done = widths.is_empty();
    }
    is_done
}
