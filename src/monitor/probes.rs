//! What stands between this process and being ready. Nothing pending means ready.

use std::time::Duration;

use tokio_postgres::Client;

use super::{Monitor, Options, Watched};
use crate::{
    inspect::status::{Overview, Status},
    observe::{Snapshot, Stage, units},
    store::{self, SchemaName},
};

const PATIENCE: Duration = Duration::from_secs(4);

/// Every chain has reached the tip once.
pub(super) fn ready(monitor: &Monitor) -> Vec<String> {
    each_chain(monitor, |snapshot| not_at_tip(snapshot).into_iter().collect())
}

/// Every chain is at the tip now, and the database agrees.
pub(super) async fn readyz(monitor: &Monitor) -> Vec<String> {
    let mut pending = each_chain(monitor, |snapshot| match not_at_tip(snapshot) {
        Some(reason) => vec![reason],
        None => lag(snapshot, &monitor.options),
    });
    let stored = ask(monitor, async |client| {
        let mut pending = Vec::new();
        for (name, schema) in schemas(monitor) {
            let status = Status::without_tables(client, &schema).await?;
            let reasons = status.map_or_else(
                || vec!["no block is stored".into()],
                |status| status.pending(monitor.options.most_lag_blocks),
            );
            pending.extend(reasons.iter().map(|reason| format!("{name}: {reason}")));
        }
        Ok(pending)
    });
    pending.extend(stored.await.unwrap_or_else(|error| vec![error]));
    pending
}

pub(super) async fn status(monitor: &Monitor) -> Result<Overview, String> {
    let mut schemas: Vec<_> = schemas(monitor).into_iter().map(|(_, schema)| schema).collect();
    schemas.sort();
    ask(monitor, async |client| Overview::read(client, &schemas).await).await
}

fn each_chain(monitor: &Monitor, reasons: impl Fn(&Snapshot) -> Vec<String>) -> Vec<String> {
    let chains = monitor.chains();
    let named = |chain: &Watched| -> Vec<String> {
        reasons(&chain.progress.snapshot()).iter().map(|reason| format!("{}: {reason}", chain.name)).collect()
    };
    let unnamed = (chains.len() < monitor.expected).then(|| "a node has not answered yet".into());
    unnamed.into_iter().chain(chains.iter().flat_map(|chain| named(chain))).collect()
}

fn not_at_tip(snapshot: &Snapshot) -> Option<String> {
    match (snapshot.stage, snapshot.since_at_tip) {
        (Stage::Failed, _) => Some("its sync has failed".into()),
        // It has reached the end that it was given, while other chains go on.
        (Stage::Done, _) | (_, Some(_)) => None,
        (stage, None) => Some(format!("{}, {} blocks from the tip", stage.name(), units::count(snapshot.lag))),
    }
}

fn lag(snapshot: &Snapshot, options: &Options) -> Vec<String> {
    let Some(since) = snapshot.since_at_tip.filter(|_| snapshot.stage != Stage::Done) else { return Vec::new() };
    let reasons = [
        (snapshot.lag > options.most_lag_blocks)
            .then(|| format!("{} blocks behind, above READY_MAX_LAG_BLOCKS", units::count(snapshot.lag))),
        (since > options.most_lag_time)
            .then(|| format!("last at the tip {} ago, above READY_MAX_LAG_SECONDS", units::duration(since))),
    ];
    reasons.into_iter().flatten().collect()
}

fn schemas(monitor: &Monitor) -> Vec<(String, SchemaName)> {
    monitor.chains().iter().filter_map(|chain| Some((chain.name.clone(), chain.schema.clone()?))).collect()
}

/// The error leaves out the server's address and words, which a probe's caller has no business knowing.
async fn ask<T>(monitor: &Monitor, question: impl AsyncFnOnce(&Client) -> store::Result<T>) -> Result<T, String> {
    let database = monitor.database.get().ok_or("the database is not open yet")?;
    let asking = async {
        let client = database.connect().await?;
        // Or a query that is given up here would stay queued in the server.
        client.batch_execute(&format!("SET statement_timeout = {}; SET jit = off", PATIENCE.as_millis())).await?;
        question(&client).await
    };
    let answer = tokio::time::timeout(PATIENCE, asking).await.map_err(|_| "the database does not answer in time")?;
    answer.map_err(|error| {
        tracing::debug!("a probe failed: {error}");
        "the database cannot be read".into()
    })
}
