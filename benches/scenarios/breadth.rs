//! Each command and dataset on inputs unlike the reference chain, beside the least that the job could take.

use std::{fmt::Write, sync::Arc, time::Duration};

use alloy_primitives::{Address, U256, keccak256};
use blockhaul::{
    chain::Log,
    synthetic::{self, MAINNET_TRANSACTIONS, Recording, SyntheticChain},
};
use tokio::{process::Command, task::JoinSet};

use crate::{
    distance::{distant_database, distant_node},
    support::{blockhaul, drop_schema, median, seconds, serve, sync},
    yardsticks::{Floor, disk_alone, node_alone, processor_alone},
};

const MAINNET_BLOCKS: u64 = 1500;
const LIGHT_BLOCKS: u64 = 200_000;
const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint256 value)";
const DEFAULT_DATASETS: &str = "blocks,transactions,logs,withdrawals";

type Shape = (&'static str, fn() -> Recording);

/// A served chain, and the seconds that decoding and verifying it takes, and serving it.
struct Input<'a> {
    database_url: &'a str,
    recording: Arc<Recording>,
    blocks: u64,
    processor: f64,
    node: f64,
    rpc_url: String,
    _server: JoinSet<std::io::Result<()>>,
}

pub(crate) async fn run(database_url: &str, is_chosen: impl Fn(&str) -> bool) {
    let shapes: [Shape; 6] = [
        ("breadth_mainnet", || Recording::generate(MAINNET_BLOCKS, MAINNET_TRANSACTIONS)),
        ("breadth_short", || Recording::generate(20, MAINNET_TRANSACTIONS)),
        ("breadth_empty", || Recording::generate(LIGHT_BLOCKS, 0)),
        ("breadth_one_transaction", || Recording::generate(LIGHT_BLOCKS, 1)),
        ("breadth_10000_logs", || Recording::of(&SyntheticChain::generate(1, 0).emitting((0..60).map(airdrop), 0))),
        ("breadth_megabyte_calldata", || {
            Recording::of(&SyntheticChain::generate(1, 0).carrying((0..400).map(megabyte)))
        }),
    ];
    for (name, record) in shapes.into_iter().filter(|(name, _)| is_chosen(name)) {
        Input::new(database_url, record()).await.time_commands(name, database_url).await;
    }
    for (name, record) in [("breadth_distant_heavy", shapes[0].1), ("breadth_distant_light", shapes[3].1)] {
        if is_chosen(name) {
            let distant = distant_database(database_url, Duration::from_millis(20)).await;
            Input::new(database_url, record()).await.time_commands(name, &distant).await;
        }
    }
    if is_chosen("breadth_syncs") {
        Input::new(database_url, Recording::traced(MAINNET_BLOCKS, MAINNET_TRANSACTIONS)).await.time_syncs().await;
    }
}

/// Against the slowest part, and against all together, since here they share the cores.
fn report(name: &str, taken: f64, alone: &[(&str, f64)]) {
    let parts: Vec<_> = alone.iter().map(|(part, seconds)| format!("{part} {seconds:.2}")).collect();
    let times = || alone.iter().map(|&(_, seconds)| seconds);
    let (slowest, all) = (taken / times().fold(0.0, f64::max), taken / times().sum::<f64>());
    println!("{name}: {taken:.2} s; alone, {}: {slowest:.1} times the slowest, {all:.1} times all", parts.join(", "));
}

impl<'a> Input<'a> {
    async fn new(database_url: &'a str, recording: Recording) -> Self {
        let (blocks, recording) = (recording.length(), Arc::new(recording));
        let (rpc_url, _server) = serve(&recording).await;
        let processor = median(async || processor_alone(&recording, blocks)).await;
        let node = median(async || node_alone(&rpc_url, blocks).await).await;
        Self { database_url, recording, blocks, processor, node, rpc_url, _server }
    }

    fn sync(&self, database_url: &str, schema: &str, rpc_url: &str) -> Command {
        let mut sync = sync(database_url, schema, rpc_url, self.blocks - 1);
        sync.arg("--fast-sync-only");
        sync
    }

