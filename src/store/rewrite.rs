//! Puts sound rows in place of damaged ones, anywhere in the chain.

use super::{Batch, Partition, PartitionState, Query, Result, Session, StoreError, notice::Event, to_sql};
use crate::{chain::Blocks, dataset::TABLES};

impl Session {
    /// Fails unless every partition has its tables.
    pub async fn check_partitions(&self) -> Result<()> {
        let (query, tables) = (include_str!("sql/lost_partition.sql"), TABLES.map(|table| table.name));
        let lost = self.control.lock().await.row_if_any(query, &[&self.schema.as_str(), &&tables[..]]).await?;
        lost.map_or(Ok(()), |row| Err(StoreError::LostPartition { table: row.get(0), creation: row.get(1) }))
    }

    /// Removes all that bears the numbers of `blocks` and stores `batch` instead, in one transaction. The blocks are
    /// all in `partition`, or all outside any.
    pub async fn rewrite(&self, partition: Option<&Partition>, blocks: &Blocks, batch: Option<&Batch>) -> Result<()> {
        let through_parents = Partition { blocks: blocks.clone(), state: PartitionState::Sealed, is_attached: true };
        let place = std::slice::from_ref(partition.unwrap_or(&through_parents));
        let mut client = self.worker().await?;
        let transaction = self.begin(&mut client).await?;
        let epoch = self.delete_rows(&transaction, place, blocks).await?;
        if let Some(batch) = batch {
            self.copy(&transaction, batch, epoch).await?;
            let close_cuts = include_str!("sql/close_cuts.sql");
            transaction.run(close_cuts, &[&to_sql(blocks.start), &to_sql(blocks.end)]).await?;
        }
        self.notify(&transaction, Event::Repair, blocks).await?;
        transaction.commit().await?;
        self.set_epoch(epoch);
        self.placement.finish_commits(&client).await
    }
}
