//! The record of which blocks are stored. Remaining work is whatever it lacks.

use alloy_primitives::B256;
use tokio_postgres::Client;

use super::{Query, Result, SchemaName, Session, StoreError, names, number_at, to_sql};
use crate::{
    chain::{Blocks, Head, Level, RangeSet},
    dataset::{CHECKPOINTS, TABLES},
};

#[derive(Clone, Debug)]
pub struct LedgerEntry {
    pub blocks: Blocks,
    pub parent_hash: B256,
    pub last_hash: B256,
    pub level: Level,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// In order.
    pub entries: Vec<LedgerEntry>,
}

impl Ledger {
    pub fn stored(&self) -> RangeSet {
        self.entries.iter().map(|entry| entry.blocks.clone()).collect()
    }

    pub fn entry_of(&self, block: u64) -> Option<&LedgerEntry> {
        let index = self.entries.partition_point(|entry| entry.blocks.end <= block);
        self.entries.get(index).filter(|entry| entry.blocks.contains(&block))
    }

    /// The highest stored block's number and hash.
    pub fn tip(&self) -> Option<(u64, B256)> {
        self.entries.last().map(|entry| (entry.blocks.end - 1, entry.last_hash))
    }

    /// What is missing between `start` and the highest block.
    pub fn gaps_from(&self, start: u64) -> Vec<Blocks> {
        self.stored().missing(&(start..self.tip().map_or(0, |(tip, _)| tip)))
    }

    /// The stored runs, split where a parent link is broken, as it can be between two workers' blocks.
    pub fn linked_runs(&self) -> impl Iterator<Item = Blocks> {
        let links = |below: &LedgerEntry, above: &LedgerEntry| {
            below.blocks.end == above.blocks.start && below.last_hash == above.parent_hash
        };
        self.entries.chunk_by(links).map(|run| run[0].blocks.start..run[run.len() - 1].blocks.end)
    }

    /// The stored runs, split where the level of verification changes.
    pub fn levels(&self) -> Vec<(Blocks, Level)> {
        let runs =
            self.entries.chunk_by(|left, right| left.blocks.end == right.blocks.start && left.level == right.level);
        runs.map(|run| (run[0].blocks.start..run[run.len() - 1].blocks.end, run[0].level)).collect()
    }
}

pub(super) async fn read(client: &Client, schema: &SchemaName) -> Result<Ledger> {
    read_where(client, schema, "true").await
}

/// Refuses a row that was mangled by hand, since nothing can be concluded from the rest.
pub(super) async fn read_where(client: &Client, schema: &SchemaName, condition: &str) -> Result<Ledger> {
    let table = schema.qualify("blockhaul_ledger");
    let columns = "lower(blocks), upper(blocks), parent_hash, last_hash, verified, blocks::text";
    let mut entries: Vec<LedgerEntry> = Vec::new();
    for row in client.rows(&format!("SELECT {columns} FROM {table} WHERE {condition} ORDER BY 1"), &[]).await? {
        let number = |column: usize| u64::try_from(row.try_get::<_, i64>(column).ok()?).ok();
        let entry = || {
            let start = number(0).filter(|&start| entries.last().is_none_or(|below| below.blocks.end <= start))?;
            let level = row.try_get::<_, &str>(4).ok()?.parse().ok()?;
            Some(LedgerEntry {
                blocks: start..number(1)?,
                parent_hash: hash_at(&row, 2),
                last_hash: hash_at(&row, 3),
                level,
            })
        };
        let mangled =
            || StoreError::MangledLedger { schema: schema.clone(), blocks: row.try_get(5).unwrap_or_default() };
        entries.push(entry().ok_or_else(mangled)?);
    }
    Ok(Ledger { entries })
}

