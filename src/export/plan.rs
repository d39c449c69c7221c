//! Cuts the blocks that a folder lacks into files, and finds the small files that are due to become one.

use std::{collections::VecDeque, sync::Arc};

use futures::future::try_join_all;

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
    table: Arc<Table>,
    blocks: VecDeque<Blocks>,
    parts: VecDeque<Part>,
    /// The first block of each new file that was begun.
    begun: Vec<u64>,
    pub(super) merges: VecDeque<(Part, Vec<Part>)>,
}

/// A file to write.
pub(super) struct Task {
    /// Its backlog's position among all.
    pub(super) lane: usize,
    pub(super) table: Arc<Table>,
    pub(super) part: Part,
    pub(super) replaced: Vec<Part>,
}

impl Backlog {
    pub(super) fn new(table: Arc<Table>, blocks: Vec<Blocks>) -> Self {
        Self { table, blocks: blocks.into(), parts: VecDeque::new(), begun: Vec::new(), merges: VecDeque::new() }
    }

    /// Where the work goes on, once so many of the new files are done.
    pub(super) fn first_unwritten(&self, done: usize) -> Option<u64> {
        self.begun.get(done).copied().or_else(|| self.next_block())
    }

    fn next_block(&self) -> Option<u64> {
        self.parts.front().map(|part| &part.blocks).or(self.blocks.front()).map(|blocks| blocks.start)
    }

    /// Changes nothing before its last answer, since a halt may cut it short.
    async fn cut_next_day(&mut self, calendar: &Calendar<'_>, job: &Job) -> Result<()> {
        let Some(blocks) = self.blocks.front_mut().filter(|_| self.parts.is_empty()) else { return Ok(()) };
        let Some((day, with_rows)) = calendar.first_day(&self.table, blocks).await? else {
            self.blocks.pop_front();
            return Ok(());
        };
        let size = job.time_limit.map_or(FILE, |limit| FILE.min(limit.as_secs().max(1) * FILE_PER_SECOND));
        let count = calendar.weigh(&self.table, &with_rows).await?.div_ceil(size);
        self.parts.extend(split(&with_rows, count).map(|blocks| Part { day, blocks, format: job.format }));
        // Blocks without rows go with the next file, so that they are not searched again.
        self.parts[0].blocks.start = std::mem::replace(&mut blocks.start, with_rows.end);
        self.blocks.pop_front_if(|rest| rest.is_empty());
        Ok(())
    }
}

/// The table that is furthest behind goes first, so that a deadline finds them all at about the same block.
pub(super) async fn next_task(backlogs: &mut [Backlog], calendar: &Calendar<'_>, job: &Job) -> Result<Option<Task>> {
    let waiting =
        |backlogs: &[Backlog]| backlogs.iter().zip(0..).filter_map(|(it, lane)| Some((it.next_block()?, lane))).min();
    while let Some((first, lane)) = waiting(backlogs) {
        let Backlog { table, parts, begun, .. } = &mut backlogs[lane];
        if let Some(part) = parts.pop_front() {
            begun.push(first);
            return Ok(Some(Task { lane, table: Arc::clone(table), part, replaced: Vec::new() }));
        }
        // The others are about to need theirs, and so share the round trips.
        try_join_all(backlogs.iter_mut().map(|backlog| backlog.cut_next_day(calendar, job))).await?;
    }
    Ok(backlogs.iter_mut().enumerate().find_map(|(lane, Backlog { table, merges, .. })| {
        let (part, replaced) = merges.pop_front()?;
        Some(Task { lane, table: Arc::clone(table), part, replaced })
    }))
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
