//! One pass: reconcile each table's folder, write what it lacks, and merge its small files.
//!
//! Files are written in parallel but published in block order, so that a reader sees each table grow at its end.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, future::join, stream};
use tokio::{sync::mpsc, task::JoinHandle};

use super::{
    ExportError, Exporter, Halt, Result, Summary, TableSummary,
    folder::{File, Folder},
    manifest::Manifest,
    part::Part,
    plan::{self, Backlog, Task},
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
    /// How many of the new files are done with, in order.
    done: usize,
    summary: TableSummary,
}

struct Pass<'a> {
    exporter: &'a Exporter,
    source: &'a Source,
    history: History,
    calendar: Calendar<'a>,
    lanes: Vec<Lane<'a>>,
    /// One for each lane.
    backlogs: Vec<Backlog>,
}

/// Sets `has_cleaned` once all that is to be replaced is deleted, whatever happens next.
pub(super) async fn run(exporter: &Exporter, halt: &Halt, has_cleaned: &mut bool) -> Result<Summary> {
    let Exporter { job, database, schema, destination } = exporter;
    let source = halt.unless_requested(Source::connect(database, schema)).await.ok_or(ExportError::NotBegun)??;
    let mut pass = halt.unless_requested(Pass::plan(exporter, &source)).await.ok_or(ExportError::NotBegun)??;

    *has_cleaned = pass.clean_all(halt).await?;
    if *has_cleaned {
        if job.rewrites {
            tracing::info!("the old files are deleted; should this run be cut short, go on without --rewrite");
        }
        pass.write_all(halt).await?;
        for (lane, backlog) in pass.lanes.iter().zip(&mut pass.backlogs) {
            backlog.merges = plan::merges(&lane.folder.files, &lane.exportable).into();
        }
        pass.write_all(halt).await?;
    }

    let mut summary = Summary { destination: destination.to_string(), is_complete: *has_cleaned, tables: Vec::new() };
    for (lane, backlog) in pass.lanes.into_iter().zip(pass.backlogs) {
        let first_unwritten = backlog.first_unwritten(lane.done);
        summary.is_complete &= first_unwritten.is_none();
        summary.tables.push(lane.close(first_unwritten).await?);
    }
    Ok(summary)
}

impl<'a> Pass<'a> {
    /// Changes nothing. Any table may be refused, so nothing is deleted before all are surveyed.
    async fn plan(exporter: &'a Exporter, source: &'a Source) -> Result<Self> {
        // Read first, so that an unwind which any later query misses is left for the next pass.
        let history = source.history().await?;
        let pass = Self {
            exporter,
            source,
            history,
            calendar: Calendar::new(source),
            lanes: Vec::new(),
            backlogs: Vec::new(),
        };
        let tables = source.tables(&exporter.job.tables, &exporter.job.overrides).await?;
        let (lanes, backlogs) =
            stream::iter(tables).map(|table| pass.prepare(table)).buffered(TABLES_AT_ONCE).try_collect().await?;
        Ok(Self { lanes, backlogs, ..pass })
    }

