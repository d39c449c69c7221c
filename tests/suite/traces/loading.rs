//! With the chain, after it, and through its reorgs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::events::{Configured, contract};

const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint256 value)";

#[tokio::test]
async fn either_method_gives_the_same_rows_with_their_keys_and_indexes() {
    let (db, nested, flat) = (Db::new().await, node_with(&[NESTED]).await, node_with(&[FLAT]).await);
    let beside_events = sync(&db, &flat.url, 99).configured(&contract("erc20", TRANSFER, ""));
    beside_events.succeeds().await.never_says("backfill").never_says("again");
    assert_has_traces(&db, &nested, 99).await;

    assert_eq!(db.value("SELECT count(*) > 99 FROM erc20_transfer").await, "t");
    let kinds = db.rows("SELECT DISTINCT type FROM traces ORDER BY 1").await;
    assert_eq!(kinds, ["call", "create", "delegatecall", "selfdestruct", "staticcall"]);
    let roots = "SELECT block_number, transaction_index, transaction_hash, from_address, value, input, gas, gas_used,
                 is_reverted FROM traces WHERE trace_address = '{}' ORDER BY 1, 2";
    let transactions = "SELECT block_number, transaction_index, hash, from_address, value, input, gas_limit, gas_used,
                        status = 0 FROM transactions ORDER BY 1, 2";
    assert_eq!(db.rows(roots).await, db.rows(transactions).await);
    let marks = "SELECT bool_and(is_reverted = EXISTS (
                     SELECT FROM traces a WHERE a.transaction_hash = t.transaction_hash AND a.error IS NOT NULL
                     AND a.trace_address = t.trace_address[:cardinality(a.trace_address)]
                 )), bool_or(is_reverted AND error IS NULL) FROM traces t";
    assert_eq!(db.value(marks).await, "t|t");
    let indexes =
        "SELECT indexname FROM pg_indexes WHERE schemaname = current_schema AND tablename = 'traces' ORDER BY 1";
    let mut indexes = db.rows(indexes).await;
    indexes.sort();
    assert_eq!(indexes, ["traces:from_address", "traces:to_address", "traces_pkey"]);
    db.blockhaul(&["verify"]).succeeds().await;
}

#[tokio::test]
async fn adding_traces_to_a_synced_chain_fetches_only_traces_and_each_once() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let sync = |datasets| db.fast_sync(&node.url, LAST).with("DATASETS", datasets);
    sync("transactions").succeeds().await;
    node.take_calls();
    let run = sync("transactions,traces").configured(&contract("erc20", TRANSFER, "")).succeeds().await;
    run.says(&["backfilled erc20_transfer:", "backfilled traces:"]);
    assert_has_traces(&db, &node, LAST).await;
    db.blockhaul(&["status"]).succeeds().await.never_says("traces was backfilled by eth_getLogs");

    db.run("DROP TABLE traces").await;
    node.take_calls();
    sync("transactions,traces").succeeds().await;
    let calls = node.take_calls();
    assert!(calls.iter().all(|call| !call.is_block() && !call.is_receipts() && call.method != "eth_getLogs"));
    let mut traced: Vec<u64> = calls.iter().filter(|call| is_trace(call)).filter_map(|call| call.block).collect();
    traced.sort();
    // The first block and the tip show whether the node can trace at all.
    assert_eq!(traced, [1].into_iter().chain(1..=LAST).chain([TIP]).collect::<Vec<_>>());
}

#[tokio::test]
async fn traces_are_backfilled_beside_the_tip_and_then_follow_reorgs_and_rollbacks() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(LAST + 1)).await);
    db.fast_sync(&node.url, LAST).succeeds().await;
    let (running, served) = Served::start(db.sync(&node.url).with("DATASETS", DATASETS)).await;
    served.wait_for("/readyz", 200, "").await;

    // The next block is orphaned between its own fetch and that of its traces.
    let fork = chain().truncated(LAST - 3).extended(LAST + 5, TRANSACTIONS, 7);
    let (inner, new_chain, has_forked) = (node.node(), fork.clone(), AtomicBool::new(false));
    let orphan = chain().block(LAST + 1).unwrap().hash.to_string();
    node.on_request(move |request| {
        if request.calls.iter().any(|call| is_trace(call) && call.json["params"][0] == orphan)
            && !has_forked.swap(true, Relaxed)
        {
            inner.set_chain(new_chain.clone());
        }
        Reply::Honest
    });
    node.set_chain(&chain().truncated(LAST + 2));
    db.wait_for_tip(&fork).await;
    served.wait_for("/readyz", 200, "").await;
    running.stop().await.never_says("reconnecting");
    assert_has_traces(&db, &node, LAST + 4).await;

    db.blockhaul(&["rollback", "--block=20", "-y"]).succeeds().await;
    assert_eq!(db.value("SELECT max(block_number) FROM traces").await, "20");
}

#[tokio::test]
async fn traces_need_the_transactions_stored_and_whole() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    for datasets in ["traces", "events,traces", "blocks,logs,traces"] {
        sync(&db, &node.url, LAST).with("DATASETS", datasets).exits_with(2).await.says(&["add transactions"]);
    }
    assert!(!db.exists().await);
    db.fast_sync(&node.url, LAST).succeeds().await;
    db.run("DELETE FROM transactions WHERE block_number = 7").await;
    sync(&db, &node.url, LAST).exits_with(2).await.says(&["cannot be traced", "verify --repair"]);
}
