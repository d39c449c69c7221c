//! Maintenance mode: the same pipeline, committing in order into indexed tables, for as long as the chain grows.

use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::{
    Context, Result, SyncError, backfill, fast, handlers,
    pipeline::{ASSUMED_WEIGHT, Pipeline, Policy},
    reorg,
};
use crate::{
    chain::{Blocks, Head},
    observe::{Mode, Stage, units},
    runtime::Backoff,
    source::{Heads, rpc::RpcError},
};

/// How long the next block may be missing, or fail to link, before that counts as lasting.
const PATIENCE: Duration = Duration::from_secs(20);
const BETWEEN_ATTEMPTS: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(2) };

struct Follower<'a> {
    context: &'a Context<'a>,
    wanted: Blocks,
    heads: Heads<'a>,
    pipeline: Pipeline<'a>,
    has_caught_up: bool,
    setback: Option<Setback>,
    /// Tells the backfill and the handlers that there is more for them.
    tips: watch::Sender<()>,
    /// The backfill has only the newest blocks left.
    backfilled: &'a Notify,
}

/// Failures since the stored tip last moved.
struct Setback {
    tip: Option<u64>,
    since: Instant,
    count: u32,
}

/// Returns only at `END_BLOCK`, or with an error.
pub(super) async fn follow(context: &Context<'_>) -> Result<()> {
    let wanted = context.start..context.job.end_block.map_or(u64::MAX, |last| last + 1);
    let Some(first_gap) = context.session.stored().await?.missing(&wanted).into_iter().next() else {
        return Ok(());
    };
    tracing::info!("maintenance mode from block {}", first_gap.start);
    let backlog = first_gap.start..first_gap.end.min(context.source.latest().await?.number.saturating_add(1));
    let weight = if backlog.is_empty() { ASSUMED_WEIGHT } else { fast::sample_weight(context, backlog).await? };
    let ((tips, new_tips), backfilled) = (watch::channel(()), Notify::new());
    let mut follower = Follower {
        context,
        wanted,
        heads: Heads::new(context.source, context.job.subscription.as_ref()),
        pipeline: Pipeline::new(context, Policy::InOrder, weight).await?,
        has_caught_up: false,
        setback: None,
        tips,
        backfilled: &backfilled,
    };
    let following = async move {
        loop {
            match follower.step().await {
                Ok(true) => return Ok(()),
                Ok(false) => follower.setback = None,
                Err(error) => follower.recover(error).await?,
            }
        }
    };
    let backfilling = async {
        // Catching up comes first, and needs the whole buffer.
        let tips = new_tips.clone();
        if tips.clone().changed().await.is_ok() {
            backfill::complete(context, Some(tips)).await?;
            if backfill::is_needed(context).await? {
                backfilled.notify_one();
            }
        }
        Ok(())
    };
    tokio::try_join!(following, backfilling, handlers::run(context, Some(new_tips.clone()))).map(drop)
}

impl Follower<'_> {
    /// Goes as far as the next head, and tells whether that was the end.
    async fn step(&mut self) -> Result<bool> {
        let head = match self.setback {
            None => tokio::select! {
                head = self.heads.next() => head?,
                () = self.backfilled.notified() => return self.take_over_backfill().await.map(|()| false),
            },
            // Near the tip, a missing block or a broken link is how a reorg shows.
            Some(_) => {
                self.handle_reorg().await?;
                self.context.source.latest().await?
            }
        };
        self.context.progress.saw_head(head.number);
        let tip_before = self.pipeline.tip_hash();
        self.pipeline
            .load(self.wanted.start..self.wanted.end.min(head.number.saturating_add(1)), Mode::Maintenance)
            .await?;
        if self.pipeline.stored().missing(&self.wanted).is_empty() {
            // No successor will vouch for the last block.
            return Ok(!self.handle_reorg().await?);
        }
        if self.contradicts(head).await? {
            self.handle_reorg().await?;
        }
        self.context.progress.enter(Stage::AtTip);
        if !self.has_caught_up || self.setback.is_some() || self.pipeline.tip_hash() != tip_before {
            self.tips.send_replace(());
        }
        if !std::mem::replace(&mut self.has_caught_up, true) {
            self.report_catch_up(head);
        }
        // Just after a commit, the next block is furthest off.
        self.pipeline.provide_next_partition().await?;
        Ok(false)
    }

    /// Loads the last few blocks while the tip waits, after which the tables are written with the chain.
    async fn take_over_backfill(&mut self) -> Result<()> {
        // Should this fail for a passing reason, the next step tries again.
        backfill::complete(self.context, None).await.inspect_err(|_| self.backfilled.notify_one())?;
        self.reset().await?;
        self.tips.send_replace(());
        Ok(())
    }

    /// A head at or below the stored tip is a lagging node's, unless its hash differs.
    async fn contradicts(&self, head: Head) -> Result<bool> {
        let stored_hash = match self.pipeline.stored().last() {
            Some(tip) if head.number == tip => self.pipeline.tip_hash(),
            Some(tip) if head.number < tip => {
                self.context.session.stored_head(head.number).await?.map(|ours| ours.hash)
            }
            _ => None,
        };
        Ok(stored_hash.is_some_and(|hash| hash != head.hash))
    }

    async fn handle_reorg(&mut self) -> Result<bool> {
        let has_replaced = reorg::handle(self.context).await?;
        if has_replaced {
            self.reset().await?;
        }
        Ok(has_replaced)
    }

    /// Gives the error back unless another attempt is worth it.
    async fn recover(&mut self, error: SyncError) -> Result<()> {
        let is_outage = matches!(&error, SyncError::Rpc(cause) if cause.is_outage());
        let failed_block = match &error {
            SyncError::BrokenLink { block, .. } => Some(*block),
            SyncError::Forked { .. } => Some(u64::MAX),
            SyncError::Rpc(RpcError::Block { number, rejection, .. }) if rejection.is_absence() => Some(*number),
            // Other workers wait for this one until it is at the tip.
            SyncError::Rpc(RpcError::Outage { .. }) if self.context.lease.is_some() && !self.has_caught_up => {
                return Err(error);
            }
            _ if is_outage => None,
            _ => return Err(error),
        };
        self.reset().await?;
        let tip = self.pipeline.stored().last();
        let mut setback = self.setback.take().filter(|setback| setback.tip == tip).unwrap_or(Setback {
            tip,
            since: Instant::now(),
            count: 0,
        });
        if is_outage {
            // A node may be down for longer than a bulk load would wait.
            tracing::warn!("still waiting for the node: {error}");
            setback.since = Instant::now();
        } else if failed_block <= tip || setback.since.elapsed() > PATIENCE {
            return Err(error);
        }
        if setback.count > 0 {
            BETWEEN_ATTEMPTS.wait(setback.count).await;
        }
        self.setback = Some(Setback { count: setback.count + 1, ..setback });
        Ok(())
    }

    async fn reset(&mut self) -> Result<()> {
        self.pipeline = Pipeline::new(self.context, Policy::InOrder, self.pipeline.weight()).await?;
        Ok(())
    }

    fn report_catch_up(&self, head: Head) {
        let tally = self.context.progress.snapshot().maintenance;
        let rates = units::rates(tally.blocks, tally.json_bytes, tally.time);
        let (blocks, time) = (units::counted(tally.blocks, "block"), units::duration(tally.time));
        tracing::info!(block = head.number, "at the tip; maintenance mode loaded {blocks} in {time} ({rates})");
    }
}
