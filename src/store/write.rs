//! Binary COPY. A batch's rows and its ledger entry commit together or not at all.

use std::time::Duration;

use alloy_primitives::B256;
use bytes::Bytes;
use deadpool_postgres::{Object, Transaction};
use futures::{SinkExt, future::try_join_all};
use tokio_postgres::{Statement, error::SqlState};

use super::{
    Partition, Query, Result, Session, StoreError, derived,
    names::quote,
    notice::{self, Event},
    to_sql,
};
use crate::{
    chain::{Blocks, Level},
    dataset::{
        CHECKPOINTS, Column, Rows, Segment, TABLES, copy,
        derived::{DerivedRows, UNDECODED},
    },
    observe::Work,
};

const DEADLOCK_CHECK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// The tables of the partition that starts at this block, attached or not.
    Partition(u64),
    /// The parents, so that their statement triggers fire.
    Parents,
    /// Only derived tables, for blocks that the ledger listed under `epoch`.
    Backfill { epoch: i64, is_filtered: bool },
}

/// Consecutive segments within one partition; at least one.
pub struct Batch {
    pub segments: Vec<Segment>,
    pub target: Target,
}

impl Batch {
    pub fn blocks(&self) -> Blocks {
        self.segments[0].blocks.start..self.last().blocks.end
    }

    fn last(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }
}

pub enum Commit<Turn> {
    /// Need not wait for the disk: a crash loses rows and ledger entry alike.
    Bulk,
    /// Durable and announced, once `turn` says that the blocks before are committed.
    InOrder {
        turn: Turn,
        /// Otherwise PostgreSQL plans each row's foreign-key check anew.
        plans_once: bool,
    },
}

/// The new chain's blocks in place of orphaned ones.
pub struct Replacement {
    pub orphaned: Blocks,
    pub old_hash: B256,
    pub new_hash: B256,
    pub batches: Vec<Batch>,
}

impl Session {
    pub async fn write(&self, batch: &Batch, commit: Commit<impl Future<Output = bool>>) -> Result<()> {
        let (_shared, mut client) = (self.turnstile.read().await, self.worker().await?);
        if let Err(error) = self.copy_and_commit(&mut client, batch, commit).await {
            // After a COPY that failed to start, the driver may pair later answers with the wrong statements.
            drop(Object::take(client));
            return Err(error);
        }
        self.metrics.committed(&batch.segments);
        Ok(())
    }

    async fn copy_and_commit(
        &self,
        client: &mut Object,
        batch: &Batch,
        commit: Commit<impl Future<Output = bool>>,
    ) -> Result<()> {
        let mut transaction = self.begin(client).await?;
        let Commit::InOrder { turn, plans_once } = commit else {
            let relax = async { Ok(transaction.batch_execute(self.placement.lazy_commit_sql()).await?) };
            tokio::try_join!(relax, self.copy(&transaction, batch, self.epoch()))?;
            return Ok(transaction.commit().await?);
        };

        let planning = if plans_once { "SET LOCAL plan_cache_mode = force_generic_plan" } else { "" };
        let planning = async { Ok(transaction.batch_execute(planning).await?) };
        tokio::try_join!(planning, self.copy(&transaction, batch, self.epoch()))?;
        let mut turn = std::pin::pin!(turn);
        let is_turn = loop {
            if let Ok(is_turn) = tokio::time::timeout(DEADLOCK_CHECK, &mut turn).await {
                break is_turn;
            }
            // The batch before may be queued behind someone who waits for us: a deadlock that the server cannot see.
            let is_in_the_way =
                "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
            if transaction.run(is_in_the_way, &[]).await? > 0 {
                transaction.rollback().await?;
                let is_turn = turn.await;
                transaction = self.begin(client).await?;
                self.copy(&transaction, batch, self.epoch()).await?;
                break is_turn;
            }
        };
        if !is_turn {
            return Err(StoreError::Superseded);
        }
        self.notify(&transaction, Event::Blocks, &batch.blocks()).await?;
        transaction.commit().await?;
        self.placement.finish_commits(client).await
    }

    /// One transaction, so readers see the old chain or the new one.
    pub async fn replace(&self, partitions: &[Partition], replacement: &Replacement) -> Result<()> {
        let Replacement { orphaned, old_hash, new_hash, batches } = replacement;
        let (_alone, mut client) = (self.turnstile.write().await, self.worker().await?);
        let transaction = self.begin(&mut client).await?;
        let epoch = self.delete_rows(&transaction, partitions, orphaned).await?;
        let record = "INSERT INTO blockhaul_reorgs (first_block, depth, old_hash, new_hash) VALUES ($1, $2, $3, $4)";
        let (first, depth) = (to_sql(orphaned.start), to_sql(orphaned.end - orphaned.start));
        transaction.run(record, &[&first, &depth, &old_hash.as_slice(), &new_hash.as_slice()]).await?;
        self.notify(&transaction, Event::Reorg, orphaned).await?;
        for batch in batches {
            self.copy(&transaction, batch, epoch).await?;
            self.notify(&transaction, Event::Blocks, &batch.blocks()).await?;
        }
        transaction.commit().await?;
        self.set_epoch(epoch);
        batches.iter().for_each(|batch| self.metrics.committed(&batch.segments));
        self.placement.finish_commits(&client).await
    }

