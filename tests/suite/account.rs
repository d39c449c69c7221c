use alloy_primitives::{Address, B256, U256, address, hex};
use blockhaul::{chain::transfer::SIGNATURES, inspect::account::Lookup, store::SchemaName, synthetic::SyntheticChain};
use serde_json::{Value, json};

use crate::support::*;

const ME: Address = address!("0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed");
const FRIEND: Address = Address::repeat_byte(0xf1);
const TOKEN: Address = Address::repeat_byte(0x70);

async fn synced(last: u64) -> Db {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, last).succeeds().await;
    db
}

async fn page(db: &Db, account: Address, arguments: &[&str]) -> Value {
    let run = db.blockhaul(&[&["account", &account.to_string(), "--json"], arguments].concat()).succeeds().await;
    serde_json::from_str(&run.stdout).unwrap()
}

/// Every page's entries, as `block|transaction|log`.
async fn positions(db: &Db, account: Address, arguments: &[&str]) -> Vec<String> {
    let (mut positions, mut before) = (Vec::new(), json!("1000"));
    while let Some(position) = before.as_str() {
        let page = page(db, account, &[arguments, &["--before", position]].concat()).await;
        let place = |it: &Value| format!("{}|{}|{}", it["block_number"], it["transaction_index"], it["log_index"]);
        positions.extend(page["entries"].as_array().unwrap().iter().map(|it| place(it).replace("null", "-1")));
        before = page["next_before"].clone();
    }
    positions
}

fn literal(bytes: impl AsRef<[u8]>) -> String {
    format!("'\\x{}'::bytea", hex::encode(bytes))
}

/// A log of [`TOKEN`] in the first transaction of block 5.
fn log_sql(index: usize, topics: &[B256], words: &[U256]) -> String {
    let topics = [0, 1, 2, 3].map(|at| topics.get(at).map_or("NULL".into(), literal)).join(", ");
    let (token, data) = (literal(TOKEN), literal(words.iter().flat_map(U256::to_be_bytes::<32>).collect::<Vec<_>>()));
    format!(
        "INSERT INTO logs SELECT 5, block_timestamp, {index}, 0, hash, {token}, {topics}, {data}
         FROM transactions WHERE block_number = 5 AND transaction_index = 0;"
    )
}

#[tokio::test]
async fn the_pages_hold_every_transaction_and_log_of_an_account_once_and_newest_first() {
    let db = synced(TIP).await;
    let busiest = "SELECT encode(address, 'hex') FROM logs GROUP BY address ORDER BY count(*) DESC, 1 LIMIT 1";
    let account: Address = db.value(busiest).await.parse().unwrap();
    let (address, topic) = (literal(account), literal(account.into_word()));
    db.run(&format!(
        "UPDATE transactions SET from_address = {address} WHERE block_number IN (0, 49, 50, 199);
         UPDATE transactions SET to_address = {address} WHERE block_number IN (50, 51)"
    ))
    .await;
    let transactions = format!(
        "SELECT block_number, transaction_index, -1 FROM transactions WHERE {address} IN (from_address, to_address)"
    );
    let logs = format!(
        "SELECT block_number, transaction_index, log_index FROM logs WHERE address = {address} OR {topic} IN (topic1, topic2)"
    );
    let expected = async |query: &str| db.rows(&format!("{query} ORDER BY 1 DESC, 2 DESC, 3 DESC")).await;

    let all = expected(&format!("{transactions} UNION ALL {logs}")).await;
    assert!(all.len() > 50, "{all:?}");
    assert_eq!(positions(&db, account, &["--limit", "11"]).await, all);
    assert_eq!(positions(&db, account, &["--only", "transactions"]).await, expected(&transactions).await);
    assert_eq!(positions(&db, account, &["--only", "events", "--limit", "500"]).await, expected(&logs).await);
    for (flag, block) in [("--to", 50), ("--before", 49)] {
        assert_eq!(page(&db, account, &[flag, "50"]).await["entries"][0]["block_number"], block);
    }
}

