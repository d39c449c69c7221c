//! What a pipeline carries: where its blocks or logs come from, and which tables they become.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use futures::future::try_join_all;

use super::{Context, Result, SyncError, queue::Fetched, rules::Record};
use crate::{
    chain::{Block, Blocks, Log, Place, PlacedLog, Verified, trace::Traced},
    dataset::{
        self, Segment, Selection,
        derived::{Decoder, DerivedRows, DerivedTable},
    },
    observe::Work,
    runtime::{Reservation, cpu},
    source::{
        Source,
        rpc::{FilteredLogs, RpcError, Tracing, split_above},
    },
    store::{Session, StoreError, TableState},
};

/// Of `logs`. One query over more would be planned as a scan.
const LONGEST_READ: u64 = 100_000;
/// How often blocks are fetched, if a reorg keeps coming between them and their traces.
const FETCHES_FOR_TRACES: u32 = 4;
/// One block's paths may take this much even where the buffer is smaller.
const LEAST_ROOM_FOR_PATHS: usize = 256 << 20;

enum Origin {
    /// Whole blocks, for these tables.
    Blocks(Selection),
    /// `eth_getLogs`, as the chain itself.
    NodeLogs {
        final_end: u64,
    },
    /// `eth_getLogs`, for blocks that are stored.
    NodeBackfill {
        final_end: u64,
        session: Arc<Session>,
    },
    StoredLogs(Arc<Session>),
    /// Traces alone, for blocks that are stored.
    StoredTransactions(Arc<Session>),
}

pub(super) struct Feed {
    source: Arc<Source>,
    origin: Origin,
    decoder: Decoder,
    traces: Option<TraceTable>,
    verdicts: Option<Record>,
    has_warned: AtomicBool,
}

struct TraceTable {
    table: Arc<DerivedTable>,
    final_end: u64,
    /// Of one block, in bytes.
    room_for_paths: usize,
}

#[derive(Default)]
struct Traces {
    blocks: Vec<Traced>,
    json_bytes: usize,
    /// What their rows will take beyond that, since each spells out the path that nesting gives for free.
    path_bytes: usize,
}

impl Feed {
    /// Whole blocks, and nothing derived.
    pub(super) fn of_blocks(source: Arc<Source>, selection: Selection) -> Arc<Self> {
        Arc::new(Self::new(source, Origin::Blocks(selection)))
    }

    /// The chain from block `from` on, with the tables that follow it now.
    pub(super) async fn of_chain(context: &Context<'_>, from: u64) -> Result<Arc<Self>> {
        let states = context.session.table_states().await?;
        let follows = |table: &&Arc<DerivedTable>| state_of(&states, table).follows_chain;
        let tables = context.job.derived.iter().filter(follows).cloned().collect();
        let origin = match context.job.selection {
            selection if selection.has_blocks() => Origin::Blocks(selection),
            _ => Origin::NodeLogs { final_end: context.final_end },
        };
        Self::of_tables(context, origin, tables, from).await
    }

    pub(super) async fn of_backfill(context: &Context<'_>, tables: Vec<Arc<DerivedTable>>) -> Result<Arc<Self>> {
        let session = Arc::clone(context.session);
        let origin = match context.job.selection.has_logs() {
            _ if tables.iter().all(|table| table.is_traces()) => Origin::StoredTransactions(session),
            true => Origin::StoredLogs(session),
            false => Origin::NodeBackfill { final_end: context.final_end, session },
        };
        Self::of_tables(context, origin, tables, u64::MAX).await
    }

    /// Knows the children that were announced below block `end`.
    async fn of_tables(
        context: &Context<'_>,
        origin: Origin,
        tables: Vec<Arc<DerivedTable>>,
        end: u64,
    ) -> Result<Arc<Self>> {
        let (mut traces, of_logs): (Vec<_>, _) = tables.into_iter().partition(|table| table.is_traces());
        let decoder = Decoder::new(of_logs);
        let children =
            try_join_all(decoder.factories().iter().map(|factory| context.session.children(factory, end))).await?;
        Ok(Arc::new(Self {
            decoder: decoder.knowing(children),
            traces: traces.pop().map(|table| TraceTable {
                table,
                final_end: context.final_end,
                room_for_paths: context.job.buffer_bytes.max(LEAST_ROOM_FOR_PATHS),
            }),
            verdicts: if matches!(origin, Origin::Blocks(_)) { Record::open(context).await? } else { None },
            ..Self::new(Arc::clone(context.source), origin)
        }))
    }

    fn new(source: Arc<Source>, origin: Origin) -> Self {
        let (decoder, has_warned) = Default::default();
        Self { source, origin, decoder, traces: None, verdicts: None, has_warned }
    }

    pub(super) fn has_traces(&self) -> bool {
        self.traces.is_some()
    }

    /// Whether its logs are a node's selection, which no root proves complete.
    pub(super) fn is_filtered(&self) -> bool {
        matches!(self.origin, Origin::NodeLogs { .. } | Origin::NodeBackfill { .. })
    }

