//! Audits stored rows. Several connections each stream a chunk of blocks in one snapshot; `block` proves every block
//! on its own, `walk` holds it to its parent and the ledger, and `witness` to a node.

mod block;
mod findings;
mod plan;
mod strays;
mod walk;
mod witness;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use rayon::prelude::*;
use tokio::{task::JoinSet, time::Instant};

pub use findings::{Finding, Findings, Kind, Problem};
pub use strays::{Stray, strays};
pub use witness::Witness;

use crate::{
    chain::{Blocks, Level, Profile, RangeSet},
    dataset::{PerTable, Selection, StoredBlock, TABLES},
    observe::units,
    runtime::{Backoff, cpu},
    store::{Ledger, Overview, Phase, Reader, SchemaName, connection::Database},
    sync::SyncError,
};
use plan::Chunks;
use walk::{Checked, Walk};

type Result<T> = std::result::Result<T, SyncError>;

/// Of rows, for one job on the CPU pool.
const BYTES_PER_BATCH: usize = 4 << 20;
const BETWEEN_LINES: Duration = Duration::from_secs(5);
const ATTEMPTS: u32 = 6;
const BETWEEN_ATTEMPTS: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(5) };

#[derive(Default)]
pub struct Outcome {
    pub rows: PerTable<u64>,
    /// How many blocks passed every check that needs no node.
    pub sound_by_level: BTreeMap<Level, u64>,
    /// How many of those the node has too.
    pub confirmed: u64,
    pub findings: Findings,
}

impl Outcome {
    fn count_rows(&mut self, rows: PerTable<u64>) {
        self.rows.iter_mut().zip(rows).for_each(|(total, count)| *total += count);
    }

    fn merge(&mut self, other: Self) {
        self.count_rows(other.rows);
        for (level, count) in other.sound_by_level {
            *self.sound_by_level.entry(level).or_default() += count;
        }
        self.confirmed += other.confirmed;
        self.findings.merge(other.findings);
    }
}

/// The blocks below the stored tip that the ledger lacks.
#[derive(Default)]
pub struct Holes {
    /// A sync is under way or was interrupted, and has yet to load them.
    pub pending: RangeSet,
    pub gaps: RangeSet,
}

impl Holes {
    pub fn of(Overview { held, has_writer, .. }: &Overview) -> Self {
        let below_tip = held.chain.start.block..held.ledger.tip().map_or(0, |(tip, _)| tip);
        let holes = held.ledger.stored().missing(&below_tip).into_iter().collect();
        if *has_writer || held.chain.phase == Phase::Loading {
            Self { pending: holes, ..Self::default() }
        } else {
            Self { gaps: holes, ..Self::default() }
        }
    }
}

#[derive(Clone)]
pub struct Auditor {
    pub database: Database,
    pub schema: SchemaName,
    pub profile: Profile,
    /// Roots need all the tables, so with fewer only the headers are audited.
    pub selection: Selection,
    /// Blocks are held to this level where the ledger records a lower one.
    pub least_level: Option<Level>,
    pub witness: Option<Arc<Witness>>,
    pub connections: usize,
    pub buffer_bytes: usize,
}

/// What the connections of one audit share.
struct Audit {
    auditor: Auditor,
    gaps: RangeSet,
    chunks: Mutex<Chunks>,
    blocks_read: AtomicU64,
    outcome: Mutex<Outcome>,
}

impl Auditor {
    /// Audits `wanted`, logging its progress. Each chunk is judged by its own snapshot, so `overview` may be stale.
    pub async fn run(&self, wanted: &RangeSet, overview: &Overview) -> Result<Outcome> {
        if !self.selection.has_blocks() {
            let (mut outcome, gaps) = (Outcome::default(), Holes::of(overview).gaps);
            wanted
                .runs()
                .flat_map(|run| gaps.within(&run))
                .for_each(|gap| outcome.findings.add(gap, Problem::unlisted()));
            return Ok(outcome);
        }
        let (stored, extents) = (overview.held.ledger.stored(), &overview.extents);
        let audit = Arc::new(Audit {
            auditor: self.clone(),
            gaps: Holes::of(overview).gaps,
            chunks: Mutex::new(Chunks::new(wanted, &stored, extents, 4 * self.connections as u64)),
            blocks_read: AtomicU64::new(0),
            outcome: Mutex::default(),
        });
        let mut workers = JoinSet::new();
        let mut readers = join_all((0..self.connections).map(|_| Reader::connect(&self.database, &self.schema))).await;
        readers.sort_by_key(std::result::Result::is_err);
        for reader in readers {
            match reader {
                Err(error) if error.is_out_of_connections() && !workers.is_empty() => break,
                reader => workers.spawn(Arc::clone(&audit).work(reader?)),
            };
        }

        let (total, began) = (wanted.runs().map(|run| stored.count_within(&run)).sum(), Instant::now());
        let mut lines = tokio::time::interval_at(began + BETWEEN_LINES, BETWEEN_LINES);
        loop {
            tokio::select! {
                ended = workers.join_next() => match ended {
                    Some(ended) => ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?,
                    None => return Ok(std::mem::take(&mut audit.outcome.lock())),
                },
                _ = lines.tick() => audit.log_progress(total, began.elapsed()),
            }
        }
    }

