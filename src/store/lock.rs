//! One writer per schema. The lock is an advisory one, so it goes when its holder's connection does.

use std::time::Duration;

use alloy_primitives::keccak256;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{Result, SchemaName, StoreError, connection::Database};

/// A server needs a moment to notice that a holder has died.
const GRACE: Duration = Duration::from_millis(500);
const WRITER: i32 = 0;
/// Shared by the writer's other connections, so that a successor can find and end them.
const WORKER: i32 = 1;

const HOLDERS: &str = "
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND database = datid AND datname = current_database()
      AND (classid::int8, objid::int8, objsubid) = ($1::int4, $2::int4, 2)";

/// Outlives sessions, so that a new one can tell a stranger from its own predecessor on a dead link.
pub struct WriterLock {
    pub(super) schema: SchemaName,
    key: i32,
    /// The server process that last held it for us: its id and start time.
    last_backend: Mutex<Option<(i32, String)>>,
}

impl WriterLock {
    pub fn new(schema: SchemaName) -> Self {
        let hash = keccak256(format!("blockhaul {}", schema.as_str()));
        let key = i32::from_be_bytes([hash[0] & 0x7f, hash[1], hash[2], hash[3]]);
        Self { schema, key, last_backend: Mutex::new(None) }
    }

    pub(super) async fn acquire(&self, control: &Client) -> Result<()> {
        let holder = format!("SELECT pid, backend_start::text, application_name, client_addr::text {HOLDERS}");
        let deadline = Instant::now() + GRACE;
        loop {
            let taken = control.query_one("SELECT pg_try_advisory_lock($1, $2)", &[&self.key, &WRITER]).await?;
            let Some(row) = control.query_opt(&holder, &[&self.key, &WRITER]).await? else { continue };
            let backend = (row.get(0), row.get::<_, Option<String>>(1).unwrap_or_default());
            if taken.get(0) {
                *self.last_backend.lock() = Some(backend);
                return Ok(());
            }
            if self.last_backend.lock().as_ref() == Some(&backend) {
                control.execute("SELECT pg_terminate_backend($1)", &[&backend.0]).await?;
            } else if Instant::now() > deadline {
                let name = row.get::<_, Option<String>>(2).unwrap_or_default();
                let from =
                    row.get::<_, Option<String>>(3).map(|address| format!(", from {address}")).unwrap_or_default();
                let holder = format!("{name} (server process {}{from})", backend.0);
                return Err(StoreError::Locked { schema: self.schema.clone(), holder });
            }
            sleep(Duration::from_millis(25)).await;
        }
    }

    /// Whether any process holds it. A replica does not know.
    pub(super) async fn is_held(&self, client: &Client) -> Result<bool> {
        Ok(client.query_opt(&format!("SELECT {HOLDERS}"), &[&self.key, &WRITER]).await?.is_some())
    }

    pub(super) fn mark_as_worker(&self) -> String {
        format!("SELECT pg_advisory_lock_shared({}, {WORKER})", self.key)
    }

    /// A killed process leaves its index builds running, and a frozen one its transactions open.
    pub(super) async fn end_workers(&self, control: &Client) -> Result<()> {
        // Another role's connections cannot be ended; the epoch keeps those from writing.
        let end = format!("SELECT pg_terminate_backend(pid) {HOLDERS} AND usename = session_user");
        while control.execute(&end, &[&self.key, &WORKER]).await? > 0 {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

/// Behind a transaction pooler, a second client either gets our server process or pushes us to another.
pub(super) async fn refuse_transaction_pooler(database: &Database, control: &Client) -> Result<()> {
    async fn backend(client: &Client, query: &str) -> Result<Option<String>> {
        Ok(client.simple_query(query).await?.into_iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        }))
    }
    let (ours, other) = tokio::try_join!(backend(control, "SELECT pg_backend_pid()"), database.connect())?;
    let theirs = backend(&other, "BEGIN; SELECT pg_backend_pid()").await?;
    let is_pooled = theirs == ours || backend(control, "SELECT pg_backend_pid()").await? != ours;
    other.batch_execute("ROLLBACK").await?;
    if is_pooled {
        return Err(StoreError::Unsuitable(
            "DATABASE_URL leads to a transaction pooler, which cannot hold the lock that keeps a second writer out. \
             Connect to PostgreSQL directly, or through a pooler in session mode."
                .into(),
        ));
    }
    Ok(())
}