    /// Where a fetch ends that would like to have `blocks`.
    pub(super) fn end_of_fetch(&self, blocks: &Blocks) -> u64 {
        let most = match self.origin {
            Origin::NodeLogs { final_end } | Origin::NodeBackfill { final_end, .. }
                if blocks.start < self.source.settled_end(final_end) =>
            {
                self.source.log_range().min(self.source.settled_end(final_end) - blocks.start)
            }
            Origin::StoredLogs(_) => LONGEST_READ,
            _ => self.source.blocks_per_request(blocks.start),
        };
        blocks.end.min(blocks.start + most)
    }

    /// More fetches than this would only wait.
    pub(super) fn most_fetches(&self) -> usize {
        match &self.origin {
            // Leaves connections to the writers, and to the tip.
            Origin::StoredLogs(session) => session.writers(),
            _ => self.source.most_fetches() + cpu::cores(),
        }
    }

    pub(super) async fn fetch(
        self: Arc<Self>,
        blocks: Blocks,
        partition: u64,
        reservation: Reservation,
    ) -> Result<Fetched> {
        let (metrics, feed) = (self.source.metrics(), Arc::clone(&self));
        let fetching = async {
            let mut traces = Traces::default();
            let encode: Box<dyn FnOnce() -> Result<(Segment, Vec<PlacedLog>)> + Send> = match &self.origin {
                &Origin::Blocks(selection) => {
                    let verified;
                    (verified, traces) = self.traced_blocks(blocks, &reservation).await?;
                    Box::new(move || {
                        let logs = verified.iter().map(Verified::block).flat_map(Block::logs);
                        feed.derive(Segment::encode_only(selection, &verified)?, logs)
                    })
                }
                &Origin::NodeLogs { final_end } => {
                    let FilteredLogs { heads, logs } = self.node_logs(&blocks, final_end, &reservation).await?;
                    Box::new(move || feed.derive(Segment::between(&heads)?, borrowed(&logs)))
                }
                Origin::NodeBackfill { final_end, session } => {
                    let FilteredLogs { heads, logs } = self.node_logs(&blocks, *final_end, &reservation).await?;
                    let theirs = heads[heads.len() - 1];
                    if session.stored_head(theirs.number).await?.is_some_and(|ours| ours != theirs) {
                        return Err(SyncError::Forked { block: theirs.number, endpoint: self.source.name() });
                    }
                    Box::new(move || feed.derive(Segment::empty(blocks), borrowed(&logs)))
                }
                Origin::StoredLogs(session) => {
                    let most = split_above(blocks.clone().count());
                    let rows = session
                        .stored_logs(&blocks, &self.decoder.filters(blocks.end), most, &reservation)
                        .await?
                        .ok_or(RpcError::Heavy)?;
                    Box::new(move || {
                        let logs = dataset::placed_logs(&rows).map_err(|unfit| StoreError::DamagedLogs {
                            blocks: blocks.clone(),
                            column: unfit.column,
                        })?;
                        feed.derive(Segment::empty(blocks), borrowed(&logs))
                    })
                }
                Origin::StoredTransactions(session) => {
                    let stored = session.blocks_to_trace(&blocks).await?;
                    reservation.fill(size_of_transactions(&stored)).await;
                    traces = self.trace(stored.iter().collect(), &reservation).await?;
                    Box::new(move || Ok((Segment::empty(blocks), Vec::new())))
                }
            };
            let table = self.traces.as_ref().map(|traces| Arc::clone(&traces.table));
            let with_traces = move || {
                let (mut segment, undecided) = encode()?;
                segment.derived.extend(table.map(|table| DerivedRows::of_traces(table, &traces.blocks)).transpose()?);
                Ok::<_, SyncError>((segment, undecided, traces.json_bytes, traces.path_bytes))
            };
            metrics.on_cpu(with_traces).await
        };
        let (segment, undecided, trace_bytes, path_bytes) = metrics.during(Work::Fetch, fetching).await?;
        let json_bytes = reservation.filled() - path_bytes;
        reservation.settle(
            segment.size() + undecided.iter().map(|(_, log)| size_of::<PlacedLog>() + log.data.len()).sum::<usize>(),
        );
        Ok(Fetched { segment, undecided, json_bytes, trace_bytes, partition, reservation, ready_at: Instant::now() })
    }

