//! Each refusal names its cause, keeps secrets, and comes before anything is written.

use std::time::{Duration, Instant};

use crate::support::*;

const SECRET: &str = "s3cr3t-k3y";

#[tokio::test]
async fn a_wrong_setting_is_refused_with_its_name_and_origin() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("START_BLOCK", "soon")], "START_BLOCK (from the environment): expected a whole number"),
        (&[("START_BLOCK", "-1")], "expected a whole number"),
        (&[("END_BLOCK", "18446744073709551615")], "expected a whole number"),
        (&[("VERIFY", "none")], "expected structure, lenient, roots or senders, not \"none\""),
        (&[("FAST_SYNC_ONLY", "maybe")], "expected true or false"),
        (&[("BLOCK_BUFFER_MB", "0")], "from 1 to"),
        (&[("PARTITION_BLOCKS", "0")], "from 1 to"),
        (&[("LOG_LEVEL", "loud")], "LOG_LEVEL"),
        (&[("RPC_URL", "")], "RPC_URL is not set"),
        (&[("RPC_URL", "localhost:8545")], "starts with http:// or https://"),
        (&[("RPC_URL", "ws://127.0.0.1:1")], "belongs in WS_RPC_URL"),
        (&[("DATABASE_URL", "host=db")], "expected a URL such as"),
        (&[("DATABASE_SCHEMA", "pg_mine")], "reserves the name"),
        (&[("DATABASE_SCHEMA", &"x".repeat(64))], "1 to 63 bytes"),
        (&[("INDEX_DDL_DIR", "nowhere")], "cannot read nowhere"),
        (&[("INDEX_DDL_DIR", ".")], "holds no .sql file"),
        (&[("START_BLOCK", "9"), ("END_BLOCK", "8")], "START_BLOCK (9) is above END_BLOCK (8)"),
        (&[("START_BLOCK", "9"), ("FAST_SYNC_END_HEIGHT", "8")], "is above FAST_SYNC_END_HEIGHT"),
        (&[("END_BLOCK", "8"), ("FAST_SYNC_END_HEIGHT", "9")], "is above END_BLOCK"),
        (&[("END_BLOCK", "9"), ("FAST_SYNC_END_HEIGHT", "8"), ("FAST_SYNC_ONLY", "1")], "where FAST_SYNC_ONLY exits"),
        (&[("ENABLE_FAST_SYNC", "false"), ("FAST_SYNC_ONLY", "true")], "FAST_SYNC_ONLY needs fast sync"),
        (&[("ENABLE_FAST_SYNC", "false"), ("FAST_SYNC_END_HEIGHT", "5")], "FAST_SYNC_END_HEIGHT needs fast sync"),
        (&[("FAST_SYNC_END_HEIGHT", "mainnet:5")], "names the chain mainnet"),
        (&[("FAST_SYNC_END_HEIGHT", "200")], "FAST_SYNC_END_HEIGHT is 200, but the tip of http://127.0.0.1"),
        (&[("START_BLOCK", "200")], "is block 199"),
        (&[("START_BLOCK", "195"), ("FAST_SYNC_ONLY", "true")], "not final yet"),
    ];
    for (settings, message) in cases {
        let sync = settings.iter().fold(db.sync(&node.url), |sync, (name, value)| sync.with(name, value));
        let run = sync.exits_with(2).await;
        run.says(&[message]);
        assert_eq!((run.stdout.as_str(), run.stderr.lines().count()), ("", 1), "{}", run.all());
    }
    assert!(!db.exists().await);
}

#[tokio::test]
async fn bad_index_definitions_are_refused_before_the_load() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    for (sql, message) in [
        ("CREATE INDEX ON logs (topic9)", "my.sql: column \"topic9\" does not exist"),
        ("CREATE UNIQUE INDEX ON transactions (hash)", "must include all partitioning columns"),
        ("CREATE INDEX CONCURRENTLY ON logs (topic3)", "cannot run inside a transaction block"),
        ("CREATE INDEX ON logs (topic3); COMMIT", "must not contain COMMIT"),
    ] {
        db.fast_sync(&node.url, 9)
            .with("INDEX_DDL_DIR", ".")
            .with_file("my.sql", sql)
            .exits_with(2)
            .await
            .says(&[message]);
    }
    assert!(!db.exists().await);
}