/// Looks through the parent, which is all that a reader may have the right to, unless the partition is not attached yet.
pub async fn stored_head(client: &Client, schema: &SchemaName, number: u64) -> Result<Option<Head>> {
    let partition = format!(
        "SELECT lower(blocks), EXISTS (SELECT FROM pg_class WHERE relnamespace = $2::regnamespace
                                          AND relname = ('blocks_' || lower(blocks))::name AND relispartition)
         FROM {} WHERE blocks @> $1",
        schema.qualify("blockhaul_partitions")
    );
    let Some(partition) = client.row_if_any(&partition, &[&to_sql(number), &schema.quoted()]).await? else {
        return Ok(None);
    };
    let name = if partition.get(1) { TABLES[0].name.into() } else { names::leaf(TABLES[0], number_at(&partition, 0)) };
    let blocks = schema.qualify(&name);
    let checkpoints = schema.qualify(CHECKPOINTS.0);
    let query = format!(
        "SELECT hash, parent_hash FROM {blocks} WHERE number = $1
         UNION ALL SELECT hash, parent_hash FROM {checkpoints} WHERE number = $1 LIMIT 1"
    );
    let row = client.row_if_any(&query, &[&to_sql(number)]).await?;
    Ok(row.map(|row| Head { number, hash: hash_at(&row, 0), parent_hash: hash_at(&row, 1) }))
}

/// The stand-ins for those of the `blocks` that the chain skipped, in order.
pub(super) async fn skipped_heights(client: &Client, schema: &SchemaName, blocks: &Blocks) -> Result<Vec<Head>> {
    let query = format!(
        "SELECT number, hash, parent_hash FROM {} WHERE number >= $1 AND number < $2 AND hash = parent_hash ORDER BY 1",
        schema.qualify(CHECKPOINTS.0)
    );
    Ok(client.rows(&query, &[&to_sql(blocks.start), &to_sql(blocks.end)]).await?.iter().map(head_of).collect())
}

fn head_of(row: &tokio_postgres::Row) -> Head {
    Head { number: number_at(row, 0), hash: hash_at(row, 1), parent_hash: hash_at(row, 2) }
}

/// A value mangled by hand reads as zeros, which match no block.
fn hash_at(row: &tokio_postgres::Row, column: usize) -> B256 {
    B256::try_from(row.try_get::<_, &[u8]>(column).unwrap_or_default()).unwrap_or_default()
}

impl Session {
    pub async fn ledger(&self) -> Result<Ledger> {
        read(&*self.control.lock().await, &self.schema).await
    }

    /// Cheaper than the whole ledger, while a partition has many entries.
    pub async fn stored(&self) -> Result<RangeSet> {
        let query =
            "SELECT lower(run), upper(run) FROM unnest((SELECT range_agg(blocks) FROM blockhaul_ledger)) AS run";
        let rows = self.control.lock().await.rows(query, &[]).await?;
        Ok(rows.iter().map(|row| number_at(row, 0)..number_at(row, 1)).collect())
    }

    /// Keeps the ledger small. `within` is one partition's range, since no entry may span two.
    pub async fn compact_ledger(&self, within: &Blocks) -> Result<()> {
        let compact = include_str!("sql/compact_ledger.sql");
        let control = self.control.lock().await;
        control.run(compact, &[&to_sql(within.start), &to_sql(within.end)]).await?;
        Ok(control.batch_execute(include_str!("sql/thin_checkpoints.sql")).await?)
    }

    /// The stored block `number`; or where only some hashes are kept, the nearest of those `within`.
    pub async fn stored_head_near(&self, number: u64, within: &Blocks) -> Result<Option<Head>> {
        if let Some(head) = self.stored_head(number).await? {
            return Ok(Some(head));
        }
        let query = "SELECT number, hash, parent_hash FROM blockhaul_checkpoints WHERE number >= $2 AND number < $3
                     ORDER BY abs(number - $1) LIMIT 1";
        let bounds = [number, within.start, within.end].map(to_sql);
        let row = self.control.lock().await.row_if_any(query, &[&bounds[0], &bounds[1], &bounds[2]]).await?;
        Ok(row.as_ref().map(head_of))
    }

    pub async fn stored_head(&self, number: u64) -> Result<Option<Head>> {
        stored_head(&*self.control.lock().await, &self.schema, number).await
    }
}
