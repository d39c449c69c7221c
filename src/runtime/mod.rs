//! What the stages share: the memory bound, the CPU pool and retry timing.

mod backoff;
mod buffer;
pub mod cpu;

pub use backoff::{Backoff, Throttled};
pub use buffer::{Buffer, Reservation};

/// An error's message followed by those of its causes, which HTTP and database errors leave out of their own.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
