//! Every metric of a chain, declared once. Until an [`Exporter`](super::Exporter) is installed, reporting does nothing.

use std::{
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};

use super::{Mode, Snapshot, Stage, Work, load::Load};
use crate::{
    chain::Check,
    dataset::{Segment, TABLES},
    runtime::cpu,
};

macro_rules! declare {
    ($($constant:ident $name:literal $help:literal)*) => {
        $(const $constant: &str = concat!("blockhaul_", $name);)*
        /// Each name with its help text.
        pub(super) const ALL: &[(&str, &str)] = &[$(($constant, $help)),*];
    };
}

declare! {
    PHASE "phase" "1 for the phase that the chain is in"
    STORED_HEIGHT "stored_height" "The highest stored block"
    HEAD_HEIGHT "head_height" "The node's latest block"
    LAG "lag_blocks" "Blocks up to the node's head that are not stored"
    WANTED "wanted_blocks" "Blocks in the range being loaded"
    MISSING "missing_blocks" "Blocks of that range that are not stored"
    BACKFILL "backfill_missing_blocks" "Blocks left of the backfill that is running"
    HANDLER_HEIGHT "handler_height" "The last block that a handler has had"
    ETA "eta_seconds" "Time until that range is stored, with blocks weighed by size"
    LAST_COMMIT "last_commit_timestamp_seconds" "When a block was last stored, or else when the sync began"
    BUFFER_USED "buffer_used_bytes" "Block data in flight"
    BUFFER_CAPACITY "buffer_capacity_bytes" "The chain's share of BLOCK_BUFFER_MB"
    SLOTS "stage_slots" "How much work a stage can do at once"
    BUSY "stage_busy_seconds_total" "Time that a stage's slots were busy"
    BLOCKS "blocks_total" "Blocks stored"
    ROWS "rows_total" "Rows committed"
    WRITTEN "written_bytes_total" "Bytes of COPY data committed"
    UNDECODED "undecoded_logs_total" "Logs that belong to an event table and do not decode"
    FETCHED "fetched_bytes_total" "Bytes of JSON received"
    CALLS "rpc_calls_total" "JSON-RPC calls sent"
    RETRIES "rpc_retries_total" "Calls and blocks that were asked for again"
    ERRORS "rpc_errors_total" "Calls that failed"
    REQUEST_TIME "rpc_request_duration_seconds" "From sending a request to its last byte"
    COPY_TIME "copy_duration_seconds" "Time to COPY one batch into all tables"
    INDEX_TIME "index_build_duration_seconds" "Time to build one index on one partition"
    VERIFICATION_FAILURES "verification_failures_total" "Answers that failed a check, and were not stored"
    REORGS "reorgs_total" "Reorgs handled"
    REORGED "reorged_blocks_total" "Stored blocks that reorgs orphaned"
    REORG_DEPTH "last_reorg_depth_blocks" "Depth of the latest reorg"
    RECONNECTS "database_reconnects_total" "Database sessions that were lost"
}

const PARENT_LINK: &str = "parent_link";

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Metrics {
    /// Until it has a name, nothing is reported.
    chain: Option<Arc<str>>,
    load: Load,
}

impl Metrics {
    /// Every series starts at zero, since `increase()` misses the step from nothing to one.
    pub(super) fn of(chain: &str) -> Self {
        let metrics = Self { chain: Some(chain.into()), load: Load::default() };
        let plain = [FETCHED, UNDECODED, REORGS, REORGED, RECONNECTS].map(|name| (name, None));
        let tables = TABLES.iter().flat_map(|table| [ROWS, WRITTEN].map(|name| (name, Some(("table", table.name)))));
        for (name, label) in plain.into_iter().chain(tables) {
            metrics.counter(name, label.as_slice()).increment(0);
        }
        for check in Check::ALL.map(label_of).iter().map(String::as_str).chain([PARENT_LINK]) {
            metrics.counter(VERIFICATION_FAILURES, &[("check", check)]).increment(0);
        }
        [BUFFER_USED, BUFFER_CAPACITY, BACKFILL, REORG_DEPTH]
            .into_iter()
            .for_each(|name| metrics.gauge(name, &[]).set(0));
        Work::STAGES.into_iter().for_each(|work| metrics.set_slots(work, cpu::cores()));
        drop([COPY_TIME, INDEX_TIME].map(|name| metrics.histogram(name, &[])));
        metrics
    }

    pub fn add_endpoint(&self, endpoint: &str, error_kinds: &[&str]) {
        let label = ("endpoint", endpoint);
        [CALLS, RETRIES].into_iter().for_each(|name| self.counter(name, &[label]).increment(0));
        error_kinds.iter().for_each(|&kind| self.counter(ERRORS, &[label, ("kind", kind)]).increment(0));
    }

    pub fn requested(&self, endpoint: &str, calls: usize, reply_bytes: usize, latency: Duration) {
        self.counter(CALLS, &[("endpoint", endpoint)]).increment(calls as u64);
        self.counter(FETCHED, &[]).increment(reply_bytes as u64);
        self.histogram(REQUEST_TIME, &[("endpoint", endpoint)]).record(latency);
    }

    pub fn call_failed(&self, endpoint: &str, kind: &str) {
        self.counter(ERRORS, &[("endpoint", endpoint), ("kind", kind)]).increment(1);
    }

