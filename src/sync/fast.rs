//! Fast sync: final blocks, out of order, into tables without indexes.

use super::{
    Context, FastSync, Result, layout,
    pipeline::{Pipeline, Policy},
};
use crate::{
    chain::{Blocks, RangeSet, Span},
    observe::Mode,
    store::{PartitionState, Phase},
};

/// Of JSON. Less than this goes into indexed tables faster than a partition can be set up and sealed.
const WORTH_BARE_TABLES: u64 = 64 << 20;

/// Returns the schema's phase afterwards.
pub(super) async fn load(context: &Context<'_>, settings: FastSync, wanted: Blocks, phase: Phase) -> Result<Phase> {
    let Context { source, session, hooks, .. } = context;
    let stored = session.ledger().await?.stored();
    let missing = stored.missing(&wanted);
    let Some(first_gap) = missing.first() else { return Ok(phase) };
    let count: u64 = missing.iter().map(|gap| gap.end - gap.start).sum();
    let (weight, last) = tokio::try_join!(sample_weight(context, first_gap.start..wanted.end), async {
        Ok(source.header(wanted.end - 1).await?)
    })?;

    let state = if settings.is_unlogged { PartitionState::Unlogged } else { PartitionState::Bare };
    let has_unsealed = session.partitions().await?.iter().any(|partition| partition.state != PartitionState::Sealed);
    let is_large = count.saturating_mul(weight as u64) >= WORTH_BARE_TABLES;
    let policy = if !session.parents_have_indexes().await? {
        Policy::Bulk { state, attached: true }
    } else if (is_large || has_unsealed) && !hooks.has_triggers && !hooks.is_published {
        make_room(context, &stored, &wanted).await?;
        Policy::Bulk { state, attached: false }
    } else {
        Policy::InOrder
    };
    let phase = if policy == Policy::InOrder {
        context.finish_tables(phase).await?
    } else {
        session.set_phase(Phase::Loading).await?;
        Phase::Loading
    };

    let how = if policy == Policy::InOrder { ", into the indexed tables" } else { "" };
    tracing::info!("fast sync of {}: {count} to load{how}", Span(&wanted));
    let mut pipeline = Pipeline::new(context, policy, weight).await?;
    if let Some(last) = last.filter(|last| stored.count_within(&(last.number..wanted.end + 1)) < 2) {
        pipeline.expect_hash(last.number, last.hash)?;
    }
    pipeline.load(wanted, Mode::Fast).await?;
    Ok(phase)
}

/// Samples as far as the first partition may reach.
pub(super) async fn sample_weight(context: &Context<'_>, blocks: Blocks) -> Result<usize> {
    let width = (blocks.end - blocks.start).min(layout::widest(blocks.start));
    let mut numbers = [1, 3, 5].map(|sixths| blocks.start + width * sixths / 6).to_vec();
    numbers.dedup();
    Ok(context.source.sample_weight(&numbers).await?)
}

/// A partition that was sealed partly filled keeps its bounds, and blocks within them would load at the pace of its
/// indexes. It is cut short where more is to come than it holds, which pays for the scan.
async fn make_room(context: &Context<'_>, stored: &RangeSet, wanted: &Blocks) -> Result<()> {
    for partition in context.session.partitions().await? {
        let Blocks { start, end } = partition.blocks;
        let Some(tail) = stored.missing(&partition.blocks).pop().filter(|gap| gap.end == end) else { continue };
        let to_come = end.min(wanted.end).saturating_sub(tail.start.max(wanted.start));
        if partition.state == PartitionState::Sealed && to_come > tail.start - start {
            context.session.shorten_partition(&partition, tail.start).await?;
        }
    }
    Ok(())
}