#[tokio::test]
async fn transfers_of_each_standard_are_decoded_and_other_logs_are_events() {
    let db = synced(9).await;
    let [transfer, single, batch] = SIGNATURES;
    let (me, friend) = (ME.into_word(), FRIEND.into_word());
    let words = |words: &[u64]| words.iter().copied().map(U256::from).collect::<Vec<_>>();
    let logs = [
        log_sql(100, &[transfer, friend, me], &[U256::MAX]),
        log_sql(101, &[transfer, me, friend, B256::with_last_byte(7)], &[]),
        log_sql(102, &[single, me, friend, me], &words(&[8, 80])),
        log_sql(103, &[batch, friend, me, friend], &words(&[64, 160, 2, 1, 2, 2, 10, 20])),
        // Only the operator, a malformed batch, and a receipt that no index finds.
        log_sql(104, &[single, me, friend, friend], &words(&[8, 80])),
        log_sql(105, &[batch, me, me, friend], &words(&[64, u64::MAX])),
        log_sql(106, &[single, friend, friend, me], &words(&[8, 80])),
    ];
    let creation = format!(
        "UPDATE transactions SET from_address = {}, to_address = NULL, contract_address = {}, value = 5, status = 1
         WHERE block_number = 5 AND transaction_index = 0",
        literal(ME),
        literal(TOKEN)
    );
    db.run(&(logs.concat() + &creation)).await;

    let moved = |standard: &str, [from, to]: [Address; 2], id: Option<&str>, amount: &str, index: usize| {
        let [token, from, to] = [TOKEN, from, to].map(hex::encode_prefixed);
        json!({
            "standard": standard, "token_address": token, "from": from, "to": to,
            "token_id": id, "amount": amount, "batch_index": index,
        })
    };
    let (sent, received) = ([ME, FRIEND], [FRIEND, ME]);
    let expected = json!([
        ["event", null],
        ["event", null],
        ["transfer", [moved("erc1155", sent, Some("1"), "10", 0), moved("erc1155", sent, Some("2"), "20", 1)]],
        ["transfer", [moved("erc1155", received, Some("8"), "80", 0)]],
        ["transfer", [moved("erc721", sent, Some("7"), "1", 0)]],
        ["transfer", [moved("erc20", received, None, &U256::MAX.to_string(), 0)]],
        ["transaction", null],
    ]);
    let entries = page(&db, ME, &[]).await["entries"].take();
    let found: Value = entries.as_array().unwrap().iter().map(|it| json!([it["kind"], it["transfers"]])).collect();
    assert_eq!(found, expected);
    let transfers = positions(&db, ME, &["--only", "transfers", "--limit", "1"]).await;
    assert_eq!(transfers, ["5|0|103", "5|0|102", "5|0|101", "5|0|100"]);

    let time =
        r#"SELECT to_char(timestamp AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SSZ') FROM blocks WHERE number = 5"#;
    db.blockhaul(&["account", &hex::encode_upper(ME)]).succeeds().await.never_says("Incomplete").says(&[
        &ME.to_string(),
        &db.value(time).await,
        &format!("sent 1 of erc721 {TOKEN:#x} #7 to {FRIEND:#x}"),
        &format!("created contract {TOKEN:#x} with 5 wei"),
    ]);
}

