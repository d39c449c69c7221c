//! The block index at a file's end, which says where each block's entries are.

use std::ops::Range;

use super::{BLOCKS_PER_FILE, Flaw, entry, listing::Format};
use crate::chain::Blocks;

const WORD: usize = 8;
const MOST_COLUMNS: usize = 5;
/// The prefix, the first block's number, the offsets and two counts.
pub(super) const LARGEST: u64 = (entry::PREFIX + WORD * (3 + MOST_COLUMNS * BLOCKS_PER_FILE as usize)) as u64;
/// Of a block's entries in one column.
const LARGEST_EXTENT: u64 = 2 * entry::LARGEST as u64;

/// In era1 a block's entries lie together, and so make one column. In ere each kind of entry has its own.
pub(super) struct Index {
    pub(super) blocks: Blocks,
    pub(super) columns: usize,
    /// By block, then by column. Each reaches to whatever the index names next, and none overlap.
    extents: Vec<Range<u64>>,
}

impl Index {
    /// From the last bytes of a file that is `length` bytes long.
    pub(super) fn parse(format: Format, tail: &[u8], length: u64) -> Result<Self, Flaw> {
        let (columns, words) = locate(format, tail).ok_or_else(|| Flaw::corrupt("it does not end in a block index"))?;
        let counts = if format == Format::Ere { 2 } else { 1 };
        let (first, relative) = (u64::from_le_bytes(words[0]), &words[1..words.len() - counts]);
        let position = length - (entry::PREFIX + WORD * words.len()) as u64;
        let offsets: Vec<u64> = relative.iter().map(|word| position.wrapping_add(u64::from_le_bytes(*word))).collect();

        let mut borders = offsets.clone();
        borders.sort_unstable();
        borders.push(position);
        for &[start, end] in borders.array_windows() {
            if end.saturating_sub(start) < entry::PREFIX as u64 {
                return Err(Flaw::corrupt("its index has offsets that overlap, or lie outside the file"));
            }
        }
        if borders.array_windows().any(|[start, end]| end - start > LARGEST_EXTENT) {
            return Err(Flaw::corrupt(format_args!("a block exceeds the limit of {} MiB", LARGEST_EXTENT >> 20)));
        }
        let extent = |&start: &u64| start..borders[borders.partition_point(|&border| border <= start)];
        let blocks = first..first.saturating_add((offsets.len() / columns) as u64);
        Ok(Self { blocks, columns, extents: offsets.iter().map(extent).collect() })
    }

    pub(super) fn extent(&self, block: u64, column: usize) -> Range<u64> {
        self.extents[(block - self.blocks.start) as usize * self.columns + column].clone()
    }
}

/// The number of columns, and the words of an index whose type and length agree with its counts.
fn locate(format: Format, tail: &[u8]) -> Option<(usize, &[[u8; WORD]])> {
    let mut from_end = tail.as_rchunks().1.iter().rev().map(|word| u64::from_le_bytes(*word));
    let count = from_end.next().filter(|count| (1..=BLOCKS_PER_FILE).contains(count))? as usize;
    let (kind, columns, other_words) = match format {
        Format::Era1 => (entry::ERA1_INDEX, 1, 2),
        Format::Ere => {
            (entry::ERE_INDEX, from_end.next().filter(|n| (2..=MOST_COLUMNS as u64).contains(n))? as usize, 3)
        }
    };
    let mut rest = &tail[tail.len().checked_sub(entry::PREFIX + WORD * (count * columns + other_words))?..];
    let (found, data) = entry::take(&mut rest).ok()?;
    (found == kind && rest.is_empty()).then_some((columns, data.as_chunks().0))
}
