//! Runs sessions until the job is done: a new one after each failure that may pass.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    Context, Job, Result, SyncError, backfill,
    crew::{self, Role},
    fast::{self, Loaded},
    handlers, lookout, maintenance,
    mend::BrokenLinks,
    reorg, rules,
    survey::{self, Heights},
    traceable,
};
use crate::{
    chain::{RangeSet, Span},
    dataset::derived::DerivedTable,
    observe::{Progress, Stage},
    runtime::{Backoff, Throttled},
    source::Source,
    store::{
        ChainState, Claim, Hooks, IndexPlan, Inventory, Ledger, Phase, Plan, Session, Start, StoreError, WriterLock,
        connection::Database,
    },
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
    /// From then on, a server that is away is expected back.
    has_connected: bool,
}

/// How a session ended that did not fail.
enum Ending {
    Done,
    /// Its crew has no more to do. One of the workers will get the schema to itself.
    CrewEnded,
    /// Another process follows the tip in what this one wanted.
    Relieved(Inventory),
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
            stored_before: RangeSet::default(),
            broken_links: BrokenLinks::default(),
            lease: None,
            has_connected: false,
        })
    }

    /// With a lease, the fast sync is shared with other processes that have one.
    pub fn with_lease(self, lease: Option<Duration>) -> Self {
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
            ledger = timeout(PARTING, async {
                part(&session).await;
                session.ledger().await.ok()
            })
            .await
            .ok()
            .flatten();
        }
        ended.map(|outcome| Outcome { held: outcome.held.or(self.start.zip(ledger)), ..outcome })
    }

    async fn run_sessions(&mut self, database: &Database, current: &mut Option<Arc<Session>>) -> Result<Outcome> {
        let (warning, mut failures) = (Throttled::default(), 0);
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
                    if !self.has_connected && cause.may_be_misconfiguration() {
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

    async fn enter(&mut self, database: &Database) -> Result<(Claim, Role)> {
        let Some(lease) = self.lease else {
            return Ok((Claim::take(database, &self.lock).await?, Role::Alone { broken_link: None }));
        };
        // A worker whose node is away would only stand in the others' way.
        self.source.latest().await?;
        let claim = Claim::leased(database, &self.lock, lease).await?;
        self.has_connected = true;
        let role = crew::find_role(&claim, self.job, self.heights, self.progress).await?;
        Ok((claim, role))
    }

    /// Makes every check first, so that a refusal leaves the database untouched.
    async fn open(&mut self, claim: Claim, database: &Database) -> Result<Opened> {
        let held = claim.inventory().await?;
        if let Some(held) = held.as_ref().filter(|_| self.lease.is_some()) {
            self.heights = self.heights.reaching_over(self.job, held);
        }
        let Self { job, source, heights, .. } = &*self;
        let genesis = if held.is_some() { claim.genesis().await? } else { None };
        let traced = if job.has_traces() { claim.loaded(DerivedTable::TRACES).await? } else { RangeSet::default() };
        let hooks = claim.hooks(&job.derived_names()).await?;
        survey::check_hooks(job, hooks)?;
        let survey = async {
            if let Some(start) = self.start {
                return Ok((start, source.verdicts().unwrap_or_default()));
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
        if probe != held.as_ref().map(|held| held.chain.probe).unwrap_or_default() {
            session.record_verdicts(probe).await?;
        }
        // A reconnect must not set a replay back to its start.
        let replayed = if self.start.is_none() { job.replayed.as_slice() } else { &[] };
        session.register_tables(&job.derived, job.selection, start.block).await?;
        session.register_handlers(&job.derived, job.selection, start.block, replayed).await?;
        let stored = held.as_ref().map(|held| held.ledger.stored()).unwrap_or_default();
        self.opened(database, start, stored);
        Ok(Opened { session, indexes, hooks, start, phase: held.map_or(Phase::Loading, |held| held.chain.phase) })
    }

    /// Takes the range and the rules from the worker that prepared the schema.
    async fn open_as_member(
        &mut self,
        claim: Claim,
        plan: &Plan,
        held: &Inventory,
        database: &Database,
    ) -> Result<Opened> {
        let (job, source, ChainState { start, probe, phase, .. }) = (self.job, &self.source, held.chain);
        crew::check_terms(job, start.block, plan)?;
        source.adopt(probe);
        let (hooks, indexes) = (claim.hooks(&job.derived_names()).await?, claim.index_plan(&job.index_ddl).await?);
        let session = Arc::new(claim.into_member(plan, self.writers).await?.reporting_to(self.progress.metrics()));
        self.heights.fast_end = plan.blocks.end;
        self.opened(database, start, held.ledger.stored());
        Ok(Opened { session, indexes, hooks, start, phase })
    }

    fn opened(&mut self, database: &Database, start: Start, stored: RangeSet) {
        self.has_connected = true;
        self.progress.aim(start.block..self.heights.fast_end, stored.clone());
        if self.start.is_some() {
            return;
        }
        let Self { job, source, .. } = &*self;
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
        (self.start, self.stored_before) = (Some(start), stored);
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

impl Context<'_> {
    async fn work(&self, mut phase: Phase, heights: Heights) -> Result<Ending> {
        // Blocks can be replaced only in finished tables, so after an interrupted load the check waits for those.
        let is_resumed = phase != Phase::Indexed && self.session.ledger().await?.tip().is_some();
        if phase == Phase::Indexed {
            reorg::handle(self).await?;
        }
        if let Some(settings) = self.job.fast_sync {
            match fast::load(self, settings, self.start..heights.fast_end, phase).await? {
                Loaded::Whole(reached) => phase = reached,
                Loaded::Shared => return Ok(Ending::CrewEnded),
            }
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
        handlers::run(self, None).await?;
        Ok(Ending::Done)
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