    /// Decodes what had to wait for the blocks before. To be called in their order.
    pub(super) fn settle(&self, fetched: &mut Fetched) -> Result<()> {
        if self.decoder.needs_order() {
            let logs = std::mem::take(&mut fetched.undecided);
            self.decoder.discover(&logs);
            fetched.segment.derived.extend(self.decoder.decode(borrowed(&logs))?);
        }
        if let Some(derived) = fetched.segment.derived.iter().find(|derived| derived.undecoded.count > 0)
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!(
                "some logs of {} do not decode; they are kept in blockhaul_undecoded, and `status` counts them",
                derived.table.name
            );
        }
        Ok(())
    }

    /// Returns the logs that must wait too.
    fn derive<'a>(
        &self,
        segment: Segment,
        logs: impl Iterator<Item = (Place, &'a Log)>,
    ) -> Result<(Segment, Vec<PlacedLog>)> {
        if self.decoder.needs_order() {
            let wanted = logs.filter(|(_, log)| self.decoder.may_want(log));
            return Ok((segment, wanted.map(|(place, log)| (place, log.clone())).collect()));
        }
        Ok((Segment { derived: self.decoder.decode(logs)?, ..segment }, Vec::new()))
    }

    async fn traced_blocks(&self, blocks: Blocks, reservation: &Reservation) -> Result<(Vec<Verified>, Traces)> {
        let mut fetches = 0;
        loop {
            let verified = self.linked_blocks(blocks.clone(), reservation).await?;
            fetches += 1;
            match self.trace(verified.iter().map(Verified::block).collect(), reservation).await {
                Err(SyncError::Forked { .. }) if fetches < FETCHES_FOR_TRACES => {
                    reservation.discard(reservation.filled());
                }
                traces => return Ok((verified, traces?)),
            }
        }
    }

    /// None, unless the feed has their table.
    async fn trace(&self, blocks: Vec<&Block>, reservation: &Reservation) -> Result<Traces> {
        let Some(TraceTable { final_end, room_for_paths, .. }) = self.traces else { return Ok(Traces::default()) };
        let filled_before = reservation.filled();
        let traced = match self.source.node("traces")?.traces(&blocks, final_end, reservation).await? {
            Tracing::Done(traced) => traced,
            Tracing::Orphaned(block) => return Err(SyncError::Forked { block, endpoint: self.source.name() }),
        };
        let (json_bytes, mut path_bytes) = (reservation.filled() - filled_before, 0);
        for block in &traced {
            let bytes = block.path_bytes();
            if bytes > room_for_paths {
                let (number, needed) = (block.number(), bytes.div_ceil(1 << 20));
                return Err(SyncError::Unfit(format!(
                    "the calls of block {number} are so many and so deep that their trace_address takes {needed} MiB. \
                     It was not stored. Set BLOCK_BUFFER_MB to {needed} or more, or leave traces out."
                )));
            }
            path_bytes += bytes;
        }
        if reservation.filled() + path_bytes > split_above(blocks.len()) {
            return Err(RpcError::Heavy.into());
        }
        reservation.fill(path_bytes).await;
        Ok(Traces { blocks: traced, json_bytes, path_bytes })
    }

    async fn linked_blocks(&self, blocks: Blocks, reservation: &Reservation) -> Result<Vec<Verified>> {
        let verified = self.source.fetch(blocks, reservation).await?;
        if let Some(verdicts) = &self.verdicts {
            verdicts.update(&self.source).await?;
        }
        match verified.array_windows().find(|[parent, child]| child.block().header.parent_hash != parent.block().hash) {
            Some([_, child]) => {
                Err(SyncError::BrokenLink { block: child.block().header.number, endpoint: self.source.name() })
            }
            None => Ok(verified),
        }
    }

    async fn node_logs(&self, blocks: &Blocks, final_end: u64, reservation: &Reservation) -> Result<FilteredLogs> {
        Ok(self
            .source
            .logs(
                blocks,
                &self.decoder.filters(blocks.end),
                blocks.end <= self.source.settled_end(final_end),
                reservation,
            )
            .await?)
    }
}

/// Lets the tables that lack nothing be written with the chain. Children are found in order only, and a table that is
/// still to be indexed would hold up ordered commits meanwhile.
pub(super) async fn choose_followers(context: &Context<'_>, is_in_order: bool) -> Result<()> {
    let (states, mut followers) = (context.session.table_states().await?, Vec::new());
    for table in &context.job.derived {
        let state = state_of(&states, table);
        let has_its_children =
            table.factory().is_none_or(|factory| is_in_order && followers.contains(&factory.parent.name.as_str()));
        if state.missing.first().is_none() && has_its_children && (state.is_indexed || !is_in_order) {
            followers.push(table.name.as_str());
        }
    }
    Ok(context.session.set_followers(&followers).await?)
}

pub(super) fn state_of<'a>(states: &'a [TableState], table: &DerivedTable) -> &'a TableState {
    states.iter().find(|state| *state.name == table.name).expect("a session begins by registering its tables")
}

fn size_of_transactions(blocks: &[Block]) -> usize {
    let transactions = blocks.iter().flat_map(|block| block.transactions.iter().zip(&block.receipts));
    transactions.map(|(tx, receipt)| size_of_val(tx) + size_of_val(receipt) + tx.input.len()).sum()
}

fn borrowed(logs: &[PlacedLog]) -> impl Iterator<Item = (Place, &Log)> {
    logs.iter().map(|(place, log)| (*place, log))
}
