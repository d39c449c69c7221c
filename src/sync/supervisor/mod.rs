//! Runs sessions until the job is done: a new one after each failure that may pass.

mod opening;
mod outage;

use std::{sync::Arc, time::Duration};

use opening::Opened;
use outage::Outage;
use tokio::time::{Instant, timeout};

use super::{
    Context, Job, Result, SyncError,
    course::Ending,
    crew::Role,
    fast, lookout,
    mend::BrokenLinks,
    survey::{self, Heights},
};
use crate::{
    chain::{RangeSet, Span},
    observe::{Progress, Stage},
    runtime::{Backoff, Throttled},
    source::{Source, rpc::RpcError},
    store::{Ledger, Session, Start, StoreError, WriterLock, connection::Database},
};

const RECONNECT: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(5) };
/// How long to wait for a server that may no longer answer.
const PARTING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Outcome {
    pub was_interrupted: bool,
    /// It was a worker, and another process has gone on to follow the tip.
    pub was_relieved: bool,
    /// What the schema holds, if a session got far enough to know.
    pub held: Option<(Start, Ledger)>,
}

pub struct Supervisor<'a> {
    job: &'a Job,
    source: Arc<Source>,
    progress: &'a Progress,
    heights: Heights,
    lock: Arc<WriterLock>,
    writers: usize,
    /// Known once a session has begun.
    start: Option<Start>,
    /// What was stored when the first one did.
    stored_before: RangeSet,
    broken_links: BrokenLinks,
    lease: Option<Duration>,
    /// From then on, a server that takes no writes is expected to recover.
    has_connected: bool,
}

impl<'a> Supervisor<'a> {
    /// Checks the job against the node. Needs no database yet.
    pub async fn new(job: &'a Job, source: Source, progress: &'a Progress) -> Result<Self> {
        source.report_to(progress.metrics());
        progress.metrics().set_buffer(0, job.buffer_bytes);
        let (heights, ()) = tokio::try_join!(survey::heights(job, &source), survey::check_subscription(job, &source))?;
        progress.saw_head(heights.tip);
        Ok(Self {
            heights,
            job,
            source: Arc::new(source),
            progress,
            lock: Arc::new(WriterLock::new(job.schema.clone())),
            writers: job.writers,
            start: None,
            stored_before: RangeSet::default(),
            broken_links: BrokenLinks::default(),
            lease: None,
            has_connected: false,
        })
    }

    /// With a lease, the fast sync is shared with other processes that have one.
    pub fn with_lease(self, lease: Option<Duration>) -> Self {
        if let Some((lease, node)) = lease.zip(self.source.node_if_any()) {
            node.report_outages_after(lease);
        }
        Self { lease, ..self }
    }

    /// Runs until the job is done, fails for good, or `stop` resolves.
    pub async fn run(mut self, database: &Database, stop: impl Future<Output = ()>) -> Result<Outcome> {
        let mut current = None;
        let ended = tokio::select! {
            ended = self.run_sessions(database, &mut current) => ended,
            () = stop => Ok(Outcome { was_interrupted: true, ..Outcome::default() }),
        };
        match &ended {
            // Probes take `Done` for having reached the end.
            Ok(outcome) if outcome.was_interrupted => {}
            Ok(_) => self.progress.enter(Stage::Done),
            Err(_) => self.progress.enter(Stage::Failed),
        }
        let mut ledger = None;
        if let Some(session) = current {
            let parting = async {
                part(&session).await;
                session.ledger().await.ok()
            };
            ledger = timeout(PARTING, parting).await.ok().flatten();
        }
        ended.map(|outcome| Outcome { held: outcome.held.or(self.start.zip(ledger)), ..outcome })
    }

