//! Spaces calls out to just under an endpoint's rate limit.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// Long enough to hold whole seconds of sending between the pauses that `Retry-After` asks for.
const MEMORY: Duration = Duration::from_secs(10);
const LATELY: Duration = Duration::from_secs(3);
const SECOND: Duration = Duration::from_secs(1);
/// Leaves room for one batch, so that no second ever holds more calls than the limit.
const HEADROOM: f64 = 0.95;
const FIRST_GUESS: usize = 50;
const BATCHES_PER_SECOND: f64 = 20.0;
/// Fewer refusals than this share are an overloaded backend's, and slowing down would not end them.
const NOISE: f64 = 0.15;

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
    /// An unconfirmed limit may be far too low, so it is left behind within seconds. A confirmed one is approached again
    /// slowly, and left behind only if it has gone.
    fn rate(self, now: Instant) -> f64 {
        let seconds = (now - self.resumed_at).as_secs_f64();
        let growth = if self.is_confirmed {
            // The longer the pause that a refusal costs, the less often the limit is tried.
            let pause = (self.resumed_at - self.learned_at).as_secs_f64();
            1.0 + 0.05 * (seconds / (20.0 + 30.0 * pause.min(3.0))).powi(3)
        } else {
            (seconds.min(15.0) / 2.5).powi(2).exp2()
        };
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
        if !was_told && self.is_noise(now) {
            return;
        }
        // A first refusal may come before anything was accepted, and then says only that the batch was too large.
        let least = if self.learned.is_none_or(|before| sent_at < before.learned_at && !before.is_confirmed) {
            FIRST_GUESS
        } else {
            1
        };
        let accepted = self.busiest_second(now, if was_told { MEMORY } else { LATELY });
        let mut limit = accepted.max(least) as f64;
        let mut is_confirmed = false;
        if let Some(before) = self.learned {
            let is_new = sent_at >= before.learned_at;
            // Refused below the limit, which must then include a burst that cannot be kept up.
            let was_too_high = before.is_confirmed && before.rate(sent_at) < before.limit;
            if was_too_high {
                // That burst may still be remembered, and must not pass for news of a higher limit.
                limit = limit.min(before.limit);
            }
            let has_held = limit < 1.2 * before.limit;
            is_confirmed = has_held && (is_new || before.is_confirmed) || is_new && before.rate(sent_at) > 1.2 * limit;
            // A spell in which next to nothing gets through, as when a per-minute allowance is used up, is no rate.
            is_confirmed &= accepted as f64 >= before.limit / 2.0;
            // A second that straddles two of the node's own can hold more calls than the rate that was just refused.
            if is_new && before.is_confirmed {
                limit = limit.min(before.rate(sent_at).max(before.limit));
            }
            if was_too_high {
                let lower = if is_new { 0.92 * before.limit } else { before.limit };
                limit = lower.clamp(0.7 * limit, limit);
            }
        }
        self.learned = Some(Learned { limit, learned_at: now, resumed_at: resume, is_confirmed });
    }

    fn rate(&self, now: Instant) -> f64 {
        let learned = self.learned.map_or(f64::INFINITY, |learned| learned.rate(now));
        learned.min(self.configured.map_or(f64::INFINITY, |limit| HEADROOM * limit))
    }

    fn since(&self, now: Instant, span: Duration) -> Vec<&Request> {
        self.recent.iter().filter(|request| now - request.sent_at <= span).collect()
    }

    fn is_noise(&self, now: Instant) -> bool {
        let lately = self.since(now, LATELY);
        let (refused, calls) =
            lately.iter().fold((0, 0), |sums, request| (sums.0 + request.refused, sums.1 + request.calls));
        lately.iter().filter(|request| request.refused > 0).count() < 3 || (refused as f64) < NOISE * calls as f64
    }

    fn busiest_second(&self, now: Instant, span: Duration) -> usize {
        let (requests, accepted) = (self.since(now, span), |request: &Request| request.calls - request.refused);
        let (mut most, mut within, mut oldest) = (0, 0, 0);
        for request in &requests {
            within += accepted(request);
            while request.sent_at - requests[oldest].sent_at >= SECOND {
                within -= accepted(requests[oldest]);
                oldest += 1;
            }
            most = most.max(within);
        }
        most
    }
}
