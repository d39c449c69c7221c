//! What differs where Citus spreads the tables over its workers.
//!
//! The rows are on the workers and the bookkeeping is on the coordinator, so every write is a two-phase commit. On any
//! other server each method here does nothing.

mod commits;
pub(super) mod failure;
mod sizes;
mod snapshot;

use deadpool_postgres::Transaction;
pub use snapshot::Watch;
pub(super) use snapshot::among;
use tokio_postgres::Client;

use super::{Query, Result, SchemaName, Session, StoreError, names::literal, number_at, write::copy_in};
use crate::{
    chain::{Blocks, RangeSet},
    dataset::TABLES,
};

const WORKERS: &str = "run_command_on_workers($1)";
/// The coordinator may hold shards too.
const ALL_NODES: &str = "run_command_on_all_nodes($1) JOIN pg_dist_node USING (nodeid)";

/// Where a schema's rows are. That is settled when the schema is created.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// Those of the parent tables. None unless they are distributed.
    shard_ids: RangeSet,
}

/// Whether a database has the extension.
#[derive(Clone, Copy)]
pub(super) struct Citus {
    is_installed: bool,
}

impl Citus {
    pub(super) async fn find(client: &Client) -> Result<Self> {
        Ok(Self { is_installed: client.run("SELECT FROM pg_extension WHERE extname = 'citus'", &[]).await? > 0 })
    }

    pub(super) async fn placement(self, client: &Client, schema: &SchemaName) -> Result<Placement> {
        if !self.is_installed {
            return Ok(Placement::default());
        }
        let tables = TABLES.map(|table| table.name);
        let shards = client.rows(include_str!("sql/shard_ids.sql"), &[&schema.as_str(), &&tables[..]]).await?;
        Ok(Placement { shard_ids: shards.iter().map(|shard| number_at(shard, 0)).map(|id| id..id + 1).collect() })
    }

    /// As few as can carry these statements. Citus passes a whole text on to its workers, for each change in it.
    pub(super) fn texts(self, statements: Vec<String>) -> Vec<String> {
        if self.is_installed { statements } else { vec![statements.join("\n;")] }
    }

    /// Whether the schema is distributed, or will be once it is created.
    pub(super) async fn distributes(self, client: &Client, schema: &SchemaName) -> Result<bool> {
        Ok(self.is_installed && client.row(include_str!("sql/distributes.sql"), &[&schema.as_str()]).await?.get(0))
    }
}

impl Placement {
    pub async fn of(client: &Client, schema: &SchemaName) -> Result<Self> {
        Citus::find(client).await?.placement(client, schema).await
    }

    pub fn is_distributed(&self) -> bool {
        self.shard_ids.first().is_some()
    }

    /// Statements without results, fit to be sent as one text. Citus passes the whole text of a change to a table on to
    /// the workers, so there each gets a text of its own.
    pub(super) fn script(&self, statements: &str) -> String {
        if self.is_distributed() { one_by_one(statements) } else { statements.into() }
    }

    /// For a [script](Self::script). Puts a new table's rows on the same workers as their blocks.
    pub(super) fn distribution_sql(&self, schema: &SchemaName, relation: &str, column: &str) -> String {
        match self.is_distributed() {
            true => distribution_sql(relation, column, &schema.qualify(TABLES[0].name)),
            false => String::new(),
        }
    }

