//! A wrong answer that passes is fetched again; one that lasts stops the sync, and is never stored.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use blockhaul::synthetic::SyntheticChain;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::support::{rows::json_of, *};

/// Changes a block and its receipts.
type Lie = fn(&mut Value, &mut Value);

/// A block whose first transaction has an input and several logs.
fn victim() -> u64 {
    chain().blocks().skip(105).find(|block| block.receipts[0].logs.len() > 1).unwrap().header.number
}

fn orphan_chain(number: u64, count: u64) -> SyntheticChain {
    chain().truncated(number).extended(number + count, TRANSACTIONS, 1)
}

fn flip(hex: &mut Value) {
    let mut text = hex.as_str().unwrap().to_owned();
    let last = text.pop().unwrap();
    *hex = format!("{text}{}", if last == '1' { '2' } else { '1' }).into();
}

const LIES: [(Lie, &str); 15] = [
    (|_, receipts| *receipts = json!([]), "completeness check failed"),
    (|_, receipts| *receipts = Value::Null, "does not have the data"),
    (|_, receipts| receipts[0] = Value::Null, "completeness check failed"),
    (|_, receipts| receipts[1] = receipts[0].clone(), "receipt identity check failed"),
    (|_, receipts| *receipts = json_of(chain().block(victim() - 1).unwrap()).1, "check failed"),
    (|_, receipts| flip(&mut receipts[0]["blockHash"]), "receipt identity check failed"),
    (
        |block, receipts| (*block, *receipts) = json_of(chain().block(victim() - 1).unwrap()),
        "block number check failed",
    ),
    (|block, receipts| (block["transactions"], *receipts) = (json!([]), json!([])), "completeness check failed"),
    (
        |block, receipts| drop([&mut block["transactions"], receipts].map(|list| list.as_array_mut().unwrap().pop())),
        "transactions root check failed",
    ),
    (|_, receipts| drop(receipts[0]["logs"].as_array_mut().unwrap().pop()), "receipts root check failed"),
    (|_, receipts| flip(&mut receipts[0]["logs"][0]["topics"][1]), "receipts root check failed"),
    (|block, _| flip(&mut block["transactions"][0]["value"]), "transaction hash check failed"),
    (|block, _| flip(&mut block["transactions"][0]["input"]), "transaction hash check failed"),
    (|block, _| flip(&mut block["withdrawals"][0]["amount"]), "withdrawals check failed"),
    (|block, _| flip(&mut block["timestamp"]), "block hash check failed"),
];

/// Serves this block and receipts for the first `times` requests of each. Returns the count of false answers.
fn serve_instead(node: &TestNode, number: u64, (block, receipts): (Value, Value), times: usize) -> Arc<AtomicUsize> {
    let told = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&told);
    node.on_result(move |call, result| {
        if call.block == Some(number)
            && (call.is_block() || call.is_receipts())
            && count.fetch_add(1, Relaxed) / 2 < times
        {
            *result = if call.is_receipts() { receipts.clone() } else { block.clone() };
        }
    });
    told
}

fn lie(node: &TestNode, lie: Lie, times: usize) -> Arc<AtomicUsize> {
    let (mut block, mut receipts) = json_of(chain().block(victim()).unwrap());
    lie(&mut block, &mut receipts);
    serve_instead(node, victim(), (block, receipts), times)
}

#[tokio::test]
async fn a_passing_lie_is_fetched_again() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    for (change, _) in LIES {
        db.drop_schema().await;
        let answers = lie(&node, change, 2);
        db.fast_sync(&node.url, TIP).with("PARTITION_BLOCKS", "").succeeds().await;
        assert_eq!(answers.load(Relaxed), 6, "two false pairs and a true one");
        db.assert_clean().await;
    }
}

#[tokio::test]
async fn a_lasting_lie_stops_the_sync_naming_the_block_the_check_and_the_endpoint() {
    let parent = &Db::new().await;
    // Side by side, since most of each is spent waiting between attempts.
    join_all(LIES.iter().enumerate().map(|(position, &(change, check))| async move {
        let (db, node) = (parent.sibling(&format!("_{position}")).await, TestNode::new().await);
        lie(&node, change, usize::MAX);
        let sync = || db.fast_sync(&node.url, TIP).with("PARTITION_BLOCKS", "").with("DATABASE_WRITERS", 1);
        let run = sync().exits_with(1).await;
        let error = run.stderr.lines().last().unwrap();
        assert!(
            error.starts_with(&format!("error: block {} from {}: ", victim(), node.url)) && error.contains(check),
            "{error}"
        );
        assert!(!db.stored().await.contains(&victim()));
        assert_eq!(db.value(&format!("SELECT count(*) FROM blocks WHERE number = {}", victim())).await, "0");
    }))
    .await;
}

