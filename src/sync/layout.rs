//! Where new partitions begin and end.

use crate::{chain::Blocks, store::Partition};

/// Of JSON, which makes about a quarter as much in rows. Mainnet then has some 200 partitions.
const BYTES_PER_PARTITION: u64 = 64 << 30;
const FEWEST_BLOCKS: u64 = 1000;

/// Nearly empty blocks say little about those far ahead, so a partition reaches no further than this.
pub(super) fn widest(start: u64) -> u64 {
    (start / 8).max(1_000_000)
}

/// The range for a new partition that starts at `start`, among blocks of about `weight` bytes.
pub(super) fn next_range(start: u64, chosen_width: Option<u64>, weight: usize, existing: &[Partition]) -> Blocks {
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
    use crate::store::PartitionState;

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
