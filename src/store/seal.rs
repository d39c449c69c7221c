//! Turns loaded partitions into finished ones, and the parents into indexed tables. Every step looks at the catalog
//! first, so an interrupted one is simply run again.

use std::time::{Duration, Instant};

use alloy_primitives::{hex, keccak256};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{
    IndexPlan, Partition, PartitionState, Phase, Query, Result, Session,
    index_plan::{self, Definition},
    names::{self, LONGEST_IDENTIFIER, quote},
    notice::{self, Event},
};
use crate::{
    chain::Blocks,
    dataset::{TABLES, Table},
    observe::Work,
};

impl Session {
    /// Logs, freezes, indexes, analyses and attaches a partition that takes no more bulk writes.
    pub async fn seal(&self, partition: &Partition, plan: &IndexPlan, is_last: bool) -> Result<()> {
        // At the end of a first load, analysing the parents is about to cover it.
        let analyze = !(is_last && partition.is_attached);
        // This also flushes the batches' commits, without which their rows could not be frozen.
        self.compact_ledger(&partition.blocks).await?;
        if partition.state == PartitionState::Unlogged {
            self.set_logged(partition).await?;
        }
        let first_block = partition.blocks.start;
        try_join_all(TABLES.iter().zip(&plan.0).map(|(table, wanted)| async move {
            let leaf = self.leaf(table, first_block);
            self.maintain(format!("VACUUM (FREEZE, TRUNCATE false) {leaf}")).await?;
            self.index_leaf(table, first_block, wanted).await?;
            if analyze {
                self.analyze(table, &leaf).await?;
            }
            Ok::<_, super::StoreError>(())
        }))
        .await?;
        let reset = |table| format!("ALTER TABLE {} RESET (autovacuum_enabled);", self.leaf(table, first_block));
        self.alter(&TABLES.map(reset).concat()).await?;
        if !partition.is_attached {
            self.build(self.attach_sql(&partition.blocks) + &self.announce_stored_sql(&partition.blocks).await?)
                .await?;
        }
        self.set_state(partition, PartitionState::Sealed).await
    }

    /// Seals what is left, gives the parents what they lack of the plan, and gathers statistics.
    pub async fn finish_tables(&self, plan: &IndexPlan, phase: Phase) -> Result<()> {
        let partitions = self.partitions().await?;
        let unsealed: Vec<_> =
            partitions.iter().filter(|partition| partition.state != PartitionState::Sealed).collect();
        let mut lacking = plan.clone();
        let existing =
            index_plan::definitions_of_all(&*self.control.lock().await, |table| self.schema.qualify(table.name))
                .await?;
        for (wanted, existing) in lacking.0.iter_mut().zip(existing) {
            wanted.retain(|definition| !definition.is_among(&existing));
        }
        if phase == Phase::Indexed && unsealed.is_empty() && lacking.0.iter().all(Vec::is_empty) {
            return Ok(());
        }
        self.set_phase(Phase::Indexing).await?;

        let lacking = &lacking;
        let work = partitions.iter().map(|partition| async move {
            if partition.state != PartitionState::Sealed {
                return self.seal(partition, plan, true).await;
            }
            let tables = TABLES.iter().zip(&lacking.0);
            try_join_all(tables.map(|(table, wanted)| self.index_leaf(table, partition.blocks.start, wanted)))
                .await
                .map(drop)
        });
        stream::iter(work.collect::<Vec<_>>()).buffer_unordered(self.connections).try_collect::<()>().await?;
        self.drop_sentinels().await?;

        // The parents adopt their partitions' indexes without a rebuild. Foreign keys need the blocks' key first.
        let [blocks, referencing @ ..] = &lacking.0;
        self.finish_parent(TABLES[0], blocks).await?;
        try_join_all(TABLES[1..].iter().zip(referencing).map(|(table, lacking)| self.finish_parent(table, lacking)))
            .await?;
        self.set_phase(Phase::Indexed).await
    }

    async fn finish_parent(&self, table: &Table, lacking: &[Definition]) -> Result<()> {
        let parent = self.schema.qualify(table.name);
        let (indexes, constraints): (Vec<_>, Vec<_>) = lacking.iter().partition(|wanted| wanted.index.is_some());
        for definition in indexes {
            self.alter(&definition.creation_sql(&parent)).await?;
        }
        for definition in constraints {
            // Foreign keys to one table exclude each other, so they take turns here rather than time out there.
            let _turn = self.adding_constraint.lock().await;
            self.build(definition.creation_sql(&parent)).await?;
        }
        // Autovacuum never analyses a partitioned table. This samples every partition again, so it must be worth it.
        let has_outgrown = "
            SELECT parent.reltuples <= 0 OR 1.2 * parent.reltuples < (
                SELECT coalesce(sum(reltuples), 0) FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = parent.oid)
            FROM pg_class parent WHERE oid = $1::text::regclass";
        if !lacking.is_empty() || self.worker().await?.row(has_outgrown, &[&parent]).await?.get(0) {
            self.analyze(table, &parent).await?;
        }
        Ok(())
    }

