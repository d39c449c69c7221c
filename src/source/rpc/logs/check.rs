//! The checks that a selection of logs allows. They find a log that is false or misplaced, not one that is left out.

use std::collections::BTreeMap;

use alloy_primitives::Bloom;

use crate::{
    chain::{Blocks, Check, Failure, LogFilter, PlacedLog, consensus},
    source::rpc::decode::{FoundLog, Outline},
};

fn ensure(holds: bool, check: Check, detail: impl FnOnce() -> String) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure { check, detail: detail() }) }
}

/// `lower` are the headers that came with it, by number.
pub(super) fn header(number: u64, outline: Outline, lower: &BTreeMap<u64, Outline>) -> Result<Outline, Failure> {
    ensure(outline.head.number == number, Check::Number, || format!("the node sent block {}", outline.head.number))?;
    let parent = number.checked_sub(1).and_then(|parent| lower.get(&parent));
    let is_linked = parent.is_none_or(|parent| parent.head.hash == outline.head.parent_hash);
    ensure(is_linked, Check::LogFilter, || "its header does not link to the one before".into()).map(|()| outline)
}

/// Whether these answer the question.
pub(super) fn answers(found: &[FoundLog], blocks: &Blocks, filter: &LogFilter) -> Result<(), Failure> {
    found.iter().try_for_each(|FoundLog { place, log, is_removed, .. }| {
        let holds = blocks.contains(&place.block_number) && filter.matches(log) && !is_removed;
        ensure(holds, Check::LogFilter, || {
            format!("log {} of block {} is removed, or was not asked for", place.log_index, place.block_number)
        })
    })
}

/// Puts the logs in order, and dates them by their headers where those are known. The error names the block.
pub(super) fn against_headers(
    mut found: Vec<FoundLog>,
    outlines: &BTreeMap<u64, Outline>,
    has_blooms: bool,
) -> Result<Vec<PlacedLog>, (u64, Failure)> {
    let position = |found: &FoundLog| (found.place.block_number, found.place.log_index);
    if !found.is_sorted_by_key(position) {
        found.sort_by_key(position);
    }
    for logs in found.chunk_by_mut(|left, right| left.place.block_number == right.place.block_number) {
        let (number, outline) = (logs[0].place.block_number, outlines.get(&logs[0].place.block_number));
        block(logs, outline, has_blooms).map_err(|failure| (number, failure))?;
    }
    Ok(found.into_iter().map(|found| (found.place, found.log)).collect())
}

fn block(logs: &mut [FoundLog], outline: Option<&Outline>, has_blooms: bool) -> Result<(), Failure> {
    let (hash, timestamp) =
        outline.map_or((logs[0].block_hash, logs[0].place.timestamp), |it| (it.head.hash, it.timestamp));
    ensure(logs.iter().all(|log| log.block_hash == hash), Check::LogFilter, || {
        format!("a log is of another block than {hash}")
    })?;
    let repeat = logs.array_windows().find(|[left, right]| left.place.log_index == right.place.log_index);
    ensure(repeat.is_none(), Check::LogFilter, || {
        "two logs have one logIndex. If that is this chain's way, store `logs`, whose positions blockhaul counts itself"
            .into()
    })?;
    // Some chains leave it empty.
    if let Some(bloom) = outline.and_then(|outline| outline.bloom).filter(|&bloom| has_blooms && bloom != Bloom::ZERO) {
        let is_covered = bloom.contains(&consensus::bloom(logs.iter().map(|found| &found.log)));
        ensure(is_covered, Check::LogsBloom, || "the header's bloom lacks one of the logs".into())?;
    }
    logs.iter_mut().for_each(|log| log.place.timestamp = timestamp);
    Ok(())
}
