//! A writer's hold on one schema. It lasts as long as the connection that holds the lock; after any failure of the
//! database a new session starts over from what is stored.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, Pool, PoolError, Runtime};
use futures::future::BoxFuture;
use tokio::{
    sync::{Mutex, RwLock, Semaphore, watch},
    task::JoinHandle,
};
use tokio_postgres::{Client, Config, types::Type};

use super::{
    Hooks, IndexDdl, IndexPlan, Inventory, Placement, Result, SchemaName, Start, StoreError, WriterLock, chain_state,
    connection::Database,
    crew::{self, Lease, Plan},
    derived, ledger, lock, migrations, partitions,
};

use crate::{
    chain::{Head, RangeSet},
    dataset::{Selection, TABLES},
    handler::Routine,
    observe::{Metrics, Work},
};

const OLDEST_SERVER: i32 = 14_0000;

/// The lock, with nothing written yet.
pub struct Claim {
    database: Database,
    pub(super) lock: Arc<WriterLock>,
    pub(super) control: Arc<Mutex<Client>>,
    /// The server process behind `control`.
    pub(super) backend: i32,
    closed: watch::Receiver<()>,
    lease: Option<Lease>,
}

impl Claim {
    pub async fn take(database: &Database, lock: &Arc<WriterLock>) -> Result<Self> {
        let claim = Self::connect(database, lock).await?;
        let control = claim.control.lock().await;
        lock.acquire(&control).await?;
        claim.clear_up(&control).await?;
        drop(control);
        Ok(claim)
    }

    /// After whoever had the lock before.
    pub(super) async fn clear_up(&self, control: &Client) -> Result<()> {
        let (ending, placing) = (self.lock.end_all_connections(control), Placement::of(control, &self.lock.schema));
        tokio::try_join!(ending, placing)?.1.finish_commits(control).await
    }

    /// For a worker, which has no lock until it is admitted, and loses it after a silence as long as `lease`.
    pub async fn leased(database: &Database, lock: &Arc<WriterLock>, lease: Duration) -> Result<Self> {
        let claim = Self::connect(database, lock).await?;
        Ok(Self { lease: Some(Lease::start(&claim.control, lease).await?), ..claim })
    }

    async fn connect(database: &Database, lock: &Arc<WriterLock>) -> Result<Self> {
        if let Some(server) = database.embedded_server() {
            server.ensure_running().await?;
        }
        let (control, connection) = database.connect_watched().await?;
        let (open, closed) = watch::channel(());
        tokio::spawn(async move {
            let _ended = connection.await;
            drop(open);
        });
        lock::refuse_transaction_pooler(database, &control).await?;
        let server =
            control.query_typed_one("SELECT current_setting('server_version_num')::int, pg_backend_pid()", &[]).await?;
        if server.get::<_, i32>(0) < OLDEST_SERVER {
            return Err(StoreError::Unsuitable("blockhaul needs PostgreSQL 14 or later".into()));
        }
        configure(&control, &lock.schema).await?;
        let (control, backend) = (Arc::new(Mutex::new(control)), server.get(1));
        Ok(Self { database: database.clone(), lock: Arc::clone(lock), control, backend, closed, lease: None })
    }

    /// `None` for a schema that is empty or does not exist.
    pub async fn inventory(&self) -> Result<Option<Inventory>> {
        migrations::inventory(&*self.control.lock().await, &self.lock.schema).await
    }

    /// Only where there is an inventory.
    pub async fn genesis(&self) -> Result<Option<Head>> {
        ledger::stored_head(&*self.control.lock().await, &self.lock.schema, 0).await
    }

    /// The blocks that a derived table has.
    pub async fn loaded(&self, table: &str) -> Result<RangeSet> {
        derived::loaded(&*self.control.lock().await, &self.lock.schema, table).await
    }

    pub async fn hooks(&self, derived: &[&str]) -> Result<Hooks> {
        partitions::hooks(&*self.control.lock().await, &self.lock.schema, derived).await
    }

