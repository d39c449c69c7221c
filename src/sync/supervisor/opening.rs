//! From a connection to a session: the lock, the checks, and what a new schema needs.

use std::sync::Arc;

use super::Supervisor;
use crate::{
    chain::RangeSet,
    dataset::derived::DerivedTable,
    store::{ChainState, Claim, Hooks, IndexPlan, Inventory, Phase, Plan, Session, Start, connection::Database},
    sync::{
        Result, SyncError,
        crew::{self, Role},
        rules, survey, traceable,
    },
};

pub(super) struct Opened {
    pub(super) session: Arc<Session>,
    pub(super) indexes: IndexPlan,
    pub(super) hooks: Hooks,
    pub(super) start: Start,
    pub(super) phase: Phase,
}

impl Supervisor<'_> {
    pub(super) async fn enter(&mut self, database: &Database) -> Result<(Claim, Role)> {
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

    /// Checks the node and the chain first, so that a schema which holds another is left untouched.
    pub(super) async fn open(&mut self, claim: Claim, database: &Database) -> Result<Opened> {
        let held = claim.inventory().await?;
        if let Some(held) = held.as_ref().filter(|_| self.lease.is_some()) {
            self.heights = self.heights.reaching_over(self.job, held);
        }
        let Self { job, source, heights, .. } = &*self;
        let genesis = match held {
            Some(_) => claim.genesis().await?,
            None => survey::check_not_renamed(job, source, &claim).await.map(|()| None)?,
        };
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
    pub(super) async fn open_as_member(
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
