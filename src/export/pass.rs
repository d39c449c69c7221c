//! One pass: reconcile each table's folder, write what it lacks, and merge its small files.
//!
//! Files are written in parallel but published in block order, so that a reader sees each table grow at its end.

use std::{collections::VecDeque, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, FuturesOrdered},
};
use tokio::task::JoinHandle;

use super::{
    ExportError, Exporter, Halt, Result, Summary, TableSummary,
    folder::{File, Folder},
    manifest::Manifest,
    part::Part,
    plan::{self, Backlog},
    reconcile::{Cleanup, survey},
    source::{Calendar, History, Source, Table},
    transfer::{Transfers, Written},
};
use crate::{
    chain::{Blocks, RangeSet, Span},
    runtime::Throttled,
};

const TABLES_AT_ONCE: usize = 8;

/// One table's share of a pass.
struct Lane<'a> {
    table: Arc<Table>,
    folder: Folder<'a>,
    manifest: Manifest,
    /// Until it is carried out, the destination has files that `folder` and `manifest` do not account for.
    cleanup: Option<Cleanup>,
    /// The blocks that may be exported, and those of them that were asked for.
    exportable: Blocks,
    wanted: Blocks,
    backlog: Backlog,
    merges: VecDeque<(Part, Vec<Part>)>,
    /// The first block of each new file that is under way.
    begun: VecDeque<u64>,
    summary: TableSummary,
}

/// A file that is being written.
struct Task {
    lane: usize,
    part: Part,
    replaced: Vec<Part>,
}

struct Pass<'a> {
    exporter: &'a Exporter,
    source: &'a Source,
    history: History,
    calendar: Calendar<'a>,
    lanes: Vec<Lane<'a>>,
    progress: Throttled,
}

/// Sets `has_cleaned` once all that is to be replaced is deleted, whatever happens next.
pub(super) async fn run(exporter: &Exporter, halt: &Halt, has_cleaned: &mut bool) -> Result<Summary> {
    let Exporter { job, database, schema, destination } = exporter;
    let mut summary = Summary { destination: destination.to_string(), is_complete: false, tables: Vec::new() };
    let Some(source) = halt.unless_requested(Source::connect(database, schema)).await.transpose()? else {
        return Ok(summary);
    };
    let Some(mut pass) = halt.unless_requested(Pass::plan(exporter, &source)).await.transpose()? else {
        return Ok(summary);
    };

    *has_cleaned = pass.clean_all(halt).await?;
    if *has_cleaned {
        if job.rewrites {
            tracing::info!("the old files are deleted; should this run be cut short, go on without --rewrite");
        }
        pass.write_all(halt).await?;
        for lane in &mut pass.lanes {
            lane.merges = plan::merges(&lane.folder.files, &lane.exportable).into();
        }
        pass.write_all(halt).await?;
    }

    summary.is_complete = *has_cleaned;
    for lane in pass.lanes {
        summary.is_complete &= lane.first_unwritten().is_none();
        summary.tables.push(lane.close().await?);
    }
    Ok(summary)
}

impl<'a> Pass<'a> {
    /// Changes nothing. Any table may be refused, so nothing is deleted before all are surveyed.
    async fn plan(exporter: &'a Exporter, source: &'a Source) -> Result<Self> {
        // Read first, so that an unwind which any later query misses is left for the next pass.
        let history = source.history().await?;
        let (calendar, progress) = (Calendar::new(source), Throttled::default());
        let pass = Self { exporter, source, history, calendar, lanes: Vec::new(), progress };
        let tables = source.tables(&exporter.job.tables, &exporter.job.overrides).await?;
        let lanes =
            stream::iter(tables).map(|table| pass.prepare(table)).buffered(TABLES_AT_ONCE).try_collect().await?;
        Ok(Self { lanes, ..pass })
    }

    async fn prepare(&self, table: Table) -> Result<Lane<'a>> {
        let Exporter { job, destination, .. } = self.exporter;
        let reach = self.source.reach(&table).await?;
        let final_end = self.source.final_end(&self.history, &table, &reach, job.confirmations).await?;
        let exportable = reach.ready.start..final_end;
        let wanted = self.calendar.between(&table, &exportable, job.first_day, job.last_day).await?;

