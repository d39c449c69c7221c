//! The one row that says which chain a schema holds, and how far it has come.

use tokio_postgres::{Client, Row};

use super::{Query, Result, SchemaName, Session, number_at, to_sql};
use crate::{
    chain::{Probe, Rules},
    dataset::Selection,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Fast sync has begun and not ended.
    Loading,
    Indexing,
    /// The parent tables have their indexes, keys and statistics.
    Indexed,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::Indexing => "indexing",
            Self::Indexed => "indexed",
        }
    }
}

/// The first block that the schema is meant to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub block: u64,
    /// It was not chosen: the node had nothing older.
    pub is_pruned: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ChainState {
    pub id: u64,
    pub selection: Selection,
    pub start: Start,
    pub phase: Phase,
    pub probe: Probe,
}

pub(super) async fn read(client: &Client, schema: &SchemaName) -> Result<Option<ChainState>> {
    let table = schema.qualify("blockhaul_chain");
    let columns = "chain_id::text, start_block, start_is_pruned, phase, datasets, rules_proved, rules_refuted";
    let query = format!("SELECT {columns} FROM {table}");
    let rules = |row: &Row, column: usize| Rules::named(&row.get::<_, Vec<&str>>(column));
    Ok(client.row_if_any(&query, &[]).await?.map(|row| ChainState {
        id: row.get::<_, &str>(0).parse().unwrap_or(u64::MAX),
        selection: Selection::of(|name| row.get::<_, Vec<&str>>(4).contains(&name)),
        start: Start { block: number_at(&row, 1), is_pruned: row.get(2) },
        phase: [Phase::Indexed, Phase::Indexing]
            .into_iter()
            .find(|phase| phase.name() == row.get::<_, &str>(3))
            .unwrap_or(Phase::Loading),
        probe: Probe { proved: rules(&row, 5), refuted: rules(&row, 6) },
    }))
}

/// Returns the new epoch. Waits for the batches of an earlier writer, which hold the row.
pub(super) async fn take_over(control: &Client, chain_id: u64, selection: Selection, start: Start) -> Result<i64> {
    // A transaction id never repeats, not even in a schema that was dropped and made again.
    let upsert = "
        INSERT INTO blockhaul_chain (chain_id, start_block, start_is_pruned, datasets, phase, epoch)
        VALUES ($1::text::numeric, $2, $3, $4, 'loading', txid_current())
        ON CONFLICT (singleton) DO UPDATE SET start_block = $2, start_is_pruned = $3, datasets = $4, epoch = excluded.epoch
        RETURNING epoch";
    Ok(control
        .row(upsert, &[&chain_id.to_string(), &to_sql(start.block), &start.is_pruned, &selection.names()])
        .await?
        .get(0))
}

impl Session {
    pub async fn probe(&self) -> Result<Probe> {
        Ok(read(&*self.control.lock().await, &self.schema).await?.map(|chain| chain.probe).unwrap_or_default())
    }

    /// Adds to those that are recorded, since other workers reach verdicts too.
    pub async fn record_verdicts(&self, Probe { proved, refuted }: Probe) -> Result<()> {
        let update = "
            UPDATE blockhaul_chain SET
                rules_proved = rules_proved || ARRAY(SELECT r FROM unnest($1::text[]) r WHERE r <> ALL (rules_proved)),
                rules_refuted = rules_refuted || ARRAY(SELECT r FROM unnest($2::text[]) r WHERE r <> ALL (rules_refuted))";
        // Waits for other workers' batches, so the control connection must stay free to end a frozen one's.
        self.worker().await?.run(update, &[&proved.names(), &refuted.names()]).await?;
        Ok(())
    }

    pub async fn set_phase(&self, phase: Phase) -> Result<()> {
        let update = format!("UPDATE blockhaul_chain SET phase = '{}'", phase.name());
        self.control.lock().await.batch_execute(&update).await?;
        Ok(())
    }
}
