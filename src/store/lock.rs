//! One writer per schema, or one crew of workers. The lock is an advisory one, so it goes when its holder's connection does.

use std::time::Duration;

use alloy_primitives::keccak256;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{Query, Result, SchemaName, StoreError};

/// A server needs a moment to notice that a holder has died.
const GRACE: Duration = Duration::from_millis(500);
/// And it does not look while the holder's last statement runs.
const GRACE_WHILE_BUSY: Duration = Duration::from_secs(5);
const WRITER: i32 = 0;
/// Shared by every writer's pooled connections, so that a successor can find and end them.
const POOLED: i32 = 1;

const HOLDERS: &str = "
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND database = datid AND datname = current_database()
      AND (classid::int8, objid::int8, objsubid) = ($1::int4, $2::int4, 2)";

/// Outlives sessions, so that a new one can tell a stranger from its own predecessor on a dead link.
pub struct WriterLock {
    pub(super) schema: SchemaName,
    pub(super) key: i32,
    /// The server process that last held it for us: its id and start time.
    last_backend: Mutex<Option<(i32, String)>>,
}

pub(super) struct Holder {
    backend: (i32, String),
    is_busy: bool,
    pub(super) description: String,
}

impl WriterLock {
    pub fn new(schema: SchemaName) -> Self {
        let hash = keccak256(format!("blockhaul {}", schema.as_str()));
        let key = i32::from_be_bytes([hash[0] & 0x7f, hash[1], hash[2], hash[3]]);
        Self { schema, key, last_backend: Mutex::new(None) }
    }

    pub(super) async fn acquire(&self, control: &Client) -> Result<()> {
        let began = Instant::now();
        loop {
            let (is_taken, holder) = tokio::try_join!(biased; self.try_acquire(control), self.holder(control))?;
            let Some(Holder { backend, is_busy, description }) = holder else { continue };
            if is_taken {
                *self.last_backend.lock() = Some(backend);
                return Ok(());
            }
            if self.last_backend.lock().as_ref() == Some(&backend) {
                control.run("SELECT pg_terminate_backend($1)", &[&backend.0]).await?;
            } else if began.elapsed() > if is_busy { GRACE_WHILE_BUSY } else { GRACE } {
                return Err(StoreError::Locked { schema: self.schema.clone(), holder: description });
            }
            sleep(Duration::from_millis(25)).await;
        }
    }

    pub(super) async fn try_acquire(&self, control: &Client) -> Result<bool> {
        self.call(control, "pg_try_advisory_lock").await
    }

    pub(super) async fn try_share(&self, control: &Client) -> Result<bool> {
        self.call(control, "pg_try_advisory_lock_shared").await
    }

    pub(super) async fn unshare(&self, control: &Client) -> Result<()> {
        self.call(control, "pg_advisory_unlock_shared").await.map(drop)
    }

    /// From whole to shared, with no moment in which it is free.
    pub(super) async fn downgrade(&self, control: &Client) -> Result<()> {
        self.try_share(control).await?;
        self.call(control, "pg_advisory_unlock").await.map(drop)
    }

    async fn call(&self, control: &Client, function: &str) -> Result<bool> {
        Ok(control.row(&format!("SELECT {function}($1, $2)"), &[&self.key, &WRITER]).await?.get(0))
    }

    /// Any one of them, where workers share the lock. A replica knows of none.
    pub(super) async fn holder(&self, client: &Client) -> Result<Option<Holder>> {
        let query = format!(
            "SELECT pid, backend_start::text, application_name, client_addr::text, state = 'active' {HOLDERS} LIMIT 1"
        );
        Ok(client.row_if_any(&query, &[&self.key, &WRITER]).await?.map(|row| {
            let (process, text) = (row.get(0), |column: usize| row.get::<_, Option<String>>(column));
            let from = text(3).map(|address| format!(", from {address}")).unwrap_or_default();
            Holder {
                is_busy: row.get::<_, Option<bool>>(4).unwrap_or_default(),
                backend: (process, text(1).unwrap_or_default()),
                description: format!("{} (server process {process}{from})", text(2).unwrap_or_default()),
            }
        }))
    }

    pub(super) async fn is_held(&self, client: &Client) -> Result<bool> {
        Ok(self.holder(client).await?.is_some())
    }

    /// Marks a pooled connection as belonging to the `control` one, and fails if that has lost the lock. So once a
    /// writer has been evicted, it has no way back in.
    pub(super) fn enlist_sql(&self, control: i32) -> String {
        let (key, holders) =
            (self.key, HOLDERS.replace("$1", &self.key.to_string()).replace("$2", &WRITER.to_string()));
        format!(
            "SELECT pg_advisory_lock_shared({key}, {POOLED}), pg_advisory_lock_shared({key}, {});
             SELECT pg_terminate_backend(pg_backend_pid()) WHERE NOT EXISTS (SELECT {holders} AND pid = {control})",
            pool_mark(control)
        )
    }

    /// A killed process leaves its index builds running, and a frozen one its transactions open.
    pub(super) async fn end_all_connections(&self, control: &Client) -> Result<()> {
        self.end_holders(control, POOLED, "true").await
    }

    pub(super) async fn end_pool_of(&self, control: &Client, owner: i32) -> Result<()> {
        self.end_holders(control, pool_mark(owner), "true").await
    }

    /// Ends another worker's control connection, and then its pool.
    pub(super) async fn evict(&self, control: &Client, worker: i32) -> Result<()> {
        self.end_holders(control, WRITER, &format!("pid = {worker}")).await?;
        self.end_pool_of(control, worker).await
    }

    async fn end_holders(&self, control: &Client, mark: i32, condition: &str) -> Result<()> {
        // Another role's connections cannot be ended; the epoch and the ledger keep those from doing harm.
        let end = format!("SELECT pg_terminate_backend(pid) {HOLDERS} AND usename = session_user AND {condition}");
        while control.run(&end, &[&self.key, &mark]).await? > 0 {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

fn pool_mark(control: i32) -> i32 {
    control.saturating_add(POOLED + 1)
}

/// Behind a transaction pooler, a second client either gets our server process or pushes us to another. Leaves
/// that one in a transaction.
pub(super) async fn refuse_transaction_pooler(control: &Client, other: &Client) -> Result<()> {
    async fn backend(client: &Client, query: &str) -> Result<Option<String>> {
        Ok(client.simple_query(query).await?.into_iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        }))
    }
    let ours = backend(control, "SELECT pg_backend_pid()").await?;
    let theirs = backend(other, "BEGIN; SELECT pg_backend_pid()").await?;
    let is_pooled = theirs == ours || backend(control, "SELECT pg_backend_pid()").await? != ours;
    if is_pooled {
        return Err(StoreError::Unsuitable(
            "DATABASE_URL leads to a transaction pooler, which cannot hold the lock that keeps a second writer out. \
             Connect to PostgreSQL directly, or through a pooler in session mode."
                .into(),
        ));
    }
    Ok(())
}
