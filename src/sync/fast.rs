//! Fast sync: final blocks, out of order, into tables without indexes.

use std::time::Duration;

use super::{
    Context, FastSync, Result, SyncError, crew, feed,
    layout::{self, Kind},
    pipeline::{ASSUMED_LOG_WEIGHT, Pipeline, Policy},
    seams::Seams,
};
use crate::{
    chain::{Blocks, Head, RangeSet, Span},
    observe::Mode,
    store::{Partition, PartitionState, Phase},
};

/// Of JSON. Less than this goes into indexed tables faster than a partition can be set up and sealed.
const WORTH_BARE_TABLES: u64 = 64 << 20;
/// Of JSON. Shortening a partition scans it while readers wait, which at this size takes about a second.
const QUICK_TO_SCAN: u64 = 4 << 30;

/// The blocks that fast sync is to hold.
struct Goal {
    wanted: Blocks,
    /// The bytes of JSON in one of them.
    weight: usize,
    /// A second answer for the last, where no stored successor will vouch for it.
    last: Option<Head>,
}

pub(super) enum Loaded {
    /// All that was wanted is stored, and the schema is in this phase.
    Whole(Phase),
    /// The session became one of a crew, which has ended. What is left needs a session that has the schema to itself.
    Shared,
}

pub(super) async fn load(context: &Context<'_>, settings: FastSync, wanted: Blocks, phase: Phase) -> Result<Loaded> {
    let Context { session, hooks, .. } = context;
    let ledger = session.ledger().await?;
    let stored = ledger.stored();
    if stored.count_missing(&wanted) == 0 {
        if phase == Phase::Loading {
            // Workers may have left a broken link, which no pipeline will come to see.
            Seams::of_ledger(context, &ledger)?;
        }
        return Ok(Loaded::Whole(phase));
    }
    let goal = Goal::survey(context, wanted, &stored).await?;
    tracing::info!("fast sync of {}: {} to load", Span(&goal.wanted), stored.count_missing(&goal.wanted));

    let kind = bulk_kind(context, settings).await?;
    if !kind.is_attached {
        let is_watched = hooks.has_triggers || hooks.is_published;
        if !is_watched && goal.is_large(&stored) {
            make_room(context, &stored, &goal).await?;
        }
        let partitions = session.partitions().await?;
        let is_sealed = |partition: &&Partition| partition.state == PartitionState::Sealed;
        let indexed: RangeSet = partitions.iter().filter(is_sealed).map(|partition| partition.blocks.clone()).collect();
        let has_bare = partitions.iter().any(|partition| !is_sealed(&partition));
        if is_watched || !has_bare && !goal.is_large(&stored.runs().chain(indexed.runs()).collect()) {
            tracing::info!("they go into the indexed tables, in order");
            let phase = context.finish_tables(phase).await?;
            goal.pipeline(context, Policy::InOrder).await?.load(goal.wanted.clone(), Mode::Fast).await?;
            return Ok(Loaded::Whole(phase));
        }
        // Readers may be following these partitions, so they get their blocks in order, and announced.
        let mut pipeline = goal.pipeline(context, Policy::InOrder).await?;
        for run in indexed.within(&goal.wanted) {
            pipeline.load(run, Mode::Fast).await?;
        }
    }
    session.set_phase(Phase::Loading).await?;
    session.untie_from_blocks().await?;
    match context.lease {
        Some(_) if hooks.has_triggers => {
            tracing::warn!("the tables have triggers, which need one writer, so the other workers wait for this one");
        }
        Some(lease) => {
            // Before the others come, since they write the same tables.
            Seams::of_ledger(context, &session.ledger().await?)?;
            feed::choose_followers(context, false).await?;
            session.form_crew(&goal.wanted, &crew::terms(context.job, context.start)).await?;
            goal.share(context, kind, lease).await?;
            return Ok(Loaded::Shared);
        }
        None => {}
    }
    goal.pipeline(context, Policy::Bulk(kind)).await?.load(goal.wanted.clone(), Mode::Fast).await?;
    Ok(Loaded::Whole(Phase::Loading))
}

