//! Reads stored blocks back, beside a running sync and with no right but SELECT.

use std::pin::Pin;

use futures::TryStreamExt;
use tokio_postgres::{Client, RowStream};

use super::{
    Inventory, Ledger, Placement, Query, Result, SchemaName, Watch, WriterLock, citus::among, connection::Database,
    inventory, ledger, names, number_at, partitions::range_sql, query::typed, quote, session::configure, to_sql,
};
use crate::{
    chain::{Blocks, Head},
    dataset::{StoredBlock, TABLES, Table},
};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// A schema at one moment.
pub struct Overview {
    pub held: Inventory,
    pub has_writer: bool,
    /// In order.
    pub extents: Vec<Extent>,
}

/// A partition, as far as it matters to a reader.
pub struct Extent {
    pub blocks: Blocks,
    pub is_indexed: bool,
}

/// After an error it may be within a transaction, so a new one is made.
pub struct Reader {
    client: Client,
    schema: SchemaName,
    placement: Placement,
}

/// Blocks that are all in the same tables.
#[derive(PartialEq)]
struct Place {
    blocks: Blocks,
    /// The first block of the partition whose own tables are read. Otherwise the parents are, as by any query.
    partition: Option<u64>,
}

impl Reader {
    pub async fn connect(database: &Database, schema: &SchemaName) -> Result<Self> {
        let client = Self::client(database, schema).await?;
        Ok(Self { placement: Placement::of(&client, schema).await?, client, schema: schema.clone() })
    }

    /// A connection for long scans, with the schema on its search path.
    pub async fn client(database: &Database, schema: &SchemaName) -> Result<Client> {
        let client = database.connect().await?;
        // A policy that hides rows gives an error, where it would look like damage. Rows come in an index's order where
        // there is one, since a sort of heavy blocks spills to the disk.
        let settings = "SET row_security = off; SET enable_sort = off; SET max_parallel_workers_per_gather = 0; SET default_transaction_read_only = on";
        // Ends a long sort once its reader has gone.
        let watching = client.batch_execute("SET client_connection_check_interval = '1s'");
        let (configured, restricted, _not_on_every_system) =
            tokio::join!(biased; configure(&client, schema), client.batch_execute(settings), watching);
        Ok(configured.and(restricted).map(|()| client)?)
    }

    /// `None` if no sync has begun in the schema.
    pub async fn overview(&self) -> Result<Option<Overview>> {
        let Self { client, schema, .. } = self;
        client.batch_execute(BEGIN).await?;
        let lock = WriterLock::new(schema.clone());
        let (has_writer, held) = tokio::try_join!(biased; lock.is_held(client), inventory(client, schema))?;
        let overview = match held {
            Some(held) => Some(Overview { held, has_writer, extents: self.extents().await? }),
            None => None,
        };
        client.batch_execute("COMMIT").await?;
        Ok(overview)
    }

    async fn extents(&self) -> Result<Vec<Extent>> {
        let (tables, columns) = (TABLES.map(|table| table.name), TABLES.map(|table| table.block_column));
        let query = include_str!("sql/extents.sql");
        let rows = self.client.rows(query, &[&self.schema.as_str(), &&tables[..], &&columns[..]]).await?;
        Ok(rows
            .iter()
            .map(|row| Extent { blocks: number_at(row, 0)..number_at(row, 1), is_indexed: row.get(2) })
            .collect())
    }

