//! A handler as the sync runs it, whether it is written in Rust or in SQL.

use std::{fmt, sync::Arc};

use super::{Event, Handler, Result, Transaction};
use crate::chain::Blocks;

#[derive(Clone)]
pub struct Routine {
    pub name: String,
    /// The derived tables from whose rows its own follow. If one is loaded anew, it is replayed.
    pub reads: Vec<String>,
    /// The derived tables that it must not get ahead of.
    pub waits_for: Vec<String>,
    /// Names of which some may be tables that it reads.
    pub mentions: Vec<String>,
    /// Names of which some may be its tables.
    pub tables: Vec<String>,
    pub logic: Logic,
}

#[derive(Clone)]
pub enum Logic {
    Rust(Arc<dyn Handler>),
    Sql { apply: String, unwind: String },
}

impl Routine {
    pub fn of(handler: Arc<dyn Handler>) -> Self {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>();
        let (name, reads, tables) = (handler.name().into(), owned(handler.reads()), owned(handler.tables()));
        Self { name, waits_for: reads.clone(), mentions: Vec::new(), reads, tables, logic: Logic::Rust(handler) }
    }

    pub async fn apply(&self, transaction: &Transaction<'_>, blocks: &Blocks, events: &[Event]) -> Result<()> {
        let (first, last) = (blocks.start, blocks.end - 1);
        match &self.logic {
            Logic::Rust(handler) => handler.apply(transaction, first..=last, events).await,
            Logic::Sql { apply, .. } => {
                run(transaction, &fill_in(&fill_in(apply, ":first_block", first), ":last_block", last)).await
            }
        }
    }

    pub async fn unwind(&self, transaction: &Transaction<'_>, first_block: u64) -> Result<()> {
        match &self.logic {
            Logic::Rust(handler) => handler.unwind(transaction, first_block).await,
            Logic::Sql { unwind, .. } => run(transaction, &fill_in(unwind, ":first_block", first_block)).await,
        }
    }
}

impl fmt::Debug for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// In psql's syntax, so that a file can be tried there. A longer name that begins alike is left alone.
fn fill_in(sql: &str, variable: &str, number: u64) -> String {
    let mut pieces = sql.split(variable);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |filled, piece| match piece.starts_with(|next: char| next.is_alphanumeric() || next == '_') {
        true => format!("{filled}{variable}{piece}"),
        false => format!("{filled}{number}{piece}"),
    })
}

/// Through `EXECUTE`, which refuses a `COMMIT` that would part the rows from the cursor.
async fn run(transaction: &Transaction<'_>, sql: &str) -> Result<()> {
    transaction.execute("SELECT set_config('blockhaul.statements', $1, true)", &[&sql]).await?;
    Ok(transaction.batch_execute("DO $$ BEGIN EXECUTE current_setting('blockhaul.statements'); END $$").await?)
}