/// Does a worker's part of the load that another has prepared, after `checking` its node.
pub(super) async fn join(
    context: &Context<'_>,
    wanted: Blocks,
    lease: Duration,
    checking: impl Future<Output = Result<()>>,
) -> Result<()> {
    let stored = context.session.stored().await?;
    let surveying = async {
        checking.await?;
        Goal::survey(context, wanted, &stored).await
    };
    let Some(goal) = crew::while_crew_lasts(context.session, surveying).await? else { return Ok(()) };
    tracing::info!("joining the workers' fast sync of {}", Span(&goal.wanted));
    goal.share(context, bulk_kind(context, context.job.fast_sync.unwrap_or_default()).await?, lease).await
}

async fn bulk_kind(context: &Context<'_>, settings: FastSync) -> Result<Kind> {
    let state = if settings.is_unlogged { PartitionState::Unlogged } else { PartitionState::Bare };
    Ok(Kind { state, is_attached: !context.session.parents_have_indexes().await? })
}

impl Goal {
    async fn survey(context: &Context<'_>, wanted: Blocks, stored: &RangeSet) -> Result<Self> {
        let first_missing = stored.missing(&wanted).first().map_or(wanted.start, |gap| gap.start);
        let (weight, last) = tokio::try_join!(sample_weight(context, first_missing..wanted.end), async {
            Ok(context.source.header(wanted.end - 1).await?)
        })?;
        Ok(Self { last: last.filter(|_| !stored.contains(wanted.end)), wanted, weight })
    }

    async fn share(&self, context: &Context<'_>, kind: Kind, lease: Duration) -> Result<()> {
        let load =
            async { self.pipeline(context, Policy::Shared(kind)).await?.load_shared(self.wanted.clone(), lease).await };
        let outcome = load.await;
        // With neither side stored, the link is this worker's own affair.
        if let Err(SyncError::BrokenLink { block, .. }) = outcome
            && context.session.stored().await?.count_within(&(block.saturating_sub(1)..block + 1)) > 0
        {
            context.session.dissolve_crew(block).await?;
        }
        outcome
    }

    fn bytes(&self, blocks: u64) -> u64 {
        blocks.saturating_mul(self.weight as u64)
    }

    fn is_large(&self, apart_from: &RangeSet) -> bool {
        self.bytes(apart_from.count_missing(&self.wanted)) >= WORTH_BARE_TABLES
    }

    async fn pipeline<'a>(&self, context: &'a Context<'a>, policy: Policy) -> Result<Pipeline<'a>> {
        let mut pipeline = Pipeline::new(context, policy, self.weight).await?;
        if let Some(last) = self.last {
            pipeline.expect_hash(last.number, last.hash)?;
        }
        Ok(pipeline)
    }
}

/// Samples as far as the first partition may reach.
pub(super) async fn sample_weight(context: &Context<'_>, blocks: Blocks) -> Result<usize> {
    if !context.job.selection.has_blocks() {
        return Ok(ASSUMED_LOG_WEIGHT);
    }
    let width = (blocks.end - blocks.start).min(layout::widest(blocks.start));
    let mut numbers = [1, 3, 5].map(|sixths| blocks.start + width * sixths / 6).to_vec();
    numbers.dedup();
    Ok(context.source.sample_weight(&numbers).await?)
}

/// A partition that was sealed partly filled keeps its bounds, and blocks within them load at the pace of its indexes.
/// It is cut short where it holds little, and more than that is to come.
async fn make_room(context: &Context<'_>, stored: &RangeSet, goal: &Goal) -> Result<()> {
    for partition in context.session.partitions().await? {
        let Blocks { start, end } = partition.blocks;
        let Some(tail) = stored.missing(&partition.blocks).pop().filter(|gap| gap.end == end) else { continue };
        let (held, to_come) =
            (tail.start - start, end.min(goal.wanted.end).saturating_sub(tail.start.max(goal.wanted.start)));
        if partition.state == PartitionState::Sealed && to_come > held && goal.bytes(held) <= QUICK_TO_SCAN {
            context.session.untie_from_blocks().await?;
            context.session.shorten_partition(&partition, tail.start).await?;
        }
    }
    Ok(())
}
