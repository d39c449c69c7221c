//! One chain's counters. The sync writes them; anything may read them.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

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
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Loading(Mode::Fast) => "fast sync",
            Self::Loading(Mode::Maintenance) => "maintenance",
            Self::Indexing => "indexing",
            Self::AtTip => "at the tip",
            Self::Reconnecting => "reconnecting",
            Self::Done => "done",
        }
    }
}

/// What this process has stored in one mode.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub blocks: u64,
    pub transactions: u64,
    pub logs: u64,
    pub json_bytes: u64,
    /// Spent loading, not waiting for the chain.
    pub time: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub stage: Stage,
    pub fast: Tally,
    pub maintenance: Tally,
    pub indexing: Duration,
    pub wanted: u64,
    pub missing: u64,
    pub highest: Option<u64>,
}

impl Snapshot {
    fn spend(&mut self, time: Duration) {
        match self.stage {
            Stage::Loading(mode) => self.tally(mode).time += time,
            Stage::Indexing => self.indexing += time,
            _ => {}
        }
    }

    fn tally(&mut self, mode: Mode) -> &mut Tally {
        match mode {
            Mode::Fast => &mut self.fast,
            Mode::Maintenance => &mut self.maintenance,
        }
    }
}

pub struct Progress {
    /// And when its stage began.
    state: Mutex<(Snapshot, Instant)>,
}

impl Default for Progress {
    fn default() -> Self {
        Self { state: Mutex::new((Snapshot::default(), Instant::now())) }
    }
}

impl Progress {
    pub fn snapshot(&self) -> Snapshot {
        let (mut snapshot, since) = self.state.lock().clone();
        snapshot.spend(since.elapsed());
        snapshot
    }

    pub fn enter(&self, stage: Stage) {
        let (snapshot, since) = &mut *self.state.lock();
        snapshot.spend(since.elapsed());
        (snapshot.stage, *since) = (stage, Instant::now());
    }

    pub fn aim(&self, wanted: u64, missing: u64, highest: Option<u64>) {
        let (snapshot, _) = &mut *self.state.lock();
        (snapshot.wanted, snapshot.missing, snapshot.highest) = (wanted, missing, highest);
    }

    pub fn stored(&self, mode: Mode, stored: &Tally, last_block: u64) {
        let (snapshot, _) = &mut *self.state.lock();
        snapshot.missing = snapshot.missing.saturating_sub(stored.blocks);
        snapshot.highest = snapshot.highest.max(Some(last_block));
        let tally = snapshot.tally(mode);
        tally.blocks += stored.blocks;
        tally.transactions += stored.transactions;
        tally.logs += stored.logs;
        tally.json_bytes += stored.json_bytes;
    }
}
