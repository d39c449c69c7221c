//! Runs handlers, each in the transaction that moves its cursor.

mod events;
mod state;

use std::sync::Arc;

use deadpool_postgres::Transaction;
pub use state::{HandlerState, handler_states, leftover_rows};
use tokio_postgres::error::{Severity, SqlState};

use super::{
    Query, Result, Session, StoreError, citus, error::describe, number_at, table_states, to_sql, write::hold_epoch,
};
use crate::{
    chain::Blocks,
    dataset::derived::DerivedTable,
    handler::{self, Logic, Routine},
    runtime::with_causes,
};

pub enum Applied {
    /// It has had every block that is ready for it.
    Nothing,
    Blocks(Blocks),
    /// Nothing was changed.
    Failed(Blocks, StoreError),
}

impl Session {
    /// Gives the handler at most `width` of the next blocks. `reads` are the tables that it reads.
    pub async fn apply_handler(
        &self,
        routine: &Routine,
        reads: &[Arc<DerivedTable>],
        start: u64,
        width: u64,
    ) -> Result<Applied> {
        let (_shared, mut client) = (self.turnstile.read().await, self.worker().await?);
        let transaction = self.begin(&mut client).await?;
        hold_epoch(&transaction, self.epoch()).await?;
        let cursor = "SELECT next_block, owes_unwind FROM blockhaul_handlers WHERE name = $1";
        let cursor = transaction.row(cursor, &[&routine.name]).await?;
        let (next, owes_unwind) = (number_at(&cursor, 0).max(start), cursor.get(1));
        let (tip_end, ready_end) = self.ends(&transaction, routine, next).await?;
        let has_work = owes_unwind || ready_end > next;
        if has_work {
            self.placement.wait_for_commits(transaction.client()).await?;
            self.commit_in_two_phases(&transaction).await?;
        }
        if owes_unwind {
            self.unwind_handler(&transaction, routine, number_at(&cursor, 0)).await?;
        }

        let blocks = next..ready_end.min(next.saturating_add(width));
        let blocks = next..events::affordable_end(&transaction, &self.schema, reads, &blocks).await?;
        if !blocks.is_empty() {
            let given = if matches!(routine.logic, Logic::Rust(_)) { reads } else { &[] };
            let events = events::read(&transaction, &self.schema, given, &blocks).await?;
            let applying = async {
                routine.apply(&transaction, &blocks, &events).await?;
                // A deferred constraint's failure is the handler's too, and so is an error that it swallowed.
                Ok(transaction.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await?)
            };
            if let Err(error) = applying.await {
                return match blame(routine, format!("at block {}", blocks.start), error) {
                    error if error.is_passing() => Err(error),
                    error => Ok(Applied::Failed(blocks, error)),
                };
            }
        }
        let moved_to = (!blocks.is_empty()).then(|| to_sql(blocks.end));
        transaction.run(include_str!("sql/advance.sql"), &[&routine.name, &moved_to, &(blocks.end >= tip_end)]).await?;
        transaction.commit().await?;
        if has_work {
            self.placement.finish_commits(&client).await?;
        }
        Ok(if blocks.is_empty() { Applied::Nothing } else { Applied::Blocks(blocks) })
    }

    /// For `status`.
    pub async fn record_handler_error(&self, routine: &Routine, error: &StoreError) -> Result<()> {
        let (update, text) =
            ("UPDATE blockhaul_handlers SET error = $2 WHERE name = $1", error.to_string().replace('\0', " "));
        self.control.lock().await.run(update, &[&routine.name, &text]).await?;
        Ok(())
    }

    /// Where the stored blocks from `next` on end, and where those end that all the tables it waits for have.
    async fn ends(&self, transaction: &Transaction<'_>, routine: &Routine, next: u64) -> Result<(u64, u64)> {
        let run = "SELECT upper(run) FROM unnest((SELECT range_agg(blocks) FROM blockhaul_ledger)) AS run WHERE run @> $1::int8";
        let stored_end = transaction.row_if_any(run, &[&to_sql(next)]).await?.map_or(next, |row| number_at(&row, 0));
        let tables = table_states(transaction.client(), &self.schema).await?;
        let awaited = tables.iter().filter(|table| routine.waits_for.iter().any(|name| **name == *table.name));
        // Without its key, each range would be a scan of the whole table.
        let ends = awaited.filter_map(|table| match table.is_indexed {
            true => table.missing.within(&(next..stored_end)).first().map(|gap| gap.start),
            false => Some(next),
        });
        Ok((stored_end, ends.fold(stored_end, u64::min)))
    }

    /// A handler that this process does not have is unwound when it next runs.
    pub(super) async fn unwind_handlers(&self, transaction: &Transaction<'_>, first_block: u64) -> Result<()> {
        let ahead =
            "UPDATE blockhaul_handlers SET next_block = $1, owes_unwind = true WHERE next_block > $1 RETURNING name";
        let ahead = transaction.rows(ahead, &[&to_sql(first_block)]).await?;
        for routine in
            self.routines.iter().rev().filter(|routine| ahead.iter().any(|row| row.get::<_, &str>(0) == routine.name))
        {
            self.unwind_handler(transaction, routine, first_block).await?;
        }
        Ok(())
    }

    async fn unwind_handler(&self, transaction: &Transaction<'_>, routine: &Routine, first_block: u64) -> Result<()> {
        let unwound = routine.unwind(transaction, first_block).await;
        unwound.map_err(|error| blame(routine, format!("to unwind block {first_block}"), error))?;
        // Once their blocks have been replaced, such rows would look like any others.
        let left = leftover_rows(transaction.client(), &self.schema, &routine.tables, first_block).await?;
        for (table, block) in &left {
            tracing::warn!(
                block,
                "handler {} has left rows of block {block} in {table}, though it was to unwind them",
                routine.name
            );
        }
        let lowest = left.iter().map(|&(_, block)| to_sql(block)).min();
        transaction.run(include_str!("sql/unwound.sql"), &[&routine.name, &to_sql(first_block), &lowest]).await?;
        Ok(())
    }
}

/// A database that is going away is not the handler's fault, and nor is a deadlock.
fn blame(routine: &Routine, step: String, error: handler::Error) -> StoreError {
    let reason = match error.downcast::<tokio_postgres::Error>() {
        Ok(error) => {
            let is_ours = error.as_db_error().map_or(error.is_closed(), |refusal| {
                refusal.parsed_severity() != Some(Severity::Error) || *refusal.code() == SqlState::T_R_DEADLOCK_DETECTED
            });
            if is_ours || citus::failure::is_lost_worker(&error) {
                return StoreError::Postgres(*error);
            }
            describe(&error)
        }
        Err(error) => with_causes(&*error),
    };
    StoreError::Handler { name: routine.name.clone(), step, reason }
}
