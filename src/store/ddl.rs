//! Changes tables without making readers queue behind a lock that is not to be had.

use std::time::Duration;

use tokio_postgres::{Client, error::SqlState};

use super::{Query, Result, Session, StoreError};
use crate::runtime::{Backoff, Throttled};

const BETWEEN_ATTEMPTS: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(2) };
const BRIEFLY: &str = "50ms";
/// Autovacuum gives way only to a statement that has waited for `deadlock_timeout`, by default a second.
const OUTLASTING_AUTOVACUUM: &str = "1500ms";

impl Session {
    /// Runs the statements as one transaction, however long their locks take to come free.
    pub(super) async fn alter(&self, statements: &str) -> Result<()> {
        self.alter_under("", statements).await
    }

    /// As [`Self::alter`], after statements that change `settings` for the transaction.
    pub(super) async fn alter_under(&self, settings: &str, statements: &str) -> Result<()> {
        let client = self.worker().await?;
        let warning = Throttled::default();
        let mut timeout = BRIEFLY;
        for attempts in 1.. {
            if self.attempt(&client, timeout, settings, statements).await? {
                break;
            }
            let holders = client.rows(include_str!("sql/lock_holders.sql"), &[&self.schema.as_str()]).await?;
            // What holds a lock on a Citus worker does not show here.
            let is_vacuuming = self.placement.is_distributed() || holders.iter().any(|holder| holder.get(1));
            timeout = if is_vacuuming && attempts % 4 == 0 { OUTLASTING_AUTOVACUUM } else { BRIEFLY };
            if attempts > 6 && warning.is_due() {
                let processes: Vec<i32> = holders.iter().map(|holder| holder.get(0)).collect();
                tracing::warn!(
                    "waiting for a lock on the tables, which are in use by the server processes {processes:?}"
                );
            }
            BETWEEN_ATTEMPTS.wait(attempts).await;
        }
        Ok(())
    }

    /// As [`Self::alter`], but tells whether the locks were free instead of waiting for them.
    pub(super) async fn try_alter(&self, statements: &str) -> Result<bool> {
        self.attempt(&*self.worker().await?, BRIEFLY, "", statements).await
    }

    async fn attempt(&self, client: &Client, timeout: &str, settings: &str, statements: &str) -> Result<bool> {
        let is_contention = |error: &StoreError| {
            error.has_code(&SqlState::LOCK_NOT_AVAILABLE) || error.has_code(&SqlState::T_R_DEADLOCK_DETECTED)
        };
        let (forwarding, script) = (self.placement.forwarding_sql(), self.placement.script(statements));
        let sql = format!("SET LOCAL lock_timeout = '{timeout}'; {settings} {forwarding} {script}");
        let is_done = match client.batch_execute(&sql).await.map_err(StoreError::from) {
            Err(error) if is_contention(&error) => false,
            outcome => outcome.map(|()| true)?,
        };
        // The next statement needs this one's shards; or an interrupted commit may be what holds the locks.
        self.placement.finish_commits(client).await?;
        Ok(is_done)
    }
}
