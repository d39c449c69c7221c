use blockhaul::synthetic::SyntheticChain;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::support::*;

const LAST: u64 = 99;

/// Two schemas with blocks 0 to [`LAST`], cut into different partitions.
async fn twins() -> (Db, Db) {
    let (this, node) = (Db::new().await, TestNode::new().await);
    let other = this.sibling("_other").await;
    let in_one = other.fast_sync(&node.url, LAST).with("PARTITION_BLOCKS", 1000);
    tokio::join!(this.fast_sync(&node.url, LAST).succeeds(), in_one.succeeds());
    (this, other)
}

fn compare(this: &Db, other: &Db, arguments: &[&str]) -> Blockhaul {
    this.blockhaul(&[&["compare", "--other-schema", &other.schema], arguments].concat())
}

async fn findings(this: &Db, other: &Db, arguments: &[&str], code: i32) -> Value {
    let run = compare(this, other, &[arguments, &["--json"]].concat()).exits_with(code).await;
    serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{}", run.all()))
}

fn extent(first: u64, last: u64) -> Value {
    json!({"first": first, "last": last, "count": last - first + 1})
}

/// Takes blocks out of a partition's tables and ledger entry.
fn removal_sql(first: u64, last: u64) -> String {
    let rows = |table| format!("DELETE FROM {table} WHERE block_number BETWEEN {first} AND {last};");
    format!(
        "{} DELETE FROM blocks WHERE number BETWEEN {first} AND {last};
         WITH cut AS (DELETE FROM blockhaul_ledger WHERE blocks @> {first}::int8 RETURNING *)
         INSERT INTO blockhaul_ledger
         SELECT unnest(multirange(blocks) - multirange(int8range({first}, {last}, '[]'))), parent_hash, last_hash, verified
         FROM cut;",
        ["logs", "transactions", "withdrawals"].map(rows).concat()
    )
}

/// Starts a comparison, and holds it up at the other side's logs with an open transaction.
async fn held_up(this: &Db, other: &Db) -> (Running, Client) {
    let holder = other.connect().await;
    holder.batch_execute("BEGIN; LOCK TABLE logs").await.unwrap();
    let running = compare(this, other, &[]).start();
    eventually("it waits for the logs", async || is_awaited(other).await).await;
    (running, holder)
}

async fn is_awaited(db: &Db) -> bool {
    db.value("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'logs'::regclass AND NOT granted)").await == "t"
}

#[tokio::test]
async fn copies_are_equal_whatever_their_partitions_row_order_and_settings_and_a_reading_role_can_tell() {
    let (this, other) = twins().await;
    other.run("UPDATE logs SET data = data WHERE log_index % 2 = 0").await;
    let Db { schema: role, .. } = &other;
    other
        .run(&format!(
            "DROP ROLE IF EXISTS {role}; CREATE ROLE {role} LOGIN;
             ALTER ROLE {role} SET TimeZone = 'Asia/Kathmandu'; ALTER ROLE {role} SET DateStyle = 'German';
             ALTER ROLE {role} SET bytea_output = 'escape'; ALTER ROLE {role} SET quote_all_identifiers = on;
             ALTER ROLE {role} SET default_transaction_read_only = on;
             GRANT USAGE ON SCHEMA {role} TO {role}"
        ))
        .await;
    let url = other.server.url().replace("blockhaul@", &format!("{role}:s3cret@"));
    compare(&this, &other, &[&url]).exits_with(1).await.says(&["needs USAGE", "SELECT"]).never_says("s3cret");

    other.run(&format!("GRANT SELECT ON ALL TABLES IN SCHEMA {role} TO {role}")).await;
    let run = compare(&this, &other, &[&url]).succeeds().await;
    run.says(&["blocks 0 to 99", "blocks, logs, transactions, withdrawals", "are equal"]).never_says("s3cret");
}

