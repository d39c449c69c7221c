//! Writes tables as date-partitioned files: `<chain>/<table>/dt=YYYY-MM-DD/<first block>-<last block>.<format>`.
//!
//! The files' names are the record of progress. A file appears whole or not at all, and no two have a block in common,
//! so the work left is whatever the database has ready, minus what a listing shows.

mod bigquery;
mod destination;
mod error;
mod folder;
mod format;
mod manifest;
mod part;
mod pass;
mod plan;
mod reconcile;
mod shape;
mod source;
mod summary;
mod transfer;

use std::{sync::Arc, time::Duration};

use chrono::NaiveDate;
pub use destination::{Access, Location};
pub use error::ExportError;
pub use format::Format;
pub use shape::Overrides;
pub use summary::{Summary, TableSummary};

use crate::{
    runtime::Halt,
    store::{SchemaName, connection::Database},
};
use destination::Destination;

type Result<T> = std::result::Result<T, ExportError>;

#[derive(Clone)]
pub struct Job {
    pub format: Format,
    /// Empty for all that blockhaul fills.
    pub tables: Vec<String>,
    pub overrides: Overrides,
    pub first_day: Option<NaiveDate>,
    pub last_day: Option<NaiveDate>,
    /// Takes the place of the usual rule for which blocks are final.
    pub confirmations: Option<u64>,
    /// Replace what the destination has of these tables and days.
    pub rewrites: bool,
    /// How long the run may take. It is the caller who halts it.
    pub time_limit: Option<Duration>,
    /// How many files are written at once.
    pub writers: usize,
}

/// The one writer of a chain's folder.
pub struct Exporter {
    job: Job,
    database: Database,
    schema: SchemaName,
    destination: Arc<Destination>,
}

impl Exporter {
    /// Takes the lock of the folder `chain` in `location`.
    pub async fn open(
        job: Job,
        database: Database,
        schema: SchemaName,
        location: &Location,
        access: &Access,
        chain: &str,
    ) -> Result<Self> {
        let destination = Arc::new(Destination::open(location, access, chain).await?);
        Ok(Self { job, database, schema, destination })
    }

    /// Brings the destination up to date with what is final now. Each pass trusts only what is stored on both sides.
    /// At a `halt` it gives up the files that it has not finished.
    pub async fn pass(&mut self, halt: &Halt) -> Result<Summary> {
        let mut has_cleaned = false;
        let outcome = pass::run(self, halt, &mut has_cleaned).await;
        self.job.rewrites &= !has_cleaned;
        outcome
    }

    /// Whether the job's rewrite has yet to delete old files. After that, to rewrite would be to start over.
    pub fn has_yet_to_rewrite(&self) -> bool {
        self.job.rewrites
    }

    /// Lets the next exporter begin at once.
    pub async fn close(self) {
        self.destination.release().await;
    }
}