    pub async fn index_plan(&self, ddl: &IndexDdl) -> Result<IndexPlan> {
        IndexPlan::read(&mut *self.control.lock().await, &self.lock.schema, ddl).await
    }

    /// Creates or upgrades the schema, and returns the version it had.
    pub async fn migrate(&self) -> Result<i32> {
        migrations::migrate(&mut *self.control.lock().await, &self.lock.schema).await
    }

    /// Fails rather than take along anything of the operator's that depends on them.
    pub async fn drop_tables(&self) -> Result<()> {
        let own =
            "SELECT string_agg(c.oid::regclass::text, ', ') FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE nspname = $1 AND relkind IN ('r', 'p') AND relname ~ $2";
        let pattern = format!("^(({})(_[0-9]+)?|blockhaul_.*)$", TABLES.map(|table| table.name).join("|"));
        let tables: String =
            self.control.lock().await.query_one(own, &[&self.lock.schema.as_str(), &pattern]).await?.get(0);
        Ok(self.control.lock().await.batch_execute(&format!("DROP TABLE {tables}")).await?)
    }

    /// Records the chain, and shuts out whatever remains of an earlier writer. `connections` is how many statements
    /// of each kind, COPY and index build, may run at once.
    pub async fn into_session(
        self,
        chain_id: u64,
        selection: Selection,
        start: Start,
        connections: usize,
    ) -> Result<Session> {
        self.migrate().await?;
        let control = self.control.lock().await;
        let epoch = chain_state::take_over(&control, chain_id, selection, start).await?;
        control
            .batch_execute(&format!("DELETE FROM blockhaul_heartbeat; {}", crew::drop_tables_sql(&self.lock.schema)))
            .await?;
        drop(control);
        self.session(epoch, connections).await
    }

    /// For a worker that was admitted to the crew with this plan.
    pub async fn into_member(self, plan: &Plan, connections: usize) -> Result<Session> {
        self.session(plan.epoch, connections).await
    }

    async fn session(self, epoch: i64, connections: usize) -> Result<Session> {
        let placement = Placement::of(&*self.control.lock().await, &self.lock.schema).await?;
        placement.finish_commits(&*self.control.lock().await).await?;
        let timeout = Some(self.database.connect_timeout());
        let connector = Connector { database: self.database, lock: Arc::clone(&self.lock), control: self.backend };
        let manager = Manager::from_connect(Config::new(), connector, ManagerConfig::default());
        let pool =
            Pool::builder(manager).max_size(2 * connections + 1).create_timeout(timeout).runtime(Runtime::Tokio1);
        Ok(Session {
            schema: self.lock.schema.clone(),
            placement,
            lock: self.lock,
            control: self.control,
            backend: self.backend,
            _lease: self.lease,
            closed: self.closed,
            pool: pool.build().expect("the timeout has its runtime"),
            builds: Semaphore::new(connections),
            adding_constraint: Mutex::new(()),
            connections,
            epoch: epoch.into(),
            metrics: Metrics::default(),
            turnstile: RwLock::new(()),
            routines: Vec::new(),
        })
    }
}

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
    epoch: AtomicI64,
    pub(super) metrics: Metrics,
    /// Writers share it and an unwind takes it whole. PostgreSQL would let overlapping writers starve the unwind.
    pub(super) turnstile: RwLock<()>,
    /// The handlers that an unwind can call.
    pub(super) routines: Vec<Routine>,
}

impl Session {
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

async fn configure(client: &Client, schema: &SchemaName) -> std::result::Result<(), tokio_postgres::Error> {
    // Ahead of the rest, which a very short timeout could cut off.
    let (unlimited, schema) = (client.batch_execute("SET statement_timeout = 0"), schema.as_str());
    let settings =
        async { client.query_typed(include_str!("sql/session_settings.sql"), &[(&schema, Type::TEXT)]).await };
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
