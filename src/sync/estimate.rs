//! What a sync would load, and what that would take, from samples. Only reads.

use std::time::Instant;

use serde::Serialize;
use tokio_postgres::Client;

use super::{Job, Result, Sample, Sampling, SyncError, footprint, survey};
use crate::{
    chain::{Blocks, Verified},
    dataset::Selection,
    observe::units,
    runtime::cpu,
    source::Source,
    store::{self, Hooks, Phase},
};

// Rows a second through one connection that has a core to itself.

const COPY: f64 = 400_000.0;
const SET_LOGGED: f64 = 700_000.0;
const INDEX_BUILDING: f64 = 200_000.0;
const COPY_WITH_INDEXES: f64 = 70_000.0;

#[derive(Serialize)]
pub struct Estimate {
    pub start_block: u64,
    /// The node has nothing older.
    pub start_is_pruned: bool,
    pub tip: u64,
    /// Wanted, and in the ledger already.
    pub stored_blocks: u64,
    pub fast_sync: Option<Share>,
    pub maintenance: Option<Share>,
    #[serde(flatten)]
    pub total: Cost,
    pub has_block_receipts: bool,
    /// `None` where there is nothing to load.
    pub limited_by: Option<Limit>,
    pub assumptions: Vec<String>,
}

/// What is left for one mode. Blocks between the first and the last may be stored already.
#[derive(Serialize)]
pub struct Share {
    pub first_block: u64,
    pub last_block: u64,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Cost {
    pub blocks: u64,
    pub rows: u64,
    pub rpc_calls: u64,
    pub json_bytes: u64,
    pub table_bytes: u64,
    pub index_bytes: u64,
    pub seconds: f64,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Node,
    Processor,
    Database,
}

impl Estimate {
    /// Refuses what the sync would refuse. Without a `database` the schema is a new one. `most_calls_per_second` is
    /// the configured limit of all endpoints together.
    pub async fn of(
        job: &Job,
        source: &Source,
        most_calls_per_second: Option<f64>,
        database: Option<&Client>,
    ) -> Result<Self> {
        if !job.selection.has_blocks() {
            let reason = "how many calls eth_getLogs takes depends on limits that show only once they are hit";
            return Err(SyncError::Unfit(format!("--dry-run cannot estimate DATASETS=events: {reason}")));
        }
        let heights = survey::heights(job, source).await?;
        let (mut held, mut hooks) = (None, Hooks::default());
        if let Some(client) = database {
            (held, hooks) = (
                store::inventory(client, &job.schema).await?,
                store::hooks(client, &job.schema, &job.derived_names()).await?,
            );
            survey::check_hooks(job, hooks)?;
            if let Some(held) = &held {
                let genesis = store::stored_head(client, &job.schema, 0).await?;
                survey::check_same_chain(job, source, heights, held, genesis).await?;
            }
        }
        super::rules::settle(job, source, heights.tip, held.as_ref()).await?;
        let start = survey::start(job, source, heights, held.as_ref()).await?;
        let (stored, phase) = held.map_or_else(Default::default, |held| (held.ledger.stored(), Some(held.chain.phase)));
        let wanted = survey::shares(job, heights, start);
        let [fast, maintenance] = wanted.each_ref().map(|wanted| stored.missing(wanted));

        let asked = Instant::now();
        source.latest().await?;
        let round_trip = asked.elapsed();
        let sampling = Sampling::of(source, &[fast.as_slice(), &maintenance].concat()).await?;
        let model = Model::new(&sampling, most_calls_per_second, if hooks.has_triggers { 1 } else { job.writers });

        let is_watched = phase == Some(Phase::Indexed) && (hooks.has_triggers || hooks.is_published);
        let fast_route = match job.fast_sync {
            _ if is_watched => Route::Indexed,
            Some(fast) if fast.is_unlogged => Route::Unlogged,
            _ => Route::Bare,
        };
        let hand_over = count(&fast);
        let parts = [(0..hand_over, fast_route), (hand_over..hand_over + count(&maintenance), Route::Indexed)];
        let [(fast_cost, fast_limit), (maintenance_cost, maintenance_limit)] =
            parts.map(|(positions, route)| model.cost(&positions, route));
        let total = fast_cost.plus(maintenance_cost);
        let limit = if fast_cost.seconds > maintenance_cost.seconds { fast_limit } else { maintenance_limit };

        let mut assumptions = Vec::new();
        if total.blocks > 0 {
            assumptions = model.assumptions(fast_route, round_trip.as_millis());
        }
        if job.selection != Selection::ALL || !job.derived.is_empty() {
            assumptions
                .push("Rows, disk and time are those of the four default tables, whatever else is configured.".into());
        }
        if is_watched && hand_over > 0 {
            assumptions.push("Triggers or a publication make fast sync load into indexed tables.".into());
        }
        if phase.is_some_and(|phase| phase != Phase::Indexed) && stored.first().is_some() {
            assumptions.push("Indexes that the stored blocks still lack are not counted.".into());
        }
        Ok(Self {
            start_block: start.block,
            start_is_pruned: start.is_pruned,
            tip: heights.tip,
            stored_blocks: wanted.iter().map(|wanted| stored.count_within(wanted)).sum(),
            fast_sync: Share::new(&fast, fast_cost),
            maintenance: Share::new(&maintenance, maintenance_cost),
            total,
            has_block_receipts: source.has_block_receipts(),
            limited_by: (total.blocks > 0).then_some(limit),
            assumptions,
        })
    }
}

impl Share {
    fn new(missing: &[Blocks], cost: Cost) -> Option<Self> {
        Some(Self { first_block: missing.first()?.start, last_block: missing.last()?.end - 1, cost })
    }
}

impl Cost {
    pub fn disk_bytes(&self) -> u64 {
        self.table_bytes + self.index_bytes
    }

