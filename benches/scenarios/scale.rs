//! Whether anything gets slower, or larger, as the chain grows.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use blockhaul::{
    store::embedded::EmbeddedServer,
    synthetic::{self, MAINNET_TRANSACTIONS, Node, Recording, SyntheticChain},
};
use tokio::process::Command;

use crate::{
    plot::{self, Curve},
    support::{blockhaul, connect, drop_schema, seconds, serve, sync},
    tip,
};

const PARTITION: u64 = 1000;
/// Between the first partition and the last, since at the ends loading and sealing do not overlap.
const MEASURED: u64 = 20 * PARTITION;
const TENTH: u64 = MEASURED / 10;
const BLOCKS: u64 = MEASURED + 2 * PARTITION;
const LAST: u64 = BLOCKS - PARTITION;

/// When each block was stored and indexed, in seconds, and the process's peak memory in MB.
struct Course {
    stored_at: Vec<f64>,
    seconds: f64,
    peak: u64,
}

impl Course {
    fn rate(&self, blocks: std::ops::Range<u64>) -> f64 {
        (blocks.end - blocks.start) as f64
            / (self.stored_at[blocks.end as usize] - self.stored_at[blocks.start as usize])
    }

    fn curve(&self, name: &'static str) -> Curve {
        let point = |start| ((start + TENTH / 2) as f64, self.rate(start..start + TENTH));
        Curve { name, points: (PARTITION..LAST).step_by(TENTH as usize).map(point).collect() }
    }

    fn summary(&self) -> String {
        let (first, last) = (self.rate(PARTITION..PARTITION + TENTH), self.rate(LAST - TENTH..LAST));
        let each: Vec<_> = self.curve("").points.iter().map(|point| point.1.round()).collect();
        format!(
            "{:.1} s, first tenth {first:.0} blocks/s, last {last:.0} {each:?}, peak {} MB",
            self.seconds, self.peak
        )
    }
}

/// Draws `docs/throughput.svg`, on a server whose cache holds a few per cent of the data.
pub(crate) async fn long_load() -> String {
    let folder = tempfile::tempdir().unwrap();
    let tuning = EmbeddedServer::open(folder.path()).await.unwrap();
    connect(&tuning.url()).await.batch_execute("ALTER SYSTEM SET shared_buffers = '128MB'").await.unwrap();
    drop(tuning);
    let server = EmbeddedServer::open(folder.path()).await.unwrap();
    let url = server.url();
    assert_eq!(connect(&url).await.query_one("SHOW shared_buffers", &[]).await.unwrap().get::<_, &str>(0), "128MB");

    let (rpc_url, _server) = serve(&Arc::new(Recording::compressed(BLOCKS, MAINNET_TRANSACTIONS))).await;
    let load = async |blocks, setting: &str| {
        let mut sync = sync(&url, "long", &rpc_url, blocks - 1);
        let course = watch(&url, sync.args([setting, "--partition-blocks", &PARTITION.to_string()])).await;
        drop_schema(&url, "long").await;
        course
    };
    let short = load(2000, "--fast-sync-only").await;
    let (fast, in_order) = (load(BLOCKS, "--fast-sync-only").await, load(BLOCKS, "--enable-fast-sync=false").await);
    let curves = [fast.curve("fast sync"), in_order.curve("ENABLE_FAST_SYNC=false")];
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/throughput.svg");
    std::fs::write(path, plot::svg("Blocks a second, by height", &curves)).unwrap();
    format!("fast sync {} ({} MB at 2,000 blocks); without {}", fast.summary(), short.peak, in_order.summary())
}

async fn watch(database_url: &str, sync: &mut Command) -> Course {
    let (client, began, mut child) = (connect(database_url).await, Instant::now(), sync.spawn().unwrap());
    let (mut stored_at, mut peak) = (Vec::new(), 0);
    loop {
        peak = peak.max(child.id().and_then(peak_memory).unwrap_or_default());
        let ended = child.try_wait().unwrap();
        let count = "SELECT coalesce(sum(upper(blocks) - lower(blocks)), 0)::int8 FROM long.blockhaul_ledger l
                     WHERE EXISTS (SELECT FROM long.blockhaul_partitions p WHERE p.blocks @> l.blocks AND state = 'sealed')";
        let count = client.query_one(count, &[]).await.map_or(0, |row| row.get::<_, i64>(0));
        stored_at.resize(count as usize + 1, began.elapsed().as_secs_f64());
        if let Some(status) = ended {
            assert!(status.success());
            return Course { stored_at, seconds: began.elapsed().as_secs_f64(), peak };
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// In MB. Only Linux tells.
fn peak_memory(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? / 1000)
}

/// Start-up, `status` and a reorg, with 200 partitions and a ledger through which two million entries have passed.
pub(crate) async fn many_partitions(database_url: &str) -> String {
    const LENGTH: u64 = 2000 - 3;
    let chain = SyntheticChain::generate(LENGTH, 5);
    let node = Arc::new(Node::new(chain.clone()));
    let (rpc_url, _server) = synthetic::serve(Arc::clone(&node).router()).await.unwrap();
    let sync = |last| {
        let mut sync = sync(database_url, "many", &rpc_url, last);
        sync.args(["--partition-blocks", "10"]);
        sync
    };
    let loaded = seconds(&mut sync(LENGTH - 1)).await;

    let client = connect(database_url).await;
    for round in 0..1000i64 {
        let enter = "INSERT INTO many.blockhaul_ledger
                     SELECT int8range(n, n + 1), sha256(''), sha256(''), 'roots' FROM generate_series($1::int8, $1 + 1999) n";
        client.execute(enter, &[&(2000 * (round + 1))]).await.unwrap();
        client.batch_execute("DELETE FROM many.blockhaul_ledger WHERE blocks && '[2000,)'").await.unwrap();
        // As autovacuum would, over the days that so many batches take.
        if round % 10 == 0 {
            client.batch_execute("VACUUM many.blockhaul_ledger").await.unwrap();
        }
    }
    let (start, status) =
        (seconds(&mut sync(LENGTH - 1)).await, seconds(&mut blockhaul(database_url, "many", &["status"])).await);

    let (mut commits, (announce, socket_url)) = (tip::listen(database_url).await, tip::socket().await);
    let _following = sync(2 * LENGTH).args(["--ws-rpc-url", &socket_url]).spawn().unwrap();
    let mut reorg = 0.0;
    for branch in 0..2 {
        let (chain, mut header) = (chain.extended(LENGTH + 1, 5, branch), String::new());
        synthetic::json::block(chain.block(LENGTH).unwrap(), false, &mut header);
        tokio::time::sleep(Duration::from_secs(2)).await;
        node.set_chain(chain);
        let began = Instant::now();
        announce.send(format!(r#"{{"params":{{"result":{header}}}}}"#)).unwrap();
        reorg = (commits.recv().await.unwrap().1 - began).as_secs_f64();
    }
    format!(
        "loaded in {loaded:.1} s; start and exit {start:.2} s, status {status:.2} s, a reorg of one block {reorg:.2} s"
    )
}
