//! Runs sessions until the job is done: a new one after each failure that may pass.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    Context, Job, Result, SyncError, fast, maintenance, reorg,
    survey::{self, Heights},
};
use crate::{
    chain::{Blocks, RangeSet, Span},
    observe::{Progress, Stage},
    runtime::{Backoff, Throttled},
    source::rpc::RpcSource,
    store::{Claim, Hooks, IndexPlan, Ledger, Phase, Session, Start, WriterLock, connection::Database},
};

const RECONNECT: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(5) };
/// How long to wait for a server that may no longer answer.
const PARTING: Duration = Duration::from_secs(2);
const LINK_ATTEMPTS: u32 = 6;
/// More than one fetch carries, so that an orphaned fetch goes whole.
const LINK_REACH: u64 = 64;

#[derive(Default)]
pub struct Outcome {
    pub was_interrupted: bool,
    /// What the schema holds, if a session got far enough to know.
    pub held: Option<(Start, Ledger)>,
}

pub struct Supervisor<'a> {
    job: &'a Job,
    source: Arc<RpcSource>,
    progress: &'a Progress,
    heights: Heights,
    lock: Arc<WriterLock>,
    writers: usize,
    /// Known once a session has begun: the first block, and what was stored then.
    began_with: Option<(Start, RangeSet)>,
    broken_link: Option<BrokenLink>,
}

struct BrokenLink {
    block: u64,
    /// In a row, without the ledger having grown past `most_stored` blocks.
    count: u32,
    most_stored: u64,
    is_mended: bool,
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
    pub async fn new(job: &'a Job, source: RpcSource, progress: &'a Progress) -> Result<Self> {
        Ok(Self {
            heights: survey::heights(job, &source).await?,
            job,
            source: Arc::new(source),
            progress,
            lock: Arc::new(WriterLock::new(job.schema.clone())),
            writers: job.writers,
            began_with: None,
            broken_link: None,
        })
    }

    /// Runs until the job is done, fails for good, or `stop` resolves.
    pub async fn run(mut self, database: &Database, stop: impl Future<Output = ()>) -> Result<Outcome> {
        let mut current = None;
        let ended = tokio::select! {
            ended = self.run_sessions(database, &mut current) => ended.map(|()| false),
            () = stop => Ok(true),
        };
        self.progress.enter(Stage::Done);
        let mut ledger = None;
        if let Some(session) = current {
            let part = async {
                session.close().await;
                session.ledger().await.ok()
            };
            ledger = timeout(PARTING, part).await.ok().flatten();
        }
        Ok(Outcome { was_interrupted: ended?, held: self.began_with.map(|(start, _)| start).zip(ledger) })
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
                    if !self.note_broken_link(session, block).await {
                        return Err(error);
                    }
                    tracing::warn!(block, "the parent link of block {block} is broken; fetching both sides again");
                }
                (SyncError::Store(cause), _) if cause.is_passing() => {
                    if self.began_with.is_none() && cause.may_be_misconfiguration() {
                        return Err(error);
                    }
                    if cause.is_out_of_connections() {
                        self.writers = self.writers.div_ceil(2);
                    }
                    if warning.is_due() {
                        tracing::warn!("reconnecting to the database: {error}");
                    }
                    failures = if current.is_some() { failures.min(4) } else { failures };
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
        };
        let work = async {
            for blocks in session.forget_emptied_partitions().await? {
                tracing::warn!("a server crash emptied the UNLOGGED partition for {}; loading it again", Span(&blocks));
            }
            if let Some(link) = self.broken_link.as_mut().filter(|link| !link.is_mended) {
                mend(&context, link.block, LINK_REACH << (link.count - 1)).await?;
                link.is_mended = true;
            }
            context.work(phase, self.heights).await
        };
        let mut work = std::pin::pin!(work);
        tokio::select! {
            biased;
            ended = &mut work => ended,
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
        let hooks = claim.hooks().await?;
        if hooks.is_published && job.fast_sync.is_some_and(|fast| fast.is_unlogged) {
            let reason =
                "a publication covers the tables, and rows loaded into UNLOGGED ones would never be replicated";
            return Err(SyncError::Unfit(format!("FAST_SYNC_UNLOGGED cannot be used here: {reason}. Unset it.")));
        }
        let survey = async {
            if let Some((start, _)) = self.began_with {
                return Ok(start);
            }
            if let Some(held) = &held {
                survey::check_same_chain(job, source, *heights, held).await?;
            }
            survey::start(job, source, *heights, held.as_ref()).await
        };
        let (start, indexes) = tokio::try_join!(survey, async { Ok(claim.index_plan(&job.index_ddl).await?) })?;
        let session = Arc::new(claim.into_session(source.profile().id, start, self.writers).await?);

        if self.began_with.is_none() {
            tracing::info!(
                "chain id {} from {}, into schema {} of {database}",
                source.profile().id,
                source.name(),
                job.schema
            );
            if start.is_pruned {
                tracing::warn!(
                    "the node is pruned: the data starts at block {}, not at the chain's beginning",
                    start.block
                );
            }
            self.began_with = Some((start, held.as_ref().map(|held| held.ledger.stored()).unwrap_or_default()));
        }
        Ok(Opened { session, indexes, hooks, start, phase: held.map_or(Phase::Loading, |held| held.chain.phase) })
    }

