//! Finds the largest batch of calls, or range of blocks, that a node takes, by bisection.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_PATIENCE: u32 = 32;
/// A trial whose request was dropped never reports back.
const LONGEST_TRIAL: Duration = Duration::from_secs(2);

pub(in crate::source::rpc) struct BatchSize {
    ceiling: usize,
    largest_accepted: usize,
    smallest_refused: Option<usize>,
    /// A limit on reply size moves with the blocks' weight, so a refusal is tested again after this many successes.
    patience: u32,
    successes: u32,
    trial_began: Option<Instant>,
}

impl BatchSize {
    pub(in crate::source::rpc) fn new(ceiling: usize) -> Self {
        Self {
            ceiling,
            largest_accepted: 1,
            smallest_refused: None,
            patience: FIRST_PATIENCE,
            successes: 0,
            trial_began: None,
        }
    }

    /// How many of the `waiting` calls to send. After a refusal, one request at a time tries a larger size.
    pub(in crate::source::rpc) fn take(&mut self, waiting: usize, now: Instant) -> usize {
        let Some(refused) = self.smallest_refused else { return waiting.min(self.ceiling) };
        let trial = waiting.min(self.largest_accepted.midpoint(refused));
        if trial > self.largest_accepted && self.trial_began.is_none_or(|began| now - began > LONGEST_TRIAL) {
            self.trial_began = Some(now);
            return trial;
        }
        waiting.min(self.largest_accepted)
    }

    /// The most that is expected to be taken.
    pub(in crate::source::rpc) fn known(&self) -> usize {
        self.smallest_refused.map_or(self.ceiling, |_| self.largest_accepted)
    }

    pub(in crate::source::rpc) fn accepted(&mut self, calls: usize) {
        if calls > self.largest_accepted {
            (self.largest_accepted, self.trial_began) = (calls, None);
        }
        let Some(refused) = self.smallest_refused else { return };
        self.successes += 1;
        if calls >= refused {
            self.forget();
        } else if self.successes >= self.patience {
            self.patience = (2 * self.patience).min(4096);
            (self.smallest_refused, self.successes) = (Some(self.ceiling + 1), 0);
        }
    }

    /// The node said that the batch or its reply was too large.
    pub(in crate::source::rpc) fn refused(&mut self, calls: usize) {
        if calls > 1 {
            if calls <= self.largest_accepted {
                self.largest_accepted = calls / 2;
            }
            self.smallest_refused = Some(self.smallest_refused.map_or(calls, |refused| refused.min(calls)));
            (self.successes, self.trial_began) = (0, None);
        }
    }

    /// Some nodes drop the connection or answer with a vague error, so a size that has never worked is suspect.
    pub(in crate::source::rpc) fn failed(&mut self, calls: usize) {
        if calls > self.largest_accepted {
            self.refused(calls);
        }
    }

    pub(in crate::source::rpc) fn forget(&mut self) {
        (self.smallest_refused, self.successes) = (None, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cap_is_found_exactly_and_seldom_tested_again() {
        for cap in 1..=100 {
            let mut batch = BatchSize::new(100);
            let mut refusals = 0;
            for _ in 0..2000 {
                match batch.take(1000, Instant::now()) {
                    size if size <= cap => batch.accepted(size),
                    size => {
                        refusals += 1;
                        batch.refused(size);
                    }
                }
            }
            assert_eq!(batch.take(1000, Instant::now()), cap);
            assert!(refusals <= 45, "{refusals} refusals at a cap of {cap}");
        }
    }
}
