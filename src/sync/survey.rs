//! Decides which blocks are wanted, and refuses what does not fit, before anything is written.

use super::{Job, Result, SyncError};
use crate::{
    chain::{Blocks, Head, RangeSet, Span},
    source::Source,
    store::{Claim, Hooks, Inventory, Phase, Start},
};

/// The node's heights when the process began. A worker takes `fast_end` from its crew.
#[derive(Clone, Copy)]
pub(super) struct Heights {
    pub(super) tip: u64,
    /// Blocks below this will not be reorganised.
    pub(super) final_end: u64,
    /// Fast sync loads the blocks below this.
    pub(super) fast_end: u64,
}

pub(super) async fn heights(job: &Job, source: &Source) -> Result<Heights> {
    let (latest, finalized) = tokio::try_join!(source.latest(), source.finalized())?;
    let tip = source.highest_beside(latest).await.number;
    let final_end = match finalized {
        Some(finalized) => finalized.number.min(tip).saturating_add(1),
        None => tip.saturating_add(1).saturating_sub(source.profile().reorg_depth),
    };
    let final_end = final_end.max(source.archived().end);
    let end_height = job.fast_sync.and_then(|fast| fast.end_height).map(|height| ("FAST_SYNC_END_HEIGHT", height));
    let chosen_end = end_height.or(job.end_block.filter(|_| job.is_fast_sync_only()).map(|end| ("END_BLOCK", end)));
    for (setting, height) in job.start_block.map(|start| ("START_BLOCK", start)).into_iter().chain(chosen_end) {
        if height > tip {
            return Err(SyncError::Unfit(format!(
                "{setting} is {height}, but the tip of {} is block {tip}. Lower it, or wait for the node to catch up.",
                source.name()
            )));
        }
    }
    if let Some(table) = job.derived.iter().find(|table| table.start_block > tip) {
        let (name, start) = (&table.name, table.start_block);
        tracing::warn!("table {name} has start_block {start}, beyond the tip at {tip}; it stays empty until then");
    }
    let fast_end = chosen_end.map_or(final_end, |(_, height)| height + 1);
    Ok(Heights { tip, final_end, fast_end: job.end_block.map_or(fast_end, |end| fast_end.min(end + 1)) })
}

/// The socket is first needed at the tip, which may be hours away.
pub(super) async fn check_subscription(job: &Job, source: &Source) -> Result<()> {
    match job.subscription.as_ref().zip(source.node_if_any()).filter(|_| !job.is_fast_sync_only()) {
        Some((url, node)) => Ok(node.check_subscription(url).await?),
        None => Ok(()),
    }
}

/// Adding or removing a chain changes the schema's name, which must not lead to loading the chain again.
pub(super) async fn check_not_renamed(job: &Job, source: &Source, claim: &Claim) -> Result<()> {
    let Some(former) = &job.former_schema else { return Ok(()) };
    if claim.chain_in(former).await? != Some(source.profile().id) {
        return Ok(());
    }
    Err(SyncError::Unfit(format!(
        "schema {former} holds this chain already, but DATABASE_SCHEMA names the schema of one chain, and the prefix of \
         several. To go on with it, run `ALTER SCHEMA {} RENAME TO {}`. To load it again, choose another DATABASE_SCHEMA.",
        former.quoted(),
        job.schema.quoted()
    )))
}

impl Heights {
    /// Workers' nodes may differ on the final height. One that lags must not end a load below the blocks that others
    /// have stored, which would leave holes.
    pub(super) fn reaching_over(self, job: &Job, held: &Inventory) -> Self {
        let is_chosen = job.fast_sync.is_some_and(|fast| fast.end_height.is_some());
        match held.ledger.tip().filter(|_| held.chain.phase == Phase::Loading && !is_chosen) {
            Some((tip, _)) => Self { fast_end: self.fast_end.max(tip.min(job.end_block.unwrap_or(tip)) + 1), ..self },
            None => self,
        }
    }
}

