//! A distributed table is empty on the coordinator, so its shards are measured where they are.

use tokio_postgres::Client;

use super::{ALL_NODES, Placement, ask};
use crate::store::{Result, names::literal};

impl Placement {
    /// `measures` is a query for the `relname`, `rows`, `table_bytes` and `index_bytes` of one schema's tables. The
    /// query that is returned has each table's shards added up under its name.
    pub async fn sum_over_shards(&self, client: &Client, measures: String) -> Result<String> {
        if !self.is_distributed() {
            return Ok(measures);
        }
        let answers =
            ask(client, ALL_NODES, &format!("SELECT coalesce(json_agg(m), '[]') FROM ({measures}) m")).await?;
        Ok(format!(include_str!("sql/shard_sums.sql"), answers = literal(&format!("[{}]", answers.join(",")))))
    }
}
