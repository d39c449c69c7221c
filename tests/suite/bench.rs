//! `bench`, and `sync --dry-run`.

use blockhaul::synthetic::SyntheticChain;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const SCRATCH_SCHEMAS: &str = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'blockhaul_bench%' ORDER BY 1";

async fn json_of(command: Blockhaul) -> Value {
    serde_json::from_str(&command.succeeds().await.stdout).unwrap()
}

fn dry_run(db: &Db, node: &TestNode) -> Blockhaul {
    db.blockhaul(&["sync", "--dry-run", "--json"]).with("RPC_URL", &node.url)
}

async fn estimate(command: Blockhaul) -> Value {
    json_of(command).await["chains"][0].take()
}

fn span(share: &Value) -> Value {
    json!([share["first_block"], share["last_block"], share["blocks"]])
}

#[track_caller]
fn assert_near(estimate: &Value, actual: usize, tolerance: f64) {
    let ratio = estimate.as_f64().unwrap() / actual as f64;
    assert!((ratio - 1.0).abs() <= tolerance, "estimated {estimate}, but it was {actual}");
}

fn refuse_block_receipts(node: &TestNode) {
    node.on_request(|request| {
        request.answer_each(
            |call, answer| if call.is_receipts() { error_for(call, -32601, "Method not found") } else { answer },
        )
    });
}

