use blockhaul::{dataset::TABLES, synthetic::SyntheticChain};

use crate::support::*;

#[tokio::test]
async fn every_field_of_every_transaction_type_is_stored_as_the_node_sent_it() {
    let (db, node) = (Db::new().await, TestNode::of(SyntheticChain::generate(12, 60)).await);
    let run = db.fast_sync(&node.url, 11).with("VERIFY", "senders").succeeds().await;
    run.says(&["12 blocks", "blocks 0 to 11, verified: senders", "psql --database-url"]);

    assert_eq!(db.rows("SELECT DISTINCT type FROM transactions ORDER BY 1").await, ["0", "1", "2", "3", "4"]);
    for block in node.chain().blocks() {
        let (block, receipts) = rows::json_of(block);
        rows::assert_stored(&db, &block, &receipts).await;
    }
}

#[tokio::test]
async fn the_finished_tables_have_keys_indexes_and_statistics() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;

    let fingerprint = db.fingerprint().await;
    let count = |kind: &str| fingerprint.iter().filter(|line| line.starts_with(kind) && line.ends_with("|t")).count();
    assert_eq!((count("index|"), count("constraint|")), (13, 7));
    for line in [
        "state|indexed|0",
        "ledger|roots|{[0,200)}",
        "ledger rows that contradict the blocks|0",
        "unsealed partitions|0",
    ] {
        assert!(fingerprint.contains(&line.into()), "{line} is not in {fingerprint:#?}");
    }
    assert!(!fingerprint.iter().any(|line| line.starts_with("leftover")), "{fingerprint:#?}");
    let ranges = ["[0,50)", "[50,100)", "[100,150)", "[150,200)"];
    assert_eq!(db.rows("SELECT blocks FROM blockhaul_partitions ORDER BY 1").await, ranges);
    assert_eq!(db.rows("SELECT blocks FROM blockhaul_ledger ORDER BY 1").await, ranges);
    let analysed = "SELECT count(DISTINCT tablename) FROM pg_stats WHERE schemaname = current_schema() AND tablename !~ '^blockhaul'";
    assert_eq!(db.value(analysed).await, "20", "four parents and their partitions");
}

#[tokio::test]
async fn full_partitions_are_sealed_while_later_ones_load_without_indexes() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.hang_from(130);
    let running = db.fast_sync(&node.url, TIP).start();
    let sealed = "SELECT blocks FROM blockhaul_partitions WHERE state = 'sealed' ORDER BY 1";
    eventually("two are sealed", async || db.try_rows(sealed).await.is_ok_and(|rows| rows == ["[0,50)", "[50,100)"]))
        .await;
    eventually("the third has rows", async || {
        db.value("SELECT count(*) > 0 FROM logs WHERE block_number >= 100").await == "t"
    })
    .await;

    let indexed = "SELECT DISTINCT tablename FROM pg_indexes WHERE schemaname = current_schema() AND tablename ~ '^logs' ORDER BY 1";
    assert_eq!(db.rows(indexed).await, ["logs_0", "logs_50"]);
    let foreign_keys =
        "SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND connamespace = current_schema()::regnamespace";
    assert_eq!(db.value(foreign_keys).await, "0");
    running.kill().await;
}