    /// Leaves the `schemas` loaded.
    async fn time_sync(&self, schemas: &str, sync: &mut Command) -> f64 {
        median(async || {
            drop_schema(self.database_url, schemas).await;
            seconds(sync).await
        })
        .await
    }

    /// `url` may be another way to the same server.
    async fn time_commands(&self, name: &str, url: &str) {
        let Self { blocks, processor, node, .. } = *self;
        let synced = self.time_sync("one", &mut self.sync(url, "one", &self.rpc_url)).await;
        let floor = Floor::of(self.database_url, "one", blocks).await;
        let write = median(async || floor.write(url).await).await;
        report(&format!("{name} sync"), synced, &[("PostgreSQL", write), ("processor", processor), ("node", node)]);

        let read = median(async || floor.read(url).await).await;
        let time =
            async |arguments: &[&str]| median(async || seconds(&mut blockhaul(url, "one", arguments)).await).await;
        report(&format!("{name} verify"), time(&["verify"]).await, &[("PostgreSQL", read), ("processor", processor)]);
        for format in ["parquet", "jsonl"] {
            let mut disk = Vec::new();
            let export = async || {
                let folder = tempfile::tempdir().unwrap();
                let arguments = ["export", "--to", folder.path().to_str().unwrap(), "--format", format];
                let taken = seconds(&mut blockhaul(url, "one", &arguments)).await;
                disk.push(disk_alone(folder.path()));
                taken
            };
            let (exported, disk) = (median(export).await, median(async || disk.pop().unwrap()).await);
            report(&format!("{name} export {format}"), exported, &[("PostgreSQL", read), ("disk", disk)]);
        }
        seconds(&mut self.sync(self.database_url, "other", &self.rpc_url)).await;
        let compared = time(&["compare", "--other-schema", "other"]).await;
        report(&format!("{name} compare"), compared, &[("PostgreSQL", 2.0 * read)]);

        let miner = self.recording.header(1).miner.to_string();
        let (status, account) = (time(&["status"]).await, time(&["account", &miner]).await);
        let rollback = ["rollback", "--yes", "--block", &(blocks - 11).to_string()];
        let rollback = seconds(&mut blockhaul(url, "one", &rollback)).await;
        println!("{name}: status {status:.2} s, account {account:.2} s, rollback of ten blocks {rollback:.2} s");
        drop_schema(self.database_url, "one, other").await;
    }

    async fn time_syncs(&self) {
        let Self { database_url: url, blocks, processor, node, .. } = *self;
        let postgres_alone = async |schema| {
            let floor = Floor::of(url, schema, blocks).await;
            median(async || floor.write(url).await).await
        };
        let (slow, _server) = distant_node(&self.recording, Duration::from_millis(200)).await;
        let taken = self.time_sync("one", &mut self.sync(url, "one", &slow)).await;
        let (postgres, slow) = (postgres_alone("one").await, median(async || node_alone(&slow, blocks).await).await);
        report("a provider 200 ms away", taken, &[("PostgreSQL", postgres), ("processor", processor), ("node", slow)]);

        let mut several =
            blockhaul(url, "one", &["sync", "--fast-sync-only", "--end-block", &(blocks - 1).to_string()]);
        several.envs(["A", "B", "C"].map(|name| (format!("{name}_RPC_URL"), &self.rpc_url)));
        let schemas = "one, one_a, one_b, one_c";
        let parts = [("PostgreSQL", postgres), ("processor", processor), ("node", node)];
        report(
            "three chains at once",
            self.time_sync(schemas, &mut several).await,
            &parts.map(|(part, one)| (part, 3.0 * one)),
        );

        let (plain, configured) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(configured.path().join("blockhaul.toml"), contracts(200)).unwrap();
        for (name, more, folder) in [
            ("with token_transfers", ",token_transfers", &plain),
            ("with traces", ",traces", &plain),
            ("with 200 contracts", "", &configured),
        ] {
            let mut sync = self.sync(url, "one", &self.rpc_url);
            let taken = self
                .time_sync(schemas, sync.env("DATASETS", [DEFAULT_DATASETS, more].concat()).current_dir(folder))
                .await;
            report(name, taken, &[("PostgreSQL", postgres_alone("one").await), parts[1], parts[2]]);
        }
        drop_schema(url, schemas).await;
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
