//! Real PostgreSQL, through the embedded server.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use alloy_primitives::{hex, keccak256};
use blockhaul::{
    store::{
        connection::{Database, DatabaseUrl},
        embedded::EmbeddedServer,
    },
    synthetic::SyntheticChain,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::{Mutex, mpsc};
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage};

use super::{Blockhaul, PATIENCE, TestNode, chain, eventually};

#[derive(Clone)]
pub struct Server {
    database: Database,
    /// Of a server that is not an embedded one.
    url: Option<String>,
    _folder: Option<Arc<TempDir>>,
}

impl Server {
    /// Kept between runs, once for each PATH and so for each version of PostgreSQL.
    pub async fn shared() -> Self {
        let key = hex::encode(&keccak256(std::env::var("PATH").unwrap_or_default())[..4]);
        Self::in_folder(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("postgres-{key}"))).await
    }

    pub async fn in_folder(folder: &Path) -> Self {
        Self { database: Database::embedded(folder).await.unwrap(), url: None, _folder: None }
    }

    /// For tests that crash it, or change it as a whole.
    pub async fn private() -> Self {
        let folder = TempDir::new().unwrap();
        Self { database: Database::embedded(folder.path()).await.unwrap(), url: None, _folder: Some(Arc::new(folder)) }
    }

    /// One that is already running.
    pub fn at(url: &str) -> Self {
        Self { database: Database::at(DatabaseUrl::parse(url).unwrap()).unwrap(), url: Some(url.into()), _folder: None }
    }

    fn embedded(&self) -> &Arc<EmbeddedServer> {
        self.database.embedded_server().unwrap()
    }

    pub fn url(&self) -> String {
        self.url.clone().unwrap_or_else(|| self.embedded().url())
    }

    pub fn data_dir(&self) -> &Path {
        self.embedded().data_dir()
    }

    pub fn socket(&self) -> PathBuf {
        let url = self.url();
        let (folder, port) = url.split_once("host=").unwrap().1.split_once("&port=").unwrap();
        Path::new(&*percent_encoding::percent_decode_str(folder).decode_utf8_lossy()).join(format!(".s.PGSQL.{port}"))
    }

    pub async fn connect(&self) -> Client {
        let url = DatabaseUrl::parse(&self.url()).unwrap();
        Database::at(url).unwrap().connect().await.unwrap()
    }

    /// SIGQUIT is a crash: no checkpoint, and recovery at the next start.
    pub async fn restart(&self, signal: Signal) {
        let pid_file = self.data_dir().join("postgres/data/postmaster.pid");
        let pid = Pid::from_raw(std::fs::read_to_string(pid_file).unwrap().lines().next().unwrap().parse().unwrap());
        kill(pid, signal).unwrap();
        eventually("the server has stopped", async || kill(pid, None).is_err()).await;
        self.embedded().ensure_running().await.unwrap();
    }
}

/// A schema of the test's own.
pub struct Db {
    pub server: Server,
    pub schema: String,
}

impl Db {
    pub async fn new() -> Self {
        Self::on(Server::shared().await, "").await
    }

    pub async fn private() -> Self {
        Self::on(Server::private().await, "").await
    }

    pub async fn sibling(&self, name: &str) -> Self {
        Self::on(self.server.clone(), name).await
    }

    /// Named after the test, whose earlier run's schema it replaces.
    pub async fn on(server: Server, suffix: &str) -> Self {
        let test = hex::encode(&keccak256(std::thread::current().name().unwrap())[..6]);
        Self::named(server, &format!("test_{test}{suffix}")).await
    }

    pub async fn named(server: Server, schema: &str) -> Self {
        let db = Self { server, schema: schema.into() };
        db.drop_schema().await;
        db
    }

    fn quoted(&self) -> String {
        format!("\"{}\"", self.schema.replace('"', "\"\""))
    }

    pub async fn drop_schema(&self) {
        self.run(&format!("DROP SCHEMA IF EXISTS {} CASCADE", self.quoted())).await;
    }

    /// With the schema on the search path.
    pub async fn connect(&self) -> Client {
        let client = self.server.connect().await;
        client.batch_execute(&format!("SET search_path = {}", self.quoted())).await.unwrap();
        client
    }

    pub async fn run(&self, sql: &str) {
        self.connect().await.batch_execute(sql).await.unwrap();
    }

