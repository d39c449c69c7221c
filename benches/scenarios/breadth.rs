//! Each command and dataset on inputs unlike the reference chain, beside the least that the job could take.

use std::{
    fmt::Write,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_primitives::{Address, U256, keccak256};
use axum::{
    extract::Request,
    middleware::{Next, from_fn},
};
use blockhaul::{
    chain::Log,
    synthetic::{self, MAINNET_TRANSACTIONS, Recording, SyntheticChain},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, UnixStream},
    process::Command,
    sync::mpsc,
};

use crate::{
    support::{blockhaul, drop_schema, seconds, serve, sync},
    yardsticks::{Floor, node_alone, postgres_alone, processor_alone},
};

const MAINNET_BLOCKS: u64 = 1500;
const LIGHT_BLOCKS: u64 = 200_000;
const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint256 value)";

type Shape = (&'static str, fn() -> Recording);

/// A served chain, and the seconds that decoding and verifying it takes, and serving it.
struct Input<'a> {
    database_url: &'a str,
    recording: Arc<Recording>,
    blocks: u64,
    processor: f64,
    node: f64,
    rpc_url: String,
    _server: tokio::task::JoinSet<std::io::Result<()>>,
}

pub(crate) async fn run(database_url: &str, is_chosen: impl Fn(&str) -> bool) {
    let shapes: [Shape; 5] = [
        ("breadth_short", || Recording::generate(20, MAINNET_TRANSACTIONS)),
        ("breadth_empty", || Recording::generate(LIGHT_BLOCKS, 0)),
        ("breadth_one_transaction", || Recording::generate(LIGHT_BLOCKS, 1)),
        ("breadth_10000_logs", || Recording::of(&SyntheticChain::generate(1, 0).emitting((0..60).map(airdrop), 0))),
        ("breadth_megabyte_calldata", || {
            Recording::of(&SyntheticChain::generate(1, 0).carrying((0..400).map(megabyte)))
        }),
    ];
    for (name, record) in shapes.into_iter().filter(|(name, _)| is_chosen(name)) {
        let input = Input::new(database_url, record()).await;
        input.time_commands(name).await;
    }
    if is_chosen("breadth_mainnet") {
        let input = Input::new(database_url, Recording::generate(MAINNET_BLOCKS, MAINNET_TRANSACTIONS)).await;
        let floor = input.time_commands("breadth_mainnet").await;
        input.time_surroundings(&floor).await;
    }
}

impl<'a> Input<'a> {
    async fn new(database_url: &'a str, recording: Recording) -> Self {
        let (blocks, recording) = (recording.length(), Arc::new(recording));
        let ((rpc_url, _server), processor) = (serve(&recording).await, processor_alone(&recording, blocks));
        Self { database_url, recording, blocks, processor, node: node_alone(&rpc_url, blocks).await, rpc_url, _server }
    }

    fn sync(&self, database_url: &str, schema: &str, rpc_url: &str) -> Command {
        let mut sync = sync(database_url, schema, rpc_url, self.blocks - 1);
        sync.arg("--fast-sync-only");
        sync
    }

    /// Against the slowest part, and against all together, since here they share the cores.
    fn report(name: &str, taken: f64, alone @ [postgres, processor, node]: [f64; 3]) {
        let (slowest, all) = (taken / alone.into_iter().fold(0.0, f64::max), taken / alone.iter().sum::<f64>());
        println!(
            "{name}: {taken:.2} s; alone, PostgreSQL {postgres:.2}, processor {processor:.2}, node {node:.2}: \
             {slowest:.1} times the slowest, {all:.1} times all"
        );
    }

    async fn time_commands(&self, name: &str) -> Floor {
        let Self { database_url: url, blocks, processor, node, .. } = *self;
        let synced = seconds(&mut self.sync(url, "one", &self.rpc_url)).await;
        let floor = postgres_alone(url, "one", blocks).await;
        Self::report(&format!("{name} sync"), synced, [floor.write, processor, node]);

        let time = async |arguments: &[&str]| seconds(&mut blockhaul(url, "one", arguments)).await;
        Self::report(&format!("{name} verify"), time(&["verify"]).await, [floor.read, processor, 0.0]);
        seconds(&mut self.sync(url, "other", &self.rpc_url)).await;
        let compared = time(&["compare", "--other-schema", "other"]).await;
        Self::report(&format!("{name} compare"), compared, [2.0 * floor.read, 0.0, 0.0]);
        for format in ["parquet", "jsonl"] {
            let folder = tempfile::tempdir().unwrap();
            let exported = time(&["export", "--to", folder.path().to_str().unwrap(), "--format", format]).await;
            Self::report(&format!("{name} export {format}"), exported, [floor.read, 0.0, 0.0]);
        }
        let miner = self.recording.header(1).miner.to_string();
        let (status, account) = (time(&["status"]).await, time(&["account", &miner]).await);
        let rollback = time(&["rollback", "--yes", "--block", &(blocks - 11).to_string()]).await;
        println!("{name}: status {status:.2} s, account {account:.2} s, rollback of ten blocks {rollback:.2} s");
        drop_schema(url, "one, other").await;
        floor
    }

