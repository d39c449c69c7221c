//! What the operator sees of a running sync. The stages report here; nothing here reaches back into them.

mod console;
mod exporter;
mod json_lines;
mod load;
mod metrics;
mod progress;
pub mod units;

pub use console::{Console, LogFormat};
pub use exporter::Exporter;
pub use load::Work;
pub use metrics::Metrics;
pub use progress::{Mode, Progress, Snapshot, Stage, Tally};
