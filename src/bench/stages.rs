//! Takes the same synthetic blocks through each stage alone, and then through whole syncs.

use std::{
    future::{Ready, pending},
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{Findings, Outcome, Result, Scratch, Step, Task, Volume, advice, findings, scratch};
use crate::{
    dataset::Segment,
    observe::{Console, Progress},
    runtime::cpu,
    source::{
        Source,
        rpc::{Ceilings, NodeUrl, RpcSource},
    },
    store::{Batch, Commit, Partition, PartitionState, Phase, Query, Start, StoreError, Target},
    sync::{FastSync, Job, Sample, Supervisor},
    synthetic,
};

/// Of mainnet-sized blocks, about what a sync asks for at once.
const BLOCKS_PER_FETCH: u64 = 4;
/// Makes batches of about 8 MB, as a sync's are when it waits for the database.
const FETCHES_PER_BATCH: usize = 8;

pub struct Bench<'a> {
    pub scratch: &'a Scratch,
    /// Serves the synthetic chain.
    pub node: &'a [NodeUrl],
    /// The chain's length.
    pub blocks: u64,
    /// For the scratch schema. Each step chooses its own range and mode.
    pub job: Job,
    pub console: &'a Console,
}

impl Bench<'_> {
    /// Goes on from the `steps` that were taken at real nodes.
    pub async fn run(&self, mut steps: Vec<Step>) -> Result<Findings> {
        let Scratch { database, owner, .. } = self.scratch;
        let settings = advice::read(owner, self.job.writers).await?;
        let version = owner.row("SELECT split_part(current_setting('server_version'), ' ', 1)", &[]).await;
        let server_version = version.map_err(StoreError::from)?.get(0);

        let (segments, volume, decoding) = self.decode().await?;
        let measured = |task, time| Step::new(task, Outcome::Measured(volume.within(time)));
        let [copying, indexing] = self.copy_and_index(segments).await?;
        steps.extend([
            measured(Task::DecodeAndVerify, decoding),
            measured(Task::Copy, copying),
            measured(Task::IndexBuilding, indexing),
        ]);

        let fast = |is_unlogged| Some(FastSync { end_height: Some(self.blocks - 1), is_only: true, is_unlogged });
        let is_distributed = scratch::claim(database, &self.job.schema).await?.hooks(&[]).await?.is_distributed;
        for (task, mode) in
            [(Task::FastSync, fast(false)), (Task::FastSyncUnlogged, fast(true)), (Task::Maintenance, None)]
        {
            steps.push(match task {
                Task::FastSyncUnlogged if is_distributed => {
                    Step::new(task, Outcome::Skipped { skipped: "not possible on Citus".into() })
                }
                _ => measured(task, self.sync(task, mode).await?),
            });
        }
        Ok(Findings {
            database: database.to_string(),
            server_version,
            cores: cpu::cores(),
            writers: self.job.writers,
            volume,
            bottleneck: findings::bottleneck(&steps),
            steps,
            settings,
        })
    }

    async fn source(&self) -> Result<Source> {
        Ok(RpcSource::connect(self.node, Ceilings::default()).await?.into())
    }

    /// From the socket to rows that are ready for COPY, which it returns in order.
    async fn decode(&self) -> Result<(Vec<Segment>, Volume, Duration)> {
        announce(Task::DecodeAndVerify);
        let source = self.source().await?;
        let began = Instant::now();
        let starts = stream::iter((0..self.blocks).step_by(BLOCKS_PER_FETCH as usize));
        let fetches = starts.map(|start| Sample::take(&source, start..self.blocks.min(start + BLOCKS_PER_FETCH)));
        // Enough at once that no core waits for the socket.
        let mut samples = fetches.buffered(4 * cpu::cores());
        let (mut segments, mut volume) = (Vec::new(), Volume::default());
        while let Some(sample) = samples.try_next().await? {
            volume = volume.plus(&sample);
            segments.push(sample.segment);
        }
        Ok((segments, volume, began.elapsed()))
    }

    async fn copy_and_index(&self, segments: Vec<Segment>) -> Result<[Duration; 2]> {
        announce(Task::Copy);
        self.scratch.renew().await?;
        let claim = scratch::claim(&self.scratch.database, &self.job.schema).await?;
        let indexes = claim.index_plan(&self.job.index_ddl).await?;
        let start = Start { block: 0, is_pruned: false };
        let session = claim.into_session(synthetic::CHAIN_ID, self.job.selection, start, self.job.writers).await?;
        let partition = Partition { blocks: 0..self.blocks, state: PartitionState::Bare, is_attached: true };
        session.create_partition(&partition).await?;

        let began = Instant::now();
        let batches = stream::iter(segments).chunks(FETCHES_PER_BATCH);
        let write = async |segments| {
            session.write(&Batch { segments, target: Target::Partition(0) }, Commit::<Ready<bool>>::Bulk).await
        };
        batches.map(&write).buffer_unordered(session.writers()).try_collect::<()>().await?;
        let copying = began.elapsed();

        announce(Task::IndexBuilding);
        let began = Instant::now();
        session.finish_tables(&indexes, Phase::Loading).await?;
        Ok([copying, began.elapsed()])
    }

    /// The time that grows with the chain: loading and indexing, but not connecting or creating the schema.
    async fn sync(&self, task: Task, fast_sync: Option<FastSync>) -> Result<Duration> {
        announce(task);
        self.scratch.renew().await?;
        let job = Job { start_block: Some(0), end_block: Some(self.blocks - 1), fast_sync, ..self.job.clone() };
        let progress = Progress::default();
        let supervisor = Supervisor::new(&job, self.source().await?, &progress).await?;
        tokio::select! {
            ended = supervisor.run(&self.scratch.database, pending()) => ended?,
            never = self.console.show("bench", &progress) => never,
        };
        let spent = progress.snapshot();
        Ok(if fast_sync.is_some() { spent.fast.time + spent.indexing } else { spent.maintenance.time })
    }
}

fn announce(task: Task) {
    tracing::info!("measuring {}", task.name());
}
