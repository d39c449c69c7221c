//! The one pipeline: fetch, verify and encode in parallel within the buffer's bound, then COPY in parallel.

mod lookahead;
mod shared;

use std::{collections::BTreeMap, sync::Arc};

use alloy_primitives::B256;
use lookahead::{Backlog, Lookahead};
use tokio::{
    sync::oneshot,
    task::{JoinError, JoinSet},
};
use tracing::Instrument;

use super::{
    Context, Result, SyncError,
    feed::{self, Feed},
    layout::{Kind, Layout},
    queue::{self, Fetched, WriteQueue},
    seams::Seams,
};
use crate::{
    chain::{Blocks, RangeSet},
    dataset::Segment,
    observe::{Mode, Stage, Tally, Work},
    runtime::{Buffer, cpu},
    source::rpc::RpcError,
    store::{Batch, Commit, Partition, PartitionState, Target},
};

/// Of JSON. Small enough for every node's reply limit, and for the processor's cache.
const BYTES_PER_FETCH: usize = 3 << 20;
/// Until blocks have been seen, about mainnet's.
pub(super) const ASSUMED_WEIGHT: usize = 1 << 20;
/// Of the logs that a filter selects in one block, until some have been seen: a busy event's on mainnet.
pub(super) const ASSUMED_LOG_WEIGHT: usize = 128 << 10;
/// A plan for any block number locks every partition. Up to this many, that costs a row less than a plan of its own.
const FEW_PARTITIONS: usize = 64;
const COMMITS_PER_COMPACTION: u32 = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Policy {
    /// Out of order, into new partitions without indexes that are sealed as they fill.
    Bulk(Kind),
    /// The same, in a crew that shares out the blocks and the seals.
    Shared(Kind),
    /// Committed in order, into indexed tables.
    InOrder,
    /// Out of order, into derived tables alone, for blocks that were stored under this epoch.
    Backfill(i64),
}

/// After an error its picture of the ledger may be wrong, so a new one is made.
pub(super) struct Pipeline<'a> {
    context: &'a Context<'a>,
    policy: Policy,
    feed: Arc<Feed>,
    buffer: Arc<Buffer>,
    stored: RangeSet,
    seams: Seams,
    layout: Layout<'a>,
    commits_since_compaction: u32,
    /// The bytes of JSON in a recent block.
    weight: usize,
    /// And in its traces, which take room in the buffer but none in a partition.
    trace_weight: usize,
    lookahead: Lookahead,
}

/// One call of [`Pipeline::load`].
#[derive(Default)]
struct Run {
    wanted: Blocks,
    /// The end of each range still to fetch, by its start.
    unfetched: BTreeMap<u64, u64>,
    /// Stored, or given to a writer.
    claimed: RangeSet,
    queue: WriteQueue,
    fetches: JoinSet<(Blocks, Result<Fetched>)>,
    writes: JoinSet<Result<(Blocks, Tally)>>,
    seals: JoinSet<Result<()>>,
    /// Signals that the newest in-order batch has committed.
    last_commit: Option<oneshot::Receiver<()>>,
}

impl Run {
    fn is_idle(&self) -> bool {
        self.fetches.is_empty() && self.writes.is_empty()
    }

    fn start_seal(&mut self, context: &Context<'_>, partition: Partition, is_last: bool) {
        let (session, indexes) = (Arc::clone(context.session), Arc::clone(&context.indexes));
        self.seals.spawn(async move { Ok(session.seal(&partition, &indexes, is_last).await?) }.in_current_span());
    }
}

impl<'a> Pipeline<'a> {
    pub(super) async fn new(context: &'a Context<'a>, policy: Policy, weight: usize) -> Result<Self> {
        let ledger = context.session.ledger().await?;
        let seams = Seams::of_ledger(context, &ledger)?;
        if !matches!(policy, Policy::Shared(_)) {
            feed::choose_followers(context, policy == Policy::InOrder).await?;
        }
        let feed = Feed::of_chain(context, u64::MAX).await?;
        Ok(Self { seams, ..Self::with_feed(context, policy, feed, ledger.stored(), weight).await? })
    }

