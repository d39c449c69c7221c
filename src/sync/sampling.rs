//! Fetches a few blocks from all over a range, within a budget, to learn what they weigh and how fast the node is.
//!
//! Each round samples three times as closely as the one before, so whichever is the last covers the whole range.

use std::{collections::BTreeMap, time::Duration};

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::{Result, SyncError};
use crate::{
    chain::{Blocks, Verified, Weights},
    dataset::Segment,
    runtime::{Reservation, cpu},
    source::{Source, rpc::RpcError},
};

/// How many places are sampled by the end of each round.
const ROUNDS: [u64; 4] = [3, 9, 27, MOST_PLACES];
const MOST_PLACES: u64 = 81;
const MOST_CALLS: f64 = 1500.0;
const MOST_TIME: Duration = Duration::from_secs(8);
/// Of JSON, in one request.
const LARGEST_RUN: f64 = 2e6;

/// Consecutive blocks, fetched, verified and encoded as a sync would.
pub struct Sample {
    pub verified: Vec<Verified>,
    pub segment: Segment,
    pub json_bytes: u64,
    /// What it takes to fetch them from this node, if no call fails.
    pub calls: u64,
}

impl Sample {
    pub async fn take(source: &Source, blocks: Blocks) -> Result<Self> {
        let reservation = Reservation::unbounded(blocks.start);
        let verified = source.sample(blocks, &reservation).await?;
        let has_block_receipts = source.has_block_receipts();
        let for_receipts = |transactions: usize| if has_block_receipts { 1 } else { transactions as u64 };
        let asked = verified.iter().map(Verified::block).filter(|it| !source.archived().contains(&it.header.number));
        let calls = asked.map(|block| 1 + for_receipts(block.transactions.len())).sum();
        let (segment, verified) = cpu::run(move || (Segment::encode(&verified), verified)).await;
        Ok(Self { verified, segment: segment?, json_bytes: reservation.filled() as u64, calls })
    }

    pub fn blocks(&self) -> u64 {
        self.verified.len() as u64
    }

    pub fn rows(&self) -> u64 {
        self.segment.rows.iter().map(|rows| rows.count).sum()
    }
}

/// A block's position is its place among the blocks of the sampled ranges, as if they had no gaps between them.
#[derive(Default)]
pub struct Sampling {
    by_position: BTreeMap<u64, Sample>,
    /// The positions of the last round. As the largest, it says most about the node's rate.
    last_round: Vec<u64>,
    pub last_round_took: Duration,
    /// This process's, for all rounds.
    pub(super) processor_time: Duration,
}

impl Sampling {
    /// The first round is taken whatever it costs, since there is no estimate without it.
    pub async fn of(source: &Source, ranges: &[Blocks]) -> Result<Self> {
        let (deadline, used_before) = (Instant::now() + MOST_TIME, cpu::time_used());
        let count = ranges.iter().map(|range| range.end - range.start).sum();
        let mut sampling = Self::default();
        for places in ROUNDS {
            let mut positions = Weights::points(&(0..count), places);
            positions.retain(|position| !sampling.by_position.contains_key(position));
            let is_first = sampling.by_position.is_empty();
            let affordable = if is_first { 1 } else { sampling.affordable_run(positions.len(), deadline) };
            if positions.is_empty() || affordable == 0 {
                break;
            }
            // A sync asks for many blocks at once, so the last round does too, but for no more than a quarter of them.
            let longest = if places == MOST_PLACES { affordable.min(count / places / 4).max(1) } else { 1 };
            let in_one_request = |run: Blocks| run.start..run.end.min(run.start + source.blocks_per_request(run.start));
            let runs = positions.into_iter().map(|at| (at, in_one_request(run_at(ranges, at, longest))));
            sampling.take_round(source, runs, (!is_first).then_some(deadline)).await?;
        }
        sampling.processor_time = cpu::time_used() - used_before;
        Ok(sampling)
    }

    pub fn last_round(&self) -> impl Iterator<Item = &Sample> {
        self.last_round.iter().map(|position| &self.by_position[position])
    }

    pub(super) fn samples(&self) -> impl ExactSizeIterator<Item = &Sample> {
        self.by_position.values()
    }

    /// Extrapolates a quantity of the samples to all the blocks at `positions`.
    pub(super) fn total(&self, positions: &Blocks, quantity: impl Fn(&Sample) -> f64) -> f64 {
        let per_block = |(&at, sample): (&u64, &Sample)| (at, quantity(sample) / sample.blocks() as f64);
        Weights::new(self.by_position.iter().map(per_block)).total(positions)
    }

    pub(super) fn calls_per_second(&self) -> f64 {
        self.last_round().map(|sample| sample.calls).sum::<u64>() as f64 / self.last_round_took.as_secs_f64().max(1e-6)
    }

    /// How many blocks at each of so many places the rest of the budget allows.
    fn affordable_run(&self, places: usize, deadline: Instant) -> u64 {
        let sum = |quantity: fn(&Sample) -> u64| self.samples().map(quantity).sum::<u64>() as f64;
        let (blocks, calls) = (sum(Sample::blocks), sum(|sample| sample.calls));
        let in_time = self.calls_per_second() * deadline.saturating_duration_since(Instant::now()).as_secs_f64();
        let by_calls =
            if calls > 0.0 { in_time.min(MOST_CALLS - calls) / (calls / blocks) / places as f64 } else { f64::MAX };
        by_calls.min((LARGEST_RUN * blocks / sum(|sample| sample.json_bytes)).max(1.0)) as u64
    }

    /// Keeps what has come by the deadline. A node may allow a burst and then throttle, which no earlier round shows.
    async fn take_round(
        &mut self,
        source: &Source,
        runs: impl Iterator<Item = (u64, Blocks)>,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let (began, mut round) = (Instant::now(), Vec::new());
        let take = async |(position, run)| (position, take_or_shorten(source, run).await);
        let mut pending: FuturesUnordered<_> = runs.map(take).collect();
        while let Some((position, sample)) = match deadline {
            Some(deadline) => timeout_at(deadline, pending.next()).await.unwrap_or_default(),
            None => pending.next().await,
        } {
            self.by_position.insert(position, sample?);
            round.push(position);
        }
        if !round.is_empty() {
            (self.last_round, self.last_round_took) = (round, began.elapsed());
        }
        Ok(())
    }
}

async fn take_or_shorten(source: &Source, run: Blocks) -> Result<Sample> {
    match Sample::take(source, run.clone()).await {
        Err(SyncError::Rpc(RpcError::Heavy)) => Sample::take(source, run.start..run.start + 1).await,
        taken => taken,
    }
}

/// Up to `length` consecutive blocks from a position on.
fn run_at(ranges: &[Blocks], mut position: u64, length: u64) -> Blocks {
    for range in ranges {
        match position.checked_sub(range.end - range.start) {
            Some(rest) => position = rest,
            None => return range.start + position..range.end.min(range.start + position + length),
        }
    }
    unreachable!("every position is within the ranges")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_skip_the_gaps_between_ranges_and_never_reach_into_one() {
        let runs = [0, 8, 10, 12].map(|position| run_at(&[5..15, 100..103], position, 4));
        assert_eq!(runs, [5..9, 13..15, 100..103, 102..103]);
    }

    #[test]
    fn each_round_keeps_the_places_of_the_one_before() {
        for [coarse, fine] in ROUNDS.map(|places| Weights::points(&(0..23_456_789), places)).array_windows() {
            assert!(coarse.iter().all(|place| fine.contains(place)));
        }
    }
}
