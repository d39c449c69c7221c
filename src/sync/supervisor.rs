//! Runs sessions until the job is done: a new one after each failure that may pass.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    Context, Job, Result, SyncError, backfill, fast, handlers, lookout, maintenance,
    mend::BrokenLinks,
    reorg, rules,
    survey::{self, Heights},
    traceable,
};
use crate::{
    chain::{Probe, RangeSet, Span},
    dataset::derived::DerivedTable,
    observe::{Progress, Stage},
    runtime::{Backoff, Throttled},
    source::Source,
    store::{Claim, Hooks, IndexPlan, Ledger, Phase, Session, Start, WriterLock, connection::Database},
};

const RECONNECT: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(5) };
/// How long to wait for a server that may no longer answer.
const PARTING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Outcome {
    pub was_interrupted: bool,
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
    probe: Probe,
    /// What was stored when the first one did.
    stored_before: RangeSet,
    broken_links: BrokenLinks,
}

struct Opened {
    session: Arc<Session>,
    indexes: IndexPlan,
    hooks: Hooks,
    start: Start,
    phase: Phase,
}

impl<'a> Supervisor<'a> {
    /// Checks the job against the node. Needs no database yet.
    pub async fn new(job: &'a Job, source: Source, progress: &'a Progress) -> Result<Self> {
        source.report_to(progress.metrics());
        progress.metrics().set_buffer(0, job.buffer_bytes);
        let heights = survey::heights(job, &source).await?;
        progress.saw_head(heights.tip);
        Ok(Self {
            heights,
            job,
            source: Arc::new(source),
            progress,
            lock: Arc::new(WriterLock::new(job.schema.clone())),
            writers: job.writers,
            start: None,
            probe: Probe::default(),
            stored_before: RangeSet::default(),
            broken_links: BrokenLinks::default(),
        })
    }

    /// Runs until the job is done, fails for good, or `stop` resolves.
    pub async fn run(mut self, database: &Database, stop: impl Future<Output = ()>) -> Result<Outcome> {
        let mut current = None;
        let ended = tokio::select! {
            ended = self.run_sessions(database, &mut current) => ended.map(|()| false),
            () = stop => Ok(true),
        };
        match ended {
            Ok(false) => self.progress.enter(Stage::Done),
            // Probes take that for having reached the end.
            Ok(true) => {}
            Err(_) => self.progress.enter(Stage::Failed),
        }
        let mut ledger = None;
        if let Some(session) = current {
            let part = async {
                session.close().await;
                let _expires_anyway = session.stop_beating().await;
                session.ledger().await.ok()
            };
            ledger = timeout(PARTING, part).await.ok().flatten();
        }
        Ok(Outcome { was_interrupted: ended?, held: self.start.zip(ledger) })
    }

