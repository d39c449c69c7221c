//! Makes sure that the node can trace the blocks that are wanted, before anything is written.

use super::{
    Job, Result, SyncError,
    survey::{self, Heights},
};
use crate::{
    chain::{RangeSet, Span},
    source::Source,
    store::{Inventory, Start},
};

/// The start, raised to the oldest traceable block if nothing has fixed it yet: neither a setting nor a stored block.
/// `traced` are the blocks whose traces are stored.
pub(super) async fn start(
    job: &Job,
    source: &Source,
    heights: Heights,
    held: Option<&Inventory>,
    traced: &RangeSet,
    start: Start,
) -> Result<Start> {
    if !job.has_traces() {
        return Ok(start);
    }
    let source = source.node("traces")?;
    let (node, tip) = (source.name(), heights.tip);
    if let Some(fault) = source.refusal_to_trace(tip).await? {
        return Err(SyncError::Unfit(format!(
            "DATASETS has traces, but {node} offers neither debug_traceBlockByNumber nor trace_block ({fault}). \
             Enable its debug or trace API, add a node that has one to RPC_URL, or leave traces out."
        )));
    }
    let [fast, rest] = survey::shares(job, heights, start);
    let gaps = traced.missing(&(fast.start..rest.end));
    // Genesis has no traces; and at the tip, missing ones mean a lagging backend rather than pruning.
    let Some(first) = gaps.first().map(|gap| gap.start.max(1)).filter(|&first| first < tip) else { return Ok(start) };
    let oldest = source.oldest_traceable(first, tip).await?;
    if oldest == first {
        return Ok(start);
    }
    let has_blocks = held.is_some_and(|held| held.ledger.tip().is_some());
    if !has_blocks && job.start_block.is_none() && oldest < rest.end {
        return Ok(Start { block: oldest, is_pruned: true });
    }
    let way_on = match has_blocks {
        _ if oldest > tip => "leave traces out".into(),
        true => "leave traces out, or sync them into another DATABASE_SCHEMA".into(),
        false => format!("sync from block {oldest} on"),
    };
    Err(SyncError::Pruned(format!(
        "{node} no longer has the state to trace {}. Add an archive node to RPC_URL, or {way_on}.",
        Span(&(first..oldest))
    )))
}
