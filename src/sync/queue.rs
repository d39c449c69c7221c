//! Encoded segments that wait for a writer, and how they are grouped into batches.
//!
//! A writer takes whatever consecutive segments are ready, so batches are large when the database is the bottleneck and
//! prompt when the node is.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{chain::PlacedLog, dataset::Segment, runtime::Reservation};

/// Of rows. Below this, a transaction's round trips show in the total.
const WORTHWHILE_BATCH: usize = 4 << 20;
pub(super) const LARGEST_BATCH: usize = 16 << 20;
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Fetched {
    pub(super) segment: Segment,
    /// Logs that cannot be decoded until the blocks before have been.
    pub(super) undecided: Vec<PlacedLog>,
    pub(super) json_bytes: usize,
    /// The part of `json_bytes` that was traces.
    pub(super) trace_bytes: usize,
    /// The first block of the partition it belongs in.
    pub(super) partition: u64,
    pub(super) reservation: Reservation,
    pub(super) ready_at: Instant,
}

#[derive(Default)]
pub(super) struct WriteQueue(BTreeMap<u64, Fetched>);

impl WriteQueue {
    pub(super) fn push(&mut self, fetched: Fetched) {
        self.0.insert(fetched.segment.blocks.start, fetched);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes of all its rows.
    pub(super) fn size(&self) -> usize {
        self.0.values().map(|fetched| fetched.segment.size()).sum()
    }

    /// The lowest run that is worth writing, or with `is_urgent` the lowest at all. It must start at `from`, if given.
    pub(super) fn take_run(&mut self, from: Option<u64>, is_urgent: bool) -> Option<Vec<Fetched>> {
        let mut waiting = self.0.values().peekable();
        while let Some(first) = waiting.next() {
            let start = first.segment.blocks.start;
            if from.is_some_and(|from| from != start) {
                return None;
            }
            let (mut end, mut size) = (first.segment.blocks.end, first.segment.size());
            while let Some(next) = waiting.next_if(|next| {
                next.segment.blocks.start == end && next.partition == first.partition && size < LARGEST_BATCH
            }) {
                (end, size) = (next.segment.blocks.end, size + next.segment.size());
            }
            let cannot_grow = self.0.contains_key(&end);
            if is_urgent || cannot_grow || size >= WORTHWHILE_BATCH || first.ready_at.elapsed() >= LONGEST_WAIT {
                return Some(self.0.extract_if(start..end, |_, _| true).map(|(_, fetched)| fetched).collect());
            }
        }
        None
    }
}