        let mut folder = Folder::list(destination, &table.name).await?;
        let (manifest, cleanup) = survey(job, self.source, &self.history, &table, &mut folder, &exportable).await?;
        let due: RangeSet = manifest.owed.iter().chain([&wanted]).cloned().collect();
        let held = folder.blocks();
        let backlog = Backlog::new(due.within(&exportable).iter().flat_map(|run| held.missing(run)).collect());
        let summary = TableSummary {
            table: table.name.clone(),
            unconfirmed_blocks: reach.ready.end - final_end,
            unready_blocks: reach.stored.count_within(&(reach.ready.end..u64::MAX)),
            ..TableSummary::default()
        };
        let (merges, begun) = Default::default();
        let (table, cleanup) = (Arc::new(table), Some(cleanup));
        Ok(Lane { table, folder, manifest, cleanup, exportable, wanted, backlog, merges, begun, summary })
    }

    /// Returns false after a halt.
    async fn clean_all(&mut self, halt: &Halt) -> Result<bool> {
        for Lane { table, folder, manifest, cleanup, summary, .. } in &mut self.lanes {
            if let Some(due) = cleanup
                && !due.carry_out(folder, manifest, &mut summary.removed_files, halt).await?
            {
                return Ok(false);
            }
            *cleanup = None;
            folder.describe(table, manifest.format, &self.history.profile.name).await?;
        }
        Ok(true)
    }

    /// Leaves no upload open, however it ends.
    async fn write_all(&mut self, halt: &Halt) -> Result<()> {
        let (transfers, mut under_way) = (Transfers::new(self.exporter), FuturesOrdered::new());
        let outcome = self.keep_writing(&transfers, &mut under_way, halt).await;
        transfers.halt.request();
        while let Some(written) = under_way.next().await {
            if let Ok(Ok(Some(Written { upload, .. }))) = written {
                upload.abandon().await;
            }
        }
        outcome
    }

    async fn keep_writing(
        &mut self,
        transfers: &Transfers,
        under_way: &mut FuturesOrdered<JoinHandle<Result<Option<Written>>>>,
        halt: &Halt,
    ) -> Result<()> {
        let mut tasks = VecDeque::new();
        loop {
            // More than can be written at once, so that no writer idles while files wait for their turn to be published.
            while tasks.len() < 3 * self.exporter.job.writers {
                let Some(next) = halt.unless_requested(self.next_task()).await else { return Ok(()) };
                let Some(task) = next? else { break };
                under_way.push_back(transfers.start(&self.lanes[task.lane].table, &task.part));
                tasks.push_back(task);
            }
            let Some(Some(written)) = halt.unless_requested(under_way.next()).await else { return Ok(()) };
            let written = written.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
            self.publish(tasks.pop_front().expect("each transfer has its task"), written).await?;
        }
    }

    /// The table that is furthest behind goes first, so that a deadline finds them all at about the same block.
    async fn next_task(&mut self) -> Result<Option<Task>> {
        loop {
            let lanes = self.lanes.iter_mut().enumerate();
            let behind = lanes.filter_map(|(index, lane)| Some((lane.backlog.next_block()?, index, lane)));
            let Some((first, index, lane)) = behind.min_by_key(|(block, ..)| *block) else { break };
            // Noted ahead of the search, which a halt may cut short.
            lane.begun.push_back(first);
            match lane.backlog.next_part(&mut self.calendar, &lane.table, &self.exporter.job).await? {
                Some(part) => return Ok(Some(Task { lane: index, part, replaced: Vec::new() })),
                None => lane.begun.pop_back(),
            };
        }
        Ok(self.lanes.iter_mut().enumerate().find_map(|(index, lane)| {
            let (part, replaced) = lane.merges.pop_front()?;
            Some(Task { lane: index, part, replaced })
        }))
    }

    async fn publish(&mut self, Task { lane, part, replaced }: Task, written: Option<Written>) -> Result<()> {
        let lane = &mut self.lanes[lane];
        if replaced.is_empty() {
            lane.begun.pop_front();
        }
        let Some(Written { upload, rows, bytes }) = written else { return Ok(()) };
        let make_way = async {
            if !self.source.still_has(&self.history, &lane.table, &part.blocks).await? {
                return Err(ExportError::Overtaken(lane.table.name.clone()));
            }
            if !replaced.is_empty() {
                // The old files go first, so that no row is there twice. A kill then leaves a gap, which the next
                // run must fill whatever its dates. A halt would leave one too, and so has to wait.
                lane.manifest.owe([&part.blocks]);
                lane.folder.save(&lane.manifest).await?;
                lane.folder.delete(&replaced, &Halt::default()).await?;
            }
            Ok(())
        };
        if let Err(error) = make_way.await {
            upload.abandon().await;
            return Err(error);
        }
        upload.publish().await?;

        tracing::debug!(rows, bytes, "wrote {}/{}", lane.table.name, part.name());
        if self.progress.is_due() {
            tracing::info!("exporting {}: {}, {}", lane.table.name, part.day, Span(&part.blocks));
        }
        match replaced.len() {
            0 => lane.summary.add(&part, rows, bytes),
            count => lane.summary.merged_files += count,
        }
        lane.folder.add(File { part, bytes });
        Ok(())
    }
}

impl Lane<'_> {
    fn first_unwritten(&self) -> Option<u64> {
        self.begun.front().copied().or_else(|| self.backlog.next_block())
    }

    async fn close(mut self) -> Result<TableSummary> {
        let first_unwritten = self.first_unwritten();
        let mut settled = RangeSet::default();
        settled.insert(self.exportable.start..first_unwritten.unwrap_or(self.exportable.end));
        let owed: Vec<_> = self.manifest.owed.iter().flat_map(|run| settled.missing(run)).collect();
        if self.cleanup.is_none() && owed != self.manifest.owed {
            self.folder.save(&Manifest { owed, ..self.manifest }).await?;
        }
        let beyond = self.folder.blocks().run_around(self.wanted.end).map_or(self.wanted.end, |run| run.end);
        self.summary.next_block = first_unwritten.unwrap_or(beyond);
        Ok(self.summary)
    }
}
