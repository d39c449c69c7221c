//! How far the event tables and the handlers have come.

use serde::Serialize;
use tokio_postgres::Client;

use crate::{
    observe::units,
    store::{self, HandlerState, Query, Result, SchemaName, TableState, number_at},
};

#[derive(Serialize)]
pub struct DerivedStatus {
    pub name: String,
    pub is_configured: bool,
    /// Stored blocks that it has yet to be given.
    pub missing_blocks: u64,
    pub is_indexed: bool,
    /// Some of its logs came by `eth_getLogs`.
    pub is_filtered: bool,
    pub undecoded_logs: u64,
}

#[derive(Serialize)]
pub struct HandlerStatus {
    pub name: String,
    pub is_configured: bool,
    pub last_block: Option<u64>,
    pub has_caught_up: bool,
    pub error: Option<String>,
}

impl DerivedStatus {
    pub fn pending(&self) -> Option<String> {
        match self.missing_blocks {
            _ if !self.is_configured => None,
            0 => (!self.is_indexed).then(|| format!("table {} is not indexed yet", self.name)),
            missing => Some(format!("table {} has {} to backfill", self.name, units::counted(missing, "block"))),
        }
    }
}

impl HandlerStatus {
    /// `least` is the block that it should have had by now.
    pub fn pending(&self, least: Option<u64>) -> Option<String> {
        let is_behind = !self.has_caught_up || self.error.is_some() || self.last_block < least;
        (self.is_configured && is_behind).then(|| format!("handler {} has not caught up", self.name))
    }
}

pub(super) async fn tables(client: &Client, schema: &SchemaName) -> Result<Vec<DerivedStatus>> {
    let status = |TableState { name, missing, is_configured, is_indexed, is_filtered, .. }| DerivedStatus {
        name: name.to_string(),
        is_configured,
        missing_blocks: missing.count_within(&(0..u64::MAX)),
        is_indexed,
        is_filtered,
        undecoded_logs: 0,
    };
    Ok(store::table_states(client, schema).await?.into_iter().map(status).collect())
}

/// Apart from the rest, since a wrong ABI makes millions to count.
pub(super) async fn count_undecoded(client: &Client, schema: &SchemaName, tables: &mut [DerivedStatus]) -> Result<()> {
    let query = format!("SELECT table_name, count(*) FROM {} GROUP BY 1", schema.qualify("blockhaul_undecoded"));
    for row in client.rows(&query, &[]).await? {
        if let Some(table) = tables.iter_mut().find(|table| table.name == row.get::<_, &str>(0)) {
            table.undecoded_logs = number_at(&row, 1);
        }
    }
    Ok(())
}

pub(super) async fn handlers(client: &Client, schema: &SchemaName) -> Result<Vec<HandlerStatus>> {
    let status = |HandlerState { name, next_block, is_configured, has_caught_up, error, .. }| HandlerStatus {
        name,
        is_configured,
        last_block: next_block.checked_sub(1),
        has_caught_up,
        error,
    };
    Ok(store::handler_states(client, schema).await?.into_iter().map(status).collect())
}
