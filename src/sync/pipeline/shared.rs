//! The pipeline of one worker among several. It claims blocks as it has room for them, so it never drains in between.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Pipeline, Run};
use crate::{
    chain::Blocks,
    observe::{Mode, Stage},
    store::{PartitionState, Task, TaskKind},
    sync::{Result, seams::Seams},
};

const BETWEEN_REPORTS: Duration = Duration::from_millis(250);
const WHILE_IDLE: Duration = Duration::from_millis(50);
/// Enough for a batch that is worth writing. More would leave the last claims in few hands.
const FETCHES_PER_CLAIM: u64 = 8;

/// A worker's tasks, and its dealings with the queue.
struct Share {
    lease: Duration,
    tasks: Vec<Task>,
    reported_at: Instant,
    /// How many blocks it had stored by then.
    reported_blocks: u64,
    /// And how many since the report before. No claim is smaller, which keeps a distant database out of the way.
    pace: u64,
    /// The queue had nothing to load, and is not asked again before the next report.
    is_starved: bool,
    /// Where the last claim ended.
    next_block: u64,
}

impl Pipeline<'_> {
    /// Works on the crew's tasks within `wanted` until there are none, or the crew is dissolved.
    pub(in crate::sync) async fn load_shared(&mut self, wanted: Blocks, lease: Duration) -> Result<()> {
        self.context.progress.aim(wanted.clone(), self.stored.clone());
        self.context.progress.enter(Stage::Loading(Mode::Fast));
        let mut share = Share {
            lease,
            tasks: Vec::new(),
            reported_at: Instant::now(),
            reported_blocks: self.context.progress.snapshot().fast.blocks,
            pace: 0,
            is_starved: false,
            next_block: wanted.start,
        };
        let mut run = Run { wanted, ..Run::default() };
        let outcome = self.drive_shared(&mut run, &mut share).await;
        self.finish_writes(&mut run, Mode::Fast, outcome).await
    }

    async fn drive_shared(&mut self, run: &mut Run, share: &mut Share) -> Result<()> {
        loop {
            self.start_work(run).await?;
            if !share.is_starved && run.unfetched.is_empty() && self.has_room(run) {
                self.claim_blocks(run, share).await?;
                continue;
            }
            let due = share.reported_at + if run.is_idle() { WHILE_IDLE } else { BETWEEN_REPORTS };
            if Instant::now() < due {
                self.take_result(run, Mode::Fast, sleep_until(due)).await?;
            } else if !self.report(run, share).await? {
                return Ok(());
            }
        }
    }

    async fn claim_blocks(&mut self, run: &mut Run, share: &mut Share) -> Result<()> {
        let (session, next) = (self.context.session, share.next_block);
        let most = share.pace.max(FETCHES_PER_CLAIM * (self.end_of_fetch(&(next..u64::MAX)) - next));
        match session.claim_task(&[TaskKind::LayOut, TaskKind::Load], most).await? {
            None => share.is_starved = true,
            Some(Task { kind: TaskKind::LayOut, blocks }) => {
                self.layout.refresh().await?;
                session.laid_out(self.layout.provide(blocks.start, self.weight).await?.end).await?;
            }
            Some(task) => {
                if self.layout.find(task.blocks.start).is_none() {
                    self.layout.refresh().await?;
                }
                run.unfetched.insert(task.blocks.start, task.blocks.end);
                share.next_block = task.blocks.end;
                share.tasks.push(task);
            }
        }
        Ok(())
    }

    /// Hands in what is done, and looks at what the others have left. Tells whether to go on.
    async fn report(&mut self, run: &mut Run, share: &mut Share) -> Result<bool> {
        let (session, progress) = (self.context.session, self.context.progress);
        let is_done = |task: &mut Task| match task.kind {
            TaskKind::Seal => run.seals.is_empty(),
            _ => self.stored.count_missing(&task.blocks) == 0,
        };
        let done: Vec<_> = share.tasks.extract_if(.., is_done).collect();
        let blocks = progress.snapshot().fast.blocks;
        share.pace = blocks - std::mem::replace(&mut share.reported_blocks, blocks);
        session.report_tasks(&done, share.pace > 0).await?;
        if !session.crew_has_work().await? {
            return Ok(false);
        }

        // A slow worker is better than none, so only one with nothing to load takes blocks from another that is alive.
        let patience = (share.is_starved && run.is_idle()).then_some(share.lease);
        for worker in session.free_abandoned_tasks(patience).await? {
            tracing::warn!("the worker with server process {worker} is gone or has stalled; its tasks are free again");
        }
        session.stored().await?.runs().for_each(|blocks| self.stored.insert(blocks));
        progress.others_stored(&self.stored);
        let is_last = self.stored.missing(&run.wanted).is_empty();
        progress.enter(if is_last { Stage::Indexing } else { Stage::Loading(Mode::Fast) });
        if run.seals.is_empty() {
            share.tasks.extend(self.claim_seal(run, is_last).await?);
        }
        (share.reported_at, share.is_starved) = (Instant::now(), false);
        Ok(true)
    }

    async fn claim_seal(&mut self, run: &mut Run, is_last: bool) -> Result<Option<Task>> {
        let session = self.context.session;
        while let Some(task) = session.claim_task(&[TaskKind::Seal], 0).await? {
            self.layout.refresh().await?;
            let unsealed = self.layout.find(task.blocks.start).filter(|found| found.state != PartitionState::Sealed);
            let Some(partition) = unsealed else {
                session.report_tasks(&[task], false).await?;
                continue;
            };
            // No process saw both sides of a seam between two workers' blocks.
            Seams::of_ledger(self.context, &session.ledger().await?)?;
            run.start_seal(self.context, partition.clone(), is_last);
            return Ok(Some(task));
        }
        Ok(None)
    }
}