pub(super) fn check_hooks(job: &Job, hooks: Hooks) -> Result<()> {
    if hooks.is_distributed && job.fast_sync.is_some_and(|fast| fast.is_unlogged) {
        let reason = "a worker's crash would empty its shards, and nothing on the coordinator would show it";
        return Err(SyncError::Unfit(format!("FAST_SYNC_UNLOGGED cannot be used on Citus: {reason}. Unset it.")));
    }
    if hooks.is_published && job.fast_sync.is_some_and(|fast| fast.is_unlogged) {
        let reason = "a publication covers the tables, and rows loaded into UNLOGGED ones would never be replicated";
        return Err(SyncError::Unfit(format!("FAST_SYNC_UNLOGGED cannot be used here: {reason}. Unset it.")));
    }
    Ok(())
}

pub(super) async fn check_same_chain(
    job: &Job,
    source: &Source,
    heights: Heights,
    held: &Inventory,
    genesis: Option<Head>,
) -> Result<()> {
    let refuse = |difference: String| {
        let advice = "Choose another DATABASE_SCHEMA, or drop this schema to start over.";
        Err(SyncError::Unfit(format!("schema {} holds another chain: {difference}. {advice}", job.schema)))
    };
    if held.chain.id != source.profile().id {
        return refuse(format!("its chain id is {}, and the node's is {}", held.chain.id, source.profile().id));
    }
    if held.chain.selection != job.selection && held.ledger.tip().is_some() {
        return Err(SyncError::Unfit(format!(
            "schema {} was synced with DATASETS={}, and cannot go on with {}: its tables would have holes. \
             Keep those, beside which token_transfers, traces and contracts can come and go; \
             or choose another DATABASE_SCHEMA.",
            job.schema, held.chain.selection, job.selection
        )));
    }
    // Development chains share ids, so the oldest block decides. One that may still be reorganised cannot.
    let Some(oldest) = held.ledger.entries.first().filter(|oldest| oldest.blocks.start <= heights.final_end) else {
        return Ok(());
    };
    let Some(theirs) = source.header(oldest.blocks.start).await? else { return Ok(()) };
    if theirs.parent_hash != oldest.parent_hash || genesis.is_some_and(|genesis| genesis.hash != theirs.hash) {
        return refuse(format!("it has the node's chain id, but not the node's block {}", theirs.number));
    }
    Ok(())
}