    /// Begins to read `wanted`, or its first part, in one snapshot. `tables` are the first few of all.
    pub async fn scan(&self, wanted: &Blocks, tables: &[&Table]) -> Result<Scan<'_>> {
        let place = self.open_snapshot(wanted).await?;
        let with_parent = place.blocks.start.saturating_sub(1)..place.blocks.end;
        let relations: Vec<_> = tables.iter().map(|&table| (table, self.relation(table, &place))).collect();
        let watch = self.placement.watch(&self.client, &self.schema).await?;
        let unlisted = self.placement.unlisted_with_rows(&self.client, &self.schema, &relations, &with_parent).await?;
        let overlaps = format!("blocks && {}", range_sql(&with_parent));
        let (ledger, skipped) = tokio::join!(
            biased;
            ledger::read_where(&self.client, &self.schema, &overlaps),
            ledger::skipped_heights(&self.client, &self.schema, &with_parent)
        );
        let (ledger, skipped) = (ledger?, skipped?);
        let runs = self.placement.runs_to_read(&self.client, &with_parent, &ledger, unlisted).await?;
        let rows = self.client.query_typed_raw(&Self::rows_sql(&relations, &runs), typed(&[])).await?;
        Ok(Scan {
            blocks: place.blocks,
            ledger,
            skipped,
            watch,
            client: &self.client,
            rows: Some(Box::pin(rows)),
            partial: None,
        })
    }

    /// Locks come first, because a snapshot does not hold against a table that is dropped or rewritten after it.
    async fn open_snapshot(&self, wanted: &Blocks) -> Result<Place> {
        loop {
            let place = self.locate(wanted).await?;
            let tables = TABLES.map(|table| format!("ONLY {}", self.relation(table, &place))).join(", ");
            let opening = self.placement.opening_sql(BEGIN, &tables);
            let (locked, again) = tokio::join!(biased; self.client.batch_execute(&opening), self.locate(wanted));
            if locked.is_ok() && again? == place {
                return Ok(place);
            }
            self.client.batch_execute("ROLLBACK").await?;
            if self.locate(wanted).await? == place {
                locked?;
            }
        }
    }

    async fn locate(&self, wanted: &Blocks) -> Result<Place> {
        let (query, Blocks { start, end }) = (include_str!("sql/partition_apart.sql"), wanted.clone());
        let apart = self.client.row_if_any(query, &[&self.schema.as_str(), &to_sql(start), &to_sql(end)]).await?;
        Ok(match apart.map(|row| number_at(&row, 0)..number_at(&row, 1)) {
            None => Place { blocks: start..end, partition: None },
            Some(apart) if apart.start > start => Place { blocks: start..apart.start, partition: None },
            Some(apart) => Place { blocks: start..end.min(apart.end), partition: Some(apart.start) },
        })
    }

    fn relation(&self, table: &Table, place: &Place) -> String {
        self.schema.qualify(&place.partition.map_or_else(|| table.name.into(), |first| names::leaf(table, first)))
    }

    /// All tables merged into one stream by block number, so that the reader need hold only one block at a time.
    fn rows_sql(tables: &[(&Table, String)], runs: &[Blocks]) -> String {
        let select = |(index, (table, relation)): (usize, &(&Table, String))| {
            let columns = table.columns.iter().map(|column| quote(column.name)).collect::<Vec<_>>().join(", ");
            let (number, rows) = (table.block_column, among(table.block_column, runs));
            format!("(SELECT {number}, {index}, record_send(ROW({columns})) FROM {relation} WHERE {rows} ORDER BY 1)")
        };
        let merged = tables.iter().enumerate().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        // As a subquery, which Citus runs on each shard instead of gathering each table first.
        if tables.len() > 1 { format!("SELECT * FROM ({merged}) AS merged ORDER BY 1") } else { merged }
    }
}

/// The rows and ledger entries of some blocks, and of the block below them where the same tables have it.
pub struct Scan<'a> {
    pub blocks: Blocks,
    pub ledger: Ledger,
    pub skipped: Vec<Head>,
    watch: Watch,
    client: &'a Client,
    rows: Option<Pin<Box<RowStream>>>,
    partial: Option<StoredBlock>,
}

impl Scan<'_> {
    /// At the end: whether an unwind came between the ledger and the rows, which only happens without a snapshot.
    pub async fn was_overtaken(&self) -> Result<bool> {
        self.watch.has_seen_unwind(self.client, &(self.blocks.start.saturating_sub(1)..self.blocks.end)).await
    }

    /// The next blocks that have rows, until they take `bytes`. Empty at the end, by which the snapshot is released.
    pub async fn next_blocks(&mut self, bytes: usize) -> Result<Vec<StoredBlock>> {
        let (mut whole, mut size) = (Vec::new(), 0);
        while size < bytes
            && let Some(rows) = &mut self.rows
        {
            let Some(row) = rows.try_next().await? else {
                whole.extend(self.partial.take());
                self.rows = None;
                self.client.batch_execute("COMMIT").await?;
                break;
            };
            let number = number_at(&row, 0);
            if let Some(block) = self.partial.take_if(|block| block.number != number) {
                size += block.size();
                whole.push(block);
            }
            let block = self.partial.get_or_insert_with(|| StoredBlock::new(number));
            block.push(row.get::<_, i32>(1) as usize, row.get(2));
        }
        Ok(whole)
    }
}
