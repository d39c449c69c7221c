//! What an endpoint will take, learned from its answers.

mod batch;
mod pace;

use std::time::Duration;

use tokio::time::Instant;

use super::fault::{Fault, FaultKind};
use crate::runtime::Backoff;
use batch::BatchSize;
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
        let calls = waiting.min(self.batch.size()).min(self.pace.batch_size(now));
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
