//! What to do when two runs of blocks do not link: one side is an orphan, and may be stored already.

use super::{Context, Result, reorg};
use crate::{
    chain::{RangeSet, Span},
    store::Session,
};

const ATTEMPTS: u32 = 6;
/// More than one fetch carries, so that an orphaned fetch goes whole.
const REACH: u64 = 64;

/// Outlives sessions, since each broken link ends one.
#[derive(Default)]
pub(super) struct BrokenLinks {
    /// The block whose parent did not match.
    last: Option<u64>,
    is_mended: bool,
    /// Without the ledger having grown past `most_stored` blocks.
    in_a_row: u32,
    most_stored: u64,
}

impl BrokenLinks {
    /// Tells whether to try again. If not, neither side stays, since either may be the false one. What was stored
    /// `before` this process began is never removed on such doubt.
    pub(super) async fn note(&mut self, session: &Session, block: u64, before: &RangeSet) -> bool {
        let Ok(stored) = session.stored().await.map(|stored| stored.count()) else { return true };
        let is_repeat = stored <= self.most_stored || self.last == Some(block);
        let in_a_row = if is_repeat { self.in_a_row + 1 } else { 1 };
        *self = Self { last: Some(block), is_mended: false, in_a_row, most_stored: self.most_stored.max(stored) };
        if in_a_row < ATTEMPTS {
            return true;
        }
        // If either side is stored, a crew has left word for whoever next has the schema alone.
        if session.is_in_crew() {
            return false;
        }
        for fresh in before.missing(&(block.saturating_sub(REACH)..block + REACH)) {
            if let Err(error) = session.unwind(&fresh).await {
                tracing::warn!("could not remove {}, which may be orphaned: {error}", Span(&fresh));
            }
        }
        false
    }

    /// For one that another worker has found.
    pub(super) fn hear_of(&mut self, block: u64) {
        (self.last, self.is_mended) = (Some(block), false);
    }

    /// Unwinds the stored blocks beside the last broken link that the node now disowns. For those stored `before` this
    /// process began that is a reorg, which the settings may forbid.
    pub(super) async fn mend(&mut self, context: &Context<'_>, before: &RangeSet) -> Result<()> {
        let Some(block) = self.last.filter(|_| !self.is_mended) else { return Ok(()) };
        let runs: Vec<_> = context.session.ledger().await?.linked_runs().collect();
        let around = |block| runs.iter().find(|run| run.contains(&block));
        let below = block.checked_sub(1).and_then(around).map(|run| run.start..block);
        // Each side is a linked run, so whatever follows an orphan in it is one too.
        for side in below.into_iter().chain(around(block).map(|run| block..run.end)) {
            let Some(first) = reorg::first_orphan(context, side.clone()).await? else { continue };
            let orphaned = first..side.end;
            if before.count_within(&orphaned) > 0 {
                reorg::permit(context.job, &orphaned)?;
            }
            context.session.unwind(&orphaned).await?;
        }
        self.is_mended = true;
        Ok(())
    }
}
