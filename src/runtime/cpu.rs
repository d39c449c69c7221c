//! Runs decoding, hashing and encoding on rayon, away from the sockets.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use tokio::sync::oneshot;

static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Whether enough jobs are queued to keep every core busy.
pub fn is_saturated() -> bool {
    WAITING.load(Relaxed) >= cores()
}

/// Whether so many are queued that they only take memory.
pub fn is_overloaded() -> bool {
    WAITING.load(Relaxed) >= 3 * cores()
}

pub fn cores() -> usize {
    rayon::current_num_threads()
}

/// The processor time of the whole process so far, on all cores together.
pub fn time_used() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs())
}

/// A job whose caller has gone is skipped, and a panic surfaces in the caller.
pub async fn run<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = oneshot::channel();
    WAITING.fetch_add(1, Relaxed);
    rayon::spawn_fifo(move || {
        WAITING.fetch_sub(1, Relaxed);
        if !sender.is_closed() {
            let _caller_gone = sender.send(catch_unwind(AssertUnwindSafe(job)));
        }
    });
    receiver.await.expect("the job answers while its caller waits").unwrap_or_else(|panic| resume_unwind(panic))
}
