//! Cuts the blocks to audit into chunks, each of which is read in one snapshot.

use crate::{
    chain::{Blocks, RangeSet},
    store::Extent,
};

/// Keeps snapshots to seconds, so that they hold up neither vacuum nor a sync.
const WIDEST_INDEXED: u64 = 1000;
/// Without an index every chunk scans the whole partition, so there are few.
const WIDEST_UNINDEXED: u64 = 250_000;

/// Covers all of `wanted`, stored or not, since rows may be anywhere. Each partition's stored blocks are shared out
/// into at least `parts` chunks.
pub(super) fn chunks(
    wanted: &RangeSet,
    stored: &RangeSet,
    extents: &[Extent],
    parts: u64,
) -> impl Iterator<Item = Blocks> + use<> {
    let (mut filled, mut widths) = (RangeSet::default(), Vec::new());
    for extent in extents {
        let runs = stored.within(&extent.blocks);
        let Some(hull) = runs.first().zip(runs.last()).map(|(first, last)| first.start..last.end) else { continue };
        let widest = if extent.is_indexed { WIDEST_INDEXED } else { WIDEST_UNINDEXED };
        let width = (hull.end - hull.start).div_ceil(parts).min(widest);
        widths.extend(wanted.within(&hull).into_iter().map(|run| (run, width)));
        filled.insert(hull);
    }
    // These come first, while they are still empty: a sync would otherwise keep the audit from ever ending.
    let empty: Vec<_> = wanted.runs().flat_map(|run| filled.missing(&run)).collect();
    let cut = |(run, width): (Blocks, u64)| {
        run.clone().step_by(width as usize).map(move |start| start..run.end.min(start + width))
    };
    empty.into_iter().chain(widths.into_iter().flat_map(cut))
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
        let mut chunks: Vec<_> = chunks(&wanted, &stored, &extents, 2).collect();
        chunks.sort_by_key(|chunk| chunk.start);
        assert!(chunks.contains(&(20..1020)) && chunks.contains(&(5000..6050)), "{chunks:?}");
        assert!(chunks.into_iter().flatten().eq(wanted.runs().flatten()));
    }
}
