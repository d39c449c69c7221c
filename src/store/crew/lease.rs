//! A worker's lease is its control connection, which the server ends once it has been silent for too long. So only the
//! server's clock counts, a dead worker's lease ends at once, and a frozen worker loses whichever lock it held.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, task::JoinSet, time::sleep};
use tokio_postgres::Client;

use crate::store::Result;

const RENEWALS_PER_TERM: u32 = 6;

/// Is renewed until dropped.
pub(in crate::store) struct Lease {
    _renewing: JoinSet<()>,
}

impl Lease {
    pub(in crate::store) async fn start(control: &Arc<Mutex<Client>>, term: Duration) -> Result<Self> {
        let limit = term.as_millis();
        let limits = format!("SET idle_session_timeout = {limit}; SET idle_in_transaction_session_timeout = {limit}");
        control.lock().await.batch_execute(&limits).await?;
        let (control, mut renewing) = (Arc::clone(control), JoinSet::new());
        renewing.spawn(async move {
            while control.lock().await.batch_execute("SELECT").await.is_ok() {
                sleep(term / RENEWALS_PER_TERM).await;
            }
        });
        Ok(Self { _renewing: renewing })
    }
}
