//! Runs of block numbers.

use std::{collections::BTreeMap, fmt, ops::Range};

/// Consecutive block numbers, without the end.
pub type Blocks = Range<u64>;

/// Shows a run the way users write it, with both ends included.
pub struct Span<'a>(pub &'a Blocks);

impl fmt::Display for Span<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Range { start, end } = *self.0;
        match end.saturating_sub(start) {
            0 => write!(f, "no blocks"),
            1 => write!(f, "block {start}"),
            _ => write!(f, "blocks {start} to {}", end - 1),
        }
    }
}

/// A set of block numbers, held as runs that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet {
    end_by_start: BTreeMap<u64, u64>,
}

impl RangeSet {
    pub fn insert(&mut self, Range { mut start, mut end }: Blocks) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.end_by_start.range(..=end).next_back()
            && other_end >= start
        {
            self.end_by_start.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.end_by_start.insert(start, end);
    }

    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Blocks> + '_ {
        self.end_by_start.iter().map(|(&start, &end)| start..end)
    }

    /// The parts of `wanted` that are not in the set, in order.
    pub fn missing(&self, wanted: &Blocks) -> Vec<Blocks> {
        let mut gaps = Vec::new();
        let mut next = wanted.start;
        for run in self.runs().take_while(|run| run.start < wanted.end) {
            if run.start > next {
                gaps.push(next..run.start);
            }
            next = next.max(run.end);
        }
        if next < wanted.end {
            gaps.push(next..wanted.end);
        }
        gaps
    }

    /// The parts of `wanted` that are in the set, in order.
    pub fn within(&self, wanted: &Blocks) -> Vec<Blocks> {
        let parts = self.runs().map(|run| run.start.max(wanted.start)..run.end.min(wanted.end));
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// How many of `blocks` are in the set.
    pub fn count_within(&self, blocks: &Blocks) -> u64 {
        self.runs().map(|run| run.end.min(blocks.end).saturating_sub(run.start.max(blocks.start))).sum()
    }

    /// How many of `blocks` are not in the set.
    pub fn count_missing(&self, blocks: &Blocks) -> u64 {
        blocks.end.saturating_sub(blocks.start) - self.count_within(blocks)
    }

    pub fn count(&self) -> u64 {
        self.count_within(&(0..u64::MAX))
    }

    pub fn contains(&self, block: u64) -> bool {
        self.run_around(block).is_some()
    }

    pub fn run_around(&self, block: u64) -> Option<Blocks> {
        self.end_by_start
            .range(..=block)
            .next_back()
            .map(|(&start, &end)| start..end)
            .filter(|run| run.contains(&block))
    }

    pub fn first(&self) -> Option<u64> {
        self.runs().next().map(|run| run.start)
    }

    pub fn last(&self) -> Option<u64> {
        self.runs().next_back().map(|run| run.end - 1)
    }
}

impl FromIterator<Blocks> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Blocks>>(runs: I) -> Self {
        let mut set = Self::default();
        runs.into_iter().for_each(|run| set.insert(run));
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_range_set_agrees_with_a_plain_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut run = || {
                let start = rng.u64(..60);
                start..start + rng.u64(..12)
            };
            let runs: Vec<Blocks> = (0..6).map(|_| run()).collect();
            let plain: BTreeSet<u64> = runs.iter().cloned().flatten().collect();
            let set: RangeSet = runs.into_iter().collect();
            let wanted = run();

            assert!(set.runs().flatten().eq(plain.iter().copied()));
            assert!(set.runs().zip(set.runs().skip(1)).all(|(left, right)| left.end < right.start));
            assert!(set.missing(&wanted).into_iter().flatten().eq(wanted.clone().filter(|n| !plain.contains(n))));
            assert!(set.within(&wanted).into_iter().flatten().eq(plain.range(wanted.clone()).copied()));
            assert_eq!(set.contains(wanted.start), plain.contains(&wanted.start));
            assert_eq!(set.count_within(&wanted), plain.range(wanted).count() as u64);
            assert_eq!((set.first(), set.last()), (plain.first().copied(), plain.last().copied()));
        }
    }
}
