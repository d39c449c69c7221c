//! PostgreSQL: connections, the writer's session, and everything that is written through it.

mod chain_state;
mod citus;
mod claim;
pub mod connection;
mod crew;
mod ddl;
mod derived;
pub mod embedded;
mod error;
mod handlers;
mod heartbeat;
mod index_plan;
mod ledger;
mod lock;
mod migrations;
mod names;
mod notice;
mod partitions;
mod query;
mod reader;
mod rewrite;
mod seal;
mod session;
mod statistics;
mod unlogged;
mod unwind;
mod write;

pub use chain_state::{ChainState, Phase, Start};
pub use citus::{Placement, Watch};
pub use claim::Claim;
pub use crew::{Admission, Plan, Task, TaskKind};
pub use derived::{TableState, table_states};
pub use error::StoreError;
pub use handlers::{Applied, HandlerState, handler_states, leftover_rows};
pub use heartbeat::Heartbeat;
pub use index_plan::{IndexDdl, IndexPlan};
pub use ledger::{Ledger, LedgerEntry, stored_head};
pub use lock::WriterLock;
pub use migrations::{FORMAT_VERSION, Inventory, blockhaul_schemas, inventory};
pub use names::SchemaName;
pub(crate) use names::{literal, quote};
pub use partitions::{Hooks, Partition, PartitionState, hooks};
pub(crate) use query::{Parameters, Query};
pub use reader::{Extent, Overview, Reader, Scan};
pub use session::Session;
pub use write::{Batch, Commit, Replacement, Target};

pub type Result<T> = std::result::Result<T, StoreError>;

/// Block numbers are `bigint`s. Settings and encoders refuse larger ones, so only an open end is ever cut.
pub(crate) fn to_sql(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub(crate) fn number_at(row: &tokio_postgres::Row, column: usize) -> u64 {
    row.get::<_, i64>(column).unsigned_abs()
}
