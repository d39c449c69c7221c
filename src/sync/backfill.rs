//! Gives derived tables the stored blocks that they lack: from `logs` where that will do, and else from the node.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    Context, Result, SyncError,
    feed::{Feed, state_of},
    pipeline::{ASSUMED_LOG_WEIGHT, ASSUMED_WEIGHT, Pipeline, Policy},
};
use crate::{
    chain::{Blocks, RangeSet},
    dataset::derived::DerivedTable,
    observe::{Mode, Progress, units},
    runtime::Backoff,
    store::StoreError,
};

const LAST_STEP: u64 = 64;
const BETWEEN_LINES: Duration = Duration::from_secs(5);
/// A chain that stands still for this long is no reason to hold back.
const STANDSTILL: Duration = Duration::from_secs(15);
/// How often in a row a reorg may undo a step.
const ATTEMPTS: u32 = 12;
const BETWEEN_ATTEMPTS: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(5) };

/// Changes with each new block at the tip, and closes when none will come.
pub(super) type Tips = watch::Receiver<()>;

/// Tables that have the same blocks and the same input, and so can share one pass.
struct Group {
    tables: Vec<Arc<DerivedTable>>,
    missing: RangeSet,
}

/// Leaves every table whole and indexed as far as the chain is stored now.
pub(super) async fn complete(context: &Context<'_>, mut tips: Option<Tips>) -> Result<()> {
    let stored_end = async || Ok::<_, SyncError>(context.session.stored().await?.last().map_or(0, |tip| tip + 1));
    if context.job.derived.is_empty() {
        return Ok(());
    }
    // A reorg would wait for the index builds, if the tables had blocks within its reach by then.
    let first_end = if tips.is_some() { context.final_end } else { u64::MAX };
    load(context, first_end.min(stored_end().await?), &mut tips).await?;
    let Context { job, session, .. } = context;
    let finish = async |table: &Arc<DerivedTable>| {
        session.index_derived(table).await?;
        session.tie_to_blocks(table).await
    };
    try_join_all(job.derived.iter().map(&finish)).await?;
    // The tip will wait for what is left after this.
    let mut end = 0;
    while tips.is_some()
        && stored_end().await?.saturating_sub(end) > job.backfill_step.unwrap_or(LAST_STEP).clamp(2, LAST_STEP)
    {
        end = stored_end().await?;
        load(context, end, &mut tips).await?;
    }
    Ok(())
}

pub(super) async fn is_needed(context: &Context<'_>) -> Result<bool> {
    Ok(context.session.table_states().await?.iter().any(|table| table.is_configured && !table.follows_chain))
}

/// Indexes the tables that lack nothing. The others are loaded first.
pub(super) async fn index_whole_tables(context: &Context<'_>) -> Result<()> {
    let states = context.session.table_states().await?;
    let whole = context.job.derived.iter().filter(|table| state_of(&states, table).missing.first().is_none());
    try_join_all(whole.map(|table| context.session.index_derived(table))).await?;
    Ok(())
}

/// Loads the blocks below `end`, one group after another.
async fn load(context: &Context<'_>, end: u64, tips: &mut Option<Tips>) -> Result<()> {
    let mut failures = 0;
    loop {
        // Before the ledger is read, so that an unwind in between shows.
        let epoch = context.session.epoch();
        let Some(group) = next_group(context, end).await? else { return Ok(()) };
        match group.load(context, epoch, tips).await {
            Ok(()) => failures = 0,
            Err(SyncError::Store(StoreError::Superseded | StoreError::Unsuitable(_)))
                if context.session.epoch() != epoch => {}
            // The follower of the tip is about to replace those blocks, or the node to come back.
            Err(error) if tips.is_some() && is_worth_waiting_out(&error, failures) => {
                tracing::warn!("the backfill waits: {error}");
                failures += 1;
                BETWEEN_ATTEMPTS.wait(failures).await;
            }
            Err(error) => return Err(error),
        }
    }
}

