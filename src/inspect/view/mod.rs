//! A schema as a reader sees it beside a running sync.
//!
//! No transaction is held open, since its locks would keep the sync from sealing partitions. None is needed either: a
//! block in the ledger changes only when the epoch moves or the block leaves the ledger. So whatever is read between
//! two [`Coverage`]s, of which the second [upholds](Coverage::upholds) the first, is what one snapshot would show.

mod coverage;

use std::fmt;

pub use coverage::{Coverage, Extent, Standing};
use tokio_postgres::{Client, Row, error::SqlState};

use crate::store::{self, Inventory, Parameters, Placement, Query, SchemaName, StoreError, connection::Database};

pub(super) type Result<T> = std::result::Result<T, ReadError>;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {place}: {reason}. The role needs USAGE on the schema and SELECT on all of its tables.")]
    Denied { place: String, reason: String },
    #[error("cannot read {place}: {error}")]
    Failed { place: String, error: Box<StoreError> },
    #[error("cannot read {place}: its blocks keep being replaced or removed. Try again once the sync has settled.")]
    Restless { place: String },
}

pub struct View {
    client: Client,
    schema: SchemaName,
    placement: Placement,
    /// Without the password.
    database: String,
}

impl View {
    /// `client` is one of `database`'s readers.
    pub async fn new(database: &Database, client: Client, schema: SchemaName) -> Result<Self> {
        let mut view = Self { client, schema, placement: Placement::default(), database: database.to_string() };
        let (configured, placement, _unsupported) = tokio::join!(
            biased;
            view.rows(include_str!("sql/settings.sql"), &[]),
            Placement::of(&view.client, &view.schema),
            // The server then ends a statement whose client has gone, however it went. Some systems cannot tell.
            view.client.batch_execute("SET client_connection_check_interval = '200ms'"),
        );
        configured?;
        view.placement = placement.map_err(|error| view.explain(error))?;
        Ok(view)
    }

    pub fn schema(&self) -> &SchemaName {
        &self.schema
    }

    /// `None` if no sync has begun in the schema.
    pub async fn inventory(&self) -> Result<Option<Inventory>> {
        store::inventory(&self.client, &self.schema).await.map_err(|error| self.explain(error))
    }

    /// The tables that have every stored block: the chain's own, and the derived ones that are not being backfilled.
    pub(super) async fn whole_tables(&self) -> Result<Vec<String>> {
        let own = self.inventory().await?.map(|held| held.chain.selection.names()).unwrap_or_default();
        let derived = store::table_states(&self.client, &self.schema).await.map_err(|error| self.explain(error))?;
        self.wait_for_commits().await?;
        let whole = derived.iter().filter(|table| table.is_configured && table.missing.first().is_none());
        Ok(own.into_iter().chain(whole.map(|table| &*table.name)).map(str::to_owned).collect())
    }

    /// Until the rows are there to read, of whatever the bookkeeping has listed so far.
    async fn wait_for_commits(&self) -> Result<()> {
        self.placement.wait_for_commits(&self.client).await.map_err(|error| self.explain(error))
    }

    /// Planned anew for its values, so that it locks only the partitions that it reads.
    pub(super) async fn rows(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.client.rows(sql, parameters).await.map_err(|error| self.explain(error.into()))
    }

    fn explain(&self, error: StoreError) -> ReadError {
        let place = self.to_string();
        if let StoreError::Postgres(error) = &error
            && let Some(refusal) = error.as_db_error()
            && *refusal.code() == SqlState::INSUFFICIENT_PRIVILEGE
        {
            return ReadError::Denied { place, reason: refusal.message().into() };
        }
        ReadError::Failed { place, error: error.into() }
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "schema {} of {}", self.schema, self.database)
    }
}
