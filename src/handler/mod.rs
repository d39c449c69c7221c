//! Your own tables, kept in step with the chain. `docs/handlers.md` has the guide, and `examples/` a whole program.

mod event;
mod routine;

use std::ops::RangeInclusive;

pub use alloy_primitives::{Address, B256, I256, U256};
pub use async_trait::async_trait;
pub use event::Event;
#[doc(hidden)]
pub use routine::{Logic, Routine};
pub use tokio_postgres::Transaction;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Error>;

/// Turns events into rows of its own.
///
/// Each call runs in a transaction that also moves the handler's cursor, with the chain's schema on the search path.
/// So every block takes effect exactly once, as long as the handler writes only through that transaction.
#[async_trait]
pub trait Handler: Send + Sync {
    /// Its progress is kept under this name.
    fn name(&self) -> &str;

    /// The event tables whose rows it is given, such as `weth_transfer` or `token_transfers`.
    fn reads(&self) -> &[&str];

    /// Its tables that have a `block_number`, in which `verify` looks for rows that have outlived their block.
    fn tables(&self) -> &[&str] {
        &[]
    }

    /// `events` are all those of `blocks`, in chain order, and may be none. The ranges follow each other without a gap.
    /// After an error the same blocks come again in smaller ranges, until the one that fails is found.
    async fn apply(&self, transaction: &Transaction<'_>, blocks: RangeInclusive<u64>, events: &[Event]) -> Result<()>;

    /// Undoes what `apply` did for `first_block` and every later one. The events may be gone by then, so it has only
    /// its own tables to go by.
    async fn unwind(&self, transaction: &Transaction<'_>, first_block: u64) -> Result<()>;
}
