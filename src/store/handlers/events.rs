//! Reads derived tables back, for a handler.

use std::sync::Arc;

use deadpool_postgres::Transaction;

use crate::{
    chain::Blocks,
    dataset::derived::{DerivedColumn, DerivedTable},
    handler::Event,
    store::{Query, Result, SchemaName, number_at, quote, to_sql},
};

/// In one step, from all tables together. Bounds the memory, and how long a reorg waits for the step.
const MOST_EVENTS: usize = 50_000;

/// How far into `blocks` one step may go: at least one block.
pub(super) async fn affordable_end(
    transaction: &Transaction<'_>,
    schema: &SchemaName,
    tables: &[Arc<DerivedTable>],
    blocks: &Blocks,
) -> Result<u64> {
    let mut end = blocks.end;
    for table in tables.iter().filter(|_| blocks.end - blocks.start > 1) {
        let (relation, most) = (schema.qualify(&table.name), MOST_EVENTS / tables.len());
        let query = format!(
            "SELECT block_number FROM {relation} WHERE {} ORDER BY 1 OFFSET {most} LIMIT 1",
            within(&(blocks.start..end))
        );
        end = transaction.row_if_any(&query, &[]).await?.map_or(end, |row| number_at(&row, 0).max(blocks.start + 1));
    }
    Ok(end)
}

/// In chain order; the rows of one log in the order of the tables.
pub(super) async fn read(
    transaction: &Transaction<'_>,
    schema: &SchemaName,
    tables: &[Arc<DerivedTable>],
    blocks: &Blocks,
) -> Result<Vec<Event>> {
    let column = |DerivedColumn { name, sql_type, .. }: &DerivedColumn| match sql_type.as_str() {
        "jsonb" => format!("{}::text", quote(name)),
        numeric if numeric.starts_with("numeric") => {
            format!("{}::text{}", quote(name), if numeric.ends_with("[]") { "[]" } else { "" })
        }
        _ => quote(name),
    };
    let mut events = Vec::new();
    for table in tables {
        let (columns, name) =
            (table.columns.iter().map(column).collect::<Vec<_>>().join(", "), Arc::from(table.name.as_str()));
        let (relation, key) = (schema.qualify(&table.name), table.primary_key.join(", "));
        let rows = transaction
            .rows(&format!("SELECT {columns} FROM {relation} WHERE {} ORDER BY {key}", within(blocks)), &[])
            .await?;
        events.extend(rows.into_iter().map(|row| Event { table: Arc::clone(&name), row }));
    }
    if tables.len() > 1 {
        events.sort_by_cached_key(|event| (event.block_number(), event.log_index()));
    }
    Ok(events)
}

fn within(blocks: &Blocks) -> String {
    format!("block_number >= {} AND block_number < {}", to_sql(blocks.start), to_sql(blocks.end))
}
