//! The room that blocks take in PostgreSQL, with the built-in indexes. Calibrated on syncs of real mainnet blocks.

use std::{collections::HashSet, hash::Hash};

use crate::{
    chain::Block,
    dataset::{PerTable, Segment},
};

/// On disk, for each byte sent to COPY. Transactions shrink: their NULLs take no room, and long calldata is compressed.
const TABLE_BYTES_PER_BYTE: PerTable<f64> = [1.0, 0.81, 1.02, 1.07];

// An index entry, with its header, padding and line pointer.

const NUMBER: f64 = 20.0;
const POSITION: f64 = 28.0;
const ADDRESS_AND_BLOCK: f64 = 44.0;
const HASH: f64 = 52.0;
const HASH_AND_BLOCK: f64 = 60.0;
/// A B-tree holds a repeated key once, with a pointer to each row.
const REPEAT: f64 = 6.0;

/// How full a build leaves the pages.
const FILL: f64 = 0.9;
/// An index that grows row by row splits its pages, and is this much larger than one that was built.
pub(super) const GROWN_INDEX: f64 = 1.22;
/// The share of a block's distinct `topic1` and `topic2` values that no earlier block of its partition has.
const NEW_TOPICS: f64 = 0.3;

pub(super) fn table_bytes(segment: &Segment) -> f64 {
    segment.rows.iter().zip(TABLE_BYTES_PER_BYTE).map(|(rows, factor)| rows.bytes.len() as f64 * factor).sum()
}

/// Keys repeat far more in full blocks than in sparse ones, so a size per row would not do.
pub(super) fn index_bytes(block: &Block) -> f64 {
    let (transactions, logs) = (block.transactions.iter(), block.receipts.iter().flat_map(|receipt| &receipt.logs));
    let topics = |position| logs.clone().filter_map(move |log| log.topics.get(position));
    let indexes = [
        2.0 * NUMBER + HASH,
        transactions.len() as f64 * (POSITION + HASH),
        deduplicated(transactions.clone().map(|tx| tx.from), ADDRESS_AND_BLOCK),
        deduplicated(transactions.map(|tx| tx.to), ADDRESS_AND_BLOCK),
        (logs.clone().count() + block.withdrawals.len()) as f64 * POSITION,
        deduplicated(logs.clone().map(|log| log.address), ADDRESS_AND_BLOCK),
        deduplicated(topics(0), HASH_AND_BLOCK),
        deduplicated(topics(1), REPEAT + NEW_TOPICS * HASH),
        deduplicated(topics(2), REPEAT + NEW_TOPICS * HASH),
    ];
    indexes.iter().sum::<f64>() / FILL
}

fn deduplicated<Key: Eq + Hash>(keys: impl Iterator<Item = Key>, entry: f64) -> f64 {
    let mut seen = HashSet::new();
    keys.map(|key| if seen.insert(key) { entry } else { REPEAT }).sum()
}
