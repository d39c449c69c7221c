//! A server crash empties UNLOGGED partitions but not the ledger. An empty table proves nothing, so each such partition
//! has a sentinel row in an UNLOGGED table: if that is gone, so are the partition's rows.

use futures::future::try_join_all;

use super::{Partition, PartitionState, Query, Result, SchemaName, Session, StoreError, to_sql};
use crate::{chain::Blocks, dataset::TABLES};

const SENTINELS: &str = "blockhaul_sentinels";

pub(super) fn plant_sentinel_sql(schema: &SchemaName, first_block: u64) -> String {
    let table = schema.qualify(SENTINELS);
    format!(
        "CREATE UNLOGGED TABLE IF NOT EXISTS {table} (first_block bigint PRIMARY KEY);
         INSERT INTO {table} VALUES ({}) ON CONFLICT DO NOTHING;",
        to_sql(first_block)
    )
}

impl Session {
    /// Removes the partitions that a crash emptied, with their ledger entries, and returns their ranges.
    pub async fn forget_emptied_partitions(&self) -> Result<Vec<Blocks>> {
        let mut emptied = Vec::new();
        for partition in self.partitions().await? {
            if partition.state == PartitionState::Unlogged && !self.has_sentinel(&partition).await? {
                self.unwind_derived(&partition.blocks).await?;
                self.alter(&self.removal_sql(&partition)).await?;
                emptied.push(partition.blocks);
            }
        }
        Ok(emptied)
    }

    /// For when a publication has appeared in the middle of an UNLOGGED load.
    pub async fn log_partitions(&self) -> Result<()> {
        for partition in self.partitions().await?.iter().filter(|partition| partition.state == PartitionState::Unlogged)
        {
            self.set_logged(partition).await?;
        }
        Ok(())
    }

    /// A crash between two tables loses the sentinel too, so it is the last word on whether all were logged whole.
    pub(super) async fn set_logged(&self, partition: &Partition) -> Result<()> {
        let log = |table| format!("ALTER TABLE {} SET LOGGED", self.leaf(table, partition.blocks.start));
        try_join_all(TABLES.map(|table| self.build(log(table)))).await?;
        if !self.has_sentinel(partition).await? {
            return Err(StoreError::Superseded);
        }
        self.set_state(partition, PartitionState::Bare).await
    }

    /// For when no partition is UNLOGGED any more.
    pub(super) async fn drop_sentinels(&self) -> Result<()> {
        self.alter(&format!("DROP TABLE IF EXISTS {}", self.schema.qualify(SENTINELS))).await
    }

    async fn has_sentinel(&self, partition: &Partition) -> Result<bool> {
        let query = format!("SELECT FROM {} WHERE first_block = $1", self.schema.qualify(SENTINELS));
        Ok(self.control.lock().await.row_if_any(&query, &[&to_sql(partition.blocks.start)]).await?.is_some())
    }
}
