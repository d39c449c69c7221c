//! Settles which rules a chain without a profile is held to.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::{Context, Job, Result};
use crate::{
    chain::Probe,
    source::Source,
    store::{Inventory, Session},
};

/// Makes the source follow what the schema has recorded, and probe for whatever that leaves open. A verdict is never
/// revised, so a rule that was proved cannot be lost to a node that goes wrong.
pub(super) async fn settle(job: &Job, source: &Source, tip: u64, held: Option<&Inventory>) -> Result<Probe> {
    let recorded = held.map(|held| held.chain.probe).unwrap_or_default();
    source.adopt(recorded);
    if source.profile().is_probed() && job.selection.has_blocks() && !recorded.is_decided() {
        let start = job.start_block.or(held.map(|held| held.chain.start.block)).unwrap_or(0);
        let next = held.and_then(|held| held.ledger.stored().run_around(start)).map_or(start, |run| run.end);
        source.probe_rules(next, tip).await?;
    }
    Ok(source.verdicts().unwrap_or(recorded))
}

/// Keeps the schema's verdicts up with those that the source reaches while it fetches.
pub(super) struct Record {
    session: Arc<Session>,
    recorded: Mutex<Probe>,
}

impl Record {
    /// `None` for a chain whose rules are in its profile.
    pub(super) async fn open(context: &Context<'_>) -> Result<Option<Self>> {
        if !context.source.profile().is_probed() {
            return Ok(None);
        }
        let record = Self { session: Arc::clone(context.session), recorded: context.session.probe().await?.into() };
        record.update(context.source).await?;
        Ok(Some(record))
    }

    /// To be called before the blocks that were verified under them are stored.
    pub(super) async fn update(&self, source: &Source) -> Result<()> {
        let mut recorded = self.recorded.lock().await;
        if let Some(reached) = source.verdicts().filter(|reached| *reached != *recorded) {
            self.session.record_verdicts(reached).await?;
            *recorded = reached;
        }
        Ok(())
    }
}
