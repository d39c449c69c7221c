//! What the operator sees of a running sync.

mod console;
mod progress;
pub mod units;

pub use console::{Console, LogFormat};
pub use progress::{Mode, Progress, Snapshot, Stage, Tally};