    async fn prepare(&self, table: Table) -> Result<(Lane<'a>, Backlog)> {
        let Exporter { job, destination, .. } = self.exporter;
        let reach = self.source.reach(&table).await?;
        let final_end = self.source.final_end(&self.history, &table, &reach, job.confirmations).await?;
        let exportable = reach.ready.start..final_end;
        let wanted = self.calendar.between(&table, &exportable, job.first_day, job.last_day).await?;

        let mut folder = Folder::list(destination, &table.name).await?;
        let (manifest, cleanup) = survey(job, self.source, &self.history, &table, &mut folder, &exportable).await?;
        let due: RangeSet = manifest.owed.iter().chain([&wanted]).cloned().collect();
        let held = folder.blocks();
        let lacking = due.within(&exportable).iter().flat_map(|run| held.missing(run)).collect();
        let summary = TableSummary {
            table: table.name.clone(),
            unconfirmed_blocks: reach.ready.end - final_end,
            unready_blocks: reach.stored.count_within(&(reach.ready.end..u64::MAX)),
            ..TableSummary::default()
        };
        let (table, cleanup) = (Arc::new(table), Some(cleanup));
        let backlog = Backlog::new(Arc::clone(&table), lacking);
        Ok((Lane { table, folder, manifest, cleanup, exportable, wanted, done: 0, summary }, backlog))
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

    /// Plans, writes, checks and publishes at once. Leaves no upload open, however it ends.
    async fn write_all(&mut self, halt: &Halt) -> Result<()> {
        let Self { exporter, source, history, calendar, lanes, backlogs } = self;
        let (transfers, progress) = (Transfers::new(exporter), Throttled::default());
        // More than can be written at once, so that no writer idles while files wait for their turn to be published.
        let ahead = 3 * exporter.job.writers;
        let (sender, mut receiver) = mpsc::channel(exporter.job.writers);
        let planning = async {
            let sender = sender;
            while let Ok(place) = sender.reserve().await
                && let Some(task) = plan::next_task(backlogs, calendar, &exporter.job).await?
            {
                place.send((transfers.start(&task.table, &task.part), task));
            }
            Ok(())
        };
        let check = async |(transfer, task): (JoinHandle<Result<Option<Written>>>, Task)| {
            let written = transfer.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
            let Some(written) = written else { return Ok((task, None)) };
            match transfers.halt.unless_requested(source.still_has(history, &task.table, &task.part.blocks)).await {
                Some(Ok(true)) => Ok((task, Some(written))),
                other => {
                    written.upload.abandon().await;
                    other.transpose().and(Err(ExportError::Overtaken(task.table.name.clone())))
                }
            }
        };
        let publishing = async {
            let (mut checked, mut outcome) =
                (stream::poll_fn(|context| receiver.poll_recv(context)).map(&check).buffered(ahead), Ok(()));
            while let Some(next) = checked.next().await {
                match next {
                    Ok((_, Some(written))) if transfers.halt.is_requested() => written.upload.abandon().await,
                    _ if transfers.halt.is_requested() => {}
                    Ok((task, written)) => outcome = lanes[task.lane].publish(task, written, &progress).await,
                    Err(error) => outcome = Err(error),
                }
                if outcome.is_err() {
                    transfers.halt.request();
                }
            }
            outcome
        };
        let planning = async {
            let planned = transfers.halt.unless_requested(planning).await.unwrap_or(Ok(()));
            planned.inspect_err(|_| transfers.halt.request())
        };
        let halting = async {
            halt.requested().await;
            transfers.halt.request();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = halting => never,
            (planned, published) = join(planning, publishing) => published.and(planned),
        }
    }
}

impl Lane<'_> {
    async fn publish(
        &mut self,
        Task { part, replaced, .. }: Task,
        written: Option<Written>,
        progress: &Throttled,
    ) -> Result<()> {
        self.done += usize::from(replaced.is_empty());
        let Some(Written { upload, rows, bytes, writer: _until_published }) = written else { return Ok(()) };
        if let Err(error) = self.make_way(&part, &replaced).await {
            upload.abandon().await;
            return Err(error);
        }
        upload.publish().await?;

        tracing::debug!(rows, bytes, "wrote {}/{}", self.table.name, part.name());
        if progress.is_due() {
            tracing::info!("exporting {}: {}, {}", self.table.name, part.day, Span(&part.blocks));
        }
        match replaced.len() {
            0 => self.summary.add(&part, rows, bytes),
            count => self.summary.merged_files += count,
        }
        self.folder.add(File { part, bytes });
        Ok(())
    }

    /// The old files go first, so that no row is there twice. A kill then leaves a gap, which the next run must fill
    /// whatever its dates. A halt would leave one too, and so has to wait.
    async fn make_way(&mut self, part: &Part, replaced: &[Part]) -> Result<()> {
        if !replaced.is_empty() {
            self.manifest.owe([&part.blocks]);
            self.folder.save(&self.manifest).await?;
            self.folder.delete(replaced, &Halt::default()).await?;
        }
        Ok(())
    }

    async fn close(mut self, first_unwritten: Option<u64>) -> Result<TableSummary> {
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
