//! Streams one range of one table from `COPY` into an upload, a batch of rows at a time.

use std::{pin::pin, sync::Arc};

use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_postgres::Client;

use super::{
    Exporter, Halt, Result,
    destination::{Destination, Upload},
    part::Part,
    source::{self, Table},
};
use crate::{
    dataset::copy::{HEADER, TRAILER},
    runtime::cpu,
    store::{SchemaName, connection::Database},
};

/// A whole file that no reader can see yet.
pub(super) struct Written {
    pub(super) upload: Upload,
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

#[derive(Clone)]
pub(super) struct Transfers {
    pub(super) halt: Halt,
    database: Database,
    schema: SchemaName,
    destination: Arc<Destination>,
    idle: Arc<Mutex<Vec<Client>>>,
}

impl Transfers {
    pub(super) fn new(Exporter { database, schema, destination, .. }: &Exporter) -> Self {
        let (database, schema, destination) = (database.clone(), schema.clone(), Arc::clone(destination));
        Self { halt: Halt::default(), database, schema, destination, idle: Arc::default() }
    }

    /// Ends with `None` if the blocks have no rows, or after a halt.
    pub(super) fn start(&self, table: &Arc<Table>, part: &Part) -> JoinHandle<Result<Option<Written>>> {
        let (this, table, part) = (self.clone(), Arc::clone(table), part.clone());
        tokio::spawn(async move {
            let mut upload = this.destination.upload(&format!("{}/{}", table.name, part.name()));
            match this.halt.unless_requested(this.copy(table, &part, &mut upload)).await {
                Some(Ok((rows @ 1.., bytes))) => Ok(Some(Written { upload, rows, bytes })),
                other => {
                    upload.abandon().await;
                    other.transpose().map(|_| None)
                }
            }
        })
    }

    /// Returns how many rows and bytes were written.
    async fn copy(&self, table: Arc<Table>, part: &Part, upload: &mut Upload) -> Result<(u64, u64)> {
        let idle = self.idle.lock().pop();
        let client = match idle {
            Some(client) => client,
            None => source::connect(&self.database, &self.schema).await?,
        };
        let mut messages = pin!(client.copy_out(&table.copy_sql(&part.blocks)).await?);
        let (mut encoder, mut text, mut rows, mut bytes) = (part.format.encoder(&table)?, Vec::new(), 0, 0);
        // The server sends each row as one message.
        while let Some(message) = messages.try_next().await? {
            let row = if rows == 0 { message.strip_prefix(HEADER).unwrap_or(&message) } else { &message };
            if row == TRAILER {
                continue;
            }
            table.decode(row, &mut text, &mut *encoder)?;
            rows += 1;
            if encoder.is_full() {
                let encoded;
                (encoded, encoder) = cpu::run(move || (encoder.flush(), encoder)).await;
                bytes += upload.append(encoded?).await?;
            }
        }
        self.idle.lock().push(client);
        bytes += upload.append(cpu::run(move || encoder.finish()).await?).await?;
        Ok((rows, bytes))
    }
}
