//! What a backfill reads from the database: stored logs, and the children that factories have announced.

use alloy_primitives::{Address, hex};
use bytes::Bytes;
use futures::TryStreamExt;

use crate::{
    chain::{Blocks, LogFilter},
    dataset::{
        TABLES, copy,
        derived::{Children, Factory},
    },
    runtime::Reservation,
    store::{Result, Session, number_at, quote, to_sql},
};

impl Session {
    /// The rows of `logs` that the filters select, in binary COPY's form; or `None` if they are more than `most` bytes.
    pub async fn stored_logs(
        &self,
        blocks: &Blocks,
        filters: &[LogFilter],
        most: usize,
        reservation: &Reservation,
    ) -> Result<Option<Bytes>> {
        let logs = TABLES.iter().find(|table| table.name == "logs").expect("it is one of the tables");
        let columns = logs.columns.iter().map(|column| quote(column.name)).collect::<Vec<_>>().join(", ");
        let (start, end, wanted) =
            (to_sql(blocks.start), to_sql(blocks.end), filters.iter().map(condition).collect::<Vec<_>>());
        let query = format!(
            "COPY (SELECT {columns} FROM logs WHERE block_number >= {start} AND block_number < {end} AND ({})) TO STDOUT BINARY",
            if wanted.is_empty() { "false".into() } else { wanted.join(" OR ") }
        );
        let (client, mut rows) = (self.worker().await?, Vec::new());
        let mut stream = Box::pin(client.copy_out(&query).await?);
        while let Some(piece) = stream.try_next().await? {
            if rows.len() > most {
                // The server would send all the rest before it took another statement.
                drop(deadpool_postgres::Object::take(client));
                return Ok(None);
            }
            rows.extend_from_slice(&piece);
        }
        reservation.settle(rows.len());
        Ok(Some(Bytes::from(rows).slice(copy::HEADER.len()..))
            .map(|rows| rows.slice(..rows.len() - copy::TRAILER.len())))
    }

    /// Those that were announced below block `end`.
    pub async fn children(&self, Factory { parent, column }: &Factory, end: u64) -> Result<Children> {
        let (parent, column) = (self.schema.qualify(&parent.name), quote(column));
        let query = format!("SELECT {column}, block_number FROM {parent} WHERE block_number < $1");
        let (client, mut children) = (self.worker().await?, Children::new());
        let mut rows = Box::pin(client.query_raw(&query, [to_sql(end)]).await?);
        while let Some(row) = rows.try_next().await? {
            let (Ok(address), block) = (Address::try_from(row.get::<_, &[u8]>(0)), number_at(&row, 1)) else {
                continue;
            };
            children.entry(address).and_modify(|first| *first = block.min(*first)).or_insert(block);
        }
        Ok(children)
    }
}

fn condition(LogFilter { addresses, topics }: &LogFilter) -> String {
    fn among(column: &str, values: &[impl AsRef<[u8]>]) -> String {
        let literals = values.iter().map(|value| format!("E'\\\\x{}'", hex::encode(value)));
        format!("{column} IN ({})", literals.collect::<Vec<_>>().join(","))
    }
    match addresses.as_slice() {
        [] => among("topic0", topics),
        addresses => format!("{} AND {}", among("topic0", topics), among("address", addresses)),
    }
}
