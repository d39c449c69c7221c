use std::{process::Stdio, sync::Arc, time::Instant};

use blockhaul::synthetic::{self, Recording};
use tokio::{process::Command, task::JoinSet};
use tokio_postgres::Client;

pub(crate) fn blockhaul(database_url: &str, schema: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_blockhaul"));
    command.args(arguments).env_clear().env("DATABASE_URL", database_url).env("DATABASE_SCHEMA", schema);
    command.env("LOG_LEVEL", "error").env("HTTP_ADDR", "off").current_dir(env!("CARGO_TARGET_TMPDIR"));
    command.stdout(Stdio::null()).kill_on_drop(true);
    command
}

pub(crate) fn sync(database_url: &str, schema: &str, rpc_url: &str, last: u64) -> Command {
    blockhaul(database_url, schema, &["sync", "--rpc-url", rpc_url, "--end-block", &last.to_string()])
}

/// From the start of the process to its exit, which must be a success.
pub(crate) async fn seconds(command: &mut Command) -> f64 {
    let began = Instant::now();
    assert!(command.status().await.unwrap().success());
    began.elapsed().as_secs_f64()
}

/// Of three runs.
pub(crate) async fn median(mut run: impl AsyncFnMut() -> f64) -> f64 {
    let mut runs = [run().await, run().await, run().await];
    runs.sort_by(f64::total_cmp);
    runs[1]
}

pub(crate) async fn connect(database_url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(database_url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Also writes out what the last run left, so that the next does not pay for it.
pub(crate) async fn drop_schema(database_url: &str, schema: &str) {
    let client = connect(database_url).await;
    client.batch_execute(&format!("DROP SCHEMA IF EXISTS {schema} CASCADE")).await.unwrap();
    client.batch_execute("CHECKPOINT").await.unwrap();
}

pub(crate) async fn serve(recording: &Arc<Recording>) -> (String, JoinSet<std::io::Result<()>>) {
    synthetic::serve(Arc::clone(recording).router()).await.unwrap()
}