    fn check(&self, ledger: &Ledger, stored: &StoredBlock) -> Checked {
        let check = |recorded| match self.selection {
            Selection::ALL => block::check(stored, &self.profile, recorded, self.least_level),
            _ => block::check_header(stored, &self.profile, recorded),
        };
        let verdict = ledger.entry_of(stored.number).map(|entry| check(entry.level));
        Checked { number: stored.number, rows: stored.counts, verdict }
    }
}

impl Audit {
    async fn work(self: Arc<Self>, reader: Reader) -> Result<()> {
        let mut reader = Some(reader);
        while let Some(mut chunk) = self.next_chunk() {
            let mut failures = 0;
            while !chunk.is_empty() {
                match self.audit_start_of(&chunk, &mut reader).await {
                    Ok(next) => chunk.start = next,
                    Err(SyncError::Store(error)) if error.is_passing() && failures < ATTEMPTS => {
                        tracing::warn!(block = chunk.start, "reconnecting to the database: {error}");
                        failures += 1;
                        BETWEEN_ATTEMPTS.wait(failures).await;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn next_chunk(&self) -> Option<Blocks> {
        self.chunks.lock().next()
    }

    /// Audits as much as one snapshot covers, and returns the next block. A failure costs the reader, and counts nothing.
    async fn audit_start_of(self: &Arc<Self>, chunk: &Blocks, idle: &mut Option<Reader>) -> Result<u64> {
        let Auditor { database, schema, selection, witness, connections, buffer_bytes, .. } = &self.auditor;
        let reader = match idle.take() {
            Some(reader) => reader,
            None => Reader::connect(database, schema).await?,
        };
        // A connection has two batches, and a block being checked is there three times.
        let bytes = BYTES_PER_BATCH.min(buffer_bytes / (4 * connections));
        let mut scan = reader.scan(chunk, if *selection == Selection::ALL { &TABLES } else { &TABLES[..1] }).await?;
        let (blocks, ledger) = (scan.blocks.clone(), Arc::new(std::mem::take(&mut scan.ledger)));
        let (mut outcome, mut sound) = (Outcome::default(), Vec::new());
        let mut walk = Walk::new(blocks.clone(), &ledger, std::mem::take(&mut scan.skipped), &self.gaps, &mut outcome);
        let mut batch = scan.next_blocks(bytes).await?;
        let (mut blocks_seen, mut bytes_seen) = (0, 0);
        while !batch.is_empty() {
            blocks_seen += batch.len() as u64;
            bytes_seen += batch.iter().map(|block| block.size() as u64).sum::<u64>();
            let (audit, ledger) = (Arc::clone(self), Arc::clone(&ledger));
            let check = move || batch.par_iter().map(|stored| audit.auditor.check(&ledger, stored)).collect::<Vec<_>>();
            let (checked, next) = tokio::join!(cpu::run(check), scan.next_blocks(bytes));
            for block in checked {
                self.blocks_read.fetch_add(blocks.contains(&block.number).into(), Relaxed);
                sound.extend(walk.step(block).filter(|_| witness.is_some()));
            }
            batch = next?;
        }
        self.chunks.lock().weigh(blocks_seen, bytes_seen);
        if scan.was_overtaken().await? {
            *idle = Some(reader);
            return Ok(chunk.start);
        }
        walk.finish();
        if let Some(witness) = witness {
            witness.compare(&sound, &mut outcome).await?;
        }
        self.outcome.lock().merge(outcome);
        *idle = Some(reader);
        Ok(blocks.end)
    }

    fn log_progress(&self, total: u64, time: Duration) {
        let done = self.blocks_read.load(Relaxed).min(total);
        let eta = (done > 0).then(|| units::duration(time.mul_f64(((total - done) as f64 / done as f64).min(1e9))));
        let damaged = self.outcome.lock().findings.damaged_blocks();
        let [done, total, damaged] = [done, total, damaged].map(units::count);
        tracing::info!(
            "verifying: {done}/{total} blocks, {damaged} damaged, ETA {}",
            eta.as_deref().unwrap_or("unknown")
        );
    }
}