#[tokio::test]
async fn each_promised_query_is_planned_without_a_sequential_scan() {
    // Enough rows that a scan is not simply the cheapest plan; nothing is switched off in the planner.
    let chain = SyntheticChain::generate(1500, 4);
    let (db, node) = (Db::new().await, TestNode::of(chain.clone()).await);
    db.fast_sync(&node.url, 1499).with("PARTITION_BLOCKS", 750).with("BLOCK_BUFFER_MB", 64).succeeds().await;

    let block = chain.blocks().skip(900).find(|block| block.receipts[0].logs.len() == 1).unwrap();
    let (tx, log, number) = (&block.transactions[0], &block.receipts[0].logs[0], block.header.number);
    let newest = |table: &str, column: &str, value: String, position: &str| {
        format!(
            "SELECT * FROM {table} WHERE {column} = '\\x{value}' ORDER BY block_number DESC, {position} DESC LIMIT 20"
        )
    };
    let queries = [
        format!("SELECT * FROM blocks WHERE number = {number}"),
        format!("SELECT * FROM blocks WHERE hash = '\\x{:x}'", block.hash),
        format!("SELECT * FROM blocks WHERE timestamp = to_timestamp({})", block.header.timestamp),
        format!(
            "SELECT * FROM blocks WHERE timestamp <= to_timestamp({}) ORDER BY timestamp DESC LIMIT 1",
            block.header.timestamp
        ),
        format!("SELECT * FROM transactions WHERE hash = '\\x{:x}'", tx.hash),
        newest("transactions", "from_address", format!("{:x}", tx.from), "transaction_index"),
        newest("transactions", "to_address", format!("{:x}", tx.to.unwrap()), "transaction_index"),
        format!(
            "SELECT l.* FROM transactions t JOIN logs l USING (block_number, transaction_index) WHERE t.hash = '\\x{:x}'",
            tx.hash
        ),
        newest("logs", "address", format!("{:x}", log.address), "log_index"),
        newest("logs", "topic0", format!("{:x}", log.topics[0]), "log_index"),
        format!("SELECT * FROM logs WHERE topic1 = '\\x{:x}'", log.topics[1]),
        format!("SELECT * FROM logs WHERE topic2 = '\\x{:x}'", log.topics[2]),
    ];
    for query in queries {
        let plan = db.rows(&format!("EXPLAIN {query}")).await.join("\n");
        assert!(plan.contains("Index") && !plan.contains("Seq Scan"), "{query}\n{plan}");
        assert!(!db.rows(&query).await.is_empty(), "{query}");
    }
}

#[tokio::test]
async fn the_declared_columns_are_those_of_the_schema() {
    let db = Db::new().await;
    db.blockhaul(&["migrate"]).succeeds().await;
    for table in TABLES {
        let query = format!(
            "SELECT attname, format_type(atttypid, atttypmod), (NOT attnotnull)::text FROM pg_attribute
             WHERE attrelid = '{}'::regclass AND attnum > 0 ORDER BY attnum",
            table.name
        );
        let declared: Vec<_> =
            table.columns.iter().map(|c| format!("{}|{}|{}", c.name, c.sql_type, c.nullable)).collect();
        assert_eq!(db.rows(&query).await, declared);
    }
}

#[tokio::test]
async fn without_an_end_height_fast_sync_stops_at_the_final_block() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.sync(&node.url)
        .with("FAST_SYNC_ONLY", true)
        .with("START_BLOCK", 170)
        .succeeds()
        .await
        .says(&["blocks 170 to 191"]);

    // A node without the tag: the chain's reorg depth below the tip.
    let (db, node) = (db.sibling("b").await, TestNode::of(SyntheticChain::generate(300, 0)).await);
    node.on_request(|request| match &request.calls[0] {
        call if call.json["params"][0] == "finalized" => {
            Reply::Json(error_for(call, -32000, "finalized block not found"))
        }
        _ => Reply::Honest,
    });
    db.sync(&node.url).with("FAST_SYNC_ONLY", true).succeeds().await.says(&["blocks 0 to 43"]);
}

#[tokio::test]
async fn a_wider_range_loads_only_what_is_missing() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, 120).with("START_BLOCK", 80).succeeds().await;
    node.take_calls();
    db.fast_sync(&node.url, TIP).with("START_BLOCK", 0).succeeds().await.says(&["159 blocks"]);

    let again = node.take_fetched_blocks().into_iter().filter(|block| (80..=120).contains(block)).count();
    assert!(again <= 3, "only the sample that sizes partitions may repeat, not {again} blocks");
    db.assert_clean().await;

    node.take_calls();
    db.fast_sync(&node.url, TIP).succeeds().await.never_says("Fast sync");
    assert_eq!(node.take_fetched_blocks(), [0u64; 0]);
}

