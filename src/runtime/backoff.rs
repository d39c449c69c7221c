//! When to try again, and when to mention it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Waits that double up to a ceiling, with jitter so that parallel retries spread out.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait after so many failures in a row.
    pub fn delay(self, failures: u32) -> Duration {
        let doubled = self.first.saturating_mul(1 << failures.saturating_sub(1).min(20));
        doubled.min(self.longest).mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    pub async fn wait(self, failures: u32) {
        tokio::time::sleep(self.delay(failures)).await;
    }
}

/// Lets a recurring warning through every few seconds.
#[derive(Default)]
pub struct Throttled {
    last: Mutex<Option<Instant>>,
}

impl Throttled {
    pub fn is_due(&self) -> bool {
        let mut last = self.last.lock();
        let due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(5));
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}
