//! The database's side: which tables there are, which of their blocks are fit to export, and what has changed.
//!
//! No transaction is held. A range is read between two checks that it is whole and has not been unwound, which needs
//! no snapshot across statements or across a Citus cluster's shards.

mod calendar;
mod catalog;
mod reach;
mod table;

pub(super) use calendar::Calendar;
use serde::{Deserialize, Serialize};
pub(super) use table::Table;
use tokio_postgres::{Client, Row};

use super::{ExportError, Result, manifest::Anchor};
use crate::{
    chain::{Blocks, Profile, RangeSet},
    inspect::view::View,
    store::{self, ChainState, Query, Reader, SchemaName, connection::Database, number_at, to_sql},
};

pub(super) struct Source {
    client: Client,
    view: View,
    chain: ChainState,
}

/// A row of `blockhaul_unwinds`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Unwind {
    id: i64,
    blocks: Blocks,
}

/// Tells one schema's life from another's, and says how far it has come.
pub(super) struct History {
    pub(super) profile: Profile,
    /// In microseconds since 1970.
    pub(super) schema_created: i64,
    pub(super) last_unwind: Option<Unwind>,
}

/// With the schema on its search path.
pub(super) async fn connect(database: &Database, schema: &SchemaName) -> Result<Client> {
    let client = Reader::client(database, schema).await?;
    // These decide the text of types that go as text.
    client.batch_execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'").await?;
    Ok(client)
}

impl Source {
    pub(super) async fn connect(database: &Database, schema: &SchemaName) -> Result<Self> {
        let viewing = async {
            let view = View::new(database, database.connect_reader().await?, schema.clone()).await?;
            Ok((view.inventory().await?, view))
        };
        let ((held, view), client) = tokio::try_join!(viewing, connect(database, schema))?;
        let held = held.ok_or_else(|| ExportError::Unsuitable(format!("nothing has been synced into {view}")))?;
        Ok(Self { client, view, chain: held.chain })
    }

    pub(super) async fn history(&self) -> Result<History> {
        let row = self.client.row(include_str!("sql/history.sql"), &[]).await?;
        let last_unwind = row.get::<_, Option<i64>>(0).map(|_| unwind_of(&row));
        Ok(History { profile: Profile::of(self.chain.id), schema_created: row.get(3), last_unwind })
    }

    /// The blocks that `table` has lost since `known`. `None` if there never was such an unwind, as in a restored backup.
    pub(super) async fn unwound_since(&self, known: Option<&Unwind>, table: &Table) -> Result<Option<RangeSet>> {
        let query = "SELECT id, lower(blocks), upper(blocks) FROM blockhaul_unwinds
                     WHERE id >= $1 AND NOT isempty(blocks) ORDER BY id";
        let rows = self.client.rows(query, &[&known.map_or(0, |unwind| unwind.id)]).await?;
        let mut unwinds = rows.iter().map(unwind_of);
        if known.is_some() && unwinds.next().as_ref() != known {
            return Ok(None);
        }
        let lost = |Unwind { blocks, .. }| if table.is_cumulative { blocks.start..u64::MAX } else { blocks };
        Ok(Some(unwinds.map(lost).collect()))
    }

    /// Whether `blocks` of `table` are still what they were at `history`.
    pub(super) async fn still_has(&self, history: &History, table: &Table, blocks: &Blocks) -> Result<bool> {
        let (reach, unwound, now) = tokio::try_join!(
            self.reach(table),
            self.unwound_since(history.last_unwind.as_ref(), table),
            self.history()
        )?;
        Ok(now.schema_created == history.schema_created
            && unwound.is_some_and(|unwound| unwound.count_within(blocks) == 0)
            && blocks.end <= reach.ready.end)
    }

    /// The hash of `block`, or where only some are kept, of the next one that has one.
    pub(super) async fn anchor_from(&self, mut block: u64) -> Result<Option<Anchor>> {
        if !self.chain.selection.has_blocks() {
            let query = "SELECT number FROM blockhaul_checkpoints WHERE number >= $1 ORDER BY number LIMIT 1";
            let Some(next) = self.client.row_if_any(query, &[&to_sql(block)]).await? else { return Ok(None) };
            block = number_at(&next, 0);
        }
        let head = store::stored_head(&self.client, self.view.schema(), block).await?;
        Ok(head.map(|head| Anchor { block, hash: head.hash.to_string() }))
    }
}

fn unwind_of(row: &Row) -> Unwind {
    Unwind { id: row.get(0), blocks: number_at(row, 1)..number_at(row, 2) }
}
