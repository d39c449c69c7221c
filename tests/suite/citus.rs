//! Against a Citus cluster that is there for these tests alone. `CITUS_URL` is its coordinator's, for a superuser.
//! `CITUS_CRASH` is a shell command that crashes and restarts the server whose port is appended.
//!
//! What Citus holds is compared with what plain PostgreSQL does after an undisturbed sync.

use std::time::Duration;

use alloy_primitives::hex;
use blockhaul::synthetic::SyntheticChain;
use serde_json::Value;
use tokio::{
    process::Command,
    sync::{Mutex, MutexGuard},
    time::sleep,
};
use url::Url;

use crate::{
    events::{Configured, contents, contract},
    support::*,
};

const CHAIN_TABLES: [&str; 4] = ["blocks", "transactions", "logs", "withdrawals"];
const DERIVED: [&str; 3] = ["erc20_transfer", "token_transfers", "traces"];
const EVERYTHING: &str = "blocks,transactions,logs,withdrawals,token_transfers,traces";
const UNDISTRIBUTED: &str = "
    SELECT relname FROM pg_class
    WHERE relnamespace = current_schema::regnamespace AND relkind IN ('r', 'p') AND relname NOT LIKE 'blockhaul%'
      AND oid NOT IN (SELECT logicalrelid FROM pg_dist_partition WHERE partmethod = 'h' AND colocationid =
                     (SELECT colocationid FROM pg_dist_partition WHERE logicalrelid = 'blocks'::regclass))";

/// A schema on the cluster, which the tests take turns at since some crash it.
async fn cluster() -> (Db, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    // Fewer shards than the default make for quicker tests.
    let server = Server::at(&with_option(&required_variable("CITUS_URL"), "citus.shard_count=4"));
    // A test that interrupts a commit leaves recovery off.
    let client = server.connect().await;
    for statement in
        ["ALTER SYSTEM RESET citus.recover_2pc_interval", "SELECT pg_reload_conf(), recover_prepared_transactions()"]
    {
        client.batch_execute(statement).await.unwrap();
    }
    (Db::on(server, "").await, turn)
}

fn with_option(url: &str, setting: &str) -> String {
    let joint = if url.contains('?') { '&' } else { '?' };
    let url = url.split_once("options=").map_or_else(|| format!("{url}{joint}"), |(before, _)| before.into());
    format!("{url}options=-c{}", setting.replace('=', "%3D"))
}

async fn worker_ports(db: &Db) -> Vec<String> {
    let ports = db.rows("SELECT nodeport FROM pg_dist_node WHERE groupid <> 0 ORDER BY 1").await;
    assert!(ports.len() >= 2, "the cluster needs two workers");
    ports
}

async fn crash(port: &str) {
    let command = format!("{} {port}", required_variable("CITUS_CRASH"));
    assert!(Command::new("sh").args(["-c", &command]).status().await.unwrap().success());
}

fn coordinator_port() -> String {
    Url::parse(&required_variable("CITUS_URL")).unwrap().port().unwrap_or(5432).to_string()
}

async fn on_workers(db: &Db, query: &str) -> Vec<String> {
    db.rows(&format!("SELECT result FROM run_command_on_workers($query${query}$query$) ORDER BY nodeport")).await
}

fn deriving(sync: Blockhaul) -> Blockhaul {
    let transfer = "Transfer(address indexed from, address indexed to, uint256 value)";
    sync.with("DATASETS", EVERYTHING).configured(&contract("erc20", transfer, ""))
}

fn fork(chain: &SyntheticChain, first: u64, length: u64) -> SyntheticChain {
    chain.truncated(first).extended(length, TRANSACTIONS, first + length)
}

async fn wait_for_tip(db: &Db, chain: &SyntheticChain) {
    let hash = hex::encode(chain.blocks().next_back().unwrap().hash);
    let query = format!("SELECT FROM blocks, blockhaul_chain WHERE phase = 'indexed' AND hash = '\\x{hash}'");
    eventually("the tip is stored", async || db.try_rows(&query).await.is_ok_and(|rows| rows.len() == 1)).await;
}

