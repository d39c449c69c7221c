//! The planner's statistics for loaded tables. A plain `ANALYZE` would cost as much as two of their largest indexes.

use super::{Query, Result, Session, quote};
use crate::dataset::Table;

/// Sorting a sample of calldata or signatures costs more than all other columns, and helps no plan.
const OPAQUE: [&str; 7] = ["input", "data", "r", "s", "logs_bloom", "access_list", "authorization_list"];

impl Session {
    /// Indexed columns get the whole sample, since a plan turns on whether their key is a hot one. The others get a tenth.
    pub(super) async fn analyze(&self, table: &Table, relation: &str) -> Result<()> {
        let query =
            "SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
                     WHERE indrelid = $1::regclass";
        let keys = self.worker().await?.rows(query, &[&relation]).await?;
        let is_key = |name: &&str| keys.iter().any(|key| key.get::<_, &str>(0) == *name);
        let (keys, others): (Vec<_>, Vec<_>) = table.columns.iter().map(|column| column.name).partition(is_key);
        let analyze = |columns: Vec<_>| {
            format!("ANALYZE {relation} ({})", columns.into_iter().map(quote).collect::<Vec<_>>().join(", "))
        };

        // The setting would not reach the workers of Citus.
        let others: Vec<_> = others.into_iter().filter(|name| !OPAQUE.contains(name)).collect();
        if keys.is_empty() || others.is_empty() || self.placement.is_distributed() {
            return self.sample(analyze([keys, others].concat())).await;
        }
        let tenth = "SELECT set_config(name, (current_setting(name)::int / 10 + 1)::text, true)
                     FROM CAST('default_statistics_target' AS text) AS name";
        self.sample(format!("{}; {tenth}; {}", analyze(keys), analyze(others))).await
    }

    /// Takes about as long for any table, so it does not queue behind the next partition's index builds.
    async fn sample(&self, statements: String) -> Result<()> {
        Ok(self.worker().await?.batch_execute(&statements).await?)
    }
}
