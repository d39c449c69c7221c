//! What is wrong, in bounded memory however much that is.

use std::collections::BTreeMap;

use crate::chain::{Blocks, RangeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A block that should be stored has no rows.
    Gap,
    /// Rows without their block, or that the ledger does not list.
    Orphan,
    Duplicate,
    /// A row is missing between others.
    Missing,
    /// A value that no block can have.
    Malformed,
    /// The rows do not give a hash or a root, or contradict each other.
    Mismatch,
    /// A block's parent is not the block below it.
    Link,
    Ledger,
    /// The node has another block.
    Fork,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gap => "gap",
            Self::Orphan => "orphan",
            Self::Duplicate => "duplicate",
            Self::Missing => "missing",
            Self::Malformed => "malformed",
            Self::Mismatch => "mismatch",
            Self::Link => "link",
            Self::Ledger => "ledger",
            Self::Fork => "fork",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub kind: Kind,
    pub detail: String,
}

impl Problem {
    pub(super) fn new(kind: Kind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    pub(super) fn unlisted() -> Self {
        Self::new(Kind::Gap, "it is neither stored nor in the ledger")
    }
}

/// Consecutive blocks with the same problem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub blocks: Blocks,
    pub problem: Problem,
}

/// Counts every damaged block, and lists the lowest. A block is in one finding at most.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub blocks_by_kind: BTreeMap<Kind, u64>,
    /// The list is complete below this block, and has nothing from it on.
    pub unlisted_from: Option<u64>,
    by_start: BTreeMap<u64, Finding>,
}

impl Findings {
    /// Some megabytes. A repair takes this many at a time.
    const MOST_LISTED: usize = 50_000;

    pub fn damaged_blocks(&self) -> u64 {
        self.blocks_by_kind.values().sum()
    }

    /// In order.
    pub fn listed(&self) -> impl Iterator<Item = &Finding> {
        self.by_start.values()
    }

    pub fn listed_blocks(&self) -> RangeSet {
        self.listed().map(|finding| finding.blocks.clone()).collect()
    }

    pub(super) fn add(&mut self, blocks: Blocks, problem: Problem) {
        *self.blocks_by_kind.entry(problem.kind).or_default() += blocks.end - blocks.start;
        self.list(Finding { blocks, problem });
    }

    pub fn merge(&mut self, other: Self) {
        for (kind, count) in other.blocks_by_kind {
            *self.blocks_by_kind.entry(kind).or_default() += count;
        }
        other.by_start.into_values().for_each(|finding| self.list(finding));
        other.unlisted_from.into_iter().for_each(|block| self.stop_listing(block));
    }

    fn list(&mut self, mut finding: Finding) {
        if self.unlisted_from.is_some_and(|from| finding.blocks.start >= from) {
            return;
        }
        if self.by_start.get(&finding.blocks.end).is_some_and(|above| above.problem == finding.problem)
            && let Some(above) = self.by_start.remove(&finding.blocks.end)
        {
            finding.blocks.end = above.blocks.end;
        }
        match self.by_start.range_mut(..finding.blocks.start).next_back() {
            Some((_, below)) if below.blocks.end == finding.blocks.start && below.problem == finding.problem => {
                below.blocks.end = finding.blocks.end;
            }
            _ => drop(self.by_start.insert(finding.blocks.start, finding)),
        }
        if let Some((&highest, _)) = self.by_start.last_key_value().filter(|_| self.by_start.len() > Self::MOST_LISTED)
        {
            self.stop_listing(highest);
        }
    }

    fn stop_listing(&mut self, block: u64) {
        self.by_start.split_off(&block);
        self.unlisted_from = Some(self.unlisted_from.map_or(block, |from| from.min(block)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps_at(blocks: impl IntoIterator<Item = u64>) -> Findings {
        let mut findings = Findings::default();
        blocks.into_iter().for_each(|block| findings.add(block..block + 1, Problem::new(Kind::Gap, "")));
        findings
    }

    #[test]
    fn neighbours_with_the_same_problem_are_one_finding_in_whatever_order_they_come() {
        let mut findings = gaps_at([5, 3, 9]);
        findings.merge(gaps_at([4, 6]));
        findings.add(7..8, Problem::new(Kind::Link, ""));
        assert_eq!(findings.listed().map(|finding| finding.blocks.clone()).collect::<Vec<_>>(), [3..7, 7..8, 9..10]);
    }

    #[test]
    fn past_the_bound_all_are_counted_and_the_lowest_listed() {
        let most = Findings::MOST_LISTED as u64;
        let mut findings = gaps_at((10..most + 20).rev().map(|n| 2 * n));
        findings.merge(gaps_at((0..10).map(|n| 2 * n)));
        assert_eq!((findings.damaged_blocks(), findings.unlisted_from), (most + 20, Some(2 * most)));
        assert!(findings.listed_blocks().runs().flatten().eq((0..most).map(|n| 2 * n)));
    }
}
