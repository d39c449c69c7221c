//! Measures this hardware and database: each stage of a sync alone, then whole syncs, all through the sync's own code.

mod advice;
mod findings;
mod node;
mod scratch;
mod stages;

pub use advice::Advice;
pub use findings::{Findings, Outcome, Rate, Step, Task, Volume};
pub use node::measure_node;
pub use scratch::Scratch;
pub use stages::Bench;

type Result<T> = std::result::Result<T, crate::sync::SyncError>;