    async fn run_sessions(&mut self, database: &Database, current: &mut Option<Arc<Session>>) -> Result<Outcome> {
        let (warning, mut failures, mut has_answered) = (Throttled::default(), 0, false);
        let mut outage = Outage::default();
        loop {
            let began = Instant::now();
            let error = match self.run_session(database, current).await {
                Ok(Ending::Done) => return Ok(Outcome::default()),
                Ok(Ending::Relieved(held)) => {
                    let held = Some((held.chain.start, held.ledger));
                    return Ok(Outcome { was_relieved: true, held, ..Outcome::default() });
                }
                Ok(Ending::CrewEnded) => {
                    leave(current).await;
                    continue;
                }
                Err(error) => error,
            };
            failures = if began.elapsed() > 2 * RECONNECT.longest { 1 } else { failures + 1 };
            match (&error, &*current) {
                (&SyncError::BrokenLink { block, .. }, Some(session)) => {
                    self.progress.metrics().link_broke();
                    if !self.broken_links.note(session, block, &self.stored_before).await {
                        return Err(error);
                    }
                    tracing::warn!(block, "the parent link of block {block} is broken; fetching both sides again");
                }
                (SyncError::Store(cause), _) if cause.is_passing() => {
                    database.check_disk()?;
                    // A server that has answered once is expected back.
                    has_answered |= !cause.is_unreachable();
                    if !self.has_connected && (!has_answered || cause.is_unwritable()) {
                        return Err(error);
                    }
                    self.progress.metrics().lost_database();
                    if cause.is_out_of_connections() {
                        self.writers = self.writers.div_ceil(2);
                    }
                    if warning.is_due() {
                        tracing::warn!("reconnecting to the database: {error}");
                    }
                }
                // The other workers' nodes may be well, so this one waits for its own without the lock.
                (&SyncError::Rpc(RpcError::Outage { patience, .. }), _) if self.lease.is_some() => {
                    if !outage.is_worth_waiting_out(patience, &self.progress.snapshot()) {
                        return Err(error);
                    }
                    tracing::warn!("leaving the work to the other workers until the node is back: {error}");
                }
                _ => return Err(error),
            }
            self.progress.enter(Stage::Reconnecting);
            leave(current).await;
            RECONNECT.wait(failures).await;
        }
    }

    async fn run_session(&mut self, database: &Database, current: &mut Option<Arc<Session>>) -> Result<Ending> {
        let (claim, role) = self.enter(database).await?;
        let mut joined = None;
        let Opened { session, indexes, hooks, start, phase } = match role {
            Role::Alone { broken_link } => {
                broken_link.inspect(|&block| self.broken_links.hear_of(block));
                self.open(claim, database).await?
            }
            Role::Member(plan) => {
                let held = claim.inventory().await?.ok_or(StoreError::Superseded)?;
                let (genesis, opened) =
                    (claim.genesis().await?, self.open_as_member(claim, &plan, &held, database).await?);
                joined = Some((plan, held, genesis));
                opened
            }
            Role::Relieved(held) => {
                survey::check_same_chain(self.job, &self.source, self.heights, &held, claim.genesis().await?).await?;
                return Ok(Ending::Relieved(held));
            }
        };
        *current = Some(Arc::clone(&session));
        let context = Context {
            job: self.job,
            source: &self.source,
            progress: self.progress,
            session: &session,
            indexes: Arc::new(indexes),
            hooks,
            start: start.block,
            final_end: self.heights.final_end,
            lease: self.lease,
        };
        let work = async {
            if let Some(((plan, held, genesis), lease)) = joined.zip(self.lease) {
                let checking = survey::check_same_chain(self.job, &self.source, self.heights, &held, genesis);
                return fast::join(&context, plan.blocks, lease, checking).await.map(|()| Ending::CrewEnded);
            }
            for blocks in session.forget_emptied_partitions().await? {
                tracing::warn!("a server crash emptied the UNLOGGED partition for {}; loading it again", Span(&blocks));
            }
            if hooks.is_published {
                session.log_partitions().await?;
            }
            self.broken_links.mend(&context, &self.stored_before).await?;
            context.work(phase, self.heights).await
        };
        let mut work = std::pin::pin!(work);
        tokio::select! {
            biased;
            ended = &mut work => ended,
            never = lookout::keep(&context) => never,
            // A writer may know better why the server went, as when its disk is full.
            lost = session.lost() => match timeout(Duration::from_millis(200), work).await {
                Ok(Err(error @ SyncError::Store(_))) => Err(error),
                _ => Err(lost.into()),
            },
        }
    }
}

async fn leave(current: &mut Option<Arc<Session>>) {
    if let Some(session) = current.take() {
        let _unreachable = timeout(PARTING, part(&session)).await;
    }
}

async fn part(session: &Session) {
    session.close().await;
    let _expires_anyway = session.stop_beating().await;
}
