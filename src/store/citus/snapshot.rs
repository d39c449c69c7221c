//! Stands in for the snapshot across servers that Citus lacks.
//!
//! A worker shows a change only after the coordinator does, and the rows of a listed block change only in an unwind. So
//! a reader takes the ledger, waits for the commits under way, reads the listed blocks, and starts over if they were
//! unwound meanwhile.

use tokio_postgres::Client;

use super::Placement;
use crate::{
    chain::{Blocks, RangeSet},
    dataset::Table,
    store::{Ledger, Query, Result, SchemaName, ledger, number_at, partitions::range_sql, to_sql},
};

/// Notices the unwinds after its start. Where a snapshot hides those, it notices none.
pub struct Watch {
    table: String,
    last_unwind: Option<i64>,
}

impl Watch {
    pub async fn has_seen_unwind(&self, client: &Client, blocks: &Blocks) -> Result<bool> {
        let Some(last) = self.last_unwind else { return Ok(false) };
        let query = format!("SELECT FROM {} WHERE id > $1 AND blocks && {} LIMIT 1", self.table, range_sql(blocks));
        Ok(client.run(&query, &[&last]).await? > 0)
    }
}

impl Placement {
    /// By the time it returns, the workers show all earlier unwinds.
    pub async fn watch(&self, client: &Client, schema: &SchemaName) -> Result<Watch> {
        let (table, mut last_unwind) = (schema.qualify("blockhaul_unwinds"), None);
        if self.is_distributed() {
            last_unwind = client.row(&format!("SELECT coalesce(max(id), 0) FROM {table}"), &[]).await?.get(0);
            self.wait_for_commits(client).await?;
        }
        Ok(Watch { table, last_unwind })
    }

    /// Begins a reader's transaction with its `tables` locked. `in_snapshot` will not do on Citus, where each worker
    /// would take its snapshot with the locks, before the ledger is read.
    pub(in crate::store) fn opening_sql(&self, in_snapshot: &str, tables: &str) -> String {
        let begin = if self.is_distributed() { "BEGIN READ ONLY" } else { in_snapshot };
        format!("{begin}; {} LOCK TABLE {tables} IN ACCESS SHARE MODE", self.forwarding_sql())
    }

    /// Those of `blocks` that the ledger lacks, and that then have rows in one of the `relations`. Any that a later
    /// look at the ledger lacks too are orphans; the others were just being committed.
    pub(in crate::store) async fn unlisted_with_rows(
        &self,
        client: &Client,
        schema: &SchemaName,
        relations: &[(&Table, String)],
        blocks: &Blocks,
    ) -> Result<RangeSet> {
        let mut found = RangeSet::default();
        if !self.is_distributed() {
            return Ok(found);
        }
        let unlisted = ledger::read_where(client, schema, &format!("blocks && {}", range_sql(blocks)))
            .await?
            .stored()
            .missing(blocks);
        for (table, relation) in relations.iter().filter(|_| !unlisted.is_empty()) {
            let (number, rows) = (table.block_column, among(table.block_column, &unlisted));
            for row in client.rows(&format!("SELECT DISTINCT {number} FROM {relation} WHERE {rows}"), &[]).await? {
                found.insert(number_at(&row, 0)..number_at(&row, 0) + 1);
            }
        }
        Ok(found)
    }

    /// Which of `blocks` can be read as `ledger` saw them. It must be younger than `unlisted`.
    pub(in crate::store) async fn runs_to_read(
        &self,
        client: &Client,
        blocks: &Blocks,
        ledger: &Ledger,
        unlisted: RangeSet,
    ) -> Result<Vec<Blocks>> {
        if !self.is_distributed() {
            return Ok(vec![blocks.clone()]);
        }
        self.wait_for_commits(client).await?;
        Ok(ledger.stored().runs().chain(unlisted.runs()).collect::<RangeSet>().within(blocks))
    }
}

/// A condition that an index on `column` can serve.
pub(in crate::store) fn among(column: &str, runs: &[Blocks]) -> String {
    let within = |run: &Blocks| format!("{column} >= {} AND {column} < {}", to_sql(run.start), to_sql(run.end));
    if runs.is_empty() { "false".into() } else { runs.iter().map(within).collect::<Vec<_>>().join(" OR ") }
}
