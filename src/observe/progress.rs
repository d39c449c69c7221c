//! One chain's counters. The sync writes them; anything may read them.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use super::{Metrics, units::Rates};
use crate::chain::{Blocks, RangeSet, Weights};

/// Rates are over the last seconds only, since blocks grow a thousandfold along a chain.
const RATE_WINDOW: Duration = Duration::from_secs(30);
/// Asking for a block and storing its header costs about as much as this much JSON, however empty the block is.
const BLOCK_OVERHEAD: f64 = 32e3;
/// Loading no more than this after reaching the tip is still following it.
const NEAR_THE_TIP: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Fast,
    Maintenance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Starting,
    Loading(Mode),
    Indexing,
    AtTip,
    Reconnecting,
    Done,
    Failed,
}

impl Stage {
    pub const ALL: [Self; 8] = [
        Self::Starting,
        Self::Loading(Mode::Fast),
        Self::Indexing,
        Self::Loading(Mode::Maintenance),
        Self::AtTip,
        Self::Reconnecting,
        Self::Done,
        Self::Failed,
    ];

    /// For programs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Loading(Mode::Fast) => "fast_sync",
            Self::Loading(Mode::Maintenance) => "maintenance",
            Self::Indexing => "indexing",
            Self::AtTip => "at_tip",
            Self::Reconnecting => "reconnecting",
            Self::Done => "done",
            Self::Failed => "failed",
        }
    }

    /// For people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Loading(Mode::Fast) => "fast sync",
            Self::AtTip => "at the tip",
            other => other.label(),
        }
    }
}

impl serde::Serialize for Stage {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.label())
    }
}

/// What this process has stored in one mode.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub blocks: u64,
    pub transactions: u64,
    pub logs: u64,
    /// Rows of derived tables.
    pub events: u64,
    pub json_bytes: u64,
    /// Spent loading, not waiting for the chain.
    pub time: Duration,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub stage: Stage,
    pub fast: Tally,
    pub maintenance: Tally,
    pub indexing: Duration,
    /// Blocks in the range being loaded, and how many of them are not stored.
    pub wanted: u64,
    pub missing: u64,
    pub highest: Option<u64>,
    pub head: Option<u64>,
    /// Blocks up to the head that are not stored.
    pub lag: u64,
    pub rates: Rates,
    pub eta: Option<Duration>,
    pub last_commit: SystemTime,
    /// Since a block was stored. Zero while indexing, which may rightly take hours.
    pub idle: Duration,
    /// Since the node last confirmed that nothing was missing; `None` before the tip has been reached.
    pub since_at_tip: Option<Duration>,
}

impl Snapshot {
    /// The stage as operators think of it: storing each new block is part of being at the tip.
    pub fn phase(&self) -> Stage {
        let is_following = self.since_at_tip.is_some() && self.missing <= NEAR_THE_TIP;
        if self.stage == Stage::Loading(Mode::Maintenance) && is_following { Stage::AtTip } else { self.stage }
    }
}

#[derive(Default)]
pub struct Progress {
    state: Mutex<State>,
    metrics: Metrics,
}

struct State {
    stage: Stage,
    /// Up to when time has been put down to a stage.
    settled_at: Instant,
    fast: Tally,
    maintenance: Tally,
    indexing: Duration,
    wanted: Blocks,
    stored: RangeSet,
    head: Option<u64>,
    weights: Option<Weights>,
    /// Blocks that other workers have stored meanwhile.
    by_others: u64,
    /// The totals of own blocks, their bytes and others' blocks at recent moments, oldest first. Never empty.
    recent: VecDeque<(Instant, u64, u64, u64)>,
    last_commit: SystemTime,
    last_advance: Instant,
    last_at_tip: Option<Instant>,
}

impl Default for State {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            stage: Stage::Starting,
            settled_at: now,
            fast: Tally::default(),
            maintenance: Tally::default(),
            indexing: Duration::ZERO,
            wanted: 0..0,
            stored: RangeSet::default(),
            head: None,
            weights: None,
            by_others: 0,
            recent: [(now, 0, 0, 0)].into(),
            last_commit: SystemTime::now(),
            last_advance: now,
            last_at_tip: None,
        }
    }
}

