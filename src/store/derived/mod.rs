//! The tables that are derived from logs or traces, and which blocks each has.
//!
//! A table either follows the chain, and is then written in the chain's own batches and has what the ledger has; or it
//! keeps its own record of what a backfill has loaded.

mod indexes;
mod inputs;
mod registry;
mod transactions;

use std::sync::Arc;

use deadpool_postgres::Transaction;
use tokio_postgres::Client;

use super::{Query, Result, SchemaName, Session, StoreError, names::literal, number_at, to_sql};
use crate::chain::{Blocks, RangeSet};

#[derive(Clone, Debug)]
pub struct TableState {
    pub name: Arc<str>,
    pub start_block: u64,
    pub follows_chain: bool,
    pub loaded: RangeSet,
    /// The blocks from its start on that the ledger has and it lacks.
    pub missing: RangeSet,
    pub is_configured: bool,
    pub is_indexed: bool,
    pub is_filtered: bool,
}

/// In one snapshot with the ledger.
pub async fn table_states(client: &Client, schema: &SchemaName) -> Result<Vec<TableState>> {
    let rows = client.rows(&format!(include_str!("sql/states.sql"), schema = schema.quoted()), &[]).await?;
    let state = |row: &tokio_postgres::Row| {
        let set = |column: usize| {
            let bounds: Vec<i64> = row.get(column);
            bounds.as_chunks().0.iter().map(|[start, end]| start.unsigned_abs()..end.unsigned_abs()).collect()
        };
        TableState {
            name: row.get::<_, &str>(0).into(),
            start_block: number_at(row, 1),
            follows_chain: row.get(2),
            loaded: set(3),
            missing: set(4),
            is_configured: row.get(5),
            is_indexed: row.get(6),
            is_filtered: row.get(7),
        }
    };
    Ok(rows.iter().map(state).collect())
}

/// None if there is no such table yet, or the operator has dropped it.
pub(super) async fn loaded(client: &Client, schema: &SchemaName, table: &str) -> Result<RangeSet> {
    let both_exist = "SELECT WHERE to_regclass($1) IS NOT NULL AND to_regclass($2) IS NOT NULL";
    if client.run(both_exist, &[&schema.qualify(table), &schema.qualify("blockhaul_tables")]).await? == 0 {
        return Ok(RangeSet::default());
    }
    let state = table_states(client, schema).await?.into_iter().find(|state| *state.name == *table);
    Ok(state.map(|state| state.loaded).unwrap_or_default())
}

/// Refuses blocks that any of the tables has, so none is loaded twice.
pub(super) async fn enter_as_loaded(
    transaction: &Transaction<'_>,
    names: &[&str],
    blocks: &Blocks,
    is_filtered: bool,
) -> Result<()> {
    let update =
        "UPDATE blockhaul_tables SET loaded = loaded + multirange(int8range($2, $3)), is_filtered = is_filtered OR $4
                  WHERE name = ANY ($1) AND NOT loaded && int8range($2, $3)";
    let updated = transaction.run(update, &[&names, &to_sql(blocks.start), &to_sql(blocks.end), &is_filtered]).await?;
    if updated == names.len() as u64 { Ok(()) } else { Err(StoreError::Superseded) }
}

impl Session {
    /// The blocks that they name can be read by the time it returns.
    pub async fn table_states(&self) -> Result<Vec<TableState>> {
        let control = self.control.lock().await;
        let states = table_states(&control, &self.schema).await?;
        self.placement.finish_commits(&control).await?;
        Ok(states)
    }

    /// From now on the chain's batches have these tables, which must lack nothing. No batch may be under way.
    pub async fn set_followers(&self, names: &[&str]) -> Result<()> {
        self.control.lock().await.run(include_str!("sql/set_followers.sql"), &[&names]).await?;
        Ok(())
    }

    /// Also from the tables that are no longer configured, which would otherwise keep orphans.
    pub(super) async fn delete_derived(&self, transaction: &Transaction<'_>, blocks: &Blocks) -> Result<()> {
        let bounds = [blocks.start, blocks.end].map(to_sql);
        let holders =
            transaction.rows(include_str!("sql/unload.sql"), &[&self.schema.as_str(), &bounds[0], &bounds[1]]).await?;
        let deletion = |holder: &tokio_postgres::Row| {
            let (name, rows) = (
                holder.get(0),
                format!("block_number >= {} AND block_number < {}", bounds[0], holder.get::<_, i64>(1)),
            );
            let own = if holder.get(2) {
                format!("DELETE FROM {} WHERE {rows};", self.schema.qualify(name))
            } else {
                String::new()
            };
            format!("{own} DELETE FROM blockhaul_undecoded WHERE table_name = {} AND {rows};", literal(name))
        };
        Ok(transaction.batch_execute(&holders.iter().map(deletion).collect::<String>()).await?)
    }
}
