//! Holds stored hashes to a node's. Rows alone cannot tell the chain from a consistent fork.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Kind, Outcome, Problem, block::Sound};
use crate::{
    chain::Blocks,
    source::rpc::{RpcError, RpcSource},
};

const PARALLEL_CALLS: usize = 8;

pub struct Witness {
    source: RpcSource,
    /// The node has the blocks below this.
    end: u64,
    /// From here on a difference is a reorg that the running sync is about to handle.
    unsettled_from: u64,
}

impl Witness {
    pub async fn new(source: RpcSource, is_sync_running: bool) -> Result<Self, RpcError> {
        let end = source.latest().await?.number.saturating_add(1);
        let unsettled_from = match is_sync_running {
            true => source
                .finalized()
                .await?
                .map_or(end.saturating_sub(source.profile().reorg_depth), |head| head.number.saturating_add(1)),
            false => end,
        };
        Ok(Self { source, end, unsettled_from })
    }

    /// A proved hash vouches for all that link to it, so one call settles a whole run.
    pub(super) async fn compare(&self, sound: &[Sound], outcome: &mut Outcome) -> Result<(), RpcError> {
        let known = &sound[..sound.partition_point(|block| block.head.number < self.end)];
        let runs =
            known.chunk_by(|parent, child| child.level.proves_header() && child.head.parent_hash == parent.head.hash);
        let questions: Vec<_> = runs.map(|run| self.ask_about(run)).collect();
        let mut answers = stream::iter(questions).buffer_unordered(PARALLEL_CALLS);
        while let Some((confirmed, disowned)) = answers.try_next().await? {
            outcome.confirmed += confirmed;
            let forked = disowned.start..disowned.end.min(self.unsettled_from);
            if !forked.is_empty() {
                outcome.findings.add(forked, Problem::new(Kind::Fork, "the node has another block at this height"));
            }
        }
        Ok(())
    }

    /// How many of a linked run the node confirms, and which it disowns. It may have pruned the others.
    async fn ask_about(&self, run: &[Sound]) -> Result<(u64, Blocks), RpcError> {
        let (mut confirmed, mut kept_below, mut disowned_from) = (0, 0, run.len());
        while kept_below < disowned_from {
            let index = if disowned_from == run.len() { run.len() - 1 } else { kept_below.midpoint(disowned_from) };
            match self.source.header(run[index].head.number).await? {
                Some(theirs) if theirs.hash != run[index].head.hash => disowned_from = index,
                Some(_) => (confirmed, kept_below) = (index + 1, index + 1),
                None => kept_below = index + 1,
            }
        }
        let end = run[run.len() - 1].head.number + 1;
        Ok((confirmed as u64, run.get(disowned_from).map_or(end, |first| first.head.number)..end))
    }
}