    fn plus(self, other: Self) -> Self {
        Self {
            blocks: self.blocks + other.blocks,
            rows: self.rows + other.rows,
            rpc_calls: self.rpc_calls + other.rpc_calls,
            json_bytes: self.json_bytes + other.json_bytes,
            table_bytes: self.table_bytes + other.table_bytes,
            index_bytes: self.index_bytes + other.index_bytes,
            seconds: self.seconds + other.seconds,
        }
    }
}

/// The kind of table that rows are copied into.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Bare,
    Unlogged,
    Indexed,
}

impl Route {
    /// Through one connection, until the rows are indexed.
    fn rows_per_second(self) -> f64 {
        let steps: &[f64] = match self {
            Self::Bare => &[COPY, INDEX_BUILDING],
            Self::Unlogged => &[COPY, SET_LOGGED, INDEX_BUILDING],
            Self::Indexed => &[COPY_WITH_INDEXES],
        };
        steps.iter().copied().map(f64::recip).sum::<f64>().recip()
    }
}

/// Turns samples into costs.
struct Model<'a> {
    sampling: &'a Sampling,
    calls_per_second: f64,
    /// Of JSON, on all cores.
    bytes_per_second: f64,
    /// Those that have a core.
    connections: usize,
}

impl<'a> Model<'a> {
    fn new(sampling: &'a Sampling, most_calls_per_second: Option<f64>, writers: usize) -> Self {
        let bytes = sampling.samples().map(|sample| sample.json_bytes).sum::<u64>() as f64;
        Self {
            sampling,
            calls_per_second: sampling.calls_per_second().min(most_calls_per_second.unwrap_or(f64::INFINITY)),
            bytes_per_second: bytes * cpu::cores() as f64 / sampling.processor_time.as_secs_f64().max(1e-6),
            connections: writers.min(cpu::cores()),
        }
    }

    fn cost(&self, positions: &Blocks, route: Route) -> (Cost, Limit) {
        if positions.is_empty() {
            return (Cost::default(), Limit::Node);
        }
        let total = |quantity: fn(&Sample) -> u64| self.sampling.total(positions, |sample| quantity(sample) as f64);
        let tables = self.sampling.total(positions, |sample| footprint::table_bytes(&sample.segment));
        let indexes = self
            .sampling
            .total(positions, |sample| sample.verified.iter().map(Verified::block).map(footprint::index_bytes).sum());
        let (rows, calls, json_bytes) = (total(Sample::rows), total(|it| it.calls), total(|it| it.json_bytes));
        let slack = if route == Route::Indexed { footprint::GROWN_INDEX } else { 1.0 };

        let node = if self.calls_per_second > 0.0 { calls / self.calls_per_second } else { 0.0 };
        let (processor, database) = (json_bytes / self.bytes_per_second, rows / self.rows_per_second(route));
        let limit = match processor + database {
            here if node > here => Limit::Node,
            _ if processor > database => Limit::Processor,
            _ => Limit::Database,
        };
        let cost = Cost {
            blocks: positions.end - positions.start,
            rows: rows.round() as u64,
            rpc_calls: calls.round() as u64,
            json_bytes: json_bytes as u64,
            table_bytes: tables as u64,
            index_bytes: (slack * indexes) as u64,
            seconds: node.max(processor + database),
        };
        (cost, limit)
    }

    fn rows_per_second(&self, route: Route) -> f64 {
        route.rows_per_second() * self.connections as f64
    }

    fn assumptions(&self, fast_route: Route, round_trip_ms: u128) -> Vec<String> {
        let blocks = units::count(self.sampling.samples().map(Sample::blocks).sum());
        let [fast, indexed] =
            [fast_route, Route::Indexed].map(|route| units::count((self.rows_per_second(route) / 1e3) as u64 * 1000));
        vec![
            format!(
                "Blocks are like the nearest sample: {blocks} taken at {} place(s).",
                self.sampling.samples().len()
            ),
            match self.calls_per_second.ceil() as u64 {
                0 => "The archive delivers blocks as fast as they are decoded.".into(),
                rate => format!(
                    "The node sustains the sample's {} calls/s; a round trip took {round_trip_ms} ms.",
                    units::count(rate)
                ),
            },
            format!(
                "Decoding and verifying sustain the sample's {:.1} MB/s on {} core(s), which PostgreSQL shares.",
                self.bytes_per_second / 1e6,
                cpu::cores()
            ),
            format!(
                "PostgreSQL stores and indexes {fast} rows/s in fast sync and {indexed} in maintenance mode, over {} \
                 connection(s). `blockhaul bench` measures the real rates.",
                self.connections
            ),
            "Disk is for the built-in indexes, and leaves out the WAL, which can grow to about max_wal_size.".into(),
        ]
    }
}

fn count(ranges: &[Blocks]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}
