//! What an endpoint will take, learned from its answers.

mod batch;
mod pace;

use std::time::Duration;

use tokio::time::Instant;

use super::fault::{Fault, FaultKind};
use crate::runtime::Backoff;
pub(super) use batch::BatchSize;
use pace::Pace;

const FIRST_WINDOW: usize = 16;
const AFTER_FAILURE: Backoff = Backoff { first: Duration::from_millis(25), longest: Duration::from_secs(10) };
const AFTER_THROTTLE: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(10) };
const AFTER_WRONG_ANSWER: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(60) };
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// Replies this slow mean that more requests would only queue in the node.
const QUEUEING: Duration = Duration::from_secs(4);

/// The operator's ceilings. Within them everything is learned.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    pub requests_in_flight: usize,
    pub calls_per_batch: usize,
    pub calls_per_second: Option<f64>,
}

impl Default for Ceilings {
    /// Besu allows 80 connections; Erigon and Bor allow 100 calls in a batch.
    fn default() -> Self {
        Self { requests_in_flight: 64, calls_per_batch: 100, calls_per_second: None }
    }
}

pub(super) struct Limits {
    pub(super) in_flight: usize,
    window: usize,
    widest_window: usize,
    batch: BatchSize,
    pace: Pace,
    paused_until: Instant,
    /// Requests sent before this moment fail for the reason already counted.
    last_setback: Instant,
    setbacks_in_a_row: u32,
    wrong_answers_in_a_row: u32,
    distrusted_until: Instant,
    typical_latency: Duration,
    slowest_latency: Duration,
}

impl Limits {
    pub(super) fn new(ceilings: Ceilings) -> Self {
        let now = Instant::now();
        Self {
            in_flight: 0,
            window: FIRST_WINDOW.min(ceilings.requests_in_flight),
            widest_window: ceilings.requests_in_flight,
            batch: BatchSize::new(ceilings.calls_per_batch),
            pace: Pace::new(ceilings.calls_per_second, now),
            paused_until: now,
            last_setback: now,
            setbacks_in_a_row: 0,
            wrong_answers_in_a_row: 0,
            distrusted_until: now,
            typical_latency: Duration::ZERO,
            slowest_latency: Duration::ZERO,
        }
    }

    /// When the next request may go; `None` while that depends on one in flight.
    pub(super) fn free_at(&self) -> Option<Instant> {
        (self.in_flight < self.window).then(|| self.paused_until.max(self.pace.next_send()))
    }

    pub(super) fn is_paused(&self, now: Instant) -> bool {
        self.paused_until > now
    }

    pub(super) fn is_distrusted(&self, now: Instant) -> bool {
        self.distrusted_until > now
    }

    /// How long one more request would take, if the node worked through them in turn.
    pub(super) fn expected_wait(&self) -> Duration {
        self.typical_latency.max(Duration::from_millis(1)) * (self.in_flight as u32 + 1)
    }

    /// How long a silence lasts before it counts as a hang.
    pub(super) fn silence(&self) -> Duration {
        (8 * self.slowest_latency).clamp(Duration::from_secs(5), Duration::from_secs(60))
    }

    /// Books a request, and returns how many of the `waiting` calls it may carry.
    pub(super) fn send(&mut self, waiting: usize, now: Instant) -> usize {
        let calls = self.batch.take(waiting.min(self.pace.batch_size(now)), now);
        self.in_flight += 1;
        self.pace.sent(calls, now);
        calls
    }

    /// Learns from a request of `calls` calls, of which those in `faults` failed.
    pub(super) fn observe(&mut self, sent_at: Instant, latency: Duration, calls: usize, faults: &[&Fault]) {
        let now = Instant::now();
        let of_kind = |kind| faults.iter().filter(move |fault| fault.kind == kind);
        let any = |kind| of_kind(kind).next().is_some();
        if any(FaultKind::Throttled) {
            let retry_after = of_kind(FaultKind::Throttled).find_map(|fault| fault.retry_after);
            self.set_back(sent_at, AFTER_THROTTLE, now);
            let told = now + retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
            self.paused_until = self.paused_until.max(told);
            let refused = of_kind(FaultKind::Throttled).count();
            self.pace.throttled(sent_at, refused, retry_after.is_some(), now, self.paused_until);
        } else if any(FaultKind::TooLarge) {
            self.batch.refused(calls);
            self.setbacks_in_a_row = 0;
        } else if faults.iter().any(|fault| !fault.kind.concerns_the_call()) {
            self.batch.failed(calls);
            self.set_back(sent_at, AFTER_FAILURE, now);
            self.typical_latency = self.typical_latency.max(latency);
        } else {
            if faults.len() == calls && any(FaultKind::Refused) {
                self.batch.failed(calls);
            } else {
                self.batch.accepted(calls);
            }
            self.setbacks_in_a_row = 0;
            let window = if latency < QUEUEING { self.window + 1 } else { self.window - 1 };
            self.window = window.clamp(1, self.widest_window);
            self.typical_latency = (3 * self.typical_latency + latency) / 4;
            self.slowest_latency = latency.max(self.slowest_latency.mul_f64(0.99));
        }
    }

