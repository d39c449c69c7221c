//! Fetches damaged blocks again. Nothing is removed before its replacement is verified and links to what stays.

use std::sync::Arc;

use super::{Job, Result, SyncError, feed::Feed, reorg, seams::Seams};
use crate::{
    chain::{Blocks, Head, Level, RangeSet, Span, Weights},
    runtime::Throttled,
    source::Source,
    store::{Ledger, Partition, Session, Target},
};

/// How many stored blocks are asked for, to tell whether the node is on the same chain.
const SAMPLES: u64 = 8;

pub struct Repair<'a> {
    pub job: &'a Job,
    pub session: &'a Session,
    /// The first block that the schema should hold.
    pub start: u64,
    /// Blocks are verified at this level where the ledger records a lower one.
    pub least_level: Option<Level>,
}

#[derive(Default)]
pub struct Repaired {
    /// The damaged blocks, and those beside them that the node disowned.
    pub blocks: RangeSet,
    pub refetched: u64,
    /// Rows that were no part of the stored chain went without a replacement.
    pub removed: u64,
}

impl Repair<'_> {
    /// `gaps` are the blocks that the schema should hold though the ledger lacks them.
    pub async fn run(&self, source: Source, damaged: &RangeSet, gaps: &RangeSet) -> Result<Repaired> {
        let session = self.session;
        source.adopt(session.probe().await?);
        session.check_partitions().await?;
        session.forget_emptied_partitions().await?;
        // The next sync derives the repaired blocks' rows again.
        session.set_followers(&[]).await?;
        let (ledger, partitions) = (session.ledger().await?, session.partitions().await?);
        self.check_same_chain(&source, &ledger).await?;
        let unrecorded = self.unrecorded_tip(&source, &ledger, damaged).await?;
        let chain: RangeSet = ledger.stored().runs().chain(gaps.runs()).chain(unrecorded).collect();

        let mut repaired = Repaired { blocks: damaged.clone(), ..Repaired::default() };
        for run in damaged.runs().filter(|run| chain.count_within(run) > 0) {
            repaired.blocks.insert(self.with_orphans(&source, &chain, run).await?);
        }
        for table in session.table_states().await?.iter().filter(|table| !table.is_configured) {
            if repaired.blocks.runs().any(|run| table.loaded.count_within(&run) > 0) {
                tracing::warn!(
                    "table {} loses its rows of the repaired blocks, until it is configured again",
                    table.name
                );
            }
        }
        let (mut source, line, levels) = (Arc::new(source), Throttled::default(), ledger.levels());
        let borders = partitions.iter().map(|partition| partition.blocks.clone()).chain(chain.runs());
        let borders = borders.chain(levels.iter().map(|(blocks, _)| blocks.clone()));
        let borders: Vec<u64> = borders.flat_map(|blocks| [blocks.start, blocks.end]).collect();
        for run in repaired.blocks.runs() {
            let mut seams = self.seams_around(&chain, &run).await?;
            let mut start = run.start;
            while start < run.end {
                let alike = start..borders.iter().copied().filter(|&border| border > start).fold(run.end, u64::min);
                if line.is_due() {
                    tracing::info!(block = start, "repairing {}", Span(&(start..run.end)));
                }
                let partition = partitions.iter().find(|partition| partition.blocks.contains(&start));
                start = match partition {
                    _ if !chain.contains(start) => {
                        session.rewrite(partition, &alike, None).await?;
                        repaired.removed += alike.end - start;
                        alike.end
                    }
                    Some(partition) => {
                        let unshared = Arc::into_inner(source).expect("no fetch outlives its caller");
                        source = Arc::new(unshared.verifying(self.level_at(&levels, start)));
                        let next = self.refetch(&source, partition, alike, &mut seams).await?;
                        repaired.refetched += next - start;
                        next
                    }
                    None => {
                        tracing::warn!(block = start, "no partition can hold {}; `sync` makes those", Span(&alike));
                        alike.end
                    }
                };
            }
        }
        for partition in partitions.iter().filter(|partition| repaired.blocks.count_within(&partition.blocks) > 0) {
            session.compact_ledger(&partition.blocks).await?;
        }
        Ok(repaired)
    }

    /// Development chains share ids. Any one block may be the damaged one, so a single match is enough.
    async fn check_same_chain(&self, source: &Source, ledger: &Ledger) -> Result<()> {
        let (Some(first), Some((tip, _))) = (ledger.stored().first(), ledger.tip()) else { return Ok(()) };
        let mut differs = false;
        for number in [first].into_iter().chain(Weights::points(&(first..tip + 1), SAMPLES)) {
            if let Some((ours, theirs)) = self.both_heads(source, number).await? {
                if ours.hash == theirs.hash || number > 0 && ours.parent_hash == theirs.parent_hash {
                    return Ok(());
                }
                differs = true;
            }
        }
        if !differs {
            return Ok(());
        }
        Err(SyncError::Unfit(format!(
            "{} has the chain id of schema {}, but other blocks. Nothing was changed; set RPC_URL to a node on that chain.",
            source.name(),
            self.job.schema
        )))
    }

    /// Blocks whose ledger rows were deleted from the top still belong to the chain, as far as the node has them.
    async fn unrecorded_tip(&self, source: &Source, ledger: &Ledger, damaged: &RangeSet) -> Result<Option<Blocks>> {
        let next = ledger.tip().map_or(self.start, |(tip, _)| tip + 1);
        let (Some(run), Some(_)) = (damaged.run_around(next), self.session.stored_head(next).await?) else {
            return Ok(None);
        };
        Ok(Some(next..run.end.min(source.latest().await?.number.saturating_add(1))))
    }

    /// A stored fork is consistent in itself, so only its ends are found damaged. This takes in the rest.
    async fn with_orphans(&self, source: &Source, chain: &RangeSet, run: Blocks) -> Result<Blocks> {
        let is_orphan = async |number| {
            let heads = if chain.contains(number) { self.both_heads(source, number).await? } else { None };
            Ok::<_, SyncError>(heads.is_some_and(|(ours, theirs)| ours != theirs))
        };
        let mut wider = run.clone();
        for _ in 0..=self.job.max_reorg_depth {
            if wider.start > 0 && is_orphan(wider.start - 1).await? {
                wider.start -= 1;
            } else if is_orphan(wider.end).await? {
                wider.end += 1;
            } else {
                return Ok(wider);
            }
        }
        Err(SyncError::Unfit(format!(
            "{} disowns more than {} stored blocks beside {}. Nothing was changed; if the node is right, raise MAX_REORG_DEPTH.",
            source.name(),
            self.job.max_reorg_depth,
            Span(&run)
        )))
    }

    async fn both_heads(&self, source: &Source, number: u64) -> Result<Option<(Head, Head)>> {
        let Some(ours) = self.session.stored_head(number).await? else { return Ok(None) };
        Ok(source.header(number).await?.map(|theirs| (ours, theirs)))
    }

    /// What the blocks that stay demand of a run's ends.
    async fn seams_around(&self, chain: &RangeSet, run: &Blocks) -> Result<Seams> {
        let mut seams = Seams::default();
        for number in run.start.checked_sub(1).into_iter().chain([run.end]).filter(|&number| chain.contains(number)) {
            if let Some(Head { hash, parent_hash, .. }) = self.session.stored_head(number).await? {
                let (seam, hash) = if number < run.start { (run.start, hash) } else { (run.end, parent_hash) };
                seams.claim(seam, hash).expect("a run's two ends are different seams");
            }
        }
        Ok(seams)
    }

    /// A gap takes the level of the range below it.
    fn level_at(&self, levels: &[(Blocks, Level)], block: u64) -> Level {
        let recorded = levels.iter().rfind(|(blocks, _)| blocks.start <= block).or(levels.first());
        recorded.map(|(_, level)| level.as_goal()).max(self.least_level).unwrap_or(Level::Roots)
    }

    /// Replaces as many of `blocks` as the buffer holds, and returns the next.
    async fn refetch(
        &self,
        source: &Arc<Source>,
        partition: &Partition,
        blocks: Blocks,
        seams: &mut Seams,
    ) -> Result<u64> {
        let feed = Feed::of_blocks(Arc::clone(source), self.job.selection);
        let batches = reorg::fetch_replacements(self.job, &feed, std::slice::from_ref(partition), blocks).await?;
        let mut batch = batches.into_iter().next().expect("the first block is fetched whatever its size");
        if !partition.is_attached {
            batch.target = Target::Partition(partition.blocks.start);
        }
        for segment in &batch.segments {
            seams
                .join(&segment.blocks, segment.parent_hash, segment.last_hash)
                .map_err(|seam| SyncError::BrokenLink { block: seam.0, endpoint: source.name() })?;
        }
        self.session.rewrite(Some(partition), &batch.blocks(), Some(&batch)).await?;
        Ok(batch.blocks().end)
    }
}