#[tokio::test]
async fn an_unreachable_node_or_database_is_reported_at_once_without_its_secret() {
    let (db, node, port, began) = (Db::new().await, TestNode::new().await, free_port(), Instant::now());
    let run = db.sync(&format!("http://me:{SECRET}@127.0.0.1:{port}/{SECRET}?key={SECRET}")).exits_with(1).await;
    run.says(&[&format!("cannot use the node at http://127.0.0.1:{port}:"), "refused", "Check RPC_URL"])
        .never_says(SECRET);

    let run = db
        .sync(&node.url)
        .with("DATABASE_URL", format!("postgres://me:{SECRET}@127.0.0.1:{port}/db"))
        .exits_with(1)
        .await;
    run.says(&["cannot connect to PostgreSQL at postgres://me@127.0.0.1", "Check DATABASE_URL"]).never_says(SECRET);

    let no_such_database = db.server.url().replace("/postgres?", "/absent?");
    db.sync(&node.url).with("DATABASE_URL", no_such_database).exits_with(1).await.says(&["\"absent\" does not exist"]);
    assert!(began.elapsed() < Duration::from_secs(30) && !db.exists().await);
}

#[tokio::test]
async fn secrets_are_in_no_output_no_help_and_no_table() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.sometimes(3, 5, |request| {
        request.answer_each(|call, _| error_for(call, -1, &format!("oops at /{SECRET}\n\x1b[2J")))
    });
    let (rpc_url, database_url) = (format!("{}/{SECRET}", node.url), format!("{}&password={SECRET}", db.server.url()));
    let sync = db.blockhaul(&["sync", "--end-block=199", "--rpc-url", &rpc_url, "--database-url", &database_url]);
    sync.with("LOG_LEVEL", "trace").succeeds().await.says(&["oops at /***"]).never_says(SECRET).never_says("\x1b");
    for table in ["chain", "ledger", "partitions", "migrations", "reorgs"] {
        assert!(!db.rows(&format!("TABLE blockhaul_{table}")).await.concat().contains(SECRET));
    }

    let with_secrets =
        |arguments| Blockhaul::new(arguments).with("RPC_URL", &rpc_url).with("DATABASE_URL", &database_url);
    with_secrets(&["sync", "--help"]).succeeds().await.says(&["--rpc-url"]).never_says(SECRET);
    let misplaced = [
        ["sync", &rpc_url, "--verify=roots"],
        [&rpc_url, "sync", "-h"],
        ["sync", "--start-block", &rpc_url],
        ["rollback", "--block", &rpc_url],
    ];
    for arguments in &misplaced {
        with_secrets(arguments).exits_with(2).await.never_says(SECRET);
    }
    for (file, content) in
        [(".env", format!("\nRPC_URL=http://a/{SECRET} x")), ("blockhaul.toml", format!("\nrpc_url = \"{SECRET}"))]
    {
        with_secrets(&["sync"])
            .with_file(file, content)
            .exits_with(2)
            .await
            .says(&[&format!("{file}, line 2")])
            .never_says(SECRET);
    }
}

#[tokio::test]
async fn a_schema_with_other_tables_is_refused_untouched() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.run(&format!("CREATE SCHEMA {}; CREATE TABLE blocks (id int)", db.schema)).await;
    db.sync(&node.url)
        .exits_with(2)
        .await
        .says(&["holds tables that are not blockhaul's, such as \"blocks\"", "DATABASE_SCHEMA"]);
    db.blockhaul(&["migrate"]).exits_with(2).await;
    assert_eq!(db.rows("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()").await, ["blocks"]);
}

