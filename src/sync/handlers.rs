//! Takes each handler through the stored blocks, in steps as large as it gets through in about a second.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Context, Result, backfill::Tips};
use crate::{dataset::derived::DerivedTable, handler::Routine, runtime::Throttled, store::Applied};

const STEP: Duration = Duration::from_secs(1);
const FIRST_WIDTH: u64 = 64;
const GREATEST_WIDTH: u64 = 100_000;

struct Runner<'a> {
    routine: &'a Routine,
    reads: Vec<Arc<DerivedTable>>,
    width: u64,
}

/// Until they have had every block that is ready for them; with `tips`, again at each, until there are no more.
pub(super) async fn run(context: &Context<'_>, mut tips: Option<Tips>) -> Result<()> {
    let line = Throttled::default();
    let mut runners: Vec<_> =
        context.job.handlers.iter().map(|routine| Runner::new(routine, &context.job.derived)).collect();
    while !runners.is_empty() {
        if let Some(tips) = &mut tips
            && tips.changed().await.is_err()
        {
            break;
        }
        // In turns, so that one's replay does not keep the others from the tip.
        let mut is_any_behind = true;
        while std::mem::take(&mut is_any_behind) {
            for runner in &mut runners {
                is_any_behind |= runner.step(context, &line).await?;
            }
        }
        if tips.is_none() {
            break;
        }
    }
    Ok(())
}

impl<'a> Runner<'a> {
    fn new(routine: &'a Routine, tables: &[Arc<DerivedTable>]) -> Self {
        let reads = routine.reads.iter().filter_map(|name| tables.iter().find(|table| table.name == *name));
        Self { routine, reads: reads.cloned().collect(), width: FIRST_WIDTH }
    }

    /// Tells whether there may be more to do.
    async fn step(&mut self, Context { session, progress, start, .. }: &Context<'_>, line: &Throttled) -> Result<bool> {
        let began = Instant::now();
        match session.apply_handler(self.routine, &self.reads, *start, self.width).await? {
            Applied::Nothing => return Ok(false),
            Applied::Blocks(blocks) => {
                progress.metrics().handled(&self.routine.name, blocks.end - 1);
                let count = blocks.end - blocks.start;
                if count >= FIRST_WIDTH && line.is_due() {
                    tracing::info!(
                        block = blocks.end - 1,
                        "handler {} is at block {}",
                        self.routine.name,
                        blocks.end - 1
                    );
                }
                self.width = if began.elapsed() > STEP {
                    count.div_ceil(2)
                } else {
                    self.width.max(2 * count).min(GREATEST_WIDTH)
                };
            }
            // The blocks before the one that fails are applied on the way to finding it.
            Applied::Failed(blocks, _) if blocks.end - blocks.start > 1 => self.width = (blocks.end - blocks.start) / 2,
            Applied::Failed(_, error) => {
                session.record_handler_error(self.routine, &error).await?;
                return Err(error.into());
            }
        }
        Ok(true)
    }
}