    async fn run_sessions(&mut self, database: &Database, current: &mut Option<Arc<Session>>) -> Result<()> {
        let (warning, mut failures) = (Throttled::default(), 0);
        loop {
            let began = Instant::now();
            let error = match self.run_session(database, current).await {
                Ok(()) => return Ok(()),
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
                    if self.start.is_none() && cause.may_be_misconfiguration() {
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
                _ => return Err(error),
            }
            self.progress.enter(Stage::Reconnecting);
            if let Some(session) = current.take() {
                let _unreachable = timeout(PARTING, session.close()).await;
            }
            RECONNECT.wait(failures).await;
        }
    }

    async fn run_session(&mut self, database: &Database, current: &mut Option<Arc<Session>>) -> Result<()> {
        let Opened { session, indexes, hooks, start, phase } = self.open(database).await?;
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
        };
        let work = async {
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

    /// Makes every check first, so that a refusal leaves the database untouched.
    async fn open(&mut self, database: &Database) -> Result<Opened> {
        let Self { job, source, heights, .. } = &*self;
        let mut claim = Claim::take(database, &self.lock).await?;
        let held = claim.inventory().await?;
        let genesis = if held.is_some() { claim.genesis().await? } else { None };
        let traced = if job.has_traces() { claim.loaded(DerivedTable::TRACES).await? } else { RangeSet::default() };
        let hooks = claim.hooks(&job.derived_names()).await?;
        survey::check_hooks(job, hooks)?;
        let survey = async {
            if let Some(start) = self.start {
                return Ok((start, self.probe));
            }
            if let Some(held) = &held {
                survey::check_same_chain(job, source, *heights, held, genesis).await?;
            }
            // First, since the search for the oldest block verifies those it looks at.
            let probe = rules::settle(job, source, heights.tip, held.as_ref()).await?;
            let start = survey::start(job, source, *heights, held.as_ref()).await?;
            Ok::<_, SyncError>((traceable::start(job, source, *heights, held.as_ref(), &traced, start).await?, probe))
        };
        let ((start, probe), indexes) =
            tokio::try_join!(survey, async { Ok(claim.index_plan(&job.index_ddl).await?) })?;
        let session = claim.into_session(source.profile().id, job.selection, start, self.writers).await?;
        let session = Arc::new(session.reporting_to(self.progress.metrics()).with_handlers(job.handlers.clone()));
        session.set_probe(probe).await?;
        // A reconnect must not set a replay back to its start.
        let replayed = if self.start.is_none() { job.replayed.as_slice() } else { &[] };
        session.register_tables(&job.derived, job.selection, start.block).await?;
        session.register_handlers(&job.derived, job.selection, start.block, replayed).await?;
        let stored = held.as_ref().map(|held| held.ledger.stored()).unwrap_or_default();
        self.progress.aim(start.block..heights.fast_end, stored.clone());

        if self.start.is_none() {
            tracing::info!(
                "chain id {} from {}, into schema {} of {database}",
                source.profile().id,
                source.name(),
                job.schema
            );
            if start.is_pruned {
                tracing::warn!(
                    "the source is pruned: the data starts at block {}, not at the chain's beginning",
                    start.block
                );
            }
            (self.start, self.probe) = (Some(start), probe);
            self.stored_before = stored;
        }
        Ok(Opened { session, indexes, hooks, start, phase: held.map_or(Phase::Loading, |held| held.chain.phase) })
    }
}

impl Context<'_> {
    async fn work(&self, mut phase: Phase, heights: Heights) -> Result<()> {
        // Blocks can be replaced only in finished tables, so after an interrupted load the check waits for those.
        let is_resumed = phase != Phase::Indexed && self.session.ledger().await?.tip().is_some();
        if phase == Phase::Indexed {
            reorg::handle(self).await?;
        }
        if let Some(settings) = self.job.fast_sync {
            phase = fast::load(self, settings, self.start..heights.fast_end, phase).await?;
        }
        self.finish_tables(phase).await?;
        if is_resumed && reorg::handle(self).await? {
            return Box::pin(self.work(Phase::Indexed, heights)).await;
        }
        if !self.job.is_fast_sync_only() {
            maintenance::follow(self).await?;
        }
        self.progress.enter(Stage::Indexing);
        backfill::complete(self, None).await?;
        handlers::run(self, None).await
    }

    pub(super) async fn finish_tables(&self, phase: Phase) -> Result<Phase> {
        self.progress.enter(Stage::Indexing);
        self.session.finish_tables(&self.indexes, phase).await?;
        // Later, that is done beside the tip.
        if phase != Phase::Indexed {
            backfill::index_whole_tables(self).await?;
        }
        if let Some(limit) = self.session.short_lock_limit().await? {
            tracing::warn!(
                "max_locks_per_transaction is {limit}: raise it to 1024, or queries over this many partitions may fail"
            );
        }
        if phase != Phase::Indexed {
            tracing::info!("the tables have their keys, indexes and statistics");
        }
        Ok(Phase::Indexed)
    }
}
