//! How busy each stage is. Time accrues while work runs, so an index build that takes an hour shows during that hour.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Fetch,
    Cpu,
    Copy,
    Index,
    /// No stage of its own: a fetch that waits for a core, or is on one, is not waiting for the node.
    AwaitingCpu,
}

impl Work {
    pub(super) const STAGES: [Self; 4] = [Self::Fetch, Self::Cpu, Self::Copy, Self::Index];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Fetch => "fetch",
            Self::Cpu | Self::AwaitingCpu => "cpu",
            Self::Copy => "copy",
            Self::Index => "index",
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Load(Arc<Mutex<Accounts>>);

#[derive(Default)]
struct Accounts {
    settled_at: Option<Instant>,
    running: [u32; Work::AwaitingCpu as usize + 1],
    seconds: [f64; Work::STAGES.len()],
}

impl Accounts {
    fn settle(&mut self) -> &mut Self {
        let now = Instant::now();
        let elapsed = self.settled_at.replace(now).map_or(0.0, |then| (now - then).as_secs_f64());
        let [fetching, cpu, copy, index, awaiting_cpu] = self.running;
        for (seconds, running) in self.seconds.iter_mut().zip([fetching.saturating_sub(awaiting_cpu), cpu, copy, index])
        {
            *seconds += elapsed * f64::from(running);
        }
        self
    }
}

impl Load {
    /// Counts one slot as busy until the result is dropped.
    pub(super) fn begin(&self, work: Work) -> Busy {
        self.0.lock().settle().running[work as usize] += 1;
        Busy { load: self.clone(), work }
    }

    /// For each of [`Work::STAGES`].
    pub(super) fn busy_seconds(&self) -> [f64; Work::STAGES.len()] {
        self.0.lock().settle().seconds
    }
}

pub(super) struct Busy {
    load: Load,
    work: Work,
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.load.0.lock().settle().running[self.work as usize] -= 1;
    }
}