    pub(super) fn observe_answer(&mut self, is_right: bool) {
        let now = Instant::now();
        if is_right {
            self.wrong_answers_in_a_row = 0;
        } else if !self.is_distrusted(now) {
            self.wrong_answers_in_a_row += 1;
            self.distrusted_until = now + AFTER_WRONG_ANSWER.delay(self.wrong_answers_in_a_row);
        }
    }

    /// For when the cause of failed batches turns out not to be their size.
    pub(super) fn forget_batch_limit(&mut self) {
        self.batch.forget();
    }

    fn set_back(&mut self, sent_at: Instant, backoff: Backoff, now: Instant) {
        if sent_at >= self.last_setback {
            self.last_setback = now;
            self.setbacks_in_a_row += 1;
            self.window = self.window.div_ceil(2);
            self.paused_until = self.paused_until.max(now + backoff.delay(self.setbacks_in_a_row));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends as fast as the limits allow for a simulated minute, and returns the calls accepted and refused.
    async fn simulate(retry_after: Option<Duration>, mut admits: impl FnMut(f64, usize) -> bool) -> (usize, usize) {
        let (mut limits, began) = (Limits::new(Ceilings::default()), Instant::now());
        let throttled = Fault { retry_after, ..Fault::new(FaultKind::Throttled, "") };
        let (mut accepted, mut refused) = (0, 0);
        while began.elapsed() < Duration::from_secs(60) {
            tokio::time::sleep_until(limits.free_at().unwrap()).await;
            let sent_at = Instant::now();
            let calls = limits.send(100, sent_at);
            let faults = if admits(began.elapsed().as_secs_f64(), calls) { 0 } else { calls };
            tokio::time::advance(Duration::from_millis(5)).await;
            limits.in_flight -= 1;
            limits.observe(sent_at, Duration::from_millis(5), calls, &vec![&throttled; faults]);
            (accepted, refused) = (accepted + calls - faults, refused + faults);
        }
        (accepted, refused)
    }

    #[tokio::test(start_paused = true)]
    async fn a_cap_of_100_calls_a_second_is_nearly_used_up_and_seldom_hit() {
        for retry_after in [None, Some(Duration::from_secs(1))] {
            let mut window = (0, 0);
            let per_second = simulate(retry_after, |now, calls| {
                window = if window.0 == now as u32 { window } else { (now as u32, 0) };
                (window.1 + calls <= 100).then(|| window.1 += calls).is_some()
            });
            let mut results = vec![("fixed window".to_owned(), per_second.await)];
            for burst in [10.0, 100.0, 500.0] {
                let (mut tokens, mut last) = (burst, 0.0);
                let bucket = simulate(retry_after, |now, calls| {
                    (tokens, last) = (f64::min(burst, tokens + 100.0 * (now - last)), now);
                    (tokens >= calls as f64).then(|| tokens -= calls as f64).is_some()
                });
                results.push((format!("bucket of {burst}"), bucket.await));
            }
            for (limiter, (accepted, refused)) in results {
                let outcome = format!("{limiter}, {retry_after:?}: {accepted} accepted, {refused} refused");
                println!("{outcome}");
                assert!(accepted >= 5100 && refused < accepted / 3, "{outcome}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_fixed_window_is_found_soon_wherever_in_it_the_sync_begins() {
        let mut percents = [[0; 10]; 3];
        for (cap, percents) in [25, 100, 300].into_iter().zip(&mut percents) {
            for (tenths, percent) in (0..10).zip(percents) {
                // The calls before the load have used up a part of the first second.
                let (mut window, mut accepted, mut seconds) = ((0, cap / 4), 0, f64::INFINITY);
                simulate(Some(Duration::from_secs(1)), |now, calls| {
                    let second = (now + f64::from(tenths) / 10.0) as u32;
                    window = if window.0 == second { window } else { (second, 0) };
                    let is_admitted = window.1 + calls <= cap;
                    if is_admitted {
                        (window.1, accepted) = (window.1 + calls, accepted + calls);
                    }
                    if accepted >= 40 * cap {
                        seconds = seconds.min(now);
                    }
                    is_admitted
                })
                .await;
                *percent = (4000.0 / seconds).round() as u32;
            }
        }
        println!("percent of each cap: {percents:?}");
        assert!(percents.as_flattened().iter().all(|&percent| percent >= 82));
    }

    #[tokio::test(start_paused = true)]
    async fn the_rate_recovers_from_a_spell_in_which_everything_is_refused() {
        let mut late = 0;
        simulate(None, |now, calls| {
            late += if now > 50.0 { calls } else { 0 };
            !(5.0..20.0).contains(&now)
        })
        .await;
        assert!(late > 100_000, "{late}");
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_do_not_grow_while_a_request_is_narrowed() {
        let mut limits = Limits::new(Ceilings::default());
        for kind in [FaultKind::Unavailable, FaultKind::TooLarge].repeat(17) {
            tokio::time::sleep_until(limits.free_at().unwrap()).await;
            limits.observe(Instant::now(), Duration::ZERO, 1, &[&Fault::new(kind, "")]);
            assert!(!limits.is_paused(Instant::now() + 2 * AFTER_FAILURE.first));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_that_have_nothing_to_do_with_the_rate_do_not_choke_it() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (accepted, _) = simulate(None, |_, _| rng.u8(..20) > 0).await;
        assert!(accepted > 400_000, "{accepted}");
    }
}
