//! How a running sync tells other processes, also on a replica, what only it knows.

use std::time::Duration;

use tokio_postgres::Client;

use super::{Query, Result, SchemaName, Session, to_sql};
use crate::observe::{Snapshot, Stage, units::Rates};

pub struct Heartbeat {
    pub phase: Stage,
    pub head: Option<u64>,
    pub rates: Rates,
    pub eta: Option<Duration>,
}

impl Heartbeat {
    pub const INTERVAL: Duration = Duration::from_secs(2);
    /// After this the sync counts as gone.
    const LIFETIME: Duration = Duration::from_secs(15);

    /// `None` unless a sync is running. Workers count as one.
    pub async fn read(client: &Client, schema: &SchemaName) -> Result<Option<Self>> {
        let query = format!(
            "SELECT phase, max(head) OVER (), sum(blocks_per_second) OVER (), sum(bytes_per_second) OVER (), eta_seconds
             FROM {} WHERE reported_at > now() - make_interval(secs => $1) ORDER BY blocks_per_second DESC LIMIT 1",
            schema.qualify("blockhaul_heartbeat")
        );
        Ok(client.row_if_any(&query, &[&Self::LIFETIME.as_secs_f64()]).await?.and_then(|row| {
            Some(Self {
                phase: Stage::ALL.into_iter().find(|stage| stage.label() == row.get::<_, &str>(0))?,
                head: row.get::<_, Option<i64>>(1).map(i64::unsigned_abs),
                rates: Rates { blocks: row.get(2), json_bytes: row.get(3) },
                eta: Duration::try_from_secs_f64(row.get::<_, Option<f64>>(4).unwrap_or(f64::NAN)).ok(),
            })
        }))
    }
}

impl Session {
    pub async fn beat(&self, snapshot: &Snapshot) -> Result<()> {
        let Snapshot { head, rates, eta, .. } = snapshot;
        let (phase, head, eta) = (snapshot.phase().label(), head.map(to_sql), eta.map(|eta| eta.as_secs_f64()));
        let control = self.control.lock().await;
        let upsert = include_str!("sql/heartbeat.sql");
        control.run(upsert, &[&phase, &head, &rates.blocks, &rates.json_bytes, &eta]).await?;
        Ok(())
    }

    pub async fn stop_beating(&self) -> Result<()> {
        let delete = "DELETE FROM blockhaul_heartbeat WHERE process = pg_backend_pid()";
        Ok(self.control.lock().await.batch_execute(delete).await?)
    }
}