    pub(super) async fn begin<'a>(&self, client: &'a mut Object) -> Result<Transaction<'a>> {
        let transaction = client.transaction().await?;
        self.placement.forward_settings(transaction.client()).await?;
        Ok(transaction)
    }

    pub(super) async fn notify(&self, transaction: &Transaction<'_>, event: Event, blocks: &Blocks) -> Result<()> {
        Ok(transaction.batch_execute(&notice::sql(&self.schema, event, blocks)).await?)
    }

    pub(super) async fn copy(&self, transaction: &Transaction<'_>, batch: &Batch, epoch: i64) -> Result<()> {
        let Target::Backfill { epoch, is_filtered } = batch.target else {
            enter_in_ledger(transaction, batch, epoch).await?;
            return self.metrics.during(Work::Copy, self.copy_tables(transaction, batch)).await;
        };
        hold_epoch(transaction, epoch).await?;
        self.metrics.during(Work::Copy, self.copy_tables(transaction, batch)).await?;
        // Last, since parallel batches take turns at these rows.
        let names: Vec<_> = batch.last().derived.iter().map(|derived| derived.table.name.as_str()).collect();
        derived::enter_as_loaded(transaction, &names, &batch.blocks(), is_filtered).await
    }

    async fn copy_tables(&self, transaction: &Transaction<'_>, batch: &Batch) -> Result<()> {
        let (segments, names) =
            (|| batch.segments.iter(), |columns: &'static [Column]| columns.iter().map(|column| column.name).collect());
        let mut copies = Vec::new();
        let mut add = |relation: &str, columns: Vec<&str>, mut pieces: Vec<_>| {
            pieces.retain(|rows: &&Rows| rows.count > 0);
            if !pieces.is_empty() {
                let columns: Vec<_> = columns.into_iter().map(quote).collect();
                copies.push((format!("{relation} ({})", columns.join(", ")), pieces));
            }
        };
        for (position, table) in TABLES.iter().enumerate() {
            let relation = match batch.target {
                Target::Partition(first_block) => self.leaf(table, first_block),
                _ => self.schema.qualify(table.name),
            };
            add(&relation, names(table.columns), segments().map(|segment| &segment.rows[position]).collect());
        }
        for (position, DerivedRows { table, .. }) in batch.last().derived.iter().enumerate() {
            let columns = table.columns.iter().map(|column| column.name.as_str()).collect();
            add(
                &self.schema.qualify(&table.name),
                columns,
                segments().map(|segment| &segment.derived[position].rows).collect(),
            );
        }
        add(
            UNDECODED.0,
            names(UNDECODED.1),
            segments().flat_map(|segment| &segment.derived).map(|derived| &derived.undecoded).collect(),
        );
        add(CHECKPOINTS.0, names(CHECKPOINTS.1), segments().map(|segment| &segment.checkpoints).collect());
        copy_in(transaction, &copies).await
    }
}

/// Copies into each target in turn. All are queued at once, so the end of one and the start of the next share a round trip.
pub(super) async fn copy_in(transaction: &Transaction<'_>, copies: &[(String, Vec<&Rows>)]) -> Result<()> {
    let texts: Vec<_> = copies.iter().map(|(target, _)| format!("COPY {target} FROM STDIN BINARY")).collect();
    let statements = try_join_all(texts.iter().map(|text| transaction.prepare_cached(text))).await?;
    try_join_all(statements.iter().zip(copies).map(|(statement, (_, pieces))| send(transaction, statement, pieces)))
        .await?;
    Ok(())
}

async fn send(transaction: &Transaction<'_>, statement: &Statement, pieces: &[&Rows]) -> Result<()> {
    let mut sink = std::pin::pin!(transaction.copy_in::<_, Bytes>(statement).await?);
    sink.feed(Bytes::from_static(copy::HEADER)).await?;
    for rows in pieces {
        sink.feed(rows.bytes.clone()).await?;
    }
    sink.feed(Bytes::from_static(copy::TRAILER)).await?;
    sink.finish().await?;
    Ok(())
}

/// Until the commit, so no unwind or takeover can come between.
pub(super) async fn hold_epoch(transaction: &Transaction<'_>, epoch: i64) -> Result<()> {
    let held = transaction.run("SELECT FROM blockhaul_chain WHERE epoch = $1 FOR SHARE", &[&epoch]).await?;
    if held == 1 { Ok(()) } else { Err(StoreError::Superseded) }
}

/// Holds the epoch too. The entry stands for every derived table that follows the chain, so the batch must have them all.
async fn enter_in_ledger(transaction: &Transaction<'_>, batch: &Batch, epoch: i64) -> Result<()> {
    let insert = "
        INSERT INTO blockhaul_ledger (blocks, parent_hash, last_hash, verified)
        SELECT int8range($1, $2), $3, $4, $5 FROM blockhaul_chain
        WHERE epoch = $6 AND (SELECT count(*) FROM blockhaul_tables WHERE loaded IS NULL) = $7 FOR SHARE";
    let insert = transaction.prepare_cached(insert).await?;
    let Blocks { start, end } = batch.blocks();
    let level = batch.segments.iter().map(|segment| segment.level).fold(batch.last().level, Level::meet);
    let (parent_hash, last_hash) = (batch.segments[0].parent_hash.as_slice(), batch.last().last_hash.as_slice());
    let followers = to_sql(batch.last().derived.len() as u64);
    let entered = transaction
        .execute(&insert, &[&to_sql(start), &to_sql(end), &parent_hash, &last_hash, &level.name(), &epoch, &followers])
        .await;
    let is_double = |error: &StoreError| {
        error.has_code(&SqlState::EXCLUSION_VIOLATION) || error.has_code(&SqlState::UNIQUE_VIOLATION)
    };
    match entered.map_err(StoreError::from) {
        Ok(1) => Ok(()),
        Err(error) if !is_double(&error) => Err(error),
        _ => Err(StoreError::Superseded),
    }
}
