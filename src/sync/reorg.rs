//! Replaces stored blocks that the chain has orphaned.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{Context, Job, Result, SyncError, feed::Feed, seams::Seams};
use crate::{
    chain::{Blocks, Span},
    runtime::Reservation,
    source::rpc::RpcError,
    store::{Batch, Partition, Replacement, Target},
};

const PARALLEL_FETCHES: usize = 8;

/// Compares the stored tip with the node's chain, and tells whether blocks were replaced. Where the node's answers
/// contradict each other its chain is still moving, and nothing is done until the next call.
pub(super) async fn handle(context: &Context<'_>) -> Result<bool> {
    let Context { job, source, session, .. } = context;
    let ledger = session.ledger().await?;
    let (Some(run), Some((tip, old_hash))) = (ledger.stored().runs().next_back(), ledger.tip()) else {
        return Ok(false);
    };
    let top = source.latest().await?.number.min(tip);
    let Some(first) = first_orphan(context, run.start..top + 1).await? else { return Ok(false) };

    let (ancestor, depth) = (permit(job, &(first..tip + 1))?, tip + 1 - first);

    let partitions = session.partitions().await?;
    let batches =
        match fetch_replacements(job, &Feed::of_chain(context, first).await?, &partitions, first..top + 1).await {
            Err(SyncError::Rpc(RpcError::Block { rejection, .. })) if rejection.is_absence() => return Ok(false),
            batches => batches?,
        };
    let mut seams = Seams::default();
    let parent = session.stored_head(ancestor).await?;
    let segments = || batches.iter().flat_map(|batch| &batch.segments);
    let is_linked = parent.is_none_or(|parent| seams.claim(first, parent.hash).is_ok())
        && segments().all(|segment| seams.join(&segment.blocks, segment.parent_hash, segment.last_hash).is_ok());
    let orphan = session.stored_head(first).await?;
    let is_new = segments().next().is_some_and(|segment| orphan.is_none_or(|orphan| segment.last_hash != orphan.hash));
    let Some(new_hash) = segments().last().map(|segment| segment.last_hash).filter(|_| is_linked && is_new) else {
        return Ok(false);
    };

    let orphaned = first..tip + 1;
    session.replace(&partitions, &Replacement { orphaned: orphaned.clone(), old_hash, new_hash, batches }).await?;
    context.progress.metrics().reorganised(depth);
    tracing::warn!(block = first, depth, "reorg: replaced {}", Span(&orphaned));
    Ok(true)
}

/// Returns the last block that stays, if the settings allow these to go.
pub(super) fn permit(job: &Job, orphaned: &Blocks) -> Result<u64> {
    let Some(ancestor) = orphaned.start.checked_sub(1) else {
        let advice = "Choose another DATABASE_SCHEMA, or drop this schema to start over.";
        return Err(SyncError::Unfit(format!(
            "the node's genesis is no longer that of schema {}. {advice}",
            job.schema
        )));
    };
    let depth = orphaned.end - orphaned.start;
    let reason = match job.handles_reorgs {
        true if depth <= job.max_reorg_depth => return Ok(ancestor),
        true => format!("MAX_REORG_DEPTH is {}", job.max_reorg_depth),
        false => "AUTO_HANDLE_REORGS is false".into(),
    };
    Err(SyncError::ReorgRefused { ancestor, depth, reason })
}

/// The lowest of these stored blocks that the node's chain does not have. Most forks are shallow, so the search starts
/// at the top with steps that double.
pub(super) async fn first_orphan(context: &Context<'_>, stored: Blocks) -> Result<Option<u64>> {
    let (mut kept_below, mut orphaned_from) = (stored.start, stored.end);
    let mut step = 1;
    while kept_below < orphaned_from {
        let number = orphaned_from.saturating_sub(step).max(kept_below.midpoint(orphaned_from));
        let Some(ours) = context.session.stored_head_near(number, &(kept_below..orphaned_from)).await? else {
            // No hash is kept between the last that agrees and the first that does not, so all between must go.
            return Ok((orphaned_from < stored.end && !context.job.selection.has_blocks()).then_some(kept_below));
        };
        let (number, Some(theirs)) = (ours.number, context.source.header(ours.number).await?) else { return Ok(None) };
        if theirs.hash == ours.hash {
            kept_below = number + 1;
        } else if theirs.parent_hash == ours.parent_hash {
            return Ok(Some(number));
        } else {
            (orphaned_from, step) = (number, 2 * step);
        }
    }
    Ok((orphaned_from < stored.end).then_some(orphaned_from))
}

/// One segment for each block, as far as half the buffer reaches. The rest follows like any new block.
pub(super) async fn fetch_replacements(
    job: &Job,
    feed: &Arc<Feed>,
    partitions: &[Partition],
    blocks: Blocks,
) -> Result<Vec<Batch>> {
    let fetch = |number: u64| {
        let partition = partitions.iter().rfind(|partition| partition.blocks.start <= number);
        let first_block = partition.map_or(0, |partition| partition.blocks.start);
        Arc::clone(feed).fetch(number..number + 1, first_block, Reservation::unbounded(number))
    };
    let mut fetches = stream::iter(blocks).map(fetch).buffered(PARALLEL_FETCHES);
    let (mut batches, mut size, mut partition): (Vec<Batch>, _, _) = (Vec::new(), 0, None);
    while size <= job.buffer_bytes / 2
        && let Some(mut fetched) = fetches.next().await.transpose()?
    {
        feed.settle(&mut fetched)?;
        size += fetched.segment.size();
        match batches.last_mut().filter(|_| partition == Some(fetched.partition)) {
            Some(batch) => batch.segments.push(fetched.segment),
            None => batches.push(Batch { segments: vec![fetched.segment], target: Target::Parents }),
        }
        partition = Some(fetched.partition);
    }
    Ok(batches)
}
