//! Spaces calls out to just under an endpoint's rate limit.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

const MEMORY: Duration = Duration::from_secs(10);
const SECOND: Duration = Duration::from_secs(1);
/// Leaves room for one batch, so that no second ever holds more calls than the limit.
const HEADROOM: f64 = 0.95;
const BATCHES_PER_SECOND: f64 = 20.0;
/// Fewer refusals than this share are an overloaded backend's, and slowing down would not end them.
const NOISE: f64 = 0.1;

pub(super) struct Pace {
    configured: Option<f64>,
    learned: Option<Learned>,
    recent: VecDeque<Request>,
    next_send: Instant,
}

struct Request {
    sent_at: Instant,
    calls: usize,
    refused: usize,
}

#[derive(Clone, Copy)]
struct Learned {
    /// The most calls that were accepted within one second.
    limit: f64,
    learned_at: Instant,
    resumed_at: Instant,
    /// Sending faster has failed to raise it.
    is_confirmed: bool,
}

impl Learned {
    /// An unconfirmed limit may be far too low, so the rate doubles every second. A confirmed one is approached again
    /// slowly, and left behind ever faster if it has gone.
    fn rate(self, now: Instant) -> f64 {
        let seconds = (now - self.resumed_at).as_secs_f64();
        let growth = if self.is_confirmed { 1.0 + 0.05 * (seconds / 12.0).powi(3) } else { seconds.min(30.0).exp2() };
        HEADROOM * self.limit * growth
    }
}

impl Pace {
    pub(super) fn new(configured: Option<f64>, now: Instant) -> Self {
        Self { configured, learned: None, recent: VecDeque::new(), next_send: now }
    }

    pub(super) fn next_send(&self) -> Instant {
        self.next_send
    }

    pub(super) fn batch_size(&self, now: Instant) -> usize {
        ((self.rate(now) / HEADROOM / BATCHES_PER_SECOND) as usize).max(1)
    }

    pub(super) fn sent(&mut self, calls: usize, now: Instant) {
        // A timer that fires a little late should not cost rate.
        let due = self.next_send.max(now.checked_sub(Duration::from_millis(2)).unwrap_or(now));
        self.next_send = due + Duration::from_secs_f64(calls as f64 / self.rate(now));
        while self.recent.front().is_some_and(|request| now - request.sent_at > MEMORY) {
            self.recent.pop_front();
        }
        self.recent.push_back(Request { sent_at: now, calls, refused: 0 });
    }

    pub(super) fn throttled(
        &mut self,
        sent_at: Instant,
        refused: usize,
        was_told: bool,
        now: Instant,
        resume: Instant,
    ) {
        let is_it = |request: &&mut Request| request.sent_at == sent_at && request.refused == 0;
        if let Some(request) = self.recent.iter_mut().rev().find(is_it) {
            request.refused = refused.min(request.calls);
        }
        if !was_told && self.refused_share(now) < NOISE {
            return;
        }
        let limit = self.busiest_second().max(2) as f64;
        let is_confirmed = self.learned.is_some_and(|before| {
            let held = sent_at >= before.learned_at && before.rate(sent_at) > 1.2 * limit;
            held || before.is_confirmed && limit < 1.2 * before.limit
        });
        self.learned = Some(Learned { limit, learned_at: now, resumed_at: resume, is_confirmed });
    }

    fn rate(&self, now: Instant) -> f64 {
        let learned = self.learned.map_or(f64::INFINITY, |learned| learned.rate(now));
        learned.min(self.configured.map_or(f64::INFINITY, |limit| HEADROOM * limit))
    }

    fn refused_share(&self, now: Instant) -> f64 {
        let lately = self.recent.iter().rev().take_while(|request| now - request.sent_at <= 3 * SECOND);
        let (refused, calls) = lately.fold((0, 0), |sums, request| (sums.0 + request.refused, sums.1 + request.calls));
        refused as f64 / calls.max(1) as f64
    }

    fn busiest_second(&self) -> usize {
        let accepted = |request: &Request| request.calls - request.refused;
        let (mut most, mut within, mut oldest) = (0, 0, 0);
        for request in &self.recent {
            within += accepted(request);
            while request.sent_at - self.recent[oldest].sent_at >= SECOND {
                within -= accepted(&self.recent[oldest]);
                oldest += 1;
            }
            most = most.max(within);
        }
        most
    }
}
