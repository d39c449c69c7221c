//! The steps of a session that has the schema to itself, in order.

use super::{
    Context, Result, backfill,
    fast::{self, Loaded},
    handlers, maintenance, reorg,
    survey::Heights,
};
use crate::{
    observe::Stage,
    store::{Inventory, Phase},
};

/// How a session ended that did not fail.
pub(super) enum Ending {
    Done,
    /// Its crew has no more to do. One of the workers will get the schema to itself.
    CrewEnded,
    /// Another process follows the tip in what this one wanted.
    Relieved(Inventory),
}

impl Context<'_> {
    pub(super) async fn work(&self, mut phase: Phase, heights: Heights) -> Result<Ending> {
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