    /// `stored` are the blocks that the feed's tables need no more.
    pub(super) async fn with_feed(
        context: &'a Context<'a>,
        policy: Policy,
        feed: Arc<Feed>,
        stored: RangeSet,
        weight: usize,
    ) -> Result<Self> {
        // A backfill runs beside the tip, which seldom needs much.
        let share = if matches!(policy, Policy::Backfill(_)) { 2 } else { 1 };
        let kind = if let Policy::Bulk(kind) | Policy::Shared(kind) = policy { kind } else { Kind::INDEXED };
        Ok(Self {
            context,
            policy,
            buffer: Buffer::new(context.job.buffer_bytes / share),
            stored,
            seams: Seams::default(),
            layout: Layout::read(context, kind).await?,
            commits_since_compaction: 0,
            weight,
            trace_weight: if feed.has_traces() { 2 * weight } else { 0 },
            lookahead: Lookahead::new(feed.most_fetches()),
            feed,
        })
    }

    pub(super) fn stored(&self) -> &RangeSet {
        &self.stored
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn tip_hash(&self) -> Option<B256> {
        self.seams.hash_of(self.stored.last()?)
    }

    /// Holds a range's last block to a second answer, as its successor would.
    pub(super) fn expect_hash(&mut self, block: u64, hash: B256) -> Result<()> {
        self.seams.claim(block + 1, hash).map_err(|seam| seam.blaming(self.context.source))
    }

    /// Stores what is missing of `wanted`, counting it under `mode`.
    pub(super) async fn load(&mut self, wanted: Blocks, mode: Mode) -> Result<()> {
        let missing = self.stored.missing(&wanted);
        self.context.progress.aim(wanted.clone(), self.stored.clone());
        if missing.is_empty() {
            return Ok(());
        }
        self.context.progress.enter(Stage::Loading(mode));
        let unfetched = missing.into_iter().map(|gap| (gap.start, gap.end)).collect();
        let mut run = Run { wanted, unfetched, claimed: self.stored.clone(), ..Run::default() };

        let outcome = self.drive(&mut run, mode).await;
        self.finish_writes(&mut run, mode, outcome).await?;
        if !run.seals.is_empty() {
            self.context.progress.enter(Stage::Indexing);
        }
        while let Some(sealed) = run.seals.join_next().await {
            joined(sealed)?;
        }
        Ok(())
    }

    /// Writers are seen to their end, so that the ledger is settled, and so that the error that explains the others,
    /// such as a full disk, is the one reported.
    async fn finish_writes(&self, run: &mut Run, mode: Mode, mut outcome: Result<()>) -> Result<()> {
        run.fetches.abort_all();
        while let Some(written) = run.writes.join_next().await {
            match joined(written) {
                Ok((blocks, tally)) => self.context.progress.stored(mode, &tally, blocks),
                Err(error) if outcome.as_ref().is_err_and(SyncError::is_passing) => outcome = Err(error),
                Err(_) => {}
            }
        }
        outcome
    }

    async fn drive(&mut self, run: &mut Run, mode: Mode) -> Result<()> {
        self.start_seals(run);
        loop {
            self.start_work(run).await?;
            if run.is_idle() && (run.unfetched.is_empty() || run.seals.is_empty()) {
                assert!(
                    run.unfetched.is_empty() && run.queue.is_empty(),
                    "the lowest missing block can always proceed"
                );
                return Ok(());
            }
            self.take_result(run, mode, std::future::pending()).await?;
        }
    }

    async fn start_work(&mut self, run: &mut Run) -> Result<()> {
        self.start_fetches(run).await?;
        self.start_writes(run)?;
        if !matches!(self.policy, Policy::Backfill(_)) {
            let metrics = self.context.progress.metrics();
            metrics.set_buffer(self.buffer.used(), self.buffer.capacity());
            metrics.set_slots(Work::Fetch, self.lookahead.fetches());
            metrics.set_slots(Work::Copy, self.writers());
        }
        Ok(())
    }

    /// Waits for a fetch, a write or a seal to end, but no longer than `until`.
    async fn take_result(&mut self, run: &mut Run, mode: Mode, until: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            Some(written) = run.writes.join_next() => {
                let (blocks, tally) = joined(written)?;
                self.context.progress.stored(mode, &tally, blocks.clone());
                self.compact_ledger(&blocks).await?;
                self.stored.insert(blocks);
                self.start_seals(run);
            }
            Some(fetched) = run.fetches.join_next() => {
                let (blocks, fetched) = joined(fetched);
                self.accept(run, &blocks, fetched)?;
            }
            Some(sealed) = run.seals.join_next() => joined(sealed)?,
            () = tokio::time::sleep(queue::LONGEST_WAIT / 10), if !run.queue.is_empty() || !run.seals.is_empty() => {}
            () = until => {}
        }
        Ok(())
    }

