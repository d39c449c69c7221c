//! Cuts the blocks that a folder lacks into files, and finds the small files that are due to become one.

use std::collections::VecDeque;

use super::{
    Job, Result,
    folder::File,
    part::Part,
    source::{Calendar, Table},
};
use crate::chain::Blocks;

/// In bytes of PostgreSQL's rows.
const FILE: u64 = 256 << 20;
/// A run that finishes no file makes no progress, so a short deadline gets files of this much for each of its seconds.
const FILE_PER_SECOND: u64 = 4 << 20;
const SMALL_FILE: u64 = 16 << 20;
const LARGEST_MERGE: u64 = 128 << 20;
/// Merging takes files from under a running query, so the current day is left alone until it has this many in a row.
const MOST_SMALL_FILES: usize = 100;

/// A table's remaining work, which is cut up a day at a time.
pub(super) struct Backlog {
    blocks: VecDeque<Blocks>,
    parts: VecDeque<Part>,
}

impl Backlog {
    pub(super) fn new(blocks: Vec<Blocks>) -> Self {
        Self { blocks: blocks.into(), parts: VecDeque::new() }
    }

    pub(super) fn next_block(&self) -> Option<u64> {
        self.parts.front().map(|part| &part.blocks).or(self.blocks.front()).map(|blocks| blocks.start)
    }

    /// `None` where the next blocks turn out to have no rows.
    pub(super) async fn next_part(
        &mut self,
        calendar: &mut Calendar<'_>,
        table: &Table,
        job: &Job,
    ) -> Result<Option<Part>> {
        if self.parts.is_empty()
            && let Some(blocks) = self.blocks.pop_front()
            && let Some((day, with_rows)) = calendar.first_day(table, &blocks).await?
        {
            if with_rows.end < blocks.end {
                self.blocks.push_front(with_rows.end..blocks.end);
            }
            let size = job.time_limit.map_or(FILE, |limit| FILE.min(limit.as_secs().max(1) * FILE_PER_SECOND));
            let count = calendar.weigh(table, &with_rows).await?.div_ceil(size);
            self.parts.extend(split(&with_rows, count).map(|blocks| Part { day, blocks, format: job.format }));
            // Blocks without rows go with the next file, so that they are not searched again.
            self.parts[0].blocks.start = blocks.start;
        }
        Ok(self.parts.pop_front())
    }
}

/// Into about `count` runs of one length.
fn split(blocks: &Blocks, count: u64) -> impl Iterator<Item = Blocks> {
    let (end, width) = (blocks.end, (blocks.end - blocks.start).div_ceil(count.max(1)));
    blocks.clone().step_by(width as usize).map(move |start| start..end.min(start + width))
}

/// Each file to write, with those that it replaces. `ready` are the blocks that can be read again.
pub(super) fn merges(files: &[File], ready: &Blocks) -> Vec<(Part, Vec<Part>)> {
    let is_candidate = |File { part, bytes }: &File| {
        *bytes < SMALL_FILE && ready.start <= part.blocks.start && part.blocks.end <= ready.end
    };
    let are_neighbours = |left: &File, right: &File| {
        (left.part.day, left.part.blocks.end) == (right.part.day, right.part.blocks.start)
            && is_candidate(left)
            && is_candidate(right)
    };
    let current_day = files.last().map(|file| file.part.day);
    let mut merges = Vec::new();
    for run in files.chunk_by(are_neighbours) {
        if Some(run[0].part.day) == current_day && run.len() < MOST_SMALL_FILES {
            continue;
        }
        let mut bytes = 0;
        let fits = |left: &File, _: &File| {
            bytes = (bytes + left.bytes).min(LARGEST_MERGE) % LARGEST_MERGE;
            bytes > 0
        };
        for group in run.chunk_by(fits).filter(|group| group.len() > 1) {
            let blocks = group[0].part.blocks.start..group[group.len() - 1].part.blocks.end;
            let replaced = group.iter().map(|file| file.part.clone()).collect();
            merges.push((Part { blocks, ..group[0].part.clone() }, replaced));
        }
    }
    merges
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

    use super::*;
    use crate::export::Format;

    /// One for each block, from its day of the month and its size in MiB.
    fn merged(files: impl IntoIterator<Item = (u32, u64)>) -> Vec<Blocks> {
        let file = |((day, size), block): ((u32, u64), u64)| {
            let day = NaiveDate::from_ymd_opt(2024, 1, day).unwrap();
            File { part: Part { day, blocks: block..block + 1, format: Format::Parquet }, bytes: size << 20 }
        };
        let files: Vec<_> = files.into_iter().zip(0..).map(file).collect();
        merges(&files, &(0..1000)).into_iter().map(|(part, _)| part.blocks).collect()
    }

    #[test]
    fn small_files_are_merged_once_their_day_is_over_or_they_are_many() {
        assert_eq!(merged([(1, 1), (1, 1), (1, 50), (1, 1), (2, 1), (2, 1), (3, 1), (3, 1)]), [0..2, 4..6]);
        assert_eq!(merged([(1, 2); 99]), []);
        assert_eq!(merged([(1, 2); 100]), [0..64, 64..100]);
    }

    #[test]
    fn a_split_has_every_block_once() {
        for count in 0..15 {
            assert!(split(&(5..16), count).flatten().eq(5..16));
        }
        assert_eq!(split(&(0..10), 3).collect::<Vec<_>>(), [0..4, 4..8, 8..10]);
    }
}
