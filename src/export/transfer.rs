//! Streams one range of one table from `COPY` into an upload, a batch of rows at a time.

use std::{pin::Pin, sync::Arc};

use futures::{FutureExt, TryStreamExt, future::maybe_done};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::{JoinHandle, coop::unconstrained},
};
use tokio_postgres::{Client, CopyOutStream};

use super::{
    Exporter, Halt, Result,
    destination::{Destination, Upload},
    format::{Batch, Encoder},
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
    /// Kept for as long as the upload takes memory and bandwidth.
    pub(super) writer: Option<OwnedSemaphorePermit>,
}

#[derive(Clone)]
pub(super) struct Transfers {
    pub(super) halt: Halt,
    database: Database,
    schema: SchemaName,
    destination: Arc<Destination>,
    writers: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Client>>>,
}

impl Transfers {
    pub(super) fn new(Exporter { job, database, schema, destination }: &Exporter) -> Self {
        let (database, schema, destination) = (database.clone(), schema.clone(), Arc::clone(destination));
        Self {
            halt: Halt::default(),
            database,
            schema,
            destination,
            writers: Semaphore::new(job.writers).into(),
            idle: Arc::default(),
        }
    }

    /// Ends with `None` if the blocks have no rows, or after a halt.
    pub(super) fn start(&self, table: &Arc<Table>, part: &Part) -> JoinHandle<Result<Option<Written>>> {
        let (this, table, part) = (self.clone(), Arc::clone(table), part.clone());
        // Takes its place in the queue now, since tasks start in any order.
        let mut turn = Box::pin(maybe_done(unconstrained(Arc::clone(&self.writers).acquire_owned())));
        turn.as_mut().now_or_never();
        tokio::spawn(async move {
            this.halt.unless_requested(turn.as_mut()).await;
            let mut upload = this.destination.upload(&format!("{}/{}", table.name, part.name()));
            let copied = this.halt.unless_requested(this.copy(table, &part, &mut upload)).await;
            let writer = turn.as_mut().take_output().and_then(std::result::Result::ok).filter(|_| upload.is_buffered());
            match copied {
                Some(Ok((rows @ 1.., bytes))) => Ok(Some(Written { upload, rows, bytes, writer })),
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
        let rows = Box::pin(client.copy_out(&table.copy_sql(&part.blocks)).await?);
        let mut reading = Reading { encoder: part.format.encoder(&table)?, table, rows, count: 0, has_ended: false };
        let (mut batch, mut bytes) = (reading.next_batch().await?, 0);
        let mut write = async |batch: Batch| upload.append(cpu::run(batch).await?).await;
        while !reading.has_ended {
            // A write is seen to its end, or its file could outlive being abandoned.
            let (written, next) = tokio::join!(biased; write(batch), reading.next_batch());
            (bytes, batch) = (bytes + written?, next?);
        }
        self.idle.lock().push(client);
        Ok(if reading.count == 0 { (0, 0) } else { (reading.count, bytes + write(batch).await?) })
    }
}

struct Reading {
    table: Arc<Table>,
    /// The server sends each row as one message.
    rows: Pin<Box<CopyOutStream>>,
    encoder: Box<dyn Encoder>,
    count: u64,
    has_ended: bool,
}

impl Reading {
    async fn next_batch(&mut self) -> Result<Batch> {
        let mut text = Vec::new();
        while !self.encoder.is_full() {
            let Some(message) = self.rows.try_next().await? else {
                self.has_ended = true;
                break;
            };
            let row = if self.count == 0 { message.strip_prefix(HEADER).unwrap_or(&message) } else { &message };
            if row != TRAILER {
                self.encoder.add(&self.table, row, &mut text)?;
                self.count += 1;
            }
        }
        Ok(self.encoder.take_batch(self.has_ended))
    }
}
