//! Which blocks a reader can rely on.

use std::fmt;

use serde::Serialize;

use super::{Result, View};
use crate::{
    chain::{Blocks, RangeSet, Span},
    observe::units,
    store::number_at,
};

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    epoch: i64,
    start: u64,
    /// Fast sync is over, so nothing explains a hole.
    is_settled: bool,
    /// What the ledger lists.
    pub stored: RangeSet,
    /// The stored blocks whose rows the parent tables are sure to show.
    readable: RangeSet,
    /// The readable blocks that have their indexes, in order and cut at the partitions' bounds.
    pub indexed: Vec<Blocks>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Readable,
    /// Before the schema's start, beyond its tip, or still being loaded.
    Absent,
    /// The schema should hold it, and does not.
    Missing,
}

impl View {
    pub async fn coverage(&self) -> Result<Coverage> {
        let sql = format!(include_str!("sql/coverage.sql"), schema = self.schema.quoted());
        let mut coverage = Coverage::default();
        for row in self.rows(&sql, &[&self.schema.as_str()]).await? {
            (coverage.epoch, coverage.start, coverage.is_settled) = (row.get(0), number_at(&row, 1), row.get(2));
            let Some(is_readable) = row.get(5) else { continue };
            let run = number_at(&row, 3)..number_at(&row, 4);
            coverage.stored.insert(run.clone());
            if is_readable {
                coverage.readable.insert(run.clone());
                coverage.indexed.extend(row.get::<_, bool>(6).then_some(run));
            }
        }
        self.wait_for_commits().await?;
        Ok(coverage)
    }
}

impl Coverage {
    /// Whether every block that was readable `earlier` has stayed as it was.
    pub fn upholds(&self, earlier: &Self) -> bool {
        self.epoch == earlier.epoch && earlier.readable.runs().all(|run| self.readable.count_missing(&run) == 0)
    }

    /// One past the highest stored block.
    pub fn end(&self) -> u64 {
        self.stored.last().map_or(0, |tip| tip + 1)
    }

    /// A block's standing, and a later block before which that does not change.
    pub fn standing(&self, block: u64) -> (Standing, u64) {
        let is_expected = self.is_settled && (self.start..self.end()).contains(&block);
        let standing = if self.readable.contains(block) {
            Standing::Readable
        } else if is_expected && !self.stored.contains(block) {
            Standing::Missing
        } else {
            Standing::Absent
        };
        let edges = self.stored.runs().chain(self.readable.runs()).flat_map(|run| [run.start, run.end]);
        (standing, edges.chain([self.start]).filter(|&edge| edge > block).min().unwrap_or(u64::MAX))
    }
}

/// A set of blocks in brief, however many holes it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Extent {
    pub first: u64,
    pub last: u64,
    pub count: u64,
}

impl Extent {
    /// `None` for an empty set.
    pub fn of(blocks: &RangeSet) -> Option<Self> {
        Some(Self { first: blocks.first()?, last: blocks.last()?, count: blocks.count() })
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count <= self.last - self.first {
            write!(f, "{} of ", units::count(self.count))?;
        }
        Span(&(self.first..self.last + 1)).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coverage(epoch: i64, blocks: Blocks) -> Coverage {
        Coverage { epoch, readable: [blocks].into_iter().collect(), ..Coverage::default() }
    }

    #[test]
    fn new_blocks_uphold_what_was_read_but_a_reorg_or_a_rollback_does_not() {
        let earlier = coverage(1, 0..10);
        assert!(coverage(1, 0..12).upholds(&earlier));
        assert!(!coverage(2, 0..12).upholds(&earlier));
        assert!(!coverage(1, 0..9).upholds(&earlier));
    }
}
