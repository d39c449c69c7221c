//! What the schema knows of its handlers.

use std::sync::Arc;

use alloy_primitives::{hex, keccak256};
use tokio_postgres::Client;

use crate::{
    dataset::{Selection, TABLES, derived::DerivedTable},
    handler::{Logic, Routine},
    store::{Query, Result, SchemaName, Session, StoreError, number_at, to_sql},
};

pub struct HandlerState {
    pub name: String,
    pub next_block: u64,
    pub owes_unwind: bool,
    /// An unwind left rows of this block behind.
    pub leftover_from: Option<u64>,
    pub tables: Vec<String>,
    pub is_configured: bool,
    pub has_caught_up: bool,
    pub error: Option<String>,
    unwind_sql: Option<String>,
}

impl HandlerState {
    /// As much of a handler in SQL as an unwind needs.
    pub fn for_unwinding(self) -> Option<Routine> {
        let logic = Logic::Sql { apply: String::new(), unwind: self.unwind_sql.filter(|_| self.is_configured)? };
        Some(Routine {
            name: self.name,
            reads: Vec::new(),
            waits_for: Vec::new(),
            mentions: Vec::new(),
            tables: self.tables,
            logic,
        })
    }
}

pub async fn handler_states(client: &Client, schema: &SchemaName) -> Result<Vec<HandlerState>> {
    let columns =
        "name, next_block, owes_unwind, leftover_from, tables, is_configured, has_caught_up, error, unwind_sql";
    let rows =
        client.rows(&format!("SELECT {columns} FROM {} ORDER BY 1", schema.qualify("blockhaul_handlers")), &[]).await?;
    let state = |row: &tokio_postgres::Row| HandlerState {
        name: row.get(0),
        next_block: number_at(row, 1),
        owes_unwind: row.get(2),
        leftover_from: row.get::<_, Option<i64>>(3).map(i64::unsigned_abs),
        tables: row.get(4),
        is_configured: row.get(5),
        has_caught_up: row.get(6),
        error: row.get(7),
        unwind_sql: row.get(8),
    };
    Ok(rows.iter().map(state).collect())
}

/// Those of `names` that are a handler's tables and have rows from `first_block` on, each with the lowest such block.
pub async fn leftover_rows(
    client: &Client,
    schema: &SchemaName,
    names: &[String],
    first_block: u64,
) -> Result<Vec<(String, u64)>> {
    let (query, ours) =
        (format!(include_str!("sql/own_tables.sql"), schema = schema.quoted()), TABLES.map(|table| table.name));
    let mut found = Vec::new();
    for table in client.rows(&query, &[&schema.as_str(), &names, &ours.as_slice()]).await? {
        let lowest = format!(
            "SELECT min(block_number)::int8 FROM {} WHERE block_number >= $1::int8",
            schema.qualify(table.get(0))
        );
        let lowest: Option<i64> = client.row(&lowest, &[&to_sql(first_block)]).await?.get(0);
        found.extend(lowest.map(|block| (table.get(0), block.unsigned_abs())));
    }
    Ok(found)
}

impl Session {
    /// Those in `replayed` start over, and so do those whose inputs have changed.
    pub async fn register_handlers(
        &self,
        tables: &[Arc<DerivedTable>],
        selection: Selection,
        start: u64,
        replayed: &[String],
    ) -> Result<()> {
        let (control, names) =
            (self.control.lock().await, Vec::from_iter(self.routines.iter().map(|routine| &routine.name)));
        control
            .run(
                "UPDATE blockhaul_handlers SET is_configured = false WHERE name <> ALL ($1) AND is_configured",
                &[&names],
            )
            .await?;
        for Routine { name, reads, mentions, tables: own, logic, .. } in &self.routines {
            let retired = "SELECT name FROM blockhaul_tables WHERE name = ANY ($1) AND NOT is_configured LIMIT 1";
            if let Some(table) = control.row_if_any(retired, &[mentions]).await? {
                return Err(StoreError::Unsuitable(format!(
                    "handler {name} reads {}, which is no longer configured and so gets no new rows. Put it back, or remove the handler.",
                    table.get::<_, &str>(0)
                )));
            }
            let read = || tables.iter().filter(|table| reads.contains(&table.name));
            let reads_only_those = matches!(logic, Logic::Rust(_)) || !selection.has_blocks();
            let first =
                read().map(|table| table.start_block).min().filter(|_| reads_only_those).unwrap_or(0).max(start);
            let digests =
                read().map(|table| format!("{} {}", table.name, hex::encode(keccak256(table.definition(start)))));
            let inputs: Vec<_> = digests.chain([format!("from block {first}")]).collect();
            let unwind = if let Logic::Sql { unwind, .. } = logic { Some(unwind) } else { None };
            let register = include_str!("sql/register.sql");
            if control.row(register, &[name, &inputs, own, &unwind, &replayed.contains(name)]).await?.get(0) {
                let cause = if replayed.contains(name) { "" } else { ", since the tables that it reads have changed" };
                tracing::info!("handler {name} is unwound and replayed from the start{cause}");
            }
        }
        Ok(())
    }

    pub async fn handler_states(&self) -> Result<Vec<HandlerState>> {
        handler_states(&*self.control.lock().await, &self.schema).await
    }
}