    /// Tells whether to try again. If not, neither side of the link stays, since either may be the false one.
    async fn note_broken_link(&mut self, session: &Session, block: u64) -> bool {
        let Ok(ledger) = session.ledger().await else { return true };
        let stored = ledger.stored().count_within(&(0..u64::MAX));
        let earlier = self.broken_link.take().filter(|link| stored <= link.most_stored || link.block == block);
        let (count, most_stored) = earlier.map_or((1, stored), |link| (link.count + 1, link.most_stored.max(stored)));
        self.broken_link = Some(BrokenLink { block, count, most_stored, is_mended: false });
        if count < LINK_ATTEMPTS {
            return true;
        }
        let around = block.saturating_sub(LINK_REACH)..block + LINK_REACH;
        for fresh in self.began_with.iter().flat_map(|(_, before)| before.missing(&around)) {
            if let Err(error) = session.unwind(&fresh).await {
                tracing::warn!("could not remove {}, which may be orphaned: {error}", Span(&fresh));
            }
        }
        false
    }
}

/// Unwinds each stored side of a broken link that the node does not confirm.
async fn mend(context: &Context<'_>, block: u64, reach: u64) -> Result<()> {
    let Context { source, session, .. } = context;
    for entry in session.ledger().await?.entries {
        let side: Blocks = if entry.blocks.end == block {
            let is_confirmed = source.header(block - 1).await?.is_some_and(|theirs| theirs.hash == entry.last_hash);
            if is_confirmed { continue } else { block.saturating_sub(reach)..block }
        } else if entry.blocks.start == block {
            let is_confirmed =
                source.header(block).await?.is_some_and(|theirs| theirs.parent_hash == entry.parent_hash);
            if is_confirmed { continue } else { block..block + reach }
        } else {
            continue;
        };
        session.unwind(&side).await?;
    }
    Ok(())
}

impl Context<'_> {
    async fn work(&self, mut phase: Phase, heights: Heights) -> Result<()> {
        if phase == Phase::Indexed {
            reorg::handle(self).await?;
        }
        if let Some(settings) = self.job.fast_sync {
            phase = fast::load(self, settings, self.start..heights.fast_end, phase).await?;
        }
        self.finish_tables(phase).await?;
        if self.job.is_fast_sync_only() { Ok(()) } else { maintenance::follow(self).await }
    }

    pub(super) async fn finish_tables(&self, phase: Phase) -> Result<Phase> {
        self.progress.enter(Stage::Indexing);
        self.session.finish_tables(&self.indexes, phase).await?;
        if phase != Phase::Indexed {
            tracing::info!("the tables have their keys, indexes and statistics");
        }
        Ok(Phase::Indexed)
    }
}
