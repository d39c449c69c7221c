//! The second phase of a commit.
//!
//! The coordinator commits first, so for a moment the ledger lists rows that no worker shows. If a server fails in that
//! moment, the commit still counts as a success, and the rows stay hidden until Citus recovers the prepared transaction.
//! Whoever reads or deletes rows on the ledger's word must therefore wait in between.

use std::time::{Duration, Instant};

use tokio_postgres::{Client, error::SqlState};

use super::{Placement, WORKERS, ask};
use crate::{
    runtime::{Backoff, Throttled},
    store::Result,
};

const BETWEEN_LOOKS: Backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(1) };
/// A commit that nothing has interrupted takes far less.
const UNUSUAL: Duration = Duration::from_secs(3);

impl Placement {
    /// Returns once the workers show all that the coordinator had committed at the call. Writes nothing.
    pub async fn wait_for_commits(&self, client: &Client) -> Result<()> {
        self.outlast_prepared(client, false).await
    }

    /// As [`Self::wait_for_commits`], but finishes interrupted ones if the role may. Not within a transaction.
    pub(in crate::store) async fn finish_commits(&self, client: &Client) -> Result<()> {
        self.outlast_prepared(client, true).await
    }

    /// Those that are prepared later do not count, so a busy writer cannot make this wait for ever.
    async fn outlast_prepared(&self, client: &Client, recovers: bool) -> Result<()> {
        if !self.is_distributed() {
            return Ok(());
        }
        let (mut awaited, began, warning) = (prepared(client).await?, Instant::now(), Throttled::default());
        let mut looks = 0;
        while !awaited.is_empty() {
            if recovers && looks > 0 {
                recover(client).await?;
            }
            if began.elapsed() > UNUSUAL && warning.is_due() {
                tracing::warn!(
                    "waiting for Citus to recover the prepared transaction {}; \
                     `SELECT recover_prepared_transactions()` as a superuser does so at once",
                    awaited[0]
                );
            }
            looks += 1;
            BETWEEN_LOOKS.wait(looks).await;
            let remaining = prepared(client).await?;
            awaited.retain(|name| remaining.contains(name));
        }
        Ok(())
    }
}

async fn prepared(client: &Client) -> Result<Vec<String>> {
    let answers = ask(client, WORKERS, include_str!("sql/prepared.sql")).await?;
    Ok(answers.iter().flat_map(|names| names.split_whitespace()).map(str::to_owned).collect())
}

/// Leaves the commits that are under way alone. Without the right to it, Citus gets there by itself within a minute.
async fn recover(client: &Client) -> Result<()> {
    match client.batch_execute("SELECT recover_prepared_transactions()").await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(()),
        recovered => Ok(recovered?),
    }
}
