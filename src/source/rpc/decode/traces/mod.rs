//! The answer to either tracing method. Both are lists, and each item shows which it came from.

mod flat;
mod nested;

use std::fmt;

use alloy_primitives::B256;
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{hex::Hex, object::Key};
use crate::{
    chain::trace::Trace,
    source::rpc::fault::{Fault, FaultKind},
};

/// Twice the EVM's limit. Each row spells out its path, so depth costs its square.
const DEEPEST: usize = 2048;

/// The fault is that of a transaction which the node could not trace.
pub(in crate::source::rpc) struct WireTraces(pub(in crate::source::rpc) Result<Vec<Trace>, Fault>);

/// A transaction from `callTracer`, or one call from `trace_block`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    #[serde(alias = "txHash")]
    transaction_hash: Option<Hex<B256>>,
    block_hash: Option<Hex<B256>>,
    /// Skipping a value takes no recursion, so serde_json's limit on nesting does not apply to it.
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    action: Option<flat::WireAction>,
    r#type: Option<Text>,
    trace_address: Option<Vec<usize>>,
    subtraces: Option<usize>,
}

impl Item<'_> {
    fn without_frames(&self) -> Trace {
        // Some nodes give zero for a hash that they do not know.
        let known = |hash: &Option<Hex<B256>>| hash.as_ref().map(|hash| hash.0).filter(|hash| !hash.is_zero());
        let (transaction_hash, block_hash) = (known(&self.transaction_hash), known(&self.block_hash));
        Trace { transaction_hash, block_hash, frames: Vec::new() }
    }

    /// Some nodes give an object.
    fn error(&self) -> Option<String> {
        let json = self.error?.get();
        serde_json::from_str(json).map_or_else(|_| Some(json.into()), Text::unless_empty)
    }
}

/// A contract can choose the words of an error, and PostgreSQL's `text` takes neither NUL nor invalid UTF-8.
struct Text(String);

impl Text {
    fn unless_empty(self) -> Option<String> {
        Some(self.0).filter(|text| !text.is_empty())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        Key::deserialize(json).map(|Key(bytes)| Self(String::from_utf8_lossy(&bytes).replace('\0', "\u{fffd}")))
    }
}

fn within_limit(depth: usize) -> Result<usize, String> {
    if depth <= DEEPEST { Ok(depth) } else { Err(format!("calls are nested more than {DEEPEST} deep")) }
}

impl<'de> Deserialize<'de> for WireTraces {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Items)
    }
}

struct Items;

impl<'de> Visitor<'de> for Items {
    type Value = WireTraces;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of traces")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<WireTraces, A::Error> {
        let (mut traces, mut flat, mut untraced) = (Vec::new(), flat::Trees::default(), None);
        while let Some(mut item) = items.next_element::<Item<'de>>()? {
            if let Some(action) = item.action.take() {
                flat.add(action.0, item).map_err(de::Error::custom)?;
            } else if let Some(error) = item.error() {
                untraced.get_or_insert_with(|| Fault::of_untraced(traces.len(), &error));
            } else if item.result.is_some() || item.transaction_hash.is_some() {
                let frames =
                    item.result.map(|tree| nested::frames(tree.get())).transpose().map_err(de::Error::custom)?;
                traces.push(Trace { frames: frames.unwrap_or_default(), ..item.without_frames() });
            } else {
                untraced.get_or_insert_with(|| Fault::new(FaultKind::Malformed, "a trace has no `result`"));
            }
        }
        traces.extend(flat.finish().map_err(de::Error::custom)?);
        Ok(WireTraces(untraced.map_or(Ok(traces), Err)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames_in(tree: &str) -> Result<usize, Fault> {
        let body = format!(r#"{{"id":0,"result":[{{"result":{tree}}}]}}"#);
        let WireTraces(traces) = super::super::reply(body.as_bytes(), 1)?.remove(0)?;
        Ok(traces?[0].frames.len())
    }

    #[test]
    fn calls_nest_up_to_the_limit_and_no_depth_overflows_the_stack() {
        let opening = format!(r#"{{"type":"CALL","from":"{:#042x}","calls":["#, 1);
        let nested = |depth: usize| frames_in(&(opening.repeat(depth + 1) + &"]}".repeat(depth + 1)));
        assert_eq!(nested(DEEPEST).unwrap(), DEEPEST + 1);
        for depth in [DEEPEST + 1, 200_000] {
            assert!(nested(depth).unwrap_err().detail.contains("nested more than 2048 deep"));
        }
    }

    #[test]
    fn json_that_is_no_tree_of_calls_is_malformed() {
        let call = |more: &str| format!(r#"{{"type":"CALL","from":"{:#042x}",{more}}}"#, 1);
        let members = [r#""calls":[1]"#, r#""calls":[[]]"#, r#""calls":{}"#, r#""calls":[{}]"#, r#""gas":5"#];
        for tree in members.map(call).into_iter().chain(["[]", "{}", "7"].map(String::from)) {
            assert_eq!(frames_in(&tree).unwrap_err().kind, FaultKind::Malformed, "{tree}");
        }
        assert_eq!(frames_in(&call(r#""calls":null,"error":"","to":null"#)).unwrap(), 1);
    }
}