#[tokio::test]
async fn a_schema_with_another_chain_is_refused_untouched() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;
    let epoch = db.value("SELECT epoch FROM blockhaul_chain").await;

    node.on_result(|call, result| {
        if call.method == "eth_chainId" {
            *result = "0x5".into();
        }
    });
    db.sync(&node.url).exits_with(2).await.says(&["holds another chain: its chain id is 7357001, and the node's is 5"]);
    node.behave();
    node.set_chain(&chain().truncated(0).extended(20, 1, 1));
    db.sync(&node.url).exits_with(2).await.says(&["holds another chain", "not the node's block 0"]);

    assert_eq!(db.value("SELECT epoch FROM blockhaul_chain").await, epoch);
    db.assert_clean().await;
}

#[tokio::test]
async fn adding_or_removing_a_chain_never_loads_the_first_one_again() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let (one, two) = (db.sibling("_one").await, db.sibling("_two").await);
    let alone = || db.blockhaul(&["sync", "--end-block=3"]).with("ONE_RPC_URL", &node.url);
    let rename = |from: &Db, to: &Db| format!(r#"ALTER SCHEMA "{}" RENAME TO "{}""#, from.schema, to.schema);
    alone().succeeds().await;
    alone().with("TWO_RPC_URL", &node.url).exits_with(2).await.says(&[&rename(&db, &one)]);
    assert!(!one.exists().await);

    db.run(&rename(&db, &one)).await;
    alone().exits_with(2).await.says(&[&rename(&one, &db)]);
    alone().with("TWO_RPC_URL", &node.url).succeeds().await;
    assert_eq!(two.stored().await, one.stored().await);
}

#[tokio::test]
async fn a_start_that_would_leave_a_hole_is_refused() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, 10).succeeds().await;
    db.fast_sync(&node.url, 30).with("START_BLOCK", 12).exits_with(2).await.says(&["ends at block 10", "leave a hole"]);
}

#[tokio::test]
async fn migrate_creates_the_schema_and_a_newer_one_is_refused_untouched() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.blockhaul(&["migrate"]).succeeds().await.says(&["Created schema"]);
    db.blockhaul(&["migrate"]).succeeds().await.says(&["already at version 2"]);

    db.run("DROP TABLE blockhaul_chain, blockhaul_ledger, blockhaul_partitions, blockhaul_reorgs, blockhaul_unwinds, blockhaul_heartbeat, blockhaul_checkpoints, blockhaul_tables, blockhaul_undecoded, blockhaul_handlers; DELETE FROM blockhaul_migrations WHERE version = 2").await;
    db.blockhaul(&["migrate"]).succeeds().await.says(&["from version 1 to 2"]);

    db.run("INSERT INTO blockhaul_migrations VALUES (99)").await;
    for command in [db.sync(&node.url), db.blockhaul(&["migrate"]), db.blockhaul(&["status"])] {
        command.exits_with(1).await.says(&["format version 99", "upgrade blockhaul"]);
    }
    assert_eq!(db.value("SELECT count(*) FROM blockhaul_chain").await, "0");
}

#[tokio::test]
async fn a_database_that_accepts_and_says_nothing_is_not_waited_for() {
    let (node, silent) = (TestNode::new().await, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("postgres://me@{}/db?connect_timeout=1", silent.local_addr().unwrap());
    Blockhaul::new(&["sync", "--rpc-url", &node.url, "--database-url", &url])
        .exits_with(1)
        .await
        .says(&["does not answer"]);
}

#[tokio::test]
async fn a_prefixed_setting_that_is_never_read_gets_a_warning() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let lines = format!("DEV_RPC_URL={}\nDEV_DATABASE_SCHEMA=other\nDVE_START_BLOCK=5", node.url);
    let run = db.blockhaul(&["sync", "--end-block=3"]).with_file(".env", lines).succeeds().await;
    run.says(&["DEV_DATABASE_SCHEMA is not read", "DVE_START_BLOCK is not read"]);
}