    async fn time_surroundings(&self, floor: &Floor) {
        let Self { database_url: url, blocks, processor, node, .. } = *self;
        let delay = async |request: Request, next: Next| {
            tokio::time::sleep(Duration::from_millis(200)).await;
            next.run(request).await
        };
        let (slow, _server) =
            synthetic::serve(Arc::clone(&self.recording).router().layer(from_fn(delay))).await.unwrap();
        let distant = distant_database(url, Duration::from_millis(20)).await;
        for (name, database, rpc_url) in
            [("a provider 200 ms away", url, &slow), ("a database 20 ms away", &distant, &self.rpc_url)]
        {
            Self::report(name, seconds(&mut self.sync(database, "one", rpc_url)).await, [floor.write, processor, node]);
            drop_schema(url, "one").await;
        }

        let mut several =
            blockhaul(url, "one", &["sync", "--fast-sync-only", "--end-block", &(blocks - 1).to_string()]);
        several.envs(["A", "B", "C"].map(|name| (format!("{name}_RPC_URL"), &self.rpc_url)));
        Self::report(
            "three chains at once",
            seconds(&mut several).await,
            [floor.write, processor, node].map(|one| 3.0 * one),
        );
        drop_schema(url, "one_a, one_b, one_c").await;

        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("blockhaul.toml"), contracts(200)).unwrap();
        let (mut transfers, mut decoding) =
            (self.sync(url, "one", &self.rpc_url), self.sync(url, "one", &self.rpc_url));
        transfers.args(["--datasets", "blocks,transactions,logs,withdrawals,token_transfers"]);
        decoding.current_dir(&folder);
        for (name, mut sync) in [("with token_transfers", transfers), ("with 200 contracts", decoding)] {
            Self::report(
                name,
                seconds(&mut sync).await,
                [postgres_alone(url, "one", blocks).await.write, processor, node],
            );
            drop_schema(url, "one").await;
        }
    }
}

fn airdrop(block: u64) -> Vec<Log> {
    let topic = keccak256("Transfer(address,address,uint256)");
    let party = |seed: u64| Address::from_word(keccak256(seed.to_be_bytes()));
    let transfer = |index: u64| Log {
        address: party(block),
        topics: [topic, party(0).into_word(), party((block << 32) + index).into_word()].into_iter().collect(),
        data: U256::from(index).to_be_bytes_vec(),
    };
    (0..10_000).map(transfer).collect()
}

/// Compressed already, as a rollup's batch is.
fn megabyte(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A table each for the synthetic chain's busiest tokens.
fn contracts(count: usize) -> String {
    let mut toml = format!("[chains.synthetic]\nchain_id = {}\n", synthetic::CHAIN_ID);
    for number in 0..count {
        let address = synthetic::contract_address(number);
        let contract = format!("name = \"token_{number}\"\naddress = \"{address}\"\nevents = [\"{TRANSFER}\"]");
        writeln!(toml, "[[chains.synthetic.contracts]]\n{contract}").unwrap();
    }
    toml
}

/// The URL of a relay to the embedded server that adds `round_trip`, and does not narrow the link.
async fn distant_database(database_url: &str, round_trip: Duration) -> String {
    let config: tokio_postgres::Config = database_url.parse().unwrap();
    let tokio_postgres::config::Host::Unix(folder) = &config.get_hosts()[0] else { panic!("it listens on a socket") };
    let socket: PathBuf = folder.join(format!(".s.PGSQL.{}", config.get_ports()[0]));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://blockhaul@{}/postgres?sslmode=disable", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            client.set_nodelay(true).unwrap();
            let (client, server) = (client.into_split(), UnixStream::connect(&socket).await.unwrap().into_split());
            tokio::spawn(delay_line(client.0, server.1, round_trip / 2));
            tokio::spawn(delay_line(server.0, client.1, round_trip / 2));
        }
    });
    url
}

async fn delay_line(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, delay: Duration) {
    let (sender, mut under_way) = mpsc::channel(256);
    let receiving = async move {
        loop {
            let mut piece = Vec::with_capacity(64 << 10);
            from.read_buf(&mut piece).await.ok().filter(|&length| length > 0)?;
            sender.send((Instant::now() + delay, piece)).await.ok()?;
        }
    };
    let delivering = async move {
        loop {
            let (due, piece): (Instant, Vec<u8>) = under_way.recv().await?;
            tokio::time::sleep_until(due.into()).await;
            to.write_all(&piece).await.ok()?;
        }
    };
    let _closed: (Option<()>, Option<()>) = tokio::join!(receiving, delivering);
}