#[tokio::test]
async fn a_large_later_range_goes_into_bare_tables_though_the_last_partition_had_room() {
    let chain = SyntheticChain::generate(130, 150);
    let (db, node) = (Db::new().await, TestNode::of(chain.clone()).await);
    let sync = |last| db.sync(&node.url).with("FAST_SYNC_ONLY", true).with("FAST_SYNC_END_HEIGHT", last);
    sync(4).succeeds().await;

    let proxy = Proxy::to(&db.server).await;
    let tripped = proxy.trip_at("PGCOPY", 6);
    let running = sync(129).with("DATABASE_URL", &proxy.url).start();
    let connection = tripped.await;
    running.kill().await;
    drop(connection);
    assert_eq!(
        db.value("SELECT relhasindex OR relispartition FROM pg_class WHERE oid = 'logs_5'::regclass").await,
        "f"
    );

    sync(129).succeeds().await;
    assert_eq!(db.rows("SELECT lower(blocks) FROM blockhaul_partitions ORDER BY 1").await, ["0", "5"]);
    db.assert_holds(&chain).await;
}

#[tokio::test]
async fn dropping_the_schema_resets_everything() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(3).extended(20, 1, 9)).await);
    db.fast_sync(&node.url, 19).succeeds().await;
    db.drop_schema().await;
    node.set_chain(&chain());
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn custom_index_definitions_replace_the_built_in_ones_and_can_be_added_later() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let long_name = "a_name_so_long_that_no_partition_could_put_its_own_in_front_of";
    let first = format!(
        "\u{feff}-- saved on Windows\r\nalter table BLOCKS add primary key (number);\r\n\r\n\
         CREATE INDEX {long_name} ON \"logs\" USING brin (block_timestamp)\r\n"
    );
    let sync = || db.fast_sync(&node.url, TIP).with("INDEX_DDL_DIR", "ddl").with_file("ddl/A.SQL", &first);
    let indexes =
        "SELECT relname FROM pg_class WHERE relkind = 'I' AND relnamespace = current_schema()::regnamespace ORDER BY 1";
    sync().succeeds().await;
    assert_eq!(db.rows(indexes).await, [long_name, "blocks_pkey"]);

    let second = "CREATE INDEX selector ON transactions (substr(input, 1, 4)) INCLUDE (hash) WHERE status = 1;";
    sync().with_file("ddl/b.sql", second).succeeds().await;
    assert_eq!(db.rows(indexes).await, [long_name, "blocks_pkey", "selector"]);
    assert!(!db.fingerprint().await.iter().any(|line| line.starts_with("leftover") || line.ends_with("|f")));

    let changed = sync().with_file("ddl/b.sql", "CREATE INDEX selector ON transactions (nonce)");
    changed.exits_with(2).await.says(&["selector already exists on transactions with another definition"]);
}

#[tokio::test]
async fn a_schema_name_is_text_whatever_it_contains() {
    let name = "My \"odd'; DROP SCHEMA public; -- %s \\ USING x";
    let (db, node) = (Db::named(Server::shared().await, name).await, TestNode::new().await);
    db.fast_sync(&node.url, 150).with("FAST_SYNC_UNLOGGED", true).succeeds().await;
    db.blockhaul(&["rollback", "--block", "70", "--yes"]).succeeds().await;
    db.sync(&node.url).with("END_BLOCK", TIP).succeeds().await;
    db.assert_clean().await;
    assert_eq!(db.blockhaul(&["psql", "-Atc", "SELECT count(*) FROM blocks"]).succeeds().await.stdout, "200\n");
}

#[tokio::test]
async fn a_printed_command_reaches_the_same_database_whatever_the_files_say() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let embedded = db.fast_sync(&node.url, 3).with("DATABASE_URL", "").with("DATA_DIR", db.server.data_dir().display());
    for sync in [db.fast_sync(&node.url, 3), embedded] {
        let elsewhere = "DATABASE_URL=postgres://nobody@/postgres?host=/nonexistent";
        let said = sync.with_file(".env", elsewhere).succeeds().await.stdout;
        let command = format!("{} -Atc 'SELECT count(*) FROM blocks'", said.split_once("Query it").unwrap().1.trim());
        let pasted = Blockhaul::of("sh".as_ref(), &["-c", &command]).with_file(".env", elsewhere);
        assert_eq!(pasted.succeeds().await.stdout, "4\n");
    }
}
