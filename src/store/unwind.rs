//! Takes blocks out again. Reorgs, rollbacks, repairs and broken parent links all come here.

use deadpool_postgres::Transaction;

use super::{
    Partition, PartitionState, Query, Result, Session, StoreError,
    notice::Event,
    partitions::{self, range_sql},
    to_sql,
};
use crate::{chain::Blocks, dataset::TABLES};

impl Session {
    /// Deletes the rows and their ledger entries in one transaction.
    pub async fn unwind(&self, blocks: &Blocks) -> Result<()> {
        self.unwind_in(&self.partitions().await?, blocks, Some(Event::Rollback)).await
    }

    /// Removes `blocks`, which reach to the tip. Whole partitions are dropped rather than emptied, highest first and one
    /// at a time, so that an interruption leaves a chain without holes. Triggers and subscribers would miss that, so where
    /// there are any the rows are deleted.
    pub async fn roll_back(&self, blocks: &Blocks) -> Result<()> {
        self.forget_emptied_partitions().await?;
        let hooks = partitions::hooks(&*self.control.lock().await, &self.schema, &[]).await?;
        let is_watched = hooks.has_triggers || hooks.is_published;
        self.unwind_derived(blocks).await?;
        for partition in self
            .partitions()
            .await?
            .iter()
            .rev()
            .take_while(|partition| partition.blocks.start >= blocks.start && !is_watched)
        {
            self.alter(&self.removal_sql(partition)).await?;
        }
        self.unwind(blocks).await
    }

    /// Clears what follows from `blocks`, ahead of dropping their partitions.
    pub(super) async fn unwind_derived(&self, blocks: &Blocks) -> Result<()> {
        self.unwind_in(&[], blocks, None).await
    }

    async fn unwind_in(&self, partitions: &[Partition], blocks: &Blocks, event: Option<Event>) -> Result<()> {
        self.set_followers(&[]).await?;
        let (_alone, mut client) = (self.turnstile.write().await, self.worker().await?);
        let transaction = self.begin(&mut client).await?;
        let epoch = self.delete_rows(&transaction, partitions, blocks).await?;
        if let Some(event) = event {
            self.notify(&transaction, event, blocks).await?;
        }
        transaction.commit().await?;
        self.set_epoch(epoch);
        self.placement.finish_commits(&client).await
    }

    /// Returns the new epoch, which holds once the transaction commits.
    pub(super) async fn delete_rows(
        &self,
        transaction: &Transaction<'_>,
        partitions: &[Partition],
        blocks: &Blocks,
    ) -> Result<i64> {
        let advance = "UPDATE blockhaul_chain SET epoch = txid_current() WHERE epoch = $1 RETURNING epoch";
        let epoch = transaction.row_if_any(advance, &[&self.epoch()]).await?.ok_or(StoreError::Superseded)?.get(0);
        // No batch can commit from here on, but DELETE would miss the rows of one that is halfway there.
        self.placement.wait_for_commits(transaction.client()).await?;
        self.commit_in_two_phases(transaction).await?;
        transaction
            .batch_execute(&format!("INSERT INTO blockhaul_unwinds (blocks) VALUES ({})", range_sql(blocks)))
            .await?;
        self.unwind_handlers(transaction, blocks.start).await?;
        self.delete_derived(transaction, blocks).await?;
        for partition in partitions.iter().rev() {
            let part = blocks.start.max(partition.blocks.start)..blocks.end.min(partition.blocks.end);
            if !part.is_empty() {
                transaction.batch_execute(&self.placement.script(&self.deletion_sql(partition, &part))).await?;
            }
        }
        Ok(epoch)
    }

    fn deletion_sql(&self, partition: &Partition, blocks: &Blocks) -> String {
        let (start, end, range) = (to_sql(blocks.start), to_sql(blocks.end), range_sql(blocks));
        let is_sealed = partition.state == PartitionState::Sealed;
        let headers =
            if is_sealed { self.schema.qualify(TABLES[0].name) } else { self.leaf(TABLES[0], partition.blocks.start) };
        let hash = |column: &str, number: i64| {
            let from = |table: &str| format!("(SELECT {column} FROM {table} WHERE number = {number} LIMIT 1)");
            format!("coalesce({}, {}, '')", from(&headers), from("blockhaul_checkpoints"))
        };
        let (below, above) = (hash("hash", start - 1), hash("parent_hash", end));
        // An entry that is cut through keeps its ends, with the hashes at the cuts: empty where that block is lost too.
        let mut sql = format!(
            "WITH cut AS (DELETE FROM blockhaul_ledger WHERE blocks && {range} RETURNING *)
             INSERT INTO blockhaul_ledger (blocks, parent_hash, last_hash, verified)
             SELECT int8range(lower(blocks), {start}), parent_hash, {below}, verified FROM cut WHERE lower(blocks) < {start}
             UNION ALL
             SELECT int8range({end}, upper(blocks)), {above}, last_hash, verified FROM cut WHERE upper(blocks) > {end};
             DELETE FROM blockhaul_checkpoints WHERE number >= {start} AND number < {end};"
        );
        for table in TABLES.iter().rev() {
            let (leaf, column) = (self.leaf(table, partition.blocks.start), table.block_column);
            let rows = format!("WHERE {column} >= {start} AND {column} < {end}");
            sql += &if is_sealed {
                format!("DELETE FROM {} {rows};", self.schema.qualify(table.name))
            } else {
                // A published table refuses DELETE without a key to name the rows by.
                format!(
                    "ALTER TABLE {leaf} REPLICA IDENTITY FULL;
                     DELETE FROM {leaf} {rows};
                     ALTER TABLE {leaf} REPLICA IDENTITY DEFAULT;"
                )
            };
        }
        sql
    }
}
