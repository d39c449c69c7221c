//! What a schema holds, and what its sync is doing. The fields are those of `status --json`.

mod derived;

pub use derived::{DerivedStatus, HandlerStatus};
use serde::Serialize;
use tokio_postgres::Client;

use crate::{
    chain::Blocks,
    observe::{Stage, units::Rates},
    store::{self, Heartbeat, Inventory, Phase, Placement, Query, Result, SchemaName, StoreError, literal, number_at},
};

#[derive(Serialize)]
pub struct Overview {
    pub chains: Vec<Status>,
}

impl Overview {
    /// Leaves out the schemas in which no sync has begun.
    pub async fn read(client: &Client, schemas: &[SchemaName]) -> Result<Self> {
        let mut chains = Vec::new();
        for schema in schemas {
            if let Some(mut status) = Status::without_tables(client, schema).await? {
                derived::count_undecoded(client, schema, &mut status.derived).await?;
                chains.push(Status { tables: tables(client, schema).await?, ..status });
            }
        }
        Ok(Self { chains })
    }
}

#[derive(Serialize)]
pub struct Status {
    pub schema: String,
    pub chain_id: u64,
    /// `loading`, `indexing` or `indexed`.
    pub state: &'static str,
    /// The chain's own tables that it fills.
    pub datasets: Vec<&'static str>,
    pub start_block: u64,
    pub start_is_pruned: bool,
    pub stored_height: Option<u64>,
    pub stored_blocks: u64,
    pub ranges: Vec<VerifiedRange>,
    pub gaps: Vec<Range>,
    pub invalid_indexes: Vec<String>,
    pub reorgs: u64,
    /// `None` unless a sync is running.
    pub sync: Option<Running>,
    pub tables: Vec<TableSize>,
    pub derived: Vec<DerivedStatus>,
    pub handlers: Vec<HandlerStatus>,
    #[serde(skip)]
    pub held: Inventory,
}

#[derive(Serialize)]
pub struct Range {
    pub first: u64,
    pub last: u64,
}

impl From<Blocks> for Range {
    fn from(blocks: Blocks) -> Self {
        Self { first: blocks.start, last: blocks.end - 1 }
    }
}

#[derive(Serialize)]
pub struct VerifiedRange {
    #[serde(flatten)]
    pub blocks: Range,
    pub verified: &'static str,
}

#[derive(Serialize)]
pub struct Running {
    pub phase: Stage,
    pub head_height: Option<u64>,
    pub lag_blocks: Option<u64>,
    #[serde(flatten)]
    pub rates: Rates,
    pub eta_seconds: Option<u64>,
}

#[derive(Serialize)]
pub struct TableSize {
    pub name: String,
    pub estimated_rows: u64,
    pub table_bytes: u64,
    pub index_bytes: u64,
}

impl Status {
    /// Quick however large the schema is.
    pub async fn without_tables(client: &Client, schema: &SchemaName) -> Result<Option<Self>> {
        let Some(held) = store::inventory(client, schema).await? else { return Ok(None) };
        let (stored, start) = (held.ledger.stored(), held.chain.start);
        let running = |Heartbeat { phase, head, rates, eta }| {
            let head_height = head.max(stored.last());
            let lag_blocks = head_height.map(|head| stored.count_missing(&(start.block..head + 1)));
            Running { phase, head_height, lag_blocks, rates, eta_seconds: eta.map(|eta| eta.as_secs()) }
        };
        let reorgs = format!("SELECT count(*) FROM {}", schema.qualify("blockhaul_reorgs"));
        let (invalid, reorgs, heartbeat, derived, handlers) = tokio::try_join!(
            async { Ok(client.rows(include_str!("invalid_indexes.sql"), &[&schema.as_str()]).await?) },
            async { Ok(client.row(&reorgs, &[]).await?) },
            Heartbeat::read(client, schema),
            derived::tables(client, schema),
            derived::handlers(client, schema),
        )?;
        let ranges = held.ledger.levels().into_iter();
        Ok(Some(Self {
            schema: schema.as_str().into(),
            chain_id: held.chain.id,
            state: held.chain.phase.name(),
            datasets: held.chain.selection.names(),
            start_block: start.block,
            start_is_pruned: start.is_pruned,
            stored_height: stored.last(),
            stored_blocks: stored.count(),
            ranges: ranges
                .map(|(blocks, level)| VerifiedRange { blocks: blocks.into(), verified: level.name() })
                .collect(),
            gaps: held.ledger.gaps_from(start.block).into_iter().map(Range::from).collect(),
            invalid_indexes: invalid.iter().map(|row| row.get(0)).collect(),
            reorgs: number_at(&reorgs, 0),
            sync: heartbeat.map(running),
            tables: Vec::new(),
            derived,
            handlers,
            held,
        }))
    }

    /// Why readers should not rely on the schema yet.
    pub fn pending(&self, most_lag: u64) -> Vec<String> {
        let reasons = [
            self.stored_height.is_none().then(|| "no block is stored".to_owned()),
            self.gaps.first().map(|gap| format!("blocks {} to {} are missing", gap.first, gap.last)),
            (self.held.chain.phase != Phase::Indexed).then(|| "the indexes are not built yet".into()),
            self.invalid_indexes.first().map(|name| format!("index {name} is not valid")),
        ];
        // A handler gets each block just after its commit, so one block behind is no lag.
        let least = self.stored_height.and_then(|tip| tip.checked_sub(most_lag.max(1)));
        let derived = self
            .derived
            .iter()
            .map(DerivedStatus::pending)
            .chain(self.handlers.iter().map(|handler| handler.pending(least)));
        reasons.into_iter().chain(derived).flatten().collect()
    }
}

async fn tables(client: &Client, schema: &SchemaName) -> Result<Vec<TableSize>> {
    let measures = format!(include_str!("measures.sql"), schema = literal(schema.as_str()));
    let measures = match Placement::of(client, schema).await?.sum_over_shards(client, measures).await {
        // The rest of the status is wanted most when something is down.
        Err(error @ StoreError::Worker { .. }) => {
            tracing::warn!("the tables' sizes are left out: {error}");
            return Ok(Vec::new());
        }
        measures => measures?,
    };
    let query = format!(include_str!("sizes.sql"), schema = schema.quoted(), measures = measures);
    let rows = client.rows(&query, &[&schema.as_str()]).await?;
    let size = |row: &tokio_postgres::Row| TableSize {
        name: row.get(0),
        estimated_rows: number_at(row, 1),
        table_bytes: number_at(row, 2),
        index_bytes: number_at(row, 3),
    };
    Ok(rows.iter().map(size).collect())
}
