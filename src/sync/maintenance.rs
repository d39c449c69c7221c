//! Maintenance mode: the same pipeline, committing in order into indexed tables, for as long as the chain grows.

use std::time::{Duration, Instant};

use super::{
    Context, Result, SyncError, fast,
    pipeline::{ASSUMED_WEIGHT, Pipeline, Policy},
    reorg,
};
use crate::{
    chain::Head,
    observe::{Mode, Stage, units},
    runtime::Backoff,
    source::rpc::{Heads, RpcError},
};

/// How long a block that the node has announced may be missing, or fail to link, before that counts as lasting.
const PATIENCE: Duration = Duration::from_secs(20);
const BETWEEN_ATTEMPTS: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(1) };
const BLOCKS_PER_COMPACTION: u64 = 256;

struct Follower<'a> {
    context: &'a Context<'a>,
    pipeline: Pipeline<'a>,
    /// The ledger is compact below this block.
    compacted: u64,
}

/// Returns only at `END_BLOCK`, or with an error.
pub(super) async fn follow(context: &Context<'_>) -> Result<()> {
    let end = context.job.end_block.map_or(u64::MAX, |last| last + 1);
    let Some(first_gap) = context.session.ledger().await?.stored().missing(&(context.start..end)).into_iter().next()
    else {
        return Ok(());
    };
    tracing::info!("maintenance mode from block {}", first_gap.start);
    let mut heads = Heads::new(context.source, context.job.subscription.as_ref());
    let mut head = heads.next().await?;
    let backlog = first_gap.start..first_gap.end.min(head.number.saturating_add(1));
    let weight = if backlog.is_empty() { ASSUMED_WEIGHT } else { fast::sample_weight(context, backlog).await? };
    let pipeline = Pipeline::new(context, Policy::InOrder, weight).await?;
    let mut follower = Follower { context, pipeline, compacted: first_gap.start };

    let mut has_caught_up = false;
    let mut setback: Option<(u64, Instant, u32)> = None;
    loop {
        match follower.advance(head, end).await {
            Ok(()) if follower.pipeline.stored().missing(&(context.start..end)).is_empty() => return Ok(()),
            Ok(()) => {
                context.progress.enter(Stage::AtTip);
                if !std::mem::replace(&mut has_caught_up, true) {
                    report_catch_up(context, head);
                }
                setback = None;
                head = next_head(&mut heads).await?;
            }
            Err(error) => {
                let block = follower.recover(error).await?;
                let (_, since, count) =
                    setback.filter(|last| last.0 == block.0).unwrap_or((block.0, Instant::now(), 0));
                if since.elapsed() > PATIENCE {
                    return Err(block.1);
                }
                setback = Some((block.0, since, count + 1));
                if count > 0 {
                    BETWEEN_ATTEMPTS.wait(count).await;
                }
                head = context.source.latest().await?;
            }
        }
    }
}

/// A node may be down for longer than a bulk load would wait.
async fn next_head(heads: &mut Heads<'_>) -> Result<Head> {
    loop {
        match heads.next().await {
            Err(error @ (RpcError::Outage { .. } | RpcError::Call { .. })) => {
                tracing::warn!("still waiting for the node: {error}");
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            head => return Ok(head?),
        }
    }
}

fn report_catch_up(context: &Context<'_>, head: Head) {
    let tally = context.progress.snapshot().maintenance;
    let rates = units::rates(tally.blocks, tally.json_bytes, tally.time);
    let (blocks, time) = (units::count(tally.blocks), units::duration(tally.time));
    tracing::info!(block = head.number, "at the tip; maintenance mode loaded {blocks} blocks in {time} ({rates})");
}

impl Follower<'_> {
    async fn advance(&mut self, head: Head, end: u64) -> Result<()> {
        let wanted = self.context.start..end.min(head.number.saturating_add(1));
        self.pipeline.load(wanted, Mode::Maintenance).await?;

        // A head at or below the stored tip is a lagging node's, unless its hash differs.
        let stored_hash = match self.pipeline.stored().last() {
            Some(tip) if head.number == tip => self.pipeline.tip_hash(),
            Some(tip) if head.number < tip => {
                self.context.session.stored_head(head.number).await?.map(|ours| ours.hash)
            }
            _ => None,
        };
        if stored_hash.is_some_and(|hash| hash != head.hash) && reorg::handle(self.context).await? {
            self.reset().await?;
        }
        self.tidy().await
    }

    /// Near the tip these errors are how a reorg or a lagging backend shows. Returns the block at fault with the error,
    /// if it is worth another attempt.
    async fn recover(&mut self, error: SyncError) -> Result<(u64, SyncError)> {
        let block = match &error {
            SyncError::BrokenLink { block, .. } => *block,
            SyncError::Rpc(RpcError::Block { number, rejection, .. }) if rejection.is_absence() => *number,
            _ => return Err(error),
        };
        if self.context.session.ledger().await?.tip().is_some_and(|(tip, _)| block <= tip) {
            return Err(error);
        }
        tracing::debug!("{error}");
        reorg::handle(self.context).await?;
        self.reset().await?;
        Ok((block, error))
    }

    async fn reset(&mut self) -> Result<()> {
        self.pipeline = Pipeline::new(self.context, Policy::InOrder, self.pipeline.weight()).await?;
        Ok(())
    }

    /// Runs just after a commit, when the next block is furthest off.
    async fn tidy(&mut self) -> Result<()> {
        let Some(tip) = self.pipeline.stored().last() else { return Ok(()) };
        if tip >= self.compacted + BLOCKS_PER_COMPACTION {
            for partition in self.pipeline.partitions().iter().filter(|partition| partition.blocks.end > self.compacted)
            {
                self.context.session.compact_ledger(&partition.blocks).await?;
            }
            self.compacted = tip;
        }
        self.pipeline.create_ahead().await
    }
}
