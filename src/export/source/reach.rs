//! How far a table may be exported: without a gap from its start, indexed, derived, and final.

use std::time::Duration;

use super::{History, Source, Table, table::Maker};
use crate::{
    chain::{Blocks, RangeSet},
    export::Result,
    store::{self, Heartbeat, Query},
};

/// Longer than any known chain takes to finalize a block, and as long as the OP Stack's sequencing window.
const SETTLING: Duration = Duration::from_secs(12 * 3600);

pub(in crate::export) struct Reach {
    /// The blocks from the table's start on whose rows are all there.
    pub(in crate::export) ready: Blocks,
    /// What the ledger lists.
    pub(in crate::export) stored: RangeSet,
}

impl Source {
    pub(in crate::export) async fn reach(&self, table: &Table) -> Result<Reach> {
        let (schema, mut start) = (self.view.schema(), self.chain.start.block);
        let end_in = |blocks: &RangeSet, start| blocks.run_around(start).map_or(start, |run| run.end);
        let made_end = match &table.maker {
            Maker::Chain => Some(u64::MAX),
            Maker::Decoder => {
                let states = store::table_states(&self.client, schema).await?;
                let same = "SELECT FROM blockhaul_tables WHERE name = $1 AND definition = $2";
                let is_same = self.client.run(same, &[&table.name, &table.definition]).await? > 0;
                states.into_iter().find(|state| *state.name == table.name).and_then(|state| {
                    start = start.max(state.start_block);
                    (is_same && state.is_indexed).then(|| end_in(&state.loaded, start))
                })
            }
            Maker::Handlers(names) => {
                let states = store::handler_states(&self.client, schema).await?;
                let states = states.into_iter().filter(|state| names.contains(&state.name));
                states.map(|state| state.next_block.min(state.leftover_from.unwrap_or(u64::MAX))).min()
            }
        };
        // Last, since on Citus it waits until the shards show all that the coordinator has said so far.
        let coverage = self.view.coverage().await?;
        let chain_end = end_in(&coverage.indexed.iter().cloned().collect(), start);
        Ok(Reach { ready: start..made_end.unwrap_or(start).clamp(start, chain_end), stored: coverage.stored })
    }

    /// Where the final ones among the ready blocks end. The database does not know the node's `finalized`, so a block
    /// counts as final at the chain's reorg depth, or if it was history already when it was loaded.
    pub(in crate::export) async fn final_end(
        &self,
        history: &History,
        table: &Table,
        Reach { ready, stored }: &Reach,
        confirmations: Option<u64>,
    ) -> Result<u64> {
        let sync = Heartbeat::read(&self.client, self.view.schema()).await?;
        if confirmations.is_none() && sync.is_none() && self.predates_schema(history, table, ready).await? {
            return Ok(ready.end);
        }
        let head = stored.last().max(sync.and_then(|sync| sync.head));
        let depth = confirmations.unwrap_or(history.profile.reorg_depth);
        Ok(head.map_or(0, |head| (head + 1).saturating_sub(depth)).clamp(ready.start, ready.end))
    }

    /// Being old now would not do: a sync may have been stopped long ago, on a block that was then orphaned.
    async fn predates_schema(&self, history: &History, table: &Table, blocks: &Blocks) -> Result<bool> {
        let (clock, time) = &table.clock;
        let settled = history.schema_created / 1_000_000 - SETTLING.as_secs().cast_signed();
        let query = format!(
            "SELECT {time} < to_timestamp({settled}) {} ORDER BY {} DESC LIMIT 1",
            clock.within(blocks),
            clock.block
        );
        Ok(self.client.row_if_any(&query, &[]).await?.and_then(|row| row.get(0)).unwrap_or_default())
    }
}
