//! A writer's hold on one schema. It lasts as long as the connection that holds the lock; after any failure of the
//! database a new session starts over from what is stored.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, Pool, PoolError, Runtime};
use futures::future::BoxFuture;
use tokio::{
    sync::{Mutex, RwLock, Semaphore, watch},
    task::JoinHandle,
};
use tokio_postgres::{Client, Config};

use super::{Claim, Placement, Query, Result, SchemaName, StoreError, WriterLock, connection::Database, crew::Lease};
use crate::{
    handler::Routine,
    observe::{Metrics, Work},
};

/// A batch takes eight round trips, which from here on leave its connection idle for much of the time.
const DISTANT: Duration = Duration::from_millis(5);

pub struct Session {
    pub(super) schema: SchemaName,
    pub(super) placement: Placement,
    pub(super) lock: Arc<WriterLock>,
    /// Holds the lock. Whatever declares work finished goes through it, since it cannot outlive a crash that lost some.
    pub(super) control: Arc<Mutex<Client>>,
    backend: i32,
    _lease: Option<Lease>,
    closed: watch::Receiver<()>,
    pool: Pool,
    /// Limits the statements that each keep one of the server's cores busy.
    pub(super) builds: Semaphore,
    pub(super) adding_constraint: Mutex<()>,
    pub(super) connections: usize,
    is_distant: bool,
    pub(super) is_in_crew: AtomicBool,
    epoch: AtomicI64,
    pub(super) metrics: Metrics,
    /// Writers share it and an unwind takes it whole. PostgreSQL would let overlapping writers starve the unwind.
    pub(super) turnstile: RwLock<()>,
    /// The handlers that an unwind can call.
    pub(super) routines: Vec<Routine>,
}

impl Session {
    pub(super) async fn begin_with(claim: Claim, epoch: i64, connections: usize) -> Result<Self> {
        let placement = claim.citus.placement(&*claim.control.lock().await, &claim.lock.schema).await?;
        placement.finish_commits(&*claim.control.lock().await).await?;
        let timeout = Some(claim.database.connect_timeout());
        let connector = Connector { database: claim.database, lock: Arc::clone(&claim.lock), control: claim.backend };
        let manager = Manager::from_connect(Config::new(), connector, ManagerConfig::default());
        let pool =
            Pool::builder(manager).max_size(2 * connections + 1).create_timeout(timeout).runtime(Runtime::Tokio1);
        Ok(Self {
            schema: claim.lock.schema.clone(),
            placement,
            lock: claim.lock,
            control: claim.control,
            backend: claim.backend,
            _lease: claim.lease,
            closed: claim.closed,
            pool: pool.build().expect("the timeout has its runtime"),
            builds: Semaphore::new(connections),
            adding_constraint: Mutex::new(()),
            connections,
            is_in_crew: false.into(),
            is_distant: claim.round_trip >= DISTANT,
            epoch: epoch.into(),
            metrics: Metrics::default(),
            turnstile: RwLock::new(()),
            routines: Vec::new(),
        })
    }

    pub fn reporting_to(self, metrics: &Metrics) -> Self {
        [Work::Copy, Work::Index].into_iter().for_each(|work| metrics.set_slots(work, self.connections));
        Self { metrics: metrics.clone(), ..self }
    }

    pub fn with_handlers(self, routines: Vec<Routine>) -> Self {
        Self { routines, ..self }
    }

    pub fn schema(&self) -> &SchemaName {
        &self.schema
    }

    pub fn writers(&self) -> usize {
        self.connections
    }

    /// For batches that wait for no other. Those to a distant server borrow the index builds' connections.
    pub fn bulk_writers(&self) -> usize {
        if self.is_distant { 2 * self.connections } else { self.connections }
    }

    /// Whether one more index build would have to wait its turn.
    pub fn are_builds_busy(&self) -> bool {
        self.builds.available_permits() == 0
    }

    /// Resolves when the lock is gone, and with it the right to write.
    pub async fn lost(&self) -> StoreError {
        let _closed = self.closed.clone().changed().await;
        StoreError::ConnectionLost
    }

    /// Ends the statements still running, which a closed socket alone would not.
    pub async fn close(&self) {
        self.pool.close();
        let _already_gone = self.lock.end_pool_of(&*self.control.lock().await, self.backend).await;
    }

    pub(super) async fn worker(&self) -> Result<Object> {
        self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => StoreError::Postgres(error),
            _ => StoreError::ConnectionLost,
        })
    }

    /// Moves with each unwind, so what was read under one may be stale under the next.
    pub fn epoch(&self) -> i64 {
        self.epoch.load(Relaxed)
    }

    pub(super) fn set_epoch(&self, epoch: i64) {
        self.epoch.store(epoch, Relaxed);
    }
}

pub(super) async fn configure(client: &Client, schema: &SchemaName) -> std::result::Result<(), tokio_postgres::Error> {
    // Ahead of the rest, which a very short timeout could cut off.
    let (unlimited, schema) = (client.batch_execute("SET statement_timeout = 0"), schema.as_str());
    let settings = async { client.rows(include_str!("sql/session_settings.sql"), &[&schema]).await };
    futures::future::try_join(unlimited, settings).await.map(drop)
}

struct Connector {
    database: Database,
    lock: Arc<WriterLock>,
    control: i32,
}

impl Connect for Connector {
    fn connect(
        &self,
        _: &Config,
    ) -> BoxFuture<'_, std::result::Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            let (client, connection) = self.database.try_connect().await?;
            let mark = self.lock.enlist_sql(self.control);
            tokio::try_join!(configure(&client, &self.lock.schema), client.batch_execute(&mark))?;
            Ok((client, connection))
        })
    }
}
