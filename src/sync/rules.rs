//! Settles which rules a chain without a profile is held to.

use super::{Job, Result};
use crate::{
    chain::{Probe, Rules},
    source::Source,
    store::Inventory,
};

/// Makes the source follow what the schema has recorded, after probing for whatever that leaves open. A verdict is
/// never revised, so a rule that was proved cannot be lost to a node that goes wrong.
pub(super) async fn settle(job: &Job, source: &Source, tip: u64, held: Option<&Inventory>) -> Result<Probe> {
    let recorded = held.map(|held| held.chain.probe).unwrap_or_default();
    let mut probe = recorded;
    if source.profile().is_probed() && job.selection.has_blocks() && !recorded.is_decided() {
        let start = job.start_block.or(held.map(|held| held.chain.start.block)).unwrap_or(0);
        let next = held.and_then(|held| held.ledger.stored().run_around(start)).map_or(start, |run| run.end);
        probe = recorded.completed_by(source.probe_rules(next, tip).await?);
    }
    let lost = probe.refuted.without(recorded.refuted);
    if lost != Rules::NONE {
        let (id, rules) = (source.profile().id, lost.names().join(", "));
        tracing::warn!("sampled blocks of chain {id} break some of Ethereum's rules, which are not checked: {rules}");
    }
    source.adopt(probe);
    Ok(probe)
}
