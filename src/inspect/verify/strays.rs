//! Rows of event tables, and of handlers' own tables, that have outlived their blocks.

use serde::Serialize;
use tokio_postgres::Client;

use crate::store::{self, Placement, Query, Result, SchemaName, to_sql};

#[derive(PartialEq, Serialize)]
pub struct Stray {
    /// The lowest such block.
    pub block: u64,
    pub detail: String,
}

/// A running sync causes none.
pub async fn strays(client: &Client, schema: &SchemaName) -> Result<Vec<Stray>> {
    let placement = Placement::of(client, schema).await?;
    loop {
        let watch = placement.watch(client, schema).await?;
        let mut strays = in_snapshot(client, schema).await?;
        if placement.is_distributed() && !strays.is_empty() {
            // The snapshot covers the bookkeeping alone. Rows that were merely newer are on record by now.
            let still = in_snapshot(client, schema).await?;
            strays.retain(|stray| still.contains(stray));
        }
        if strays.is_empty() || !watch.has_seen_unwind(client, &(0..u64::MAX)).await? {
            return Ok(strays);
        }
    }
}

async fn in_snapshot(client: &Client, schema: &SchemaName) -> Result<Vec<Stray>> {
    client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    let mut strays = Vec::new();
    for table in
        store::table_states(client, schema).await?.iter().filter(|table| table.is_configured && table.is_indexed)
    {
        let query = format!(
            "SELECT min(block_number) FROM {} WHERE block_number >= $1 AND block_number < $2",
            schema.qualify(&table.name)
        );
        for outside in table.loaded.missing(&(0..u64::MAX)) {
            if let Some(block) =
                client.row(&query, &[&to_sql(outside.start), &to_sql(outside.end)]).await?.get::<_, Option<i64>>(0)
            {
                let detail = format!(
                    "{} has rows of it, which no sync stored; drop the table, and a sync loads it anew",
                    table.name
                );
                strays.push(Stray { block: block.unsigned_abs(), detail });
                break;
            }
        }
    }
    let tip = store::inventory(client, schema).await?.and_then(|held| held.ledger.tip()).map(|(tip, _)| tip);
    for handler in store::handler_states(client, schema).await? {
        let (first, advice) = match handler.owes_unwind {
            false => (handler.next_block, format!("mend its unwind, and run `sync --replay {}`", handler.name)),
            // One that is in use will derive the blocks again that are still there.
            true => (
                handler.next_block.max(tip.filter(|_| handler.is_configured).map_or(0, |tip| tip + 1)),
                format!("a sync that has the handler {} removes them", handler.name),
            ),
        };
        let ahead = store::leftover_rows(client, schema, &handler.tables, first).await?;
        if let Some(block) = handler.leftover_from.filter(|&block| block < handler.next_block) {
            strays.push(Stray {
                block,
                detail: format!("handler {} kept rows of it when it was replaced; {advice}", handler.name),
            });
        }
        strays.extend(ahead.into_iter().map(|(table, block)| Stray {
            block,
            detail: format!("{table} has rows of it, beyond its handler; {advice}"),
        }));
    }
    client.batch_execute("COMMIT").await?;
    Ok(strays)
}
