//! What listeners on the channel `blockhaul` are told.

use serde::Serialize;

use super::{SchemaName, names::literal};
use crate::chain::Blocks;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Event {
    Blocks,
    Reorg,
    Repair,
    Rollback,
}

#[derive(Serialize)]
struct Notice<'a> {
    event: Event,
    schema: &'a str,
    first: u64,
    last: u64,
}

/// Delivered when the transaction that runs it commits.
pub(super) fn sql(schema: &SchemaName, event: Event, blocks: &Blocks) -> String {
    let notice = Notice { event, schema: schema.as_str(), first: blocks.start, last: blocks.end - 1 };
    let payload = serde_json::to_string(&notice).expect("a struct of text and numbers serialises");
    format!("NOTIFY blockhaul, {};", literal(&payload))
}