#[tokio::test]
async fn a_lasting_lie_is_made_good_by_another_endpoint() {
    let (db, liar, honest) = (Db::new().await, TestNode::new().await, TestNode::new().await);
    liar.on_result(|call, result| {
        if call.is_receipts() {
            result.as_array_mut().into_iter().flatten().for_each(|receipt| receipt["logs"] = json!([]));
        }
    });
    honest.on_request(|_| Reply::Delayed(std::time::Duration::from_millis(20)));
    db.fast_sync(&format!("{},{}", liar.url, honest.url), TIP).succeeds().await.says(&["receipts root check failed"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_passing_orphan_is_unwound_wherever_it_falls() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    // Within a fetch, at the end of a partition, and as the last block, which has no successor to contradict it.
    for number in [51, 99, TIP] {
        db.drop_schema().await;
        serve_instead(&node, number, json_of(orphan_chain(number, 1).block(number).unwrap()), 1);
        db.fast_sync(&node.url, TIP)
            .succeeds()
            .await
            .says(&[&format!("the parent link of block {} is broken", number + 1)]);
        db.assert_clean().await;
    }
}

#[tokio::test]
async fn an_orphaned_branch_that_was_committed_before_a_kill_is_unwound() {
    let (db, node) = (Db::new().await, TestNode::of(orphan_chain(20, 180)).await);
    node.hang_from(130);
    let running = db.fast_sync(&node.url, TIP).start();
    eventually("the branch is stored", async || db.stored().await.starts_with(&Vec::from_iter(0..115))).await;
    running.kill().await;

    node.behave();
    node.set_chain(&chain());
    db.fast_sync(&node.url, TIP).succeeds().await.says(&["is broken"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_lasting_orphan_stops_the_sync_and_neither_side_stays() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    serve_instead(&node, 99, json_of(orphan_chain(99, 1).block(99).unwrap()), usize::MAX);
    let run = db.fast_sync(&node.url, TIP).exits_with(1).await;
    run.says(&[&format!("error: block 100 from {}: the parent link check failed", node.url)]);
    assert_eq!(db.value("SELECT count(*) FROM blocks WHERE number IN (99, 100)").await, "0");

    node.behave();
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn an_unknown_header_field_is_named_and_structure_lets_it_in() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    lie(&node, |block, _| (block["futureRoot"], block["gasUsed"]) = ("0x01".into(), "0x1".into()), usize::MAX);
    db.fast_sync(&node.url, TIP).exits_with(1).await.says(&["unknown fields (futureRoot)", "VERIFY=lenient"]);
    db.fast_sync(&node.url, TIP)
        .with("VERIFY", "structure")
        .succeeds()
        .await
        .says(&["verified: roots", "verified: structure"]);
    assert_eq!(db.value("SELECT extra FROM blocks WHERE extra IS NOT NULL").await, r#"{"futureRoot": "0x01"}"#);
}

#[tokio::test]
async fn an_orphan_as_the_last_block_is_caught_in_maintenance_mode_and_below_stored_blocks() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let orphan = || json_of(orphan_chain(99, 1).block(99).unwrap());
    serve_instead(&node, 99, orphan(), 1);
    db.sync(&node.url)
        .with("ENABLE_FAST_SYNC", false)
        .with("END_BLOCK", 99)
        .succeeds()
        .await
        .says(&["reorg: replaced block 99"]);
    db.assert_holds(&chain().truncated(100)).await;

    db.drop_schema().await;
    db.fast_sync(&node.url, TIP).with("START_BLOCK", 100).succeeds().await;
    serve_instead(&node, 99, orphan(), 1);
    db.fast_sync(&node.url, 99)
        .with("START_BLOCK", 0)
        .succeeds()
        .await
        .says(&["the parent link of block 100 is broken"]);
    db.assert_clean().await;
}