    /// Gives the workers the settings that are in force now, until the transaction ends.
    pub(super) fn forwarding_sql(&self) -> &'static str {
        if self.is_distributed() { include_str!("sql/forward_settings.sql") } else { "" }
    }

    pub(super) async fn forward_settings(&self, client: &Client) -> Result<()> {
        if self.is_distributed() {
            client.batch_execute(self.forwarding_sql()).await?;
        }
        Ok(())
    }

    /// For work that a crash may undo. Workers commit as soon as the coordinator has, so if that did not wait for its
    /// disk, a crash would keep the rows and lose their ledger entry.
    pub(super) fn lazy_commit_sql(&self) -> &'static str {
        if self.is_distributed() { "" } else { "SET LOCAL synchronous_commit = off;" }
    }

    /// Evaluates `expression`, a number, where the rows are: the least of the workers' answers.
    pub(super) fn least_sql(&self, expression: &str) -> String {
        if !self.is_distributed() {
            return expression.into();
        }
        let query = literal(&format!("SELECT {expression}"));
        format!("(SELECT min(result::int8) FROM run_command_on_workers({query}) WHERE success)")
    }

    /// Shard 102008 of `blocks` has the name that a partition from block 102008 needs. This is the nearest bound from
    /// `block` on at which a partition can begin.
    pub(super) fn free_bound(&self, block: u64) -> u64 {
        self.shard_ids.run_around(block).map_or(block, |taken| taken.end)
    }
}

impl Session {
    /// The narrowest range around `blocks` that a partition can have, and still let another follow it.
    pub fn partition_around(&self, blocks: Blocks) -> Blocks {
        let start = self.placement.shard_ids.run_around(blocks.start).map_or(blocks.start, |taken| taken.start - 1);
        start..self.placement.free_bound(blocks.end)
    }

    /// The statements to run before and after a partition of `blocks` is detached with its rows, or `None` if that would
    /// take too long. Citus cannot drop the foreign keys that detached shards keep, so the parents lose theirs meanwhile.
    /// Adding them again reads every partition.
    pub(super) async fn around_detaching(&self) -> Result<Option<[String; 2]>> {
        if !self.placement.is_distributed() {
            return Ok(Some(Default::default()));
        }
        if self.partitions().await?.len() > 1 {
            return Ok(None);
        }
        let parents = TABLES.map(|table| self.schema.qualify(table.name));
        let keys = self.worker().await?.row(include_str!("sql/parent_keys.sql"), &[&&parents[..]]).await?;
        Ok(Some([keys.get(0), keys.get(1)]))
    }

    /// Citus commits a write to a single shard ahead of the coordinator's own, so a crash could part the two. Any COPY
    /// makes it use two phases, even one of no rows.
    pub(super) async fn commit_in_two_phases(&self, transaction: &Transaction<'_>) -> Result<()> {
        if self.placement.is_distributed() {
            copy_in(transaction, &[(self.schema.qualify(TABLES[0].name), Vec::new())]).await?;
        }
        Ok(())
    }
}

/// Distributes the parent tables, which must be empty. They share their shards' places with no other schema.
pub(super) fn parents_distribution_sql(schema: &SchemaName) -> String {
    let [blocks, referencing @ ..] = TABLES.map(|table| (schema.qualify(table.name), table.block_column));
    let others = referencing.map(|(relation, column)| distribution_sql(&relation, column, &blocks.0));
    one_by_one(&(distribution_sql(&blocks.0, blocks.1, "none") + &others.concat()))
}

fn one_by_one(statements: &str) -> String {
    format!("DO {}", literal(&format!("BEGIN {}; END", statements.trim_end().trim_end_matches(';'))))
}

fn distribution_sql(relation: &str, column: &str, beside: &str) -> String {
    let [relation, column, beside] = [relation, column, beside].map(literal);
    format!("PERFORM create_distributed_table({relation}, {column}, colocate_with => {beside});")
}

/// The one value that `query` gives on each of the `nodes`.
async fn ask(client: &Client, nodes: &str, query: &str) -> Result<Vec<String>> {
    let asking = format!("SELECT nodename || ':' || nodeport, success, result FROM {nodes}");
    let answer = |row: &tokio_postgres::Row| match row.get(1) {
        true => Ok(row.get(2)),
        false => Err(StoreError::Worker { address: row.get(0), reason: row.get(2) }),
    };
    client.rows(&asking, &[&query]).await?.iter().map(answer).collect()
}
