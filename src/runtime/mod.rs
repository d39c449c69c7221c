//! What the stages share: the memory bound, the CPU pool, retry timing and requests to stop.

mod backoff;
mod buffer;
pub mod cpu;
mod halt;

pub use backoff::{Backoff, Throttled};
pub use buffer::{Buffer, Reservation};
pub use halt::Halt;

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
