//! Brings a schema to where its settings say it should be: fast sync, indexes, then maintenance mode.
//!
//! Recovery is the normal start. Whatever ends a session, the next one reads the ledger and does what is missing.

mod backfill;
mod course;
mod crew;
mod error;
mod estimate;
mod fast;
mod feed;
mod footprint;
mod handlers;
mod job;
mod layout;
mod lookout;
mod maintenance;
mod mend;
mod pipeline;
mod queue;
mod reorg;
mod repair;
mod rules;
mod sampling;
mod seams;
mod supervisor;
mod survey;
mod traceable;

use std::{sync::Arc, time::Duration};

pub use error::SyncError;
pub use estimate::{Cost, Estimate, Limit, Share};
pub use job::{FastSync, Job};
pub use repair::{Repair, Repaired};
pub use sampling::{Sample, Sampling};
pub use supervisor::{Outcome, Supervisor};

use crate::{
    observe::Progress,
    source::Source,
    store::{Hooks, IndexPlan, Session},
};

type Result<T> = std::result::Result<T, SyncError>;

/// What every step of one session works with.
#[derive(Clone)]
struct Context<'a> {
    job: &'a Job,
    source: &'a Arc<Source>,
    progress: &'a Progress,
    session: &'a Arc<Session>,
    indexes: Arc<IndexPlan>,
    hooks: Hooks,
    /// The first block that the schema should hold.
    start: u64,
    /// The blocks below this were final when the process began.
    final_end: u64,
    /// Set for `sync --worker`.
    lease: Option<Duration>,
}
