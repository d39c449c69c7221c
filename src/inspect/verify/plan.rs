//! Cuts the blocks to audit into chunks, each of which is read in one snapshot.

use std::collections::VecDeque;

use crate::{
    chain::{Blocks, RangeSet},
    store::Extent,
};

/// Of rows. Keeps snapshots to seconds, so that they hold up neither vacuum nor a sync.
const BYTES_PER_CHUNK: u64 = 256 << 20;
/// Until blocks have been seen, about that much on mainnet.
const FIRST_WIDTH: u64 = 1000;
/// Light blocks say little about those further on.
const GREATEST_WIDTH: u64 = 32_000;
/// Without an index every chunk scans the whole partition, so there are few.
const UNINDEXED_WIDTH: u64 = 250_000;

/// Covers all of `wanted`, stored or not, since rows may be anywhere.
pub(super) struct Chunks {
    runs: VecDeque<Run>,
    /// What suits the blocks that were read last.
    width: u64,
}

struct Run {
    blocks: Blocks,
    widest: u64,
    is_indexed: bool,
}

impl Chunks {
    /// Each partition's stored blocks are shared out into at least `parts` chunks.
    pub(super) fn new(wanted: &RangeSet, stored: &RangeSet, extents: &[Extent], parts: u64) -> Self {
        let (mut filled, mut runs) = (RangeSet::default(), Vec::new());
        for &Extent { ref blocks, is_indexed } in extents {
            let held = stored.within(blocks);
            let Some(hull) = held.first().zip(held.last()).map(|(first, last)| first.start..last.end) else { continue };
            let widest = (hull.end - hull.start).div_ceil(parts).min(UNINDEXED_WIDTH);
            runs.extend(wanted.within(&hull).into_iter().map(|blocks| Run { blocks, widest, is_indexed }));
            filled.insert(hull);
        }
        // These come first, while they are still empty: a sync would otherwise keep the audit from ever ending.
        let empty = wanted.runs().flat_map(|run| filled.missing(&run));
        let empty = empty.map(|blocks| Run { blocks, widest: u64::MAX, is_indexed: false });
        Self { runs: empty.chain(runs).collect(), width: FIRST_WIDTH }
    }

    /// Learns that the rows of so many `blocks` took so many `bytes`.
    pub(super) fn weigh(&mut self, blocks: u64, bytes: u64) {
        if let Some(width) = BYTES_PER_CHUNK.saturating_mul(blocks).checked_div(bytes) {
            self.width = width.clamp(1, GREATEST_WIDTH);
        }
    }
}

impl Iterator for Chunks {
    type Item = Blocks;

    fn next(&mut self) -> Option<Blocks> {
        let Run { blocks, widest, is_indexed } = self.runs.front_mut()?;
        let width = if *is_indexed { self.width.min(*widest) } else { *widest };
        let chunk = blocks.start..blocks.end.min(blocks.start.saturating_add(width));
        blocks.start = chunk.end;
        self.runs.pop_front_if(|run| run.blocks.is_empty());
        Some(chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wanted_block_is_in_exactly_one_chunk() {
        let extent = |blocks, is_indexed| Extent { blocks, is_indexed };
        let extents = [extent(10..5000, true), extent(5000..9000, false), extent(9500..9900, false)];
        let stored = [20..6000, 7000..7100, 9200..9300].into_iter().collect();
        let wanted: RangeSet = [0..3, 15..6500, 6900..10_000].into_iter().collect();
        let mut chunks: Vec<_> = Chunks::new(&wanted, &stored, &extents, 2).collect();
        chunks.sort_by_key(|chunk| chunk.start);
        assert!(chunks.contains(&(20..1020)) && chunks.contains(&(5000..6050)), "{chunks:?}");
        assert!(chunks.into_iter().flatten().eq(wanted.runs().flatten()));
    }

    #[test]
    fn chunks_widen_over_light_blocks_and_narrow_over_heavy_ones() {
        let all = RangeSet::from_iter(std::iter::once(0..1_000_000));
        let mut chunks = Chunks::new(&all, &all, &[Extent { blocks: 0..1_000_000, is_indexed: true }], 2);
        let widths = [0, 700, 1 << 20, 1 << 30].map(|bytes_per_block| {
            chunks.weigh(10, 10 * bytes_per_block);
            chunks.next().unwrap().count()
        });
        assert_eq!(widths, [1000, 32_000, 256, 1]);
    }
}