fn is_worth_waiting_out(error: &SyncError, failures: u32) -> bool {
    match error {
        SyncError::Rpc(cause) => cause.is_outage() || failures < 2,
        SyncError::Forked { .. } => failures < ATTEMPTS,
        _ => false,
    }
}

/// The first table that lacks blocks, and those like it. Parents come first, so children are all known by their turn.
async fn next_group(context: &Context<'_>, end: u64) -> Result<Option<Group>> {
    let states = context.session.table_states().await?;
    let stored = context.session.stored().await?;
    // Past a hole in the chain, a factory's children are not all known.
    let end_for = |table: &DerivedTable| {
        let hole = table.factory().and_then(|_| stored.missing(&(context.start..end)).into_iter().next());
        hole.map_or(end, |hole| hole.start)
    };
    let missing = |table: &DerivedTable| state_of(&states, table).missing.within(&(0..end_for(table)));
    let is_due = |table: &&Arc<DerivedTable>| {
        !missing(table).is_empty() && table.factory().is_none_or(|factory| missing(&factory.parent).is_empty())
    };
    let mut due = context.job.derived.iter().filter(is_due).peekable();
    let likeness = |table: &DerivedTable| (&state_of(&states, table).loaded, end_for(table), table.is_traces());
    let Some(first) = due.peek().map(|first| likeness(first)) else { return Ok(None) };
    let tables: Vec<_> = due.filter(|table| likeness(table) == first).cloned().collect();
    Ok(Some(Group { missing: tables.iter().flat_map(|table| missing(table)).collect(), tables }))
}

impl Group {
    async fn load(self, chain: &Context<'_>, epoch: i64, tips: &mut Option<Tips>) -> Result<()> {
        let names = self.tables.iter().map(|table| table.name.as_str()).collect::<Vec<_>>().join(", ");
        let wanted = self.missing.first().unwrap_or_default()..self.missing.last().map_or(0, |last| last + 1);
        let (progress, began) = (chain.progress.aside(), Instant::now());
        let context = Context { progress: &progress, ..chain.clone() };
        let (feed, needless) =
            (Feed::of_backfill(&context, self.tables).await?, self.missing.missing(&wanted).into_iter().collect());
        let weight = if feed.has_traces() { ASSUMED_WEIGHT } else { ASSUMED_LOG_WEIGHT };
        let mut pipeline = Pipeline::with_feed(&context, Policy::Backfill(epoch), feed, needless, weight).await?;

        let step = context.job.backfill_step.filter(|_| tips.is_some());
        let loading = async {
            while let Some(Blocks { start, .. }) = pipeline.stored().missing(&wanted).into_iter().next() {
                if let Some(tips) = tips.as_mut().filter(|_| step.is_some()) {
                    let _closed_or_still = timeout(STANDSTILL, tips.changed()).await;
                }
                pipeline
                    .load(wanted.start..step.map_or(wanted.end, |step| wanted.end.min(start + step)), Mode::Fast)
                    .await?;
            }
            Ok::<_, SyncError>(())
        };
        let total = self.missing.count_within(&wanted);
        tokio::select! {
            loaded = loading => loaded?,
            never = report(&names, total, &progress) => never,
        }
        progress.metrics().set_backfill(0);
        let (rows, blocks) = (units::counted(progress.snapshot().fast.events, "row"), units::counted(total, "block"));
        tracing::info!("backfilled {names}: {rows} from {blocks} in {}", units::duration(began.elapsed()));
        Ok(())
    }
}

async fn report(names: &str, total: u64, progress: &Progress) -> ! {
    loop {
        progress.metrics().set_backfill(total - progress.snapshot().fast.blocks);
        sleep(BETWEEN_LINES).await;
        let snapshot = progress.snapshot();
        let [done, total, rows] = [snapshot.fast.blocks, total, snapshot.fast.events].map(units::count);
        tracing::info!("backfilling {names}: {done}/{total} blocks, {rows} rows, {}", snapshot.rates);
    }
}