    /// Each row's columns, joined by `|`.
    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        Ok(self.connect().await.simple_query(sql).await?.into_iter().filter_map(row).collect())
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap()
    }

    pub async fn value(&self, sql: &str) -> String {
        self.rows(sql).await.remove(0)
    }

    pub async fn exists(&self) -> bool {
        self.value("SELECT current_schema() IS NOT NULL").await == "t"
    }

    /// The blocks in the ledger; none if there is no ledger yet.
    pub async fn stored(&self) -> Vec<u64> {
        let query = "SELECT generate_series(lower(blocks), upper(blocks) - 1) FROM blockhaul_ledger ORDER BY 1";
        self.try_rows(query).await.unwrap_or_default().iter().map(|number| number.parse().unwrap()).collect()
    }

    pub async fn wait_for_tip(&self, chain: &SyntheticChain) {
        let tip = chain.blocks().next_back().unwrap();
        self.wait_for_hash(&tip.hash.to_string()).await;
    }

    pub async fn wait_for_hash(&self, hash: &str) {
        let query = "SELECT '0x' || encode(hash, 'hex') FROM blocks, blockhaul_chain WHERE phase = 'indexed'
                     ORDER BY number DESC LIMIT 1";
        eventually("the tip is stored", async || self.try_rows(query).await.is_ok_and(|rows| rows == [hash])).await;
    }

    pub async fn listen(&self) -> Notices {
        let (client, mut connection) =
            tokio_postgres::connect(&self.server.url(), tokio_postgres::NoTls).await.unwrap();
        let ((sender, receiver), schema) = (mpsc::unbounded_channel(), self.schema.clone());
        tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                let AsyncMessage::Notification(notice) = message else { continue };
                let notice: Value = serde_json::from_str(notice.payload()).unwrap();
                if notice["schema"] == schema.as_str() && sender.send(notice).is_err() {
                    return;
                }
            }
        });
        client.batch_execute("LISTEN blockhaul").await.unwrap();
        Notices { receiver, _client: client }
    }

    pub fn blockhaul(&self, arguments: &[&str]) -> Blockhaul {
        Blockhaul::new(arguments).with("DATABASE_URL", self.server.url()).with("DATABASE_SCHEMA", &self.schema)
    }

    /// Follows the tip until stopped.
    pub fn sync(&self, rpc_url: &str) -> Blockhaul {
        self.blockhaul(&["sync"]).with("RPC_URL", rpc_url)
    }

    /// Fast sync up to `last` in partitions of 50, in batches small enough for there to be many.
    pub fn fast_sync(&self, rpc_url: &str, last: u64) -> Blockhaul {
        let sync = self.sync(rpc_url).with("FAST_SYNC_ONLY", true).with("FAST_SYNC_END_HEIGHT", last);
        sync.with("PARTITION_BLOCKS", 50).with("BLOCK_BUFFER_MB", 1)
    }

    /// Everything that makes a finished schema what it is, apart from where its partitions begin.
    pub async fn fingerprint(&self) -> Vec<String> {
        let digest = |table| {
            format!(
                "SELECT '{table}', count(*), md5(string_agg(md5(t::text), '' ORDER BY md5(t::text))) FROM {table} t;"
            )
        };
        let digests = ["blocks", "transactions", "logs", "withdrawals"].map(digest).concat();
        self.rows(&format!("{digests} {}", include_str!("fingerprint.sql"))).await
    }

    /// Compares with an undisturbed fast sync of the same chain.
    pub async fn assert_holds(&self, chain: &SyntheticChain) {
        static CLEAN: Mutex<BTreeMap<alloy_primitives::B256, Vec<String>>> = Mutex::const_new(BTreeMap::new());
        let tip = chain.blocks().next_back().unwrap();
        let cached = CLEAN.lock().await.get(&tip.hash).cloned();
        let expected = match cached {
            Some(expected) => expected,
            None => {
                let (clean, node) =
                    (Self::on(Server::shared().await, "_clean").await, TestNode::of(chain.clone()).await);
                clean
                    .sync(&node.url)
                    .with("FAST_SYNC_ONLY", true)
                    .with("END_BLOCK", tip.header.number)
                    .succeeds()
                    .await;
                let expected = clean.fingerprint().await;
                CLEAN.lock().await.insert(tip.hash, expected.clone());
                expected
            }
        };
        assert_eq!(self.fingerprint().await, expected);
    }

    pub async fn assert_clean(&self) {
        self.assert_holds(&chain()).await;
    }
}

pub struct Notices {
    receiver: mpsc::UnboundedReceiver<Value>,
    _client: Client,
}

impl Notices {
    pub async fn next(&mut self) -> Value {
        tokio::time::timeout(PATIENCE, self.receiver.recv()).await.expect("a notice comes").unwrap()
    }
}
