//! Finds where a pruned node's history begins.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{OUTAGE, Rejection, RpcError, RpcSource, fetch::Attempt, http::Allowance};
use crate::{chain::Verified, runtime::Backoff};

/// How far a probe looks for a block with transactions. An empty one proves nothing about receipts or bodies.
const LOOKAHEAD: [u64; 3] = [1, 4, 16];
/// Taking a passing fault for the horizon would skip blocks silently, so the block below it is asked for again.
const CONFIRMATIONS: u32 = 5;
const BETWEEN_CONFIRMATIONS: Backoff = Backoff { first: Duration::from_millis(40), longest: Duration::from_secs(1) };

#[derive(Clone, Copy, PartialEq)]
enum Probe {
    Present,
    /// Nothing is missing, but the blocks are empty.
    Inconclusive,
    Absent(u64),
}

#[derive(Clone, Copy)]
enum Sought {
    Blocks,
    Traces,
}

impl RpcSource {
    /// The lowest block from `lowest` on from which some endpoint has bodies and receipts; `tip + 1` if there is none.
    pub async fn oldest_available(&self, lowest: u64, tip: u64) -> Result<u64, RpcError> {
        // Genesis can outlive the blocks after it, so it counts only if block 1 is there.
        let (sought, first) = (Sought::Blocks, lowest.max(1).min(tip));
        let (oldest, genesis) = tokio::try_join!(self.bisect(sought, first, tip), async {
            Ok(lowest < first && !self.is_absent(sought, lowest).await?)
        })?;
        let oldest = if oldest == first && genesis { lowest } else { oldest };
        // Of several, it is not known which had it.
        if let [only] = self.dispatcher.endpoints.ids().collect::<Vec<_>>()[..] {
            self.histories.record(only, lowest, oldest);
        }
        Ok(oldest)
    }

    /// The lowest block from `first` on that some endpoint has the state to trace; `tip + 1` if there is none.
    pub async fn oldest_traceable(&self, first: u64, tip: u64) -> Result<u64, RpcError> {
        self.bisect(Sought::Traces, first, tip).await
    }

    async fn bisect(&self, sought: Sought, first: u64, tip: u64) -> Result<u64, RpcError> {
        if self.probe(sought, first, tip).await? == Probe::Present {
            return Ok(first);
        }
        let mut end = tip + 1;
        loop {
            let mut start = first;
            while start < end {
                let middle = start.midpoint(end);
                match self.probe(sought, middle, end - 1).await? {
                    Probe::Absent(number) => start = number + 1,
                    Probe::Present | Probe::Inconclusive => end = middle,
                }
            }
            if start == first || self.is_absent(sought, start - 1).await? {
                return Ok(start);
            }
            end = start - 1;
        }
    }

    async fn probe(&self, sought: Sought, mut from: u64, last: u64) -> Result<Probe, RpcError> {
        for count in LOOKAHEAD {
            let numbers: Vec<u64> = (from..=last).take(count as usize).collect();
            match self.look(sought, &numbers).await? {
                Probe::Inconclusive => from += count,
                conclusive => return Ok(conclusive),
            }
        }
        // A block that is missing further up settles it too. One that is present there does not.
        let ladder: Vec<u64> =
            (5..60).map(|power| from.saturating_add(1 << power)).take_while(|&n| n <= last).collect();
        Ok(match self.look(sought, &ladder).await? {
            Probe::Present => Probe::Inconclusive,
            found => found,
        })
    }

    async fn is_absent(&self, sought: Sought, number: u64) -> Result<bool, RpcError> {
        for round in 0..CONFIRMATIONS {
            if round > 0 {
                BETWEEN_CONFIRMATIONS.wait(round).await;
            }
            if self.look(sought, &[number]).await? != Probe::Absent(number) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What the first block that is not empty shows, at whichever endpoint has it.
    async fn look(&self, sought: Sought, numbers: &[u64]) -> Result<Probe, RpcError> {
        let allowance = Allowance::unbounded();
        let mut suspects = BTreeSet::new();
        let began = Instant::now();
        loop {
            let (mut found, asked_before) = (Probe::Inconclusive, suspects.len());
            let attempts = match sought {
                Sought::Blocks => self.attempt(numbers, &suspects, &allowance).await?.into_iter().map(sight).collect(),
                Sought::Traces => self.sight_traces(numbers, &suspects, &allowance).await?,
            };
            for (&number, attempt) in numbers.iter().zip(attempts) {
                match attempt.outcome {
                    Ok(false) => continue,
                    Err(rejection) if rejection.is_absence() => {
                        suspects.extend(attempt.endpoints);
                        found = Probe::Absent(number);
                    }
                    // The node has the block, if wrong; the sync itself will report that.
                    Ok(_) | Err(Rejection::Verification(_)) => found = Probe::Present,
                    Err(Rejection::Call { .. }) => continue,
                }
                break;
            }
            if let Sought::Traces = sought {
                suspects.extend(self.dispatcher.endpoints.unable_to_trace());
            }
            let others_may_have_it = self.dispatcher.endpoints.has_others_than(&suspects) && began.elapsed() < OUTAGE;
            if !matches!(found, Probe::Absent(_)) || !others_may_have_it {
                return Ok(found);
            }
            if suspects.len() == asked_before {
                BETWEEN_CONFIRMATIONS.wait(CONFIRMATIONS).await;
            }
        }
    }
}

/// Whether the block has transactions.
fn sight(Attempt { number, endpoints, outcome }: Attempt<Verified>) -> Attempt<bool> {
    Attempt { number, endpoints, outcome: outcome.map(|verified| !verified.block().transactions.is_empty()) }
}
