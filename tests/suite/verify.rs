//! `verify` against rows that were changed by hand, and beside a sync that is changing them itself.

use blockhaul::{
    dataset::{TABLES, Table},
    synthetic::SyntheticChain,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

async fn synced() -> (Db, TestNode) {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;
    (db, node)
}

fn verify(db: &Db, flags: &[&str]) -> Blockhaul {
    db.blockhaul(&[&["verify"], flags].concat())
}

fn repair(db: &Db, node: &TestNode) -> Blockhaul {
    verify(db, &["--repair", "--json"]).with("RPC_URL", &node.url)
}

async fn result(command: Blockhaul, code: i32) -> Value {
    serde_json::from_str(&command.exits_with(code).await.stdout).unwrap()
}

/// As `first-last kind`.
fn findings(result: &Value) -> Vec<String> {
    let name =
        |finding: &Value| format!("{}-{} {}", finding["first"], finding["last"], finding["kind"].as_str().unwrap());
    result["damage"]["findings"].as_array().unwrap().iter().map(name).collect()
}

fn delete_blocks(first: u64, last: u64) -> String {
    let delete =
        |table: &&Table| format!("DELETE FROM {} WHERE {} BETWEEN {first} AND {last};", table.name, table.block_column);
    TABLES.iter().rev().map(delete).collect()
}

/// Blocks with several logs, none next to another.
async fn blocks_with_logs(db: &Db) -> Vec<u64> {
    let query = "SELECT block_number FROM logs WHERE log_index = 1 AND block_number % 2 = 0 ORDER BY 1";
    db.rows(query).await.iter().map(|number| number.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_synced_chain_passes_with_a_role_that_can_only_read() {
    let (db, node) = synced().await;
    let (role, schema) = (format!("{}_reader", db.schema), &db.schema);
    db.run(&format!(
        "DROP ROLE IF EXISTS {role}; CREATE ROLE {role};
         GRANT USAGE ON SCHEMA {schema} TO {role};
         GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}"
    ))
    .await;
    let as_reader =
        |flags| verify(&db, flags).with("DATABASE_URL", format!("{}&options=-crole%3D{role}", db.server.url()));

    as_reader(&[]).succeeds().await.says(&["no damage found", "200 blocks at level roots"]);
    let passed =
        result(as_reader(&["--json", "--against-node"]).with("RPC_URL", &node.url).with("VERIFY", "senders"), 0).await;
    assert_eq!((&passed["passed_blocks"], &passed["confirmed_blocks"]), (&json!({"senders": 200}), &json!(200)));
    assert_eq!(passed["rows"]["logs"].to_string(), db.value("SELECT count(*) FROM logs").await);
}

#[tokio::test]
async fn damage_done_by_hand_is_named_by_block_and_repaired() {
    let (db, node) = synced().await;
    let [first_log, last_log, twice, stray, ..] = blocks_with_logs(&db).await[..] else { panic!("too few logs") };
    db.run(&format!(
        "SET session_replication_role = replica;
         ALTER TABLE logs DROP CONSTRAINT logs_pkey;
         DELETE FROM logs WHERE block_number = {first_log} AND log_index = 0;
         DELETE FROM logs WHERE block_number = {last_log}
             AND log_index = (SELECT max(log_index) FROM logs WHERE block_number = {last_log});
         INSERT INTO logs SELECT * FROM logs WHERE block_number = {twice} AND log_index = 1;
         UPDATE logs SET transaction_index = 99 WHERE block_number = {stray} AND log_index = 0;
         UPDATE transactions SET value = value + 1 WHERE block_number = 40 AND transaction_index = 1;
         DELETE FROM transactions WHERE block_number = 42; DELETE FROM logs WHERE block_number = 42;
         {} DELETE FROM blocks WHERE number = 60;
         UPDATE blockhaul_ledger SET last_hash = '' WHERE blocks @> 99::int8;
         {} DELETE FROM blockhaul_ledger WHERE blocks @> 100::int8;
         CREATE TABLE strays PARTITION OF withdrawals DEFAULT;
         INSERT INTO withdrawals VALUES (5000, now(), 0, 0, 0, '', 0)",
        delete_blocks(48, 52),
        delete_blocks(100, 109),
    ))
    .await;

    verify(&db, &[]).exits_with(1).await.says(&[
        &format!("block {first_log} (missing): the row in logs with log_index 0 is missing"),
        &format!("block {last_log} (mismatch): the receipts root check failed"),
        &format!("block {twice} (duplicate): the row in logs with log_index 1 is there more than once"),
        &format!("block {stray} (malformed): transaction_index of the row in logs with log_index 0"),
        "block 40 (mismatch): the transaction hash check failed: transaction 1",
        "block 42 (missing)",
        "blocks 48 to 52 (gap): the ledger lists it",
        "block 60 (orphan): it has rows in transactions, but none in blocks",
        "block 99 (ledger)",
        "blocks 100 to 109 (gap): it is neither stored nor in the ledger",
        "blocks 110 to 149 (orphan): it has rows, but the ledger does not list it",
        "block 5000 (orphan)",
        "64 blocks damaged",
    ]);
    assert_eq!(
        findings(&result(verify(&db, &["--json", "--from", "41", "--to", "50"]), 1).await),
        ["42-42 missing", "48-50 gap"]
    );

    let mut notices = db.listen().await;
    node.take_calls();
    let repaired = result(repair(&db, &node), 0).await;
    assert_eq!(
        (&repaired["repair"]["refetched_blocks"], &repaired["repair"]["removed_blocks"]),
        (&json!(63), &json!(1))
    );
    assert_eq!(node.take_fetched_blocks().len(), 63);
    assert_eq!(notices.next().await["event"], "repair");
    assert_eq!(db.value("SELECT count(*) FROM strays").await, "0");
    db.run("DROP TABLE strays; ALTER TABLE logs ADD PRIMARY KEY (block_number, log_index)").await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_change_to_any_column_is_found_unless_the_manual_says_that_no_hash_covers_it() {
    let (db, _node) = synced().await;
    let (mut blocks, mut changed, mut sql) = (blocks_with_logs(&db).await.into_iter(), Vec::new(), String::new());
    let mut odd_blocks = (1..TIP).step_by(2);
    for table in TABLES {
        for column in table.columns.iter().filter(|column| column.name != table.block_column) {
            let name = column.name;
            let value = match column.sql_type {
                "bytea" => format!("coalesce(overlay({name} PLACING '\\xfeed' FROM 1), sha256(''))"),
                "bytea[]" => format!("{name} || sha256('')"),
                "jsonb" if name == "extra" => r#"'{"note": [1.5]}'"#.into(),
                "jsonb" => r#"jsonb_build_array(jsonb_build_object('address', '0x' || repeat('1', 40), 'storageKeys', '[]'::jsonb))"#.into(),
                "timestamp with time zone" => format!("{name} + interval '1 second'"),
                _ => format!("coalesce({name}, 0) + 100"),
            };
            let block = if table.name == "logs" { blocks.next() } else { odd_blocks.next() }.unwrap();
            let (table, number) = (table.name, table.block_column);
            let first_row = format!("SELECT min(ctid) FROM {table} WHERE {number} = {block}");
            sql += &format!("UPDATE {table} SET {name} = {value} WHERE {number} = {block} AND ctid = ({first_row});");
            changed.push((block, format!("{table}.{name}")));
        }
    }
    db.run(&sql).await;

    let unseen = async |level| {
        let found = findings(&result(verify(&db, &["--json"]).with("VERIFY", level), 1).await);
        let is_found = |block| found.iter().any(|finding| finding.starts_with(&format!("{block}-{block} ")));
        let unseen: Vec<_> =
            changed.iter().filter(|(block, _)| !is_found(block)).map(|(_, name)| name.clone()).collect();
        assert_eq!(found.len() + unseen.len(), changed.len(), "a sound block is blamed in {found:?}");
        unseen
    };
    let beyond_hashes = [
        "blocks.size",
        "blocks.total_difficulty",
        "blocks.extra",
        "transactions.l1_fee",
        "transactions.l1_gas_used",
        "transactions.l1_gas_price",
        "transactions.l1_fee_scalar",
        "transactions.l1_base_fee_scalar",
        "transactions.l1_blob_base_fee",
        "transactions.l1_blob_base_fee_scalar",
        "transactions.gas_used_for_l1",
        "transactions.extra",
    ];
    assert_eq!(unseen("senders").await, beyond_hashes);
    assert_eq!(
        unseen("").await.into_iter().filter(|name| !beyond_hashes.contains(&name.as_str())).collect::<Vec<_>>(),
        ["transactions.from_address"]
    );
}

#[tokio::test]
async fn values_that_no_block_can_have_are_findings() {
    let (db, node) = synced().await;
    let changes = [
        "value = -1",
        "value = 'NaN'",
        "value = 2::numeric ^ 256",
        "value = NULL",
        "gas_limit = 2::numeric ^ 64",
        "gas_used = -1",
        "type = 300",
        "transaction_index = -1",
        "hash = ''",
        "r = '\\x01'",
        "block_timestamp = 'infinity'",
        "block_timestamp = '1969-01-01'",
        "block_timestamp = block_timestamp + interval '1 ms'",
        "blob_versioned_hashes = '{NULL}'",
        "blob_versioned_hashes = ARRAY[[sha256('')]]",
        "access_list = '7'",
        "authorization_list = '[{}]'",
        "extra = '[]'",
    ];
    let update = |(block, change)| {
        format!("UPDATE transactions SET {change} WHERE block_number = {block} AND transaction_index = 0;")
    };
    db.run("ALTER TABLE transactions ALTER value DROP NOT NULL").await;
    db.run(&(1..).zip(changes).map(update).collect::<String>()).await;

    let damage = result(repair(&db, &node), 0).await["damage"].take();
    assert_eq!(damage["blocks_by_kind"], json!({"malformed": changes.len()}));
    db.assert_clean().await;

    db.run("UPDATE blockhaul_ledger SET blocks = int8range(150, NULL) WHERE blocks @> 150::int8").await;
    verify(&db, &[]).exits_with(1).await.says(&["blocks = '[150,)'", "Delete that row"]);
    db.run("DELETE FROM blockhaul_ledger WHERE blocks = '[150,)'").await;
    assert_eq!(findings(&result(repair(&db, &node), 0).await), ["150-199 orphan"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_consistent_fork_is_found_by_its_link_or_by_the_node_and_replaced_whole() {
    let (db, fork) = (Db::new().await, chain().truncated(170).extended(TIP + 1, TRANSACTIONS, 1));
    let (node, other) = (TestNode::of(fork).await, db.sibling("_fork").await);
    other.fast_sync(&node.url, TIP).succeeds().await;
    node.set_chain(&chain());
    db.fast_sync(&node.url, TIP).succeeds().await;

    let splice = |table: &Table| {
        format!(
            "INSERT INTO {0} SELECT * FROM {1}.{0} WHERE {2} BETWEEN 170 AND 179;",
            table.name, other.schema, table.block_column
        )
    };
    db.run(&(delete_blocks(170, 179) + &TABLES.map(splice).concat())).await;
    assert_eq!(findings(&result(verify(&db, &["--json", "--from", "180"]), 1).await), ["180-180 link"]);
    repair(&db, &node)
        .with("MAX_REORG_DEPTH", 9)
        .exits_with(2)
        .await
        .says(&["disowns more than 9", "Nothing was changed"]);
    assert_eq!(result(repair(&db, &node), 0).await["repair"]["refetched_blocks"], 11);
    db.assert_clean().await;

    verify(&other, &[]).succeeds().await;
    let replaced =
        result(verify(&other, &["--against-node", "--repair", "--json"]).with("RPC_URL", &node.url), 0).await;
    assert_eq!((findings(&replaced), &replaced["confirmed_blocks"]), (vec!["170-199 fork".into()], &json!(170)));
    other.assert_clean().await;
}

#[tokio::test]
async fn a_repair_changes_nothing_unless_the_node_proves_the_replacement() {
    let (db, node) = synced().await;
    db.run("DELETE FROM withdrawals WHERE block_number = 7").await;
    let damaged = db.fingerprint().await;

    node.on_result(|call, result| {
        if call.method == "eth_chainId" {
            *result = "0x1".into();
        }
    });
    repair(&db, &node).exits_with(2).await.says(&["has chain id 7357001", "has 1"]);
    let namesake = TestNode::of(SyntheticChain::default().extended(30, TRANSACTIONS, 2)).await;
    repair(&db, &namesake).exits_with(2).await.says(&["but other blocks"]);

    node.on_result(|call, result| {
        if call.is_block() {
            result["withdrawals"] = json!([]);
        }
    });
    let lied_to = repair(&db, &node).start();
    lied_to.wait_until_it_says("fetching block 7 again").await;
    lied_to.signal(Signal::SIGINT);
    lied_to.exits_with(1).await.says(&["interrupted"]);
    assert_eq!(db.fingerprint().await, damaged);
}

#[tokio::test]
async fn a_long_gap_is_repaired_piece_by_piece_at_the_level_that_the_ledger_records() {
    let (db, node) = (Db::new().await, TestNode::of(SyntheticChain::generate(12, 100)).await);
    db.fast_sync(&node.url, 11).with("VERIFY", "structure").succeeds().await;
    verify(&db, &[]).with("VERIFY", "roots").succeeds().await.says(&["12 blocks at level roots"]);
    let whole = db.fingerprint().await;
    db.run(&delete_blocks(1, 10)).await;

    let mut notices = db.listen().await;
    assert_eq!(findings(&result(repair(&db, &node).with("BLOCK_BUFFER_MB", 1), 0).await), ["1-10 gap"]);
    assert!(notices.next().await["last"].as_u64().unwrap() < 10);
    assert_eq!(db.fingerprint().await, whole);
    verify(&db, &[]).succeeds().await.says(&["12 blocks at level structure, which recomputes no hash"]);
}

#[tokio::test]
async fn a_detached_table_is_damage_because_queries_miss_its_rows() {
    let (db, node) = synced().await;
    db.run("ALTER TABLE withdrawals DETACH PARTITION withdrawals_50").await;
    let found = verify(&db, &[]).exits_with(1).await;
    found.says(&["50 blocks damaged", "block 50 (mismatch)", "in all, mismatch: 50 blocks"]).never_says("block 70 ");

    let refused = repair(&db, &node).exits_with(1).await;
    let creation = refused.says(&["withdrawals_50 was dropped or detached"]).stderr.lines().last().unwrap();
    db.run(&format!("DROP TABLE withdrawals_50; {creation}")).await;
    repair(&db, &node).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn an_unfinished_load_is_no_alarm_and_its_detached_tables_are_audited_and_repaired() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).with("START_BLOCK", 150).succeeds().await;
    // The state in which a large backfill leaves a partition that it has yet to seal.
    let create = |table: &Table| format!("CREATE TABLE {0}_0 (LIKE {0});", table.name);
    db.run(&format!(
        "{} INSERT INTO blockhaul_partitions VALUES ('[0,50)', 'bare');
         UPDATE blockhaul_chain SET phase = 'loading', start_block = 0",
        TABLES.map(create).concat()
    ))
    .await;
    node.hang_from(30);
    let sync = db.fast_sync(&node.url, TIP).start();
    eventually("some blocks are loaded", async || db.stored().await.contains(&5)).await;

    verify(&db, &[]).succeeds().await.says(&["Not loaded"]);
    repair(&db, &node).exits_with(1).await.says(&["is in use by"]);
    sync.kill().await;
    node.behave();
    db.run("INSERT INTO blocks_0 SELECT * FROM blocks_0 WHERE number = 5").await;
    let repaired = result(repair(&db, &node), 0).await;
    assert_eq!(findings(&repaired), ["5-5 duplicate"]);
    assert_eq!(repaired["pending_blocks"], 200 - db.stored().await.len());
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_sync_that_loads_seals_and_reorganises_meanwhile_causes_no_alarm() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let sync = db.sync(&node.url).with("PARTITION_BLOCKS", 50).with("BLOCK_BUFFER_MB", 1);
    let sync = sync.with("FAST_SYNC_UNLOGGED", true).start();
    eventually("the load has begun", async || !db.stored().await.is_empty()).await;
    let churn = async {
        db.wait_for_tip(&chain()).await;
        for branch in 1..=4 {
            let fork = chain().truncated(TIP - 2).extended(TIP + 1 + branch, TRANSACTIONS, branch);
            node.set_chain(&fork);
            db.wait_for_tip(&fork).await;
        }
    };
    let (mut churn, mut is_over) = (std::pin::pin!(churn), false);
    while !is_over {
        let mut audit = std::pin::pin!(verify(&db, &["--against-node"]).with("RPC_URL", &node.url).succeeds());
        tokio::select! {
            _ = &mut audit => {}
            () = &mut churn => is_over = audit.await.stdout.contains("no damage found"),
        }
    }
    assert_ne!(db.value("SELECT count(*) FROM blockhaul_reorgs").await, "0");
    sync.stop().await;
}

#[tokio::test]
async fn an_audit_outlasts_a_lost_connection_and_stops_when_asked_to() {
    let (db, _node) = synced().await;
    let holder = db.connect().await;
    let waiting = "FROM pg_locks WHERE NOT granted AND relation = 'logs'::regclass";
    let start_blocked = async || {
        holder.batch_execute("BEGIN; LOCK TABLE logs").await.unwrap();
        let audit = verify(&db, &[]).start();
        eventually("it waits", async || !db.rows(&format!("SELECT pid {waiting}")).await.is_empty()).await;
        audit
    };

    let audit = start_blocked().await;
    db.run(&format!("SELECT pg_terminate_backend(pid) {waiting}")).await;
    holder.batch_execute("COMMIT").await.unwrap();
    audit.exits_with(0).await.says(&["reconnecting", "Read         200 blocks,"]);

    let audit = start_blocked().await;
    audit.signal(Signal::SIGINT);
    assert_eq!(audit.exits_with(1).await.says(&["interrupted before the end"]).stdout, "");
}

#[tokio::test]
async fn a_request_that_makes_no_sense_is_refused_with_its_fix() {
    let db = Db::new().await;
    verify(&db, &[]).exits_with(1).await.says(&["nothing has been synced"]);
    verify(&db, &["--from", "9", "--to", "3"]).exits_with(2).await.says(&["--from (9) is above --to (3)"]);
    verify(&db, &["--repair"]).exits_with(2).await.says(&["--repair needs a node; set RPC_URL"]);
    db.fast_sync(&TestNode::new().await.leave_running(), 9).succeeds().await;
    verify(&db, &["--from", "10"]).exits_with(2).await.says(&["select nothing", "holds blocks 0 to 9"]);
    verify(&db, &[]).with("VERIFY", "all").exits_with(2).await.says(&["VERIFY"]);
}