    async fn index_leaf(&self, table: &Table, first_block: u64, wanted: &[Definition]) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let leaf = self.leaf(table, first_block);
        let existing = self.definitions(&leaf).await?;
        let (mut builds, mut keys) = (Vec::new(), String::new());
        for definition in wanted.iter().filter(|definition| !definition.is_among(&existing)) {
            let Some(index) = &definition.index else { continue };
            let unclaimed = existing.iter().find(|old| old.index == definition.index && old.constraint.is_none());
            let name =
                unclaimed.map_or_else(|| index_name(table, first_block, definition, &existing), |old| old.name.clone());
            if unclaimed.is_none() {
                builds.push(self.build(index.creation_sql(&name, &leaf)));
            }
            // Built as a plain index, since adding a key would block readers for the whole build.
            if let Some(constraint) = &definition.constraint {
                let kind = if constraint.starts_with("PRIMARY") { "PRIMARY KEY" } else { "UNIQUE" };
                keys += &format!("ALTER TABLE {leaf} ADD {kind} USING INDEX {};", quote(&name));
            }
        }
        try_join_all(builds).await?.into_iter().for_each(|time| self.metrics.built_index(time));
        if keys.is_empty() { Ok(()) } else { self.alter(&keys).await }
    }

    async fn announce_stored_sql(&self, within: &Blocks) -> Result<String> {
        Ok(self
            .stored()
            .await?
            .within(within)
            .iter()
            .map(|part| notice::sql(&self.schema, Event::Blocks, part))
            .collect())
    }

    async fn definitions(&self, table: &str) -> Result<Vec<Definition>> {
        let client = self.worker().await?;
        index_plan::definitions(&client, table).await
    }

    /// One statement per core does more than one statement with parallel workers.
    pub(super) async fn build(&self, statements: String) -> Result<Duration> {
        self.on_a_core(&statements, self.alter_under(&self.build_settings_sql(), &statements)).await
    }

    /// For statements that block no reader, and that cannot run in a transaction.
    async fn maintain(&self, statement: String) -> Result<Duration> {
        self.on_a_core(&statement, async { Ok(self.worker().await?.batch_execute(&statement).await?) }).await
    }

    /// Returns how long it ran.
    async fn on_a_core(&self, statements: &str, running: impl Future<Output = Result<()>>) -> Result<Duration> {
        let (_core, started) = (self.builds.acquire().await, Instant::now());
        self.metrics.during(Work::Index, running).await?;
        tracing::debug!("{statements} took {:.0?}", started.elapsed());
        Ok(started.elapsed())
    }

    /// The server's memory is unknown, but `shared_buffers` is usually a quarter of it. The builds share as much again.
    fn build_settings_sql(&self) -> String {
        let kilobytes = self.placement.least_sql(&format!(
            "greatest(
                 pg_size_bytes(current_setting('maintenance_work_mem')),
                 least(pg_size_bytes(current_setting('shared_buffers')) / {}, pg_size_bytes('1GB'))
             ) / 1024",
            self.connections
        ));
        format!(
            "SET LOCAL max_parallel_maintenance_workers = 0;
             SELECT set_config('maintenance_work_mem', {kilobytes} || 'kB', true);
             {}",
            self.placement.lazy_commit_sql()
        )
    }
}

/// `logs_topic1` becomes `logs_0_topic1`. A name that is too long or taken ends in a hash instead.
fn index_name(table: &Table, first_block: u64, definition: &Definition, existing: &[Definition]) -> String {
    let label = definition.name.strip_prefix(&format!("{}_", table.name)).unwrap_or(&definition.name);
    let name = format!("{}_{label}", names::leaf(table, first_block));
    if name.len() <= LONGEST_IDENTIFIER && existing.iter().all(|other| other.name != name) {
        return name;
    }
    let hash = hex::encode(&keccak256(definition.creation_sql(""))[..4]);
    format!("{}_{hash}", &name[..name.floor_char_boundary(LONGEST_IDENTIFIER - 1 - hash.len())])
}
