//! A writer's control connection and its lock, before anything is written.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Mutex, watch};
use tokio_postgres::Client;

use super::{
    Hooks, IndexDdl, IndexPlan, Inventory, Query, Result, SchemaName, Session, Start, StoreError, WriterLock,
    chain_state,
    citus::Citus,
    connection::Database,
    crew::{self, Lease, Plan},
    derived, ledger, lock, migrations, partitions,
    session::configure,
};
use crate::{
    chain::{Head, RangeSet},
    dataset::{Selection, TABLES},
};

const OLDEST_SERVER: i32 = 14_0000;

pub struct Claim {
    pub(super) database: Database,
    pub(super) lock: Arc<WriterLock>,
    pub(super) control: Arc<Mutex<Client>>,
    /// The server process behind `control`.
    pub(super) backend: i32,
    pub(super) closed: watch::Receiver<()>,
    pub(super) lease: Option<Lease>,
    pub(super) citus: Citus,
    pub(super) round_trip: Duration,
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
        self.lock.end_all_connections(control).await?;
        self.citus.placement(control, &self.lock.schema).await?.finish_commits(control).await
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
        let ((control, connection), other) = tokio::try_join!(database.connect_watched(), database.connect())?;
        let (open, closed) = watch::channel(());
        tokio::spawn(async move {
            let _ended = connection.await;
            drop(open);
        });
        lock::refuse_transaction_pooler(&control, &other).await?;
        let began = Instant::now();
        other.batch_execute("ROLLBACK").await?;
        let round_trip = began.elapsed();
        drop(other);
        let server = async {
            Ok(control.row("SELECT current_setting('server_version_num')::int, pg_backend_pid()", &[]).await?)
        };
        let configuring = async { Ok(configure(&control, &lock.schema).await?) };
        let ((), server, citus) = tokio::try_join!(biased; configuring, server, Citus::find(&control))?;
        if server.get::<_, i32>(0) < OLDEST_SERVER {
            return Err(StoreError::Unsuitable("blockhaul needs PostgreSQL 14 or later".into()));
        }
        let (control, backend) = (Arc::new(Mutex::new(control)), server.get(1));
        Ok(Self {
            database: database.clone(),
            lock: Arc::clone(lock),
            control,
            backend,
            closed,
            lease: None,
            citus,
            round_trip,
        })
    }

    /// `None` for a schema that is empty or does not exist.
    pub async fn inventory(&self) -> Result<Option<Inventory>> {
        migrations::inventory(&*self.control.lock().await, &self.lock.schema).await
    }

    /// The id of the chain that another schema holds, if it is one that this role may read.
    pub async fn chain_in(&self, other: &SchemaName) -> Result<Option<u64>> {
        match migrations::inventory(&*self.control.lock().await, other).await {
            Err(error) if error.is_passing() => Err(error),
            held => Ok(held.ok().flatten().map(|held| held.chain.id)),
        }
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
        partitions::hooks_on(self.citus, &*self.control.lock().await, &self.lock.schema, derived).await
    }

    pub async fn index_plan(&self, ddl: &IndexDdl) -> Result<IndexPlan> {
        IndexPlan::read(&mut *self.control.lock().await, &self.lock.schema, ddl).await
    }

    /// Creates or upgrades the schema, and returns the version it had.
    pub async fn migrate(&self) -> Result<i32> {
        migrations::migrate(self.citus, &mut *self.control.lock().await, &self.lock.schema).await
    }

    /// Fails rather than take along anything of the operator's that depends on them.
    pub async fn drop_tables(&self) -> Result<()> {
        let own =
            "SELECT string_agg(c.oid::regclass::text, ', ') FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE nspname = $1 AND relkind IN ('r', 'p') AND relname ~ $2";
        let pattern = format!("^(({})(_[0-9]+)?|blockhaul_.*)$", TABLES.map(|table| table.name).join("|"));
        let tables: String = self.control.lock().await.row(own, &[&self.lock.schema.as_str(), &pattern]).await?.get(0);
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
        Session::begin_with(self, epoch, connections).await
    }

    /// For a worker that was admitted to the crew with this plan.
    pub async fn into_member(self, plan: &Plan, connections: usize) -> Result<Session> {
        let mut session = Session::begin_with(self, plan.epoch, connections).await?;
        session.is_in_crew = true.into();
        Ok(session)
    }
}