pub(super) async fn start(job: &Job, source: &Source, heights: Heights, held: Option<&Inventory>) -> Result<Start> {
    let stored = held.map(|held| held.ledger.stored()).unwrap_or_default();
    let recorded = held.map(|held| held.chain.start).filter(|_| stored.first().is_some());
    // Where only events are stored, their tables say how far back to go.
    let needed = job
        .derived
        .iter()
        .map(|table| table.start_block.min(heights.tip))
        .min()
        .filter(|_| !job.selection.has_blocks());
    let needed = needed.filter(|&block| recorded.is_none_or(|recorded| block < recorded.block && !recorded.is_pruned));
    let (setting, chosen) = match job.start_block {
        Some(block) => ("START_BLOCK", Some(block)),
        None => ("the lowest start_block", needed.filter(|&block| block > 0)),
    };
    let start = match (chosen, recorded) {
        (None, None) if source.archived().is_empty() => return oldest_start(job, source, heights).await,
        // The node may still lack what follows the files.
        (None, None) => oldest_start(job, source, heights).await?,
        (None, Some(recorded)) if needed.is_some() => {
            let oldest = oldest_start(job, source, heights).await?;
            Start { block: oldest.block.min(recorded.block), ..oldest }
        }
        (None, Some(recorded)) => recorded,
        (Some(block), _) => {
            if let Some(last) = stored.last().filter(|last| block > last + 1) {
                return Err(SyncError::Unfit(format!(
                    "START_BLOCK is {block}, but schema {} ends at block {last}, so that would leave a hole. \
                     Unset it to go on from there, or choose another DATABASE_SCHEMA.",
                    job.schema
                )));
            }
            let block = stored.first().map_or(block, |first| first.min(block));
            recorded.filter(|recorded| recorded.block == block).unwrap_or(Start { block, is_pruned: false })
        }
    };

    let wanted = start.block..if job.is_bounded() { wanted_end(job, heights) } else { heights.tip + 1 };
    check_not_empty(job, heights, &wanted, stored.first().is_some())?;
    let at_hand: RangeSet = stored.runs().chain([source.archived()]).collect();
    // Just below the tip, a missing block means a lagging backend rather than pruning.
    let Some(gap) = at_hand.missing(&wanted).into_iter().next().filter(|gap| gap.start < heights.tip) else {
        return Ok(start);
    };
    let oldest = source.oldest_available(gap.start, heights.tip).await?;
    if oldest <= gap.start || oldest > heights.tip {
        return Ok(start);
    }
    let horizon = match source.archived() {
        archived if archived.is_empty() => {
            format!("{} has pruned its history: the oldest block it has with receipts is {oldest}", source.name())
        }
        archived => format!("ERA_SOURCE holds {}, and no node has block {}", Span(&archived), oldest - 1),
    };
    Err(if stored.first().is_none_or(|first| gap.start < first) && chosen.is_some() {
        let fix = "Raise or unset it, or use an archive node.";
        SyncError::Unfit(format!("{setting} is {}, but {horizon}. {fix}", start.block))
    } else {
        SyncError::Pruned(format!(
            "schema {} lacks {}, and {horizon}. Going on would leave a hole; add a node that has those blocks to RPC_URL.",
            job.schema,
            Span(&(gap.start..gap.end.min(oldest)))
        ))
    })
}

async fn oldest_start(job: &Job, source: &Source, heights: Heights) -> Result<Start> {
    let block = source.oldest_available(0, heights.tip).await?;
    if block > heights.tip {
        let message =
            format!("{} has no block with its receipts, not even its latest; use another node.", source.name());
        return Err(SyncError::Pruned(message));
    }
    if job.is_bounded() {
        check_not_empty(job, heights, &(block..wanted_end(job, heights)), false)?;
    }
    Ok(Start { block, is_pruned: block > 0 })
}

/// The blocks that the node has now and the job wants: those for fast sync, then those for maintenance mode.
pub(super) fn shares(job: &Job, heights: Heights, start: Start) -> [Blocks; 2] {
    let end = if job.is_bounded() { wanted_end(job, heights) } else { u64::MAX }.min(heights.tip + 1).max(start.block);
    let hand_over = if job.fast_sync.is_some() { heights.fast_end.clamp(start.block, end) } else { start.block };
    [start.block..hand_over, hand_over..end]
}

pub(super) fn wanted_end(job: &Job, heights: Heights) -> u64 {
    job.end_block.filter(|_| !job.is_fast_sync_only()).map_or(heights.fast_end, |end| end + 1)
}

/// Exiting 0 with an empty schema would look like success.
fn check_not_empty(job: &Job, heights: Heights, wanted: &Blocks, has_blocks: bool) -> Result<()> {
    if !wanted.is_empty() || has_blocks {
        return Ok(());
    }
    let first = format!("the first block to be had or wanted is {}", wanted.start);
    Err(SyncError::Unfit(if job.end_block.is_none() && job.fast_sync.is_some_and(|fast| fast.end_height.is_none()) {
        format!(
            "{first}, which is not final yet. Set FAST_SYNC_END_HEIGHT (the tip is {}), or unset FAST_SYNC_ONLY.",
            heights.tip
        )
    } else {
        format!(
            "{first}, which is past the end, {}. Raise the end, lower any start_block, or use an archive node.",
            wanted.end - 1
        )
    }))
}