    async fn start_fetches(&mut self, run: &mut Run) -> Result<()> {
        while self.has_room(run)
            && let Some((&start, &gap_end)) = run.unfetched.first_key_value()
        {
            let partition = self.layout.provide(start, self.weight).await?;
            let blocks = start..self.end_of_fetch(&(start..gap_end.min(partition.end)));
            let size = (self.weight + self.trace_weight) * blocks.clone().count();
            let Some(reservation) = self.buffer.try_reserve(start, size) else { break };
            run.unfetched.remove(&start);
            if blocks.end < gap_end {
                run.unfetched.insert(blocks.end, gap_end);
            }
            let fetching = Arc::clone(&self.feed).fetch(blocks.clone(), partition.start, reservation);
            run.fetches.spawn(async { (blocks, fetching.await) }.in_current_span());
        }
        Ok(())
    }

    fn has_room(&self, run: &Run) -> bool {
        run.fetches.len() < self.lookahead.fetches() && !self.is_ahead_of_server(run)
    }

    /// Then more blocks would only fill the memory, or push unsealed partitions out of the server's cache.
    fn is_ahead_of_server(&self, run: &Run) -> bool {
        let session = self.context.session;
        !run.writes.is_empty() && run.queue.size() > session.writers() * queue::LARGEST_BATCH
            || run.seals.len() > 1 && session.are_builds_busy()
    }

    fn writers(&self) -> usize {
        let Context { session, hooks, .. } = self.context;
        match self.policy {
            // Triggers in parallel transactions would miss each other's rows, and could deadlock on the commit order.
            _ if hooks.has_triggers => 1,
            Policy::Bulk(_) | Policy::Shared(_) => session.bulk_writers(),
            Policy::InOrder | Policy::Backfill(_) => session.writers(),
        }
    }

    fn end_of_fetch(&self, blocks: &Blocks) -> u64 {
        let most = (self.bytes_per_fetch() / (self.weight + self.trace_weight).max(1)) as u64;
        self.feed.end_of_fetch(&(blocks.start..blocks.end.min(blocks.start + most.max(1))))
    }

    fn bytes_per_fetch(&self) -> usize {
        BYTES_PER_FETCH.min(self.buffer.capacity() / 16)
    }

    fn accept(&mut self, run: &mut Run, blocks: &Blocks, fetched: Result<Fetched>) -> Result<()> {
        let count = blocks.clone().count();
        if let Err(SyncError::Rpc(RpcError::Heavy)) = fetched {
            let least = 8 * self.bytes_per_fetch() / count.max(8);
            let weight = if self.feed.has_traces() { &mut self.trace_weight } else { &mut self.weight };
            *weight = least.max(*weight);
            run.unfetched.insert(blocks.start, blocks.end);
            return Ok(());
        }
        let fetched = fetched?;
        let Segment { parent_hash, last_hash, .. } = fetched.segment;
        if !matches!(self.policy, Policy::Backfill(_)) {
            self.seams.join(blocks, parent_hash, last_hash).map_err(|seam| seam.blaming(self.context.source))?;
        }
        self.weight = (3 * self.weight + (fetched.json_bytes - fetched.trace_bytes) / count) / 4;
        self.trace_weight = (3 * self.trace_weight + fetched.trace_bytes / count) / 4;
        self.lookahead.observe(match cpu::is_saturated() || self.is_ahead_of_server(run) {
            true if cpu::is_overloaded() => Backlog::Excessive,
            true => Backlog::Some,
            false => Backlog::None,
        });
        run.queue.push(fetched);
        Ok(())
    }