/// A database of the test's own, since a bench removes any other's abandoned schema. Returns it and its URL.
async fn own_database() -> (tokio_postgres::Client, String) {
    let db = Db::new().await;
    db.run(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", db.schema)).await;
    db.run(&format!("CREATE DATABASE {}", db.schema)).await;
    let url = db.server.url().replace("/postgres?", &format!("/{}?", db.schema));
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    // The server stops when its last user goes.
    tokio::spawn(async move { (connection.await, std::future::pending::<()>().await, db) });
    (client, url)
}

async fn column(client: &tokio_postgres::Client, query: &str) -> Vec<String> {
    client.query(query, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
}

fn bench(url: &str, arguments: &[&str]) -> Blockhaul {
    Blockhaul::new(&[&["bench", "--blocks=3"], arguments].concat()).with("DATABASE_URL", url)
}

#[tokio::test]
async fn bench_measures_every_step_and_the_node_and_leaves_the_database_as_it_was() {
    let ((client, url), node) = (own_database().await, TestNode::new().await);
    client.batch_execute("CREATE SCHEMA mine; CREATE TABLE mine.blocks AS SELECT 'kept' AS word").await.unwrap();
    let objects = "SELECT oid::regclass::text FROM pg_class UNION SELECT nspname FROM pg_namespace
                   WHERE nspname NOT LIKE 'pg%temp%' ORDER BY 1";
    let before = column(&client, objects).await;

    let command = bench(&url, &["--json"]).with("DATABASE_SCHEMA", "mine").with("START_BLOCK", 100);
    let finished = command.with("RPC_URL", format!("{}/secret-key", node.url)).succeeds().await;
    let findings: Value = serde_json::from_str(&finished.never_says("secret-key").stdout).unwrap();

    let steps = findings["steps"].as_array().unwrap();
    let names: Vec<_> = steps.iter().map(|step| step["step"].as_str().unwrap()).collect();
    let all = ["node", "decode_and_verify", "copy", "index_building", "fast_sync", "fast_sync_unlogged", "maintenance"];
    assert_eq!(names, all);
    assert!(all[..4].contains(&findings["bottleneck"].as_str().unwrap()));
    let rows = |block: &blockhaul::chain::Block| {
        1 + block.withdrawals.len() + block.receipts.iter().map(|receipt| 1 + receipt.logs.len()).sum::<usize>()
    };
    assert_eq!(findings["rows"], SyntheticChain::generate(3, 150).blocks().map(rows).sum::<usize>());
    for step in steps {
        let amount = |rate: &str| json!(step[rate].as_f64().unwrap() * step["seconds"].as_f64().unwrap());
        assert_near(&amount("blocks_per_second"), step["blocks"].as_u64().unwrap() as usize, 1e-6);
        assert_near(&amount("rows_per_second"), step["rows"].as_u64().unwrap() as usize, 1e-6);
    }
    assert_eq!(findings["settings"], json!([]), "the embedded server follows the advice");
    assert!(node.take_fetched_blocks().len() <= 81);
    assert_eq!(column(&client, objects).await, before);
    assert_eq!(column(&client, "SELECT word FROM mine.blocks").await, ["kept"]);
}

#[tokio::test]
async fn bench_spares_subscribers_and_names_the_settings_worth_changing() {
    let db = Db::private().await;
    db.run("CREATE PUBLICATION everything FOR ALL TABLES").await;
    db.blockhaul(&["bench", "--blocks=2"]).exits_with(2).await.says(&["would stop its subscribers"]);
    db.run("DROP PUBLICATION everything").await;
    for setting in ["max_wal_size = '1GB'", "shared_buffers = '128MB'"] {
        db.run(&format!("ALTER SYSTEM SET {setting}")).await;
    }
    db.server.restart(Signal::SIGINT).await;
    let finished =
        Blockhaul::new(&["bench", "--blocks=2"]).with("DATA_DIR", db.server.data_dir().display()).succeeds().await;
    finished.says(&["maintenance mode  ", "The bottleneck is "]);
    finished.says(&["max_wal_size is 1GB; try 8GB\n", "shared_buffers is 128MB", "(needs a restart)"]);
    finished.never_says("max_locks_per_transaction").never_says("node of");
    assert!(db.rows(SCRATCH_SCHEMAS).await.is_empty());
}

#[tokio::test]
async fn a_scratch_schema_goes_with_its_bench_or_with_the_next_and_no_other_schema_does() {
    let (client, url) = own_database().await;
    let lookalike = "blockhaul_bench_0000000000000001";
    // Holds up, or fails, the index builds of the benches whose URL says so.
    let trap = format!(
        "CREATE SCHEMA {lookalike};
         CREATE FUNCTION trap() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             IF current_query() NOT LIKE '%logs_0_topic1%' THEN RETURN; END IF;
             IF current_setting('test.trap') = 'fail' THEN RAISE 'no more indexes'; END IF;
             PERFORM pg_sleep(600);
         END $$;
         CREATE EVENT TRIGGER trap ON ddl_command_end EXECUTE FUNCTION trap()"
    );
    client.batch_execute(&trap).await.unwrap();
    let trapped = |how: &str| bench(&format!("{url}&options=-ctest.trap%3D{how}"), &[]);
    let sleepers = "SELECT query FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";

    let (interrupted, killed) = (trapped("hang").start(), trapped("hang").start());
    eventually("both are building indexes", async || column(&client, sleepers).await.len() == 2).await;
    killed.kill().await;
    assert_eq!(column(&client, SCRATCH_SCHEMAS).await.len(), 3);

    trapped("fail").exits_with(1).await.says(&["which an earlier bench left behind", "no more indexes"]);
    assert_eq!(column(&client, SCRATCH_SCHEMAS).await.len(), 2, "the running bench keeps its schema");

    interrupted.signal(Signal::SIGINT);
    assert_eq!(interrupted.exits_with(1).await.says(&["interrupted"]).stdout, "");
    assert_eq!(column(&client, SCRATCH_SCHEMAS).await, [lookalike]);
    assert!(column(&client, sleepers).await.is_empty());
}

#[tokio::test]
async fn bad_usage_of_bench_and_the_dry_run_names_the_fix() {
    for blocks in ["--blocks=0", "--blocks=20001"] {
        Blockhaul::new(&["bench", blocks]).exits_with(2).await.says(&["--blocks takes a number from 2 to 20000"]);
    }
    Blockhaul::new(&["sync", "--json"]).exits_with(2).await.says(&["--dry-run"]);
    Blockhaul::new(&["sync", "--dry-run"]).exits_with(2).await.says(&["RPC_URL is not set"]);
    let db = Db::new().await;
    bench(&reader_url(&db).await, &[]).exits_with(2).await.says(&["Grant it CREATE on the database"]);
}

/// For a role that may read everything, and write nothing.
async fn reader_url(db: &Db) -> String {
    let role = format!("{}_reader", db.schema);
    db.run(&format!("DROP ROLE IF EXISTS {role}; CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")).await;
    db.server.url().replace("blockhaul@", &format!("{role}@"))
}

#[tokio::test]
async fn the_estimate_is_near_the_calls_rows_and_size_of_the_real_sync_of_a_growing_chain() {
    let chain = SyntheticChain::generate(400, 1).extended(700, 4, 0).extended(810, 50, 0);
    let (db, node) = (Db::new().await, TestNode::of(chain).await);
    let estimate = estimate(dry_run(&db, &node).with("FAST_SYNC_END_HEIGHT", 809)).await;
    assert!(node.take_fetched_blocks().len() < 810 / 3);
    assert!(!db.exists().await);

    db.sync(&node.url).with("FAST_SYNC_END_HEIGHT", 809).with("END_BLOCK", 809).succeeds().await;
    let tables = ["blocks", "transactions", "logs", "withdrawals"];
    let sum = async |of: &dyn Fn(&str) -> String| {
        db.value(&format!("SELECT {}", tables.map(|table| format!("({})", of(table))).join(" + ")))
            .await
            .parse()
            .unwrap()
    };
    let size =
        |of: &'static str| move |table: &str| format!("SELECT sum({of}(relid)) FROM pg_partition_tree('{table}')");
    assert_eq!(estimate["blocks"], 810);
    assert_near(&estimate["rpc_calls"], node.take_calls().len(), 0.1);
    assert_near(&estimate["rows"], sum(&|table| format!("SELECT count(*) FROM {table}")).await, 0.1);
    assert_near(&estimate["table_bytes"], sum(&size("pg_table_size")).await, 0.15);
    assert_near(&estimate["index_bytes"], sum(&size("pg_indexes_size")).await, 0.2);
}

#[tokio::test]
async fn without_block_receipts_the_estimate_counts_a_call_for_each_transaction() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    refuse_block_receipts(&node);
    let estimate = estimate(dry_run(&db, &node)).await;
    assert_eq!(estimate["has_block_receipts"], false);
    node.take_calls();
    db.sync(&node.url).with("END_BLOCK", TIP).succeeds().await;
    assert_near(&estimate["rpc_calls"], node.take_calls().len(), 0.15);
}

#[tokio::test]
async fn sampling_keeps_to_its_budget_of_calls_and_the_time_to_the_rate_limit() {
    let (db, node) = (Db::new().await, TestNode::of(SyntheticChain::generate(40, 70)).await);
    refuse_block_receipts(&node);
    let estimate = estimate(dry_run(&db, &node).with("RPC_RATE_LIMIT", 2000)).await;
    let calls = estimate["rpc_calls"].as_f64().unwrap();
    assert!(calls > 2000.0 && node.take_calls().len() < 1500, "{estimate}");
    assert!(estimate["seconds"].as_f64().unwrap() >= calls / 2001.0, "{estimate}");
}

#[tokio::test]
async fn a_dry_run_creates_no_folder_and_holds_each_chain_against_the_free_disk() {
    let (folder, node) = (tempfile::tempdir().unwrap(), TestNode::new().await);
    let command = Blockhaul::new(&["sync", "--dry-run"]).with("DATA_DIR", folder.path().join("new/data").display());
    let command = command.with("ONE_RPC_URL", format!("{}/secret-key", node.url)).with("TWO_RPC_URL", &node.url);
    let finished = command.with("TWO_ENABLE_FAST_SYNC", false).with("TWO_START_BLOCK", 150).succeeds().await;
    finished.says(&["one: dry run", "Fast sync    blocks 0 to 191", "Maintenance  blocks 192 to 199"]);
    finished.says(&["two: dry run", "Maintenance  blocks 150 to 199", "Assumptions", " is free."]);
    finished.never_says("secret-key");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_read_only_role_beside_a_running_sync_is_told_what_is_left() {
    let (db, node, ahead) = (Db::new().await, TestNode::of(chain().truncated(120)).await, TestNode::new().await);
    let running = db.sync(&node.url).with("START_BLOCK", 20).start();
    db.wait_for_tip(&node.chain()).await;
    let url = reader_url(&db).await;

    let left = estimate(dry_run(&db, &ahead).with("DATABASE_URL", &url).with("START_BLOCK", 10)).await;
    assert_eq!([span(&left["fast_sync"]), span(&left["maintenance"])], [json!([10, 191, 82]), json!([192, 199, 8])]);
    assert_eq!([&left["stored_blocks"], &left["rpc_calls"]], [100, 180]);
    assert!(ahead.take_fetched_blocks().iter().all(|block| !(20..120).contains(block)));

    let done = estimate(dry_run(&db, &node).with("DATABASE_URL", &url)).await;
    assert_eq!([&done["blocks"], &done["rpc_calls"], &done["table_bytes"]], [0, 0, 0]);
    running.stop().await.never_says("reconnecting");
}

#[tokio::test]
async fn a_dry_run_refuses_what_the_sync_refuses_in_the_same_words() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let other = TestNode::of(SyntheticChain::default().extended(30, 1, 7)).await;
    db.fast_sync(&node.url, 20).succeeds().await;
    db.run("DROP PUBLICATION IF EXISTS dry_run; CREATE PUBLICATION dry_run FOR TABLE logs").await;
    for (node, setting, value) in [
        (&node, "START_BLOCK", "500"),
        (&node, "START_BLOCK", "100"),
        (&node, "FAST_SYNC_UNLOGGED", "true"),
        (&other, "END_BLOCK", "25"),
    ] {
        let real = db.sync(&node.url).with(setting, value).exits_with(2).await;
        dry_run(&db, node).with(setting, value).exits_with(2).await.says(&[real.stderr.lines().last().unwrap()]);
    }
}
