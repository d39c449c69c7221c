//! A partition is one range of blocks in every table. Its tables are created, attached and dropped together.

use tokio_postgres::Client;

use super::{Query, Result, SchemaName, Session, citus::Citus, names, number_at, to_sql, unlogged};
use crate::{
    chain::Blocks,
    dataset::{TABLES, Table},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionState {
    /// Bare, and emptied by a server crash.
    Unlogged,
    /// Being loaded, without indexes.
    Bare,
    Sealed,
}

impl PartitionState {
    fn name(self) -> &'static str {
        match self {
            Self::Unlogged => "unlogged",
            Self::Bare => "bare",
            Self::Sealed => "sealed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub blocks: Blocks,
    pub state: PartitionState,
    /// One that is loaded after the parents have indexes stays detached until sealed, or it would inherit them.
    pub is_attached: bool,
}

/// What the operator has hung on the tables, which must see every row arrive in an attached table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hooks {
    /// Triggers, or foreign keys from other tables.
    pub has_triggers: bool,
    pub is_published: bool,
    /// By Citus, now or as soon as they are created.
    pub is_distributed: bool,
}

pub async fn hooks(client: &Client, schema: &SchemaName, derived: &[&str]) -> Result<Hooks> {
    hooks_on(Citus::find(client).await?, client, schema, derived).await
}

pub(super) async fn hooks_on(citus: Citus, client: &Client, schema: &SchemaName, derived: &[&str]) -> Result<Hooks> {
    let tables = [&TABLES.map(|table| table.name), derived].concat();
    let row = client.row(include_str!("sql/hooks.sql"), &[&schema.as_str(), &tables]).await?;
    let is_distributed = citus.distributes(client, schema).await?;
    Ok(Hooks { has_triggers: row.get(0), is_published: row.get(1), is_distributed })
}

pub(super) fn range_sql(blocks: &Blocks) -> String {
    format!("int8range({}, {})", to_sql(blocks.start), to_sql(blocks.end))
}

impl Session {
    /// In order.
    pub async fn partitions(&self) -> Result<Vec<Partition>> {
        let query = "
            SELECT lower(blocks), upper(blocks), state, relispartition
            FROM blockhaul_partitions JOIN pg_class ON oid = format('%I.blocks_%s', $1::text, lower(blocks))::regclass
            ORDER BY 1";
        let partition = |row: &tokio_postgres::Row| Partition {
            blocks: number_at(row, 0)..number_at(row, 1),
            state: [PartitionState::Sealed, PartitionState::Unlogged]
                .into_iter()
                .find(|state| state.name() == row.get::<_, &str>(2))
                .unwrap_or(PartitionState::Bare),
            is_attached: row.get(3),
        };
        Ok(self.control.lock().await.rows(query, &[&self.schema.as_str()]).await?.iter().map(partition).collect())
    }

    /// The server's `max_locks_per_transaction`, if a dozen queries over all partitions would exhaust its lock table.
    pub async fn short_lock_limit(&self) -> Result<Option<i32>> {
        let query = "
            SELECT per_transaction FROM CAST(current_setting('max_locks_per_transaction') AS int) AS per_transaction
            WHERE per_transaction * current_setting('max_connections')::int < 12 * 6 * (SELECT count(*) FROM blockhaul_partitions)";
        Ok(self.control.lock().await.row_if_any(query, &[]).await?.map(|row| row.get(0)))
    }

    /// Whether a new attached partition would inherit indexes.
    pub async fn parents_have_indexes(&self) -> Result<bool> {
        let tables = TABLES.map(|table| self.schema.qualify(table.name));
        let query = "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = ANY ($1::text[]::regclass[]))";
        Ok(self.control.lock().await.row(query, &[&tables.as_slice()]).await?.get(0))
    }

    pub async fn create_partition(&self, partition: &Partition) -> Result<()> {
        self.alter(&self.creation_sql(partition)).await
    }

    /// Tells whether the tables were free.
    pub async fn try_create_partition(&self, partition: &Partition) -> Result<bool> {
        self.try_alter(&self.creation_sql(partition)).await
    }

    /// Ends a sealed partition at `end`, past its last row, so that the blocks after it can go into bare tables.
    /// On Citus, only if it is empty or the only one.
    pub async fn shorten_partition(&self, partition: &Partition, end: u64) -> Result<()> {
        let (start, end) = (partition.blocks.start, self.placement.free_bound(end));
        if end == start {
            return self.alter(&self.removal_sql(partition)).await;
        }
        let Some([before, after]) = self.around_detaching().await? else { return Ok(()) };
        // A detached table keeps its foreign keys, which would pin the blocks' partition.
        let leaves: Vec<_> = TABLES.iter().map(|table| self.leaf(table, start)).collect();
        let query =
            "SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I;', conrelid::regclass, conname) FROM pg_constraint
                     WHERE conrelid = ANY ($1::text[]::regclass[]) AND contype = 'f' AND conparentid <> 0";
        let drop_keys: String =
            self.worker().await?.rows(query, &[&leaves]).await?.iter().map(|row| row.get::<_, &str>(0)).collect();
        let [blocks, referencing @ ..] = TABLES.map(|table| self.detach_sql(table, start));
        let (old, new) = (range_sql(&partition.blocks), range_sql(&(start..end)));
        let sql = [
            self.lock_all_sql(),
            before,
            referencing.concat(),
            drop_keys,
            blocks,
            self.attach_sql(&(start..end)),
            after,
            format!("UPDATE blockhaul_partitions SET blocks = {new} WHERE blocks = {old};"),
        ];
        self.alter(&sql.concat()).await
    }

    pub(super) async fn set_state(&self, partition: &Partition, state: PartitionState) -> Result<()> {
        let update = "UPDATE blockhaul_partitions SET state = $2 WHERE lower(blocks) = $1";
        self.control.lock().await.run(update, &[&to_sql(partition.blocks.start), &state.name()]).await?;
        Ok(())
    }

    pub(super) fn leaf(&self, table: &Table, first_block: u64) -> String {
        self.schema.qualify(&names::leaf(table, first_block))
    }

    /// Creating and then attaching never blocks a reader, as `PARTITION OF` would.
    fn creation_sql(&self, Partition { blocks, state, is_attached }: &Partition) -> String {
        let is_unlogged = *state == PartitionState::Unlogged;
        let persistence = if is_unlogged { "UNLOGGED" } else { "" };
        // Sealing vacuums and analyses once; autovacuum would do so again and again as the table grows.
        let options = if *state == PartitionState::Sealed { "" } else { "WITH (autovacuum_enabled = false)" };
        let create = |table: &Table| {
            let (leaf, parent) = (self.leaf(table, blocks.start), self.schema.qualify(table.name));
            let like = format!("LIKE {parent} INCLUDING ALL EXCLUDING INDEXES EXCLUDING IDENTITY");
            let distribution = self.placement.distribution_sql(&self.schema, &leaf, table.block_column);
            format!("CREATE {persistence} TABLE {leaf} ({like}) {options}; {distribution}")
        };
        [
            TABLES.map(create).concat(),
            format!("INSERT INTO blockhaul_partitions VALUES ({}, '{}');", range_sql(blocks), state.name()),
            if is_unlogged { unlogged::plant_sentinel_sql(&self.schema, blocks.start) } else { String::new() },
            if *is_attached { self.attach_sql(blocks) } else { String::new() },
        ]
        .concat()
    }

    /// All at once, so that readers see whole blocks.
    pub(super) fn attach_sql(&self, blocks: &Blocks) -> String {
        let (start, end) = (to_sql(blocks.start), to_sql(blocks.end));
        let attach = |table: &Table| {
            let (parent, leaf) = (self.schema.qualify(table.name), self.leaf(table, blocks.start));
            format!("ALTER TABLE {parent} ATTACH PARTITION {leaf} FOR VALUES FROM ({start}) TO ({end});")
        };
        TABLES.map(attach).concat()
    }

    fn detach_sql(&self, table: &Table, first_block: u64) -> String {
        format!("ALTER TABLE {} DETACH PARTITION {};", self.schema.qualify(table.name), self.leaf(table, first_block))
    }

    fn lock_all_sql(&self) -> String {
        format!("LOCK TABLE {};", TABLES.map(|table| format!("ONLY {}", self.schema.qualify(table.name))).join(", "))
    }

    /// Never cascades: that would take the other partitions' foreign keys along.
    pub(super) fn removal_sql(&self, partition: &Partition) -> String {
        let start = partition.blocks.start;
        let remove = |table: &&Table| {
            // Only the referenced table's partition has to be detached first.
            let is_referenced = partition.is_attached && table.name == TABLES[0].name;
            let detach = if is_referenced { self.detach_sql(table, start) } else { String::new() };
            format!("{detach} DROP TABLE {};", self.leaf(table, start))
        };
        let range = range_sql(&partition.blocks);
        [
            if partition.is_attached { self.lock_all_sql() } else { String::new() },
            TABLES.iter().rev().map(remove).collect(),
            format!("DELETE FROM blockhaul_partitions WHERE blocks = {range};"),
            format!("DELETE FROM blockhaul_ledger WHERE blocks <@ {range};"),
            format!("DELETE FROM blockhaul_checkpoints WHERE number <@ {range};"),
        ]
        .concat()
    }
}