#[tokio::test]
async fn beside_a_fast_sync_a_reading_role_is_told_how_partial_the_history_is() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.hang_from(130);
    let running = db.fast_sync(&node.url, TIP).with("START_BLOCK", 50).start();
    let is_loading = "SELECT FROM blocks, blockhaul_partitions WHERE number = 100 AND state = 'sealed'";
    eventually("one partition is sealed, and one bare", async || {
        db.try_rows(is_loading).await.is_ok_and(|rows| !rows.is_empty())
    })
    .await;
    let Db { schema: role, .. } = &db;
    db.run(&format!(
        "DROP ROLE IF EXISTS {role}; CREATE ROLE {role} LOGIN;
         GRANT USAGE ON SCHEMA {role} TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA {role} TO {role}"
    ))
    .await;

    let sender = chain().block(70).unwrap().transactions[0].from;
    let url = db.server.url().replace("blockhaul@", &format!("{role}@"));
    let run = db.blockhaul(&["account", &format!("{sender:#x}")]).with("DATABASE_URL", url).succeeds().await;
    run.says(&["block 70,", "blocks 50 to 99; the sync has yet to index", "may not be the whole history"]);
    running.kill().await;
}

#[tokio::test]
async fn each_lookup_reads_little_more_than_a_page_however_busy_the_account_is_or_was() {
    let (db, node) = (Db::new().await, TestNode::of(SyntheticChain::generate(50, 1)).await);
    db.fast_sync(&node.url, 49).succeeds().await;
    // `FRIEND` is busy in the first half, and `TOKEN` in the second.
    let party = |first: &[u8], second: &[u8]| {
        format!("CASE WHEN n < 3000 THEN {} ELSE {} END", literal(first), literal(second))
    };
    let (address, topic) = (party(&FRIEND[..], &TOKEN[..]), party(&FRIEND.into_word()[..], &TOKEN.into_word()[..]));
    db.run(&format!(
        "INSERT INTO logs SELECT n / 120, now(), 99 + n, 0, '', {address}, '', {topic}, {topic}, NULL, ''
         FROM generate_series(0, 5999) n;
         INSERT INTO transactions (block_number, block_timestamp, cumulative_gas_used, transaction_index, type, hash,
                                   from_address, to_address, value, nonce, gas_limit, input)
         SELECT n / 120, now(), 0, 99 + n, 0, '', {address}, {address}, 0, 0, 0, '' FROM generate_series(0, 5999) n;
         ANALYZE logs, transactions"
    ))
    .await;

    for lookup in Lookup::all_for(None) {
        let is_topic = matches!(lookup, Lookup::Topic1 | Lookup::Topic2);
        // A topic's index cannot tell when an account was busy.
        for account in [ME, TOKEN].into_iter().chain((!is_topic).then_some(FRIEND)) {
            let value = if is_topic { literal(account.into_word()) } else { literal(account) };
            let sql = format!(
                "PREPARE lookup (bytea, int8, int8, int4, int4, int8, bytea[]) AS {};
                 EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE lookup ({value}, 0, 49, 99999, 99999, 26, NULL)",
                lookup.sql(&SchemaName::parse(&db.schema).unwrap())
            );
            let plan: Value = serde_json::from_str(&db.value(&sql).await).unwrap();
            let nodes = std::iter::successors(Some(&plan[0]["Plan"]), |node| node["Plans"].get(0));
            let scan = nodes.last().unwrap();
            let read: f64 = ["Actual Rows", "Rows Removed by Filter"].iter().filter_map(|it| scan[it].as_f64()).sum();
            assert!(scan["Index Name"].is_string() && read < 200.0, "{lookup:?} of {account}: {plan:#}");
        }
    }
}

#[tokio::test]
async fn a_bad_address_or_position_is_refused_with_the_reason() {
    let (good, key) = (ME.to_string(), "ab".repeat(32));
    for (arguments, message) in [
        (&[&good[..41]][..], "this one has 39"),
        (&[&key], "this one has 64"),
        (&[&good.replace("aAe", "aae")], "EIP-55 checksum"),
        (&["someone.eth"], "ENS names are not resolved"),
        (&["0xé"], "only the digits"),
        (&[&good, "--before", "5:1:2:3"], "a position such as"),
        (&[&good, "--before", "5", "--to", "5"], "cannot be used with"),
    ] {
        Blockhaul::new(&[&["account"], arguments].concat()).exits_with(2).await.says(&[message]).never_says(&key);
    }
}
