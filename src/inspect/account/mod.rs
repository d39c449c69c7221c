//! An account's transactions, transfers and events as one history, newest first.
//!
//! Partitions are searched from the newest back until the page is full, so a busy account costs one partition and a
//! quiet one a few index probes in each.

mod address;
mod entry;
mod lookup;
mod position;

use std::collections::BTreeMap;

pub use address::parse_address;
use alloy_primitives::Address;
pub use entry::{Activity, Entry, Transfer};
use futures::future::try_join_all;
pub use lookup::Lookup;
pub use position::Position;
use serde::Serialize;

use super::view::{Extent, ReadError, Result, View};
use crate::chain::Blocks;

/// How often a search may be overtaken by a reorg.
const ATTEMPTS: usize = 5;
/// How many partitions' queries share one round trip.
const MOST_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Transactions,
    Transfers,
    /// Every log as it is stored, those of transfers included.
    Events,
}

#[derive(Clone, Copy, Debug)]
pub struct Search {
    pub address: Address,
    pub only: Option<Kind>,
    pub before: Option<Position>,
    pub limit: usize,
}

#[derive(Debug, Serialize)]
pub struct Page {
    pub stored: Option<Extent>,
    /// The stored blocks that have their indexes. No others are searched.
    pub searchable: Option<Extent>,
    pub entries: Vec<Entry>,
    /// Where the next page begins, if there are older entries.
    pub next_before: Option<Position>,
}

pub async fn history(view: &View, search: &Search) -> Result<Page> {
    for _ in 0..ATTEMPTS {
        let coverage = view.coverage().await?;
        let mut entries = matching(view, search, &coverage.indexed, search.limit + 1).await?;
        if view.coverage().await?.upholds(&coverage) {
            let has_more = entries.len() > search.limit;
            entries.truncate(search.limit);
            return Ok(Page {
                stored: Extent::of(&coverage.stored),
                searchable: Extent::of(&coverage.indexed.into_iter().collect()),
                next_before: entries.last().filter(|_| has_more).map(Entry::position),
                entries,
            });
        }
    }
    Err(ReadError::Restless { place: view.to_string() })
}

/// At least `wanted` entries, if there are so many. Only decoding tells whether a log is the account's transfer.
async fn matching(view: &View, search: &Search, runs: &[Blocks], wanted: usize) -> Result<Vec<Entry>> {
    let is_wanted =
        |entry: &Entry| search.only != Some(Kind::Transfers) || matches!(entry.activity, Activity::Transfer { .. });
    let (mut entries, mut before) = (Vec::new(), Some(search.before.unwrap_or(Position::of_block(u64::MAX))));
    while entries.len() < wanted
        && let Some(position) = before
    {
        let found = newest(view, search, runs, position, wanted).await?;
        before = found.get(wanted - 1).map(Entry::position);
        entries.extend(found.into_iter().filter(is_wanted));
    }
    Ok(entries)
}

/// The newest `most` entries that the lookups find before a position.
async fn newest(view: &View, search: &Search, runs: &[Blocks], before: Position, most: usize) -> Result<Vec<Entry>> {
    let earlier = runs.iter().rev().filter(|run| Position::of_block(run.start) < before);
    let mut ranges = earlier.map(|run| (run.start, before.min(Position::of_block(run.end))));
    // By position, which also merges what two lookups find, such as a payment to oneself.
    let mut found = BTreeMap::new();
    let mut at_once = 1;
    while found.len() < most {
        let wanted = most - found.len();
        let lookups = |range| Lookup::all_for(search.only).iter().map(move |it| it.newest(view, search, range, wanted));
        let answers = try_join_all(ranges.by_ref().take(at_once).flat_map(lookups)).await?;
        if answers.is_empty() {
            break;
        }
        found.extend(answers.into_iter().flatten().map(|entry| (entry.position(), entry)));
        at_once = MOST_AT_ONCE.min(2 * at_once);
    }
    Ok(found.into_values().rev().take(most).collect())
}