#[tokio::test]
async fn a_changed_a_deleted_and_a_duplicated_row_are_named_by_key_and_column() {
    let (this, other) = twins().await;
    let first_log = "SELECT min(block_number) FROM logs WHERE block_number > 30";
    let block: u64 = other.value(first_log).await.parse().unwrap();
    let gas_used = other.value("SELECT gas_used FROM blocks WHERE number = 7").await;
    other
        .run(&format!(
            "UPDATE blocks SET gas_used = 1, extra = '{{}}' WHERE number = 7;
             DELETE FROM logs WHERE block_number = {block} AND log_index = 0;
             ALTER TABLE transactions DROP CONSTRAINT transactions_pkey;
             INSERT INTO transactions
             SELECT t.* FROM transactions t, generate_series(1, 2) WHERE block_number = 99 AND transaction_index = 0"
        ))
        .await;

    let one_row = |block: u64, table: &str, key: Value, copies: u64, columns: Value| {
        let row = json!({"key": key, "copies": {"this": 1, "other": copies}, "columns": columns});
        json!({"kind": "rows", "block": block, "tables": [{"table": table, "count": 1, "rows": [row]}]})
    };
    let columns = json!([
        {"column": "gas_used", "values": {"this": gas_used, "other": "1"}},
        {"column": "extra", "values": {"this": null, "other": "{}"}},
    ]);
    let expected = json!([
        one_row(7, "blocks", json!({}), 1, columns),
        one_row(block, "logs", json!({"log_index": "0"}), 0, json!([])),
        one_row(99, "transactions", json!({"transaction_index": "0"}), 3, json!([])),
    ]);
    let found = findings(&this, &other, &[], 1).await;
    assert_eq!((&found["differences"], &found["equal"]), (&expected, &json!(false)));
    compare(&this, &other, &[]).exits_with(1).await.says(&[
        "block 7\n  blocks: differs",
        "logs, log_index 0: only on this side",
        "duplicated: 1 on this side, 3 on the other",
    ]);
    assert_eq!(findings(&this, &other, &["--from", "8", "--to", "30"], 0).await["compared"], extent(8, 30));
}

#[tokio::test]
async fn when_everything_differs_the_output_is_bounded_and_says_where_to_go_on() {
    let (this, other) = twins().await;
    other
        .run(
            "UPDATE blocks SET logs_bloom = '';
             INSERT INTO logs (block_number, block_timestamp, log_index, transaction_index, transaction_hash, address, data)
             SELECT 0, now(), n, 0, '', '', '' FROM generate_series(998, 2997) n",
        )
        .await;
    let run = compare(&this, &other, &[]).exits_with(1).await;
    run.says(&["log_index 999:", "log_index 1002:", "logs: 1,995 more", "…", "--from 20."]).never_says("block 20\n");

    let found = findings(&this, &other, &["--from", "20", "--limit", "3"], 1).await;
    let blocks: Vec<_> = found["differences"].as_array().unwrap().iter().map(|it| &it["block"]).collect();
    assert_eq!(json!([blocks, found["next_from"], found["compared"]]), json!([[20, 21, 22], 23, extent(20, 22)]));
}

#[tokio::test]
async fn a_hole_is_a_difference_but_another_start_or_tip_is_not() {
    let (this, node) = (Db::new().await, TestNode::new().await);
    let other = this.sibling("_other").await;
    let later = other.fast_sync(&node.url, 59).with("START_BLOCK", 10);
    tokio::join!(this.fast_sync(&node.url, 39).succeeds(), later.succeeds());

    let found = findings(&this, &other, &[], 0).await;
    assert_eq!(found["compared"], extent(10, 39));
    assert_eq!(found["only_in"], json!({"this": extent(0, 9), "other": extent(40, 59)}));
    compare(&this, &other, &["--from", "40"]).exits_with(1).await.says(&["no block in common"]);

    other.run(&removal_sql(20, 24)).await;
    let hole = json!([{"kind": "hole", "first": 20, "last": 24, "missing_from": "other"}]);
    assert_eq!(findings(&this, &other, &[], 1).await["differences"], hole);
}

#[tokio::test]
async fn a_fast_sync_under_way_shows_no_difference() {
    let (this, node) = (Db::new().await, TestNode::new().await);
    let other = this.sibling("_other").await;
    this.fast_sync(&node.url, LAST).succeeds().await;
    node.hang_from(80);
    let running = other.fast_sync(&node.url, LAST).start();
    let is_loading = "SELECT FROM blocks, blockhaul_partitions WHERE number = 60 AND state = 'sealed'";
    eventually("one partition is sealed, and one bare", async || {
        other.try_rows(is_loading).await.is_ok_and(|rows| !rows.is_empty())
    })
    .await;
    other.run(&removal_sql(20, 24)).await;

    let found = findings(&this, &other, &[], 0).await;
    assert_eq!(found["only_in"]["this"]["first"], 20);
    assert!(found["compared"]["last"].as_u64() >= Some(60), "{found}");

    other.run("UPDATE transactions SET nonce = nonce + 1 WHERE block_number = 60 AND transaction_index = 0").await;
    compare(&this, &other, &[]).exits_with(1).await.says(&["transactions, transaction_index 0: differs"]);
    running.kill().await;

    // As a crash leaves an UNLOGGED partition.
    other.run("UPDATE blockhaul_partitions SET state = 'unlogged' WHERE lower(blocks) = 50; TRUNCATE logs_50").await;
    assert_eq!(findings(&this, &other, &[], 0).await["compared"]["last"], 49);
}