/// Also that all of it is distributed beside the blocks.
async fn assert_holds(db: &Db, chain: &SyntheticChain, derived: &[&str]) {
    let (plain, node) = (Db::on(Server::shared().await, "_plain").await, TestNode::of(chain.clone()).await);
    let sync = plain.sync(&node.url).with("FAST_SYNC_ONLY", true).with("END_BLOCK", chain.length() - 1);
    if derived.is_empty() { sync } else { deriving(sync) }.succeeds().await;
    for table in CHAIN_TABLES.iter().chain(derived) {
        let (mut found, mut expected) = (contents(db, &[table]).await, contents(&plain, &[table]).await);
        found.sort();
        expected.sort();
        assert!(!found.is_empty() && found == expected, "{table}: {} rows for {}", found.len(), expected.len());
    }
    let structure = include_str!("support/fingerprint.sql");
    assert_eq!(db.rows(structure).await, plain.rows(structure).await);
    assert_eq!(db.rows(UNDISTRIBUTED).await, [""; 0]);
    db.blockhaul(&["verify"]).succeeds().await;
}

async fn json_of(command: Blockhaul) -> Value {
    serde_json::from_str(&command.succeeds().await.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn a_fast_sync_spreads_every_table_over_the_workers_with_its_keys() {
    let ((db, _turn), node) = (cluster().await, TestNode::new().await);
    deriving(db.fast_sync(&node.url, TIP)).succeeds().await.never_says("reconnecting");
    assert_holds(&db, &chain(), &DERIVED).await;

    let holders = "SELECT count(DISTINCT nodeport) FROM run_command_on_placements('logs', 'SELECT count(*) FROM %s')
                   WHERE result::int > 0";
    assert_eq!(db.value(holders).await, worker_ports(&db).await.len().to_string());
    for table in ["logs", "traces"] {
        let orphan = format!("DELETE FROM blocks WHERE number = (SELECT min(block_number) FROM {table})");
        assert_eq!(db.try_rows(&orphan).await.unwrap_err().code().unwrap().code(), "23503");
    }
    let keys = "SELECT count(*) FROM pg_constraint WHERE conname = 'blockhaul_block' AND convalidated
                AND connamespace = current_schema::regnamespace";
    assert_eq!(db.value(keys).await, "3");
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn several_loaders_share_a_distributed_schema_though_one_is_killed() {
    let ((db, _turn), node) = (cluster().await, TestNode::new().await);
    let [killed, others @ ..] = [(); 3].map(|()| {
        let mut loader = deriving(db.fast_sync(&node.url, TIP)).with("RPC_BATCH_SIZE", 2);
        loader.command.arg("--worker");
        loader.start()
    });
    eventually("some is stored", async || db.stored().await.len() > 20).await;
    killed.kill().await;
    for loader in others {
        loader.exits_with(0).await;
    }
    assert_holds(&db, &chain(), &DERIVED).await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn status_compare_account_and_export_read_the_shards() {
    let ((db, _turn), node, plain) = (cluster().await, TestNode::new().await, Db::new().await);
    tokio::join!(
        deriving(db.fast_sync(&node.url, TIP)).succeeds(),
        deriving(plain.fast_sync(&node.url, TIP)).succeeds()
    );

    let status = json_of(db.blockhaul(&["status", "--json"])).await;
    let tables = status["chains"][0]["tables"].as_array().unwrap();
    assert_eq!(tables.len(), 7);
    for table in tables {
        let name = table["name"].as_str().unwrap();
        let sizes = format!(
            "SELECT sum(citus_table_size(leaf)), sum(citus_total_relation_size(leaf) - citus_table_size(leaf))
             FROM (SELECT oid::regclass AS leaf FROM pg_class WHERE relkind = 'r'
                   AND relnamespace = current_schema::regnamespace AND relname ~ '^{name}(_[0-9]+)?$') leaves"
        );
        let rows = format!("SELECT count(*) FROM {name}");
        let found = format!("{}|{}|{}", table["estimated_rows"], table["table_bytes"], table["index_bytes"]);
        assert_eq!(found, format!("{}|{}", db.value(&rows).await, db.value(&sizes).await), "{name}");
    }

    let sender = db.value("SELECT '0x' || encode(from_address, 'hex') FROM transactions WHERE block_number = 70").await;
    let history = async |db: &Db| json_of(db.blockhaul(&["account", &sender, "--json"])).await["entries"].take();
    assert!(!history(&db).await.as_array().unwrap().is_empty());
    assert_eq!(history(&db).await, history(&plain).await);

    let exported = async |db: &Db| {
        let folder = tempfile::tempdir().unwrap();
        db.blockhaul(&["export", "--format", "jsonl", "--to", folder.path().to_str().unwrap()]).succeeds().await;
        let inside = |path: std::path::PathBuf| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        let tables = CHAIN_TABLES.iter().chain(&DERIVED).map(|table| folder.path().join(CHAIN).join(table));
        let texts: Vec<_> =
            tables.flat_map(inside).flat_map(inside).map(|file| std::fs::read_to_string(file).unwrap()).collect();
        let mut rows: Vec<_> = texts.iter().flat_map(|text| text.lines()).map(str::to_owned).collect();
        rows.sort();
        rows
    };
    let (spread, whole) = (exported(&db).await, exported(&plain).await);
    assert!(whole.len() > 1000 && spread == whole, "{} rows for {}", spread.len(), whole.len());

    let compare = || db.blockhaul(&["compare", &plain.server.url(), "--other-schema", &plain.schema]);
    compare().succeeds().await;
    db.run("UPDATE transactions SET nonce = 987654 WHERE block_number = 123").await;
    compare().exits_with(1).await.says(&["123", "nonce", "987654"]);
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn later_ranges_are_loaded_detached_and_rolled_back() {
    // Heavy enough to be worth bare tables.
    let heavy = chain().truncated(10).extended(130, 400, 1);
    let ((db, _turn), node) = (cluster().await, TestNode::of(heavy.clone()).await);
    let sync = |last| db.fast_sync(&node.url, last).with("BLOCK_BUFFER_MB", 64).with("LOG_LEVEL", "debug");
    sync(9).succeeds().await;
    sync(129).succeeds().await.never_says("in order").says(&["ATTACH PARTITION"]);
    assert_eq!(db.rows("SELECT blocks FROM blockhaul_partitions ORDER BY 1").await[..2], ["[0,10)", "[10,50)"]);
    db.blockhaul(&["verify"]).succeeds().await.says(&["130 blocks"]);

    db.blockhaul(&["rollback", "--block=11", "-y"]).succeeds().await;
    assert_eq!(db.value("SELECT count(*) FROM blockhaul_partitions").await, "2");
    assert_holds(&db, &heavy.truncated(12), &[]).await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn reorgs_replace_the_rows_of_backfilled_tables_too() {
    let ((db, _turn), node) = (cluster().await, TestNode::of(chain().truncated(120)).await);
    db.fast_sync(&node.url, 79).succeeds().await;
    let running = deriving(db.sync(&node.url)).with("PARTITION_BLOCKS", 50).start();
    let backfilled = "SELECT count(*) FROM blockhaul_tables WHERE loaded IS NULL";
    eventually("the tables follow the chain", async || db.value(backfilled).await == "3").await;
    for (first, length) in [(119, 120), (90, 155)] {
        wait_for_tip(&db, &node.chain()).await;
        node.set_chain(&fork(&node.chain(), first, length));
    }
    wait_for_tip(&db, &node.chain()).await;
    running.stop().await.never_says("reconnecting");
    assert_eq!(db.rows("SELECT first_block, depth FROM blockhaul_reorgs ORDER BY id").await, ["119|1", "90|30"]);
    assert_holds(&db, &node.chain(), &DERIVED).await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn a_handler_in_sql_keeps_its_balances_through_a_reorg_and_a_rollback() {
    let ((db, _turn), node) = (cluster().await, TestNode::new().await);
    let toml = include_str!("../../examples/balances-sql/blockhaul.toml").replace("mainnet", CHAIN);
    let sync = db.sync(&node.url).configured(&toml).with("DATASETS", "logs,token_transfers");
    let sync = sync.with_file("apply.sql", include_str!("../../examples/balances-sql/apply.sql"));
    let running = sync.with_file("unwind.sql", include_str!("../../examples/balances-sql/unwind.sql")).start();
    let assert_balances = async |end: u64| {
        let cursor = "SELECT next_block FROM blockhaul_handlers";
        let has_arrived = async || db.try_rows(cursor).await.is_ok_and(|rows| rows == [end.to_string()]);
        eventually("the handler is at the tip", has_arrived).await;
        let sums = "SELECT token_address, holder, sum(change) FROM (
                        SELECT token_address, from_address AS holder, -amount AS change FROM token_transfers
                        UNION ALL SELECT token_address, to_address, amount FROM token_transfers) sides
                    GROUP BY 1, 2 HAVING sum(change) <> 0 ORDER BY 1, 2";
        let balances = db.rows("SELECT * FROM balances WHERE balance <> 0 ORDER BY 1, 2").await;
        assert!(balances.len() > 50 && balances == db.rows(sums).await);
    };
    assert_balances(TIP + 1).await;
    node.set_chain(&fork(&chain(), 190, 210));
    assert_balances(210).await;
    running.stop().await;
    db.blockhaul(&["rollback", "--block=120", "-y"]).succeeds().await;
    assert_balances(121).await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn verify_finds_damage_on_the_workers_and_repairs_it() {
    let ((db, _turn), node) = (cluster().await, TestNode::new().await);
    db.fast_sync(&node.url, 179).succeeds().await;
    db.run("UPDATE logs SET data = 'x' WHERE block_number = 30").await;
    db.run("DELETE FROM transactions WHERE block_number = 77").await;
    db.run("CREATE TABLE copied AS SELECT * FROM blocks WHERE number = 5; UPDATE copied SET number = 190").await;
    db.run("INSERT INTO blocks TABLE copied; DROP TABLE copied").await;
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["block 30", "block 77", "block 190", "orphan"]);
    db.blockhaul(&["verify", "--repair"]).with("RPC_URL", &node.url).succeeds().await;
    assert_holds(&db, &chain().truncated(180), &[]).await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn readers_find_no_damage_beside_new_blocks_and_reorgs() {
    let ((db, _turn), node) = (cluster().await, TestNode::of(chain().truncated(60)).await);
    let running = deriving(db.sync(&node.url)).start();
    wait_for_tip(&db, &node.chain()).await;
    let churning = async {
        loop {
            for depth in [0, 0, 3] {
                let length = node.chain().length();
                node.set_chain(&fork(&node.chain(), length - depth, length + 1));
                wait_for_tip(&db, &node.chain()).await;
            }
        }
    };
    let reading = async {
        let reorgs = "SELECT count(*) < 12 FROM blockhaul_reorgs";
        while db.value(reorgs).await == "t" {
            // The two sides of the comparison read the same schema, each at its own moments.
            let compare = db.blockhaul(&["compare", &required_variable("CITUS_URL")]);
            tokio::join!(db.blockhaul(&["verify"]).succeeds(), compare.succeeds());
        }
    };
    tokio::select! {
        () = reading => {}
        () = churning => {}
    }
    running.stop().await;
}

/// Leaves the state of a failure between the two phases of a commit: the ledger lists `block`, and its logs are in a
/// prepared transaction that nothing recovers by itself.
async fn interrupt_commit_of(db: &Db, block: u64) {
    db.run("ALTER SYSTEM SET citus.recover_2pc_interval = -1").await;
    db.run("SELECT pg_reload_conf()").await;
    let place = format!(
        "SELECT nodename, nodeport, groupid, shard_name('logs', shardid) FROM pg_dist_placement JOIN pg_dist_node
         USING (groupid) WHERE shardid = get_shard_id_for_distribution_column('logs', {block})"
    );
    let place = db.value(&place).await;
    let [host, port, group, shard] = place.split('|').collect::<Vec<_>>()[..] else { panic!("{place}") };
    let mut url = Url::parse(&db.server.url()).unwrap();
    url.set_host(Some(host)).unwrap();
    url.set_port(port.parse().ok()).unwrap();
    let (worker, name) = (Server::at(url.as_str()).connect().await, format!("citus_0_1_999999999_{block}"));
    let rows = format!("FROM {shard} WHERE block_number = {block}");
    let logs: String =
        worker.query_one(&format!("SELECT array_agg(l)::text FROM (SELECT * {rows}) l"), &[]).await.unwrap().get(0);
    worker.batch_execute(&format!("DELETE {rows}")).await.unwrap();
    let insert = format!("INSERT INTO {shard} SELECT * FROM unnest($logs${logs}$logs$::{shard}[])");
    worker.batch_execute(&format!("BEGIN; {insert}; PREPARE TRANSACTION '{name}'")).await.unwrap();
    db.run(&format!("INSERT INTO pg_dist_transaction (groupid, gid) VALUES ({group}, '{name}')")).await;
    assert_eq!(db.value(&format!("SELECT count(*) FROM logs WHERE block_number = {block}")).await, "0");
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn readers_wait_for_an_interrupted_commit_and_writers_finish_it() {
    let ((db, _turn), node, plain) = (cluster().await, TestNode::new().await, Db::new().await);
    tokio::join!(db.fast_sync(&node.url, 99).succeeds(), plain.fast_sync(&node.url, 99).succeeds());

    interrupt_commit_of(&db, 40).await;
    let compare = db.blockhaul(&["compare", &plain.server.url(), "--other-schema", &plain.schema]);
    let readers = [db.blockhaul(&["verify"]).start(), compare.start()];
    for reader in &readers {
        reader.wait_until_it_says("waiting for Citus to recover").await;
    }
    db.run("SELECT recover_prepared_transactions()").await;
    for reader in readers {
        reader.exits_with(0).await;
    }

    // A backfill would miss the one block's logs, and a rollback would leave the other's behind.
    interrupt_commit_of(&db, 41).await;
    deriving(db.fast_sync(&node.url, 99)).succeeds().await;
    interrupt_commit_of(&db, 95).await;
    db.blockhaul(&["rollback", "--block=90", "-y"]).succeeds().await;
    assert_holds(&db, &chain().truncated(91), &DERIVED).await;
}

/// Crashes the `ports` in turn while blocks are being loaded, and then while they are being followed.
async fn survives_crashes(db: &Db, ports: &[String]) {
    let node = TestNode::of(chain().extended(900, TRANSACTIONS, 0)).await;
    node.on_request(|_| Reply::Delayed(Duration::from_millis(20)));
    let mut running = deriving(db.sync(&node.url)).with("PARTITION_BLOCKS", 100).with("BLOCK_BUFFER_MB", 1).start();
    let mut ports = ports.iter().cycle();
    for stored in [1, 150, 300, 450] {
        eventually("more is stored", async || db.stored().await.len() >= stored).await;
        assert_eq!(db.value("SELECT phase FROM blockhaul_chain").await, "loading");
        crash(ports.next().unwrap()).await;
    }
    for length in [960, 1020] {
        wait_for_tip(db, &node.chain()).await;
        node.set_chain(&fork(&node.chain(), node.chain().length() - 2, length));
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        crash(ports.next().unwrap()).await;
    }
    wait_for_tip(db, &node.chain()).await;
    assert!(!running.has_exited());
    running.stop().await.says(&["reconnecting to the database"]);
    assert_holds(db, &node.chain(), &DERIVED).await;
    let prepared = on_workers(db, "SELECT count(*) FROM pg_prepared_xacts").await;
    assert!(prepared.iter().all(|count| count == "0"), "{prepared:?}");
}

#[tokio::test]
#[ignore = "needs CITUS_URL and CITUS_CRASH"]
async fn crashes_of_the_workers_lose_nothing() {
    let (db, _turn) = cluster().await;
    survives_crashes(&db, &worker_ports(&db).await).await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL and CITUS_CRASH"]
async fn crashes_of_the_coordinator_lose_nothing() {
    let (db, _turn) = cluster().await;
    survives_crashes(&db, &[coordinator_port()]).await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn the_workers_get_the_sessions_settings() {
    let ((db, _turn), node) = (cluster().await, TestNode::new().await);
    // An index's expression runs where the index is built.
    db.run(
        "CREATE OR REPLACE FUNCTION public.checked_build(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             ASSERT current_setting('lock_timeout') <> '0' AND current_setting('max_parallel_maintenance_workers') = '0'
                AND current_setting('default_toast_compression') = 'lz4' AND current_setting('synchronous_commit') <> 'off'
                AND pg_size_bytes(current_setting('maintenance_work_mem'))
                    >= least(pg_size_bytes(current_setting('shared_buffers')), pg_size_bytes('1GB'));
             RETURN $1;
         END $$",
    )
    .await;
    let index = "CREATE INDEX checked ON blocks (public.checked_build(number));";
    let sync = db.fast_sync(&node.url, 49).with("DATABASE_WRITERS", 1).with("INDEX_DDL_DIR", "ddl");
    db.blockhaul(&["migrate"]).succeeds().await;
    db.run("ALTER TABLE logs ADD CONSTRAINT lz4 CHECK (current_setting('default_toast_compression') = 'lz4')").await;
    sync.with_file("ddl/blocks.sql", index).succeeds().await;
    assert_eq!(db.value("SELECT count(*) > 0 FROM logs").await, "t");
    assert_eq!(db.value("SELECT indisvalid FROM pg_index WHERE indexrelid = 'checked'::regclass").await, "t");
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn no_partition_takes_the_name_of_a_shard() {
    let (db, _turn) = cluster().await;
    // Shard ids begin at 102008; this setting is Citus's own means of choosing them in its tests.
    let url = with_option(&db.server.url(), "citus.next_shard_id=40");
    db.blockhaul(&["migrate"]).with("DATABASE_URL", url).succeeds().await;
    let taken =
        db.value("SELECT max(shardid) + 1 FROM pg_dist_shard WHERE logicalrelid = 'withdrawals'::regclass").await;
    let node = TestNode::new().await;
    db.fast_sync(&node.url, TIP).with("START_BLOCK", 45).succeeds().await;
    assert_eq!(db.value("SELECT blocks FROM blockhaul_partitions ORDER BY 1").await, format!("[39,{taken})"));
    db.blockhaul(&["verify"]).succeeds().await.says(&["155 blocks"]);
    db.drop_schema().await;
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn unlogged_is_refused_before_anything_is_created() {
    let ((db, _turn), node) = (cluster().await, TestNode::new().await);
    let refused = db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", true).exits_with(2).await;
    refused.says(&["FAST_SYNC_UNLOGGED cannot be used on Citus"]);
    assert!(!db.exists().await);
}

#[tokio::test]
#[ignore = "needs CITUS_URL"]
async fn a_schema_that_began_without_workers_stays_on_the_coordinator() {
    let ((db, _turn), node) = (cluster().await, TestNode::new().await);
    let offer_workers = async |are_offered: bool| {
        let each = "FROM (SELECT nodename, nodeport FROM pg_dist_node WHERE groupid <> 0 OFFSET 0) workers";
        db.run(&format!(
            "SELECT citus_set_node_property(nodename, nodeport, 'shouldhaveshards', {are_offered}) {each}"
        ))
        .await;
    };
    offer_workers(false).await;
    let mut first = db.fast_sync(&node.url, 59).start();
    eventually("it ends", async || first.has_exited()).await;
    offer_workers(true).await;
    db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", true).succeeds().await;
    db.assert_clean().await;
    let distributed = "SELECT count(*) FROM pg_dist_partition JOIN pg_class c ON c.oid = logicalrelid
                       WHERE relnamespace = current_schema::regnamespace";
    assert_eq!(db.value(distributed).await, "0");
}
