//! Finds the largest batch an endpoint takes, by bisection.

const FIRST_PATIENCE: u32 = 32;

pub(super) struct BatchSize {
    ceiling: usize,
    largest_accepted: usize,
    smallest_refused: Option<usize>,
    /// A limit on reply size moves with the blocks' weight, so a refusal is tested again after this many successes.
    patience: u32,
    successes: u32,
}

impl BatchSize {
    pub(super) fn new(ceiling: usize) -> Self {
        Self { ceiling, largest_accepted: 1, smallest_refused: None, patience: FIRST_PATIENCE, successes: 0 }
    }

    pub(super) fn size(&self) -> usize {
        self.smallest_refused.map_or(self.ceiling, |refused| self.largest_accepted.midpoint(refused))
    }

    pub(super) fn accepted(&mut self, calls: usize) {
        self.largest_accepted = self.largest_accepted.max(calls);
        let Some(refused) = self.smallest_refused else { return };
        self.successes += 1;
        if calls >= refused {
            self.forget();
        } else if self.successes >= self.patience {
            self.patience = (2 * self.patience).min(4096);
            self.forget();
        }
    }

    /// The node said that the batch or its reply was too large.
    pub(super) fn refused(&mut self, calls: usize) {
        if calls > 1 {
            if calls <= self.largest_accepted {
                self.largest_accepted = calls / 2;
            }
            self.smallest_refused = Some(self.smallest_refused.map_or(calls, |refused| refused.min(calls)));
            self.successes = 0;
        }
    }

    /// Some nodes drop the connection or answer with a vague error, so a size that has never worked is suspect.
    pub(super) fn failed(&mut self, calls: usize) {
        if calls > self.largest_accepted {
            self.refused(calls);
        }
    }

    pub(super) fn forget(&mut self) {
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
                match batch.size() {
                    size if size <= cap => batch.accepted(size),
                    size => {
                        refusals += 1;
                        batch.refused(size);
                    }
                }
            }
            assert_eq!(batch.size(), cap);
            assert!(refusals <= 45, "{refusals} refusals at a cap of {cap}");
        }
    }
}