impl State {
    fn settle(&mut self) -> &mut Self {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.settled_at, now);
        match self.stage {
            Stage::Loading(mode) => self.tally(mode).time += elapsed,
            Stage::Indexing => (self.indexing, self.last_advance) = (self.indexing + elapsed, now),
            _ => {}
        }
        let (blocks, bytes) = self.totals();
        if !matches!(self.stage, Stage::Loading(_) | Stage::AtTip) {
            self.recent.clear();
        }
        if self.recent.back().is_none_or(|&(at, ..)| now - at > RATE_WINDOW / 30) {
            self.recent.push_back((now, blocks, bytes, self.by_others));
        }
        while self.recent.get(1).is_some_and(|&(at, ..)| now - at > RATE_WINDOW) {
            self.recent.pop_front();
        }
        self
    }

    fn tally(&mut self, mode: Mode) -> &mut Tally {
        match mode {
            Mode::Fast => &mut self.fast,
            Mode::Maintenance => &mut self.maintenance,
        }
    }

    fn totals(&self) -> (u64, u64) {
        (self.fast.blocks + self.maintenance.blocks, self.fast.json_bytes + self.maintenance.json_bytes)
    }

    fn rates(&self) -> Rates {
        let ((then, blocks_then, bytes_then, _), (blocks, bytes)) = (self.recent[0], self.totals());
        Rates::of(blocks - blocks_then, bytes - bytes_then, then.elapsed())
    }

    /// Until the range has been weighed, the blocks ahead are taken to be like the recent ones.
    fn eta(&self, rates: Rates) -> Option<Duration> {
        let missing = self.stored.count_missing(&self.wanted) as f64;
        let (ahead, per_second) = match &self.weights {
            _ if missing == 0.0 => return Some(Duration::ZERO),
            None => (missing, rates.blocks),
            Some(weights) => {
                let bytes: f64 = self.stored.missing(&self.wanted).iter().map(|gap| weights.total(gap)).sum();
                (bytes + BLOCK_OVERHEAD * missing, rates.json_bytes + BLOCK_OVERHEAD * rates.blocks)
            }
        };
        let (_, own_then, _, others_then) = self.recent[0];
        let crew = 1.0 + (self.by_others - others_then) as f64 / (self.totals().0 - own_then).max(1) as f64;
        Duration::try_from_secs_f64(ahead / (per_second * crew)).ok()
    }
}

impl Progress {
    /// Reports metrics too, under this name.
    pub fn of(chain: &str) -> Self {
        Self { state: Mutex::default(), metrics: Metrics::of(chain) }
    }

    /// For work that runs beside the chain's own, under the same metrics.
    pub fn aside(&self) -> Self {
        Self { state: Mutex::default(), metrics: self.metrics.clone() }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut state = self.state.lock();
        let (rates, highest) = (state.settle().rates(), state.stored.last());
        let head = state.head.max(highest);
        Snapshot {
            stage: state.stage,
            fast: state.fast,
            maintenance: state.maintenance,
            indexing: state.indexing,
            wanted: state.wanted.end.saturating_sub(state.wanted.start),
            missing: state.stored.count_missing(&state.wanted),
            highest,
            head,
            lag: head.map_or(0, |head| state.stored.count_missing(&(state.wanted.start..head.saturating_add(1)))),
            rates,
            eta: state.eta(rates),
            last_commit: state.last_commit,
            idle: state.last_advance.elapsed(),
            since_at_tip: state.last_at_tip.map(|at| at.elapsed()),
        }
    }

    pub fn enter(&self, stage: Stage) {
        let mut state = self.state.lock();
        state.settle().stage = stage;
        if stage == Stage::AtTip {
            state.last_at_tip = Some(Instant::now());
        }
    }

    /// `wanted` is the range to be loaded now, from the schema's start.
    pub fn aim(&self, wanted: Blocks, stored: RangeSet) {
        let mut state = self.state.lock();
        if state.wanted != wanted {
            state.weights = None;
        }
        (state.wanted, state.stored) = (wanted, stored);
    }

    /// `stored` has all that this process has stored, and what other workers have.
    pub fn others_stored(&self, stored: &RangeSet) {
        let mut state = self.state.lock();
        let gained = stored.count_within(&state.wanted).saturating_sub(state.stored.count_within(&state.wanted));
        (state.by_others, state.stored) = (state.by_others + gained, stored.clone());
    }

    /// From the first missing block on, if that range has not been weighed.
    pub fn unweighed(&self) -> Option<Blocks> {
        let state = self.state.lock();
        let first = state.stored.missing(&state.wanted).into_iter().next().filter(|_| state.weights.is_none())?;
        Some(first.start..state.wanted.end)
    }

    /// In bytes of JSON.
    pub fn weigh(&self, weights: Weights) {
        self.state.lock().weights = Some(weights);
    }

    pub fn saw_head(&self, number: u64) {
        self.state.lock().head = Some(number);
    }

    pub fn stored(&self, mode: Mode, stored: &Tally, blocks: Blocks) {
        let mut state = self.state.lock();
        state.stored.insert(blocks);
        (state.last_commit, state.last_advance) = (SystemTime::now(), Instant::now());
        let tally = state.tally(mode);
        tally.blocks += stored.blocks;
        tally.transactions += stored.transactions;
        tally.logs += stored.logs;
        tally.events += stored.events;
        tally.json_bytes += stored.json_bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_eta_weighs_the_blocks_ahead() {
        let mut state = State { wanted: 0..2000, stored: std::iter::once(0..1000).collect(), ..State::default() };
        let rates = Rates { blocks: 100.0, json_bytes: 100.0 * 1000.0 };
        assert_eq!(state.eta(rates), Some(Duration::from_secs(10)));
        state.weights = Some(Weights::new([(500, 1000.0), (1499, 628_000.0)]));
        assert_eq!(state.eta(rates), Some(Duration::from_secs(200)));
        (state.fast.blocks, state.by_others) = (10, 30);
        assert_eq!(state.eta(rates), Some(Duration::from_secs(50)));
        assert_eq!(state.eta(Rates::default()), None);
    }
}
