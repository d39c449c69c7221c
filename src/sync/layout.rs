//! The partitions that a pipeline writes to, and where new ones begin and end.

use super::{Context, Result};
use crate::{
    chain::Blocks,
    store::{Partition, PartitionState},
};

/// Of JSON, which makes about a quarter as much in rows. Mainnet then has some 200 partitions.
const BYTES_PER_PARTITION: u64 = 64 << 30;
const FEWEST_BLOCKS: u64 = 1000;

/// What a new partition is like.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind {
    pub(super) state: PartitionState,
    pub(super) is_attached: bool,
}

impl Kind {
    /// Inherits the parents' indexes.
    pub(super) const INDEXED: Self = Self { state: PartitionState::Sealed, is_attached: true };
}

pub(super) struct Layout<'a> {
    context: &'a Context<'a>,
    kind: Kind,
    pub(super) partitions: Vec<Partition>,
}

impl<'a> Layout<'a> {
    pub(super) async fn read(context: &'a Context<'a>, kind: Kind) -> Result<Self> {
        Ok(Self { context, kind, partitions: context.session.partitions().await? })
    }

    /// Learns of the partitions that other workers have made or sealed.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        self.partitions = self.context.session.partitions().await?;
        Ok(())
    }

    pub(super) fn find(&self, block: u64) -> Option<&Partition> {
        self.partitions.iter().rev().find(|partition| partition.blocks.contains(&block))
    }

    /// The range of the partition that holds `block`, which is created if there is none.
    pub(super) async fn provide(&mut self, block: u64, weight: usize) -> Result<Blocks> {
        if let Some(partition) = self.find(block) {
            return Ok(partition.blocks.clone());
        }
        let partition = self.plan(block, weight);
        self.context.session.create_partition(&partition).await?;
        self.partitions.push(partition.clone());
        Ok(partition.blocks)
    }

    /// Creates the next partition once `tip` nears the end of its own, unless that would mean waiting for a lock.
    pub(super) async fn provide_ahead(&mut self, tip: u64, weight: usize) -> Result<()> {
        let Some(Blocks { start, end }) = self.find(tip).map(|partition| partition.blocks.clone()) else {
            return Ok(());
        };
        if end - tip <= (end - start).div_ceil(10) + 1 && self.find(end).is_none() {
            let partition = self.plan(end, weight);
            if self.context.session.try_create_partition(&partition).await? {
                self.partitions.push(partition);
            }
        }
        Ok(())
    }

    fn plan(&self, start: u64, weight: usize) -> Partition {
        let blocks = next_range(start, self.context.job.partition_blocks, weight, &self.partitions);
        let blocks = self.context.session.partition_around(blocks);
        Partition { blocks, state: self.kind.state, is_attached: self.kind.is_attached }
    }
}

/// Nearly empty blocks say little about those far ahead, so a partition reaches no further than this.
pub(super) fn widest(start: u64) -> u64 {
    (start / 8).max(1_000_000)
}

/// The range for a new partition that starts at `start`, among blocks of about `weight` bytes.
fn next_range(start: u64, chosen_width: Option<u64>, weight: usize, existing: &[Partition]) -> Blocks {
    let end = match chosen_width {
        Some(width) => (start + 1).next_multiple_of(width),
        None => {
            let width = (BYTES_PER_PARTITION / weight.max(1) as u64).clamp(FEWEST_BLOCKS, widest(start));
            // Round bounds make names that are easy to read.
            (start + width).next_multiple_of(10u64.pow(width.ilog10() - 1))
        }
    };
    let above = existing.iter().map(|partition| partition.blocks.start).filter(|&other| other > start).min();
    start..above.map_or(end, |above| end.min(above))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_follow_weight_and_stop_at_the_next_partition() {
        assert_eq!(next_range(0, None, 1500, &[]), 0..1_000_000);
        assert_eq!(next_range(18_000_123, None, 740_000, &[]), 18_000_123..18_093_000);
        assert_eq!(next_range(5, None, 1 << 30, &[]), 5..1100);
        assert_eq!(next_range(250, Some(100), 1, &[]), 250..300);
        assert_eq!(next_range(300, Some(100), 1, &[]), 300..400);
        let above = Partition { blocks: 350..400, state: PartitionState::Sealed, is_attached: true };
        assert_eq!(next_range(300, Some(100), 1, &[above]), 300..350);
    }
}