#[tokio::test]
async fn two_syncs_at_the_tip_are_equal_once_both_have_followed_a_reorg() {
    let (this, first) = (Db::new().await, chain().truncated(20));
    let other = this.sibling("_other").await;
    let nodes = [TestNode::of(first.clone()).await, TestNode::of(first.clone()).await];
    let running = [this.sync(&nodes[0].url).start(), other.sync(&nodes[1].url).start()];
    tokio::join!(this.wait_for_tip(&first), other.wait_for_tip(&first));

    let fork = first.truncated(18).extended(22, TRANSACTIONS, 1);
    nodes[0].set_chain(&fork);
    this.wait_for_tip(&fork).await;
    compare(&this, &other, &[]).exits_with(1).await.says(&["block 18\n  blocks: differs"]).never_says("block 17\n");
    nodes[1].set_chain(&fork);
    other.wait_for_tip(&fork).await;
    assert_eq!(findings(&this, &other, &[], 0).await["compared"], extent(0, fork.length() - 1));
    for sync in running {
        sync.stop().await;
    }
}

#[tokio::test]
async fn ctrl_c_leaves_no_query_running_and_a_rollback_halfway_shows_no_difference() {
    let (this, other) = twins().await;
    let (running, holder) = held_up(&this, &other).await;
    running.signal(Signal::SIGINT);
    running.exits_with(1).await.says(&["interrupted"]);
    eventually("the query has ended", async || !is_awaited(&other).await).await;
    holder.batch_execute("ROLLBACK").await.unwrap();

    let (running, holder) = held_up(&this, &other).await;
    holder.batch_execute(&format!("{} COMMIT", removal_sql(90, LAST))).await.unwrap();
    running.exits_with(0).await.says(&["blocks 0 to 89", "blocks 90 to 99, which only this side holds"]);
}

#[tokio::test]
async fn tables_and_columns_come_from_the_catalog_and_an_operators_own_are_left_out() {
    let (this, other) = twins().await;
    let create = |table: &str, row: &str| {
        format!(
            "CREATE TABLE {table} (block_number int8, log_index int4, \"a \"\"note\"\" {{table}}\" text);
             INSERT INTO {table} VALUES ({row});
             INSERT INTO blockhaul_tables SELECT '{table}', '', '', 0, false, NULL, true, true, false WHERE '{table}' <> 'mine'"
        )
    };
    this.run(&create("weth_deposit", "70, 3, 'plain'")).await;
    other.run(&create("weth_deposit", r"70, 3, E'\x1b[2J'")).await;
    this.run(&create("weth_withdrawal", "1, 1, ''")).await;
    this.run(&create("mine", "1, 1, ''")).await;
    other.run("CREATE TABLE notes AS SELECT * FROM logs; ALTER TABLE logs ADD label text").await;

    let run = compare(&this, &other, &[]).exits_with(1).await;
    run.says(&[
        "table weth_withdrawal: only on this side",
        "column logs.label: absent on this side, text on the other",
        "block 70\n  weth_deposit, log_index 3: differs\n    a \"note\" {table}  this   plain",
        r"\u{1b}[2J",
    ]);
    run.never_says("\x1b").never_says("mine").never_says("notes").never_says("  logs,");
}

#[tokio::test]
async fn bad_usage_is_refused_with_the_fix_and_without_the_password() {
    let (this, node) = (Db::new().await, TestNode::of(SyntheticChain::generate(2, 1)).await);
    let other = this.sibling("_other").await;
    tokio::join!(this.fast_sync(&node.url, 1).succeeds(), other.fast_sync(&node.url, 1).succeeds());
    other.run("UPDATE blockhaul_chain SET chain_id = 100").await;
    let no_such_database = this.server.url().replace("@/postgres", ":s3cret@/absent");

    for (arguments, code, message) in [
        (&[][..], 2, "name what to compare with"),
        (&["--other-schema", &this.schema], 2, "name what to compare with"),
        (&["--other-schema", &other.schema], 2, "holds chain id 100"),
        (&["--other-schema", "absent"], 2, "Choose one of"),
        (&["--other-schema", "postgres://me:s3cret@db/app"], 2, "the URL needs no flag"),
        (&["--other-schema", &other.schema, "--from", "5", "--to", "4"], 2, "--from 5 is above --to 4"),
        (&["--other-schema", &other.schema, "--limit", "0"], 2, "from 1 to 10000"),
        (&["mysql://me:s3cret@db/app"], 2, "OTHER_URL: expected a URL"),
        (&[&no_such_database], 1, "Check OTHER_URL"),
    ] {
        this.blockhaul(&[&["compare"], arguments].concat())
            .exits_with(code)
            .await
            .says(&[message])
            .never_says("s3cret");
    }
}