    pub fn retried(&self, endpoint: &str) {
        self.counter(RETRIES, &[("endpoint", endpoint)]).increment(1);
    }

    pub fn check_failed(&self, check: Check) {
        self.counter(VERIFICATION_FAILURES, &[("check", &label_of(check))]).increment(1);
    }

    pub fn link_broke(&self) {
        self.counter(VERIFICATION_FAILURES, &[("check", PARENT_LINK)]).increment(1);
    }

    pub fn committed(&self, segments: &[Segment]) {
        for segment in segments {
            let derived = segment.derived.iter().map(|derived| (derived.table.name.as_str(), &derived.rows));
            for (table, rows) in TABLES
                .iter()
                .map(|table| table.name)
                .zip(&segment.rows)
                .chain(derived)
                .filter(|(_, rows)| rows.count > 0)
            {
                self.counter(ROWS, &[("table", table)]).increment(rows.count);
                self.counter(WRITTEN, &[("table", table)]).increment(rows.bytes.len() as u64);
            }
            self.counter(UNDECODED, &[]).increment(segment.derived.iter().map(|derived| derived.undecoded.count).sum());
        }
    }

    pub fn built_index(&self, time: Duration) {
        self.histogram(INDEX_TIME, &[]).record(time);
    }

    pub fn reorganised(&self, depth: u64) {
        self.counter(REORGS, &[]).increment(1);
        self.counter(REORGED, &[]).increment(depth);
        self.gauge(REORG_DEPTH, &[]).set(depth as f64);
    }

    pub fn lost_database(&self) {
        self.counter(RECONNECTS, &[]).increment(1);
    }

    pub fn set_buffer(&self, used: usize, capacity: usize) {
        self.gauge(BUFFER_USED, &[]).set(used as f64);
        self.gauge(BUFFER_CAPACITY, &[]).set(capacity as f64);
    }

    pub fn set_backfill(&self, missing_blocks: u64) {
        self.gauge(BACKFILL, &[]).set(missing_blocks as f64);
    }

    pub fn handled(&self, handler: &str, block: u64) {
        self.gauge(HANDLER_HEIGHT, &[("handler", handler)]).set(block as f64);
    }

    pub fn set_slots(&self, work: Work, slots: usize) {
        self.gauge(SLOTS, &[("stage", work.name())]).set(slots as f64);
    }

    /// Counts one of the stage's slots as busy meanwhile.
    pub async fn during<T>(&self, work: Work, doing: impl Future<Output = T>) -> T {
        let (_busy, began) = (self.load.begin(work), Instant::now());
        let done = doing.await;
        if work == Work::Copy {
            self.histogram(COPY_TIME, &[]).record(began.elapsed());
        }
        done
    }

    /// [`cpu::run`], on this chain's account.
    pub async fn on_cpu<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let load = self.load.clone();
        let counted = move || {
            let _busy = load.begin(Work::Cpu);
            job()
        };
        self.during(Work::AwaitingCpu, cpu::run(counted)).await
    }

    /// Sets what is read at a scrape, rather than reported as it happens.
    pub(super) fn publish(&self, snapshot: &Snapshot) {
        for stage in Stage::ALL {
            self.gauge(PHASE, &[("phase", stage.label())]).set(u8::from(stage == snapshot.phase()));
        }
        for (name, value) in [
            (STORED_HEIGHT, snapshot.highest.unwrap_or_default() as f64),
            (HEAD_HEIGHT, snapshot.head.unwrap_or_default() as f64),
            (LAG, snapshot.lag as f64),
            (WANTED, snapshot.wanted as f64),
            (MISSING, snapshot.missing as f64),
            (ETA, snapshot.eta.map_or(f64::NAN, |eta| eta.as_secs_f64())),
            (LAST_COMMIT, snapshot.last_commit.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()),
        ] {
            self.gauge(name, &[]).set(value);
        }
        for (mode, tally) in [(Mode::Fast, &snapshot.fast), (Mode::Maintenance, &snapshot.maintenance)] {
            self.counter(BLOCKS, &[("mode", Stage::Loading(mode).label())]).absolute(tally.blocks);
        }
        for (work, seconds) in Work::STAGES.into_iter().zip(self.load.busy_seconds()) {
            self.gauge(BUSY, &[("stage", work.name())]).set(seconds);
        }
    }

    fn counter(&self, name: &'static str, labels: &[(&'static str, &str)]) -> Counter {
        self.labels(labels).map_or_else(Counter::noop, |labels| counter!(name, labels))
    }

    fn gauge(&self, name: &'static str, labels: &[(&'static str, &str)]) -> Gauge {
        self.labels(labels).map_or_else(Gauge::noop, |labels| gauge!(name, labels))
    }

    fn histogram(&self, name: &'static str, labels: &[(&'static str, &str)]) -> Histogram {
        self.labels(labels).map_or_else(Histogram::noop, |labels| histogram!(name, labels))
    }

    fn labels(&self, others: &[(&'static str, &str)]) -> Option<Vec<Label>> {
        let others = others.iter().map(|&(key, value)| Label::new(key, value.to_owned()));
        Some([Label::new("chain", self.chain.clone()?)].into_iter().chain(others).collect())
    }
}

fn label_of(check: Check) -> String {
    check.to_string().replace(' ', "_")
}