    fn start_writes(&mut self, run: &mut Run) -> Result<()> {
        let Context { session, hooks, .. } = self.context;
        let is_urgent = run.fetches.is_empty() || self.buffer.used() > self.buffer.capacity() / 4 * 3;
        while run.writes.len() < self.writers() {
            let next_in_order = || run.claimed.missing(&run.wanted).first().map(|gap| gap.start);
            let from = (self.policy == Policy::InOrder).then(next_in_order).flatten();
            let Some(mut fetched) = run.queue.take_run(from, is_urgent) else { break };
            fetched.iter_mut().try_for_each(|fetched| self.feed.settle(fetched))?;

            let tally = tally(&fetched);
            let is_detached = self.layout.find(fetched[0].partition).is_some_and(|partition| !partition.is_attached);
            let is_direct = is_detached || self.policy != Policy::InOrder && !hooks.has_triggers;
            let target = match self.policy {
                Policy::Backfill(epoch) => Target::Backfill { epoch, is_filtered: self.feed.is_filtered() },
                _ if is_direct => Target::Partition(fetched[0].partition),
                _ => Target::Parents,
            };
            let (segments, reservations): (_, Vec<_>) = fetched.into_iter().map(|f| (f.segment, f.reservation)).unzip();
            let batch = Batch { segments, target };
            run.claimed.insert(batch.blocks());

            let (committed, next_turn) = oneshot::channel();
            let previous = run.last_commit.replace(next_turn);
            let turn = async {
                match previous {
                    Some(previous) => previous.await.is_ok(),
                    None => true,
                }
            };
            // The operator's triggers keep the plans that PostgreSQL would choose.
            let plans_once = !hooks.has_triggers && self.layout.partitions.len() <= FEW_PARTITIONS;
            let commit =
                if self.policy == Policy::InOrder { Commit::InOrder { turn, plans_once } } else { Commit::Bulk };
            let session = Arc::clone(session);
            run.writes.spawn(async move {
                session.write(&batch, commit).await?;
                drop((committed.send(()), reservations));
                Ok((batch.blocks(), tally))
            });
        }
        Ok(())
    }

    /// Seals each partition as soon as it is full, while its pages are still in memory.
    fn start_seals(&mut self, run: &mut Run) {
        if !matches!(self.policy, Policy::Bulk(_)) {
            return;
        }
        let is_last = self.stored.missing(&run.wanted).is_empty();
        for partition in self.layout.partitions.iter_mut().filter(|partition| partition.state != PartitionState::Sealed)
        {
            let share = partition.blocks.start.max(run.wanted.start)..partition.blocks.end.min(run.wanted.end);
            if self.stored.missing(&share).is_empty() {
                run.start_seal(self.context, partition.clone(), is_last);
                partition.state = PartitionState::Sealed;
            }
        }
    }

    /// Sealing does this for bulk loads.
    async fn compact_ledger(&mut self, written: &Blocks) -> Result<()> {
        self.commits_since_compaction += 1;
        if self.policy == Policy::InOrder
            && let Some(partition) = self.layout.find(written.start)
            && (partition.blocks.end == written.end || self.commits_since_compaction >= COMMITS_PER_COMPACTION)
        {
            self.commits_since_compaction = 0;
            self.context.session.compact_ledger(&partition.blocks).await?;
        }
        Ok(())
    }

    pub(super) async fn provide_next_partition(&mut self) -> Result<()> {
        let Some(tip) = self.stored.last() else { return Ok(()) };
        self.layout.provide_ahead(tip, self.weight).await
    }
}

fn tally(fetched: &[Fetched]) -> Tally {
    let mut tally = Tally::default();
    for Fetched { segment, json_bytes, .. } in fetched {
        let [_, transactions, logs, _] = &segment.rows;
        tally.blocks += segment.blocks.end - segment.blocks.start;
        tally.events += segment.derived.iter().map(|derived| derived.rows.count).sum::<u64>();
        tally.transactions += transactions.count;
        tally.logs += logs.count;
        tally.json_bytes += *json_bytes as u64;
    }
    tally
}

fn joined<T>(task: std::result::Result<T, JoinError>) -> T {
    task.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
