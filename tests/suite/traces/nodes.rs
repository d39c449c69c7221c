//! Nodes that cannot trace, have pruned their state, are slow, or answer wrongly.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use serde_json::json;

use super::*;

fn prune_below(node: &TestNode, oldest: u64) {
    offer(node, &[NESTED], move |call, answer| {
        if call.block < Some(oldest) {
            *answer = error_for(call, -32000, "required historical state unavailable (reexec=128)");
        }
    });
}

#[tokio::test]
async fn a_node_with_neither_method_is_refused_before_anything_is_written_unless_another_has_one() {
    let (db, unable, able) = (Db::new().await, node_with(&[]).await, node_with(&[FLAT]).await);
    sync(&db, &unable.url, LAST).exits_with(2).await.says(&["neither debug_traceBlockByNumber nor trace_block"]);
    assert!(!db.exists().await);
    sync(&db, &format!("{},{}", unable.url, able.url), LAST).succeeds().await;
    assert_has_traces(&db, &able, LAST).await;
}

#[tokio::test]
async fn a_new_schema_starts_where_the_state_does_and_any_earlier_start_is_refused() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    prune_below(&node, 17);
    let early = sync(&db, &node.url, LAST).with("START_BLOCK", 5).exits_with(1).await;
    early.says(&["no longer has the state to trace", "sync from block 17 on"]);
    assert!(!db.exists().await);
    sync(&db, &node.url, LAST).succeeds().await.says(&["the data starts at block 17"]);
    assert_eq!(db.value("SELECT min(block_number), (SELECT min(number) FROM blocks) FROM traces").await, "17|17");

    prune_below(&node, 25);
    sync(&db, &node.url, LAST + 5).succeeds().await;
    db.run("DROP TABLE traces").await;
    sync(&db, &node.url, LAST + 5).exits_with(1).await.says(&["no longer has the state", "another DATABASE_SCHEMA"]);
    assert_eq!(db.value("SELECT to_regclass('traces') IS NULL").await, "t");
}

type Damage = fn(&mut Vec<Value>);

/// Spoils the first answer for one block in each way.
async fn survives(methods: &'static [&str], damages: &'static [Damage]) {
    let (db, node, spoiled) = (Db::new().await, TestNode::new().await, Arc::new(AtomicUsize::new(0)));
    let (count, asked) = (Arc::clone(&spoiled), [(); LAST as usize].map(|()| AtomicUsize::new(0)));
    offer(&node, methods, move |call, answer| {
        let position = call.block.unwrap().wrapping_sub(2) as usize;
        if position < damages.len() && asked[position].fetch_add(1, Relaxed) == 0 {
            damages[position](answer["result"].as_array_mut().unwrap());
            count.fetch_add(1, Relaxed);
        }
    });
    sync(&db, &node.url, LAST).succeeds().await;
    assert_eq!(spoiled.load(Relaxed), damages.len());
    let calls = node.take_calls();
    for block in (2..).take(damages.len()) {
        let asked = calls.iter().filter(|call| call.method == methods[0] && call.block == Some(block)).count();
        assert_eq!(asked, 2, "block {block}");
    }
    assert_has_traces(&db, &node, LAST).await;
}

fn other(bytes: usize) -> Value {
    format!("0x{}", "ab".repeat(bytes)).into()
}

#[tokio::test]
async fn call_trees_that_are_not_the_blocks_or_not_all_there_are_fetched_again() {
    let damages: &[Damage] = &[
        |traces| drop(traces.pop()),
        |traces| traces.push(traces[0].clone()),
        |traces| traces.swap(0, 1),
        |traces| traces[0]["txHash"] = other(32),
        |traces| traces[0]["result"]["from"] = other(20),
        |traces| traces[0]["result"]["to"] = other(20),
        |traces| traces[0]["result"]["value"] = other(20),
        |traces| traces[0]["result"]["input"] = other(20),
        |traces| {
            let root = &mut traces[0]["result"];
            root["error"] = if root["error"].is_null() { "out of gas".into() } else { Value::Null };
        },
        |traces| traces[0]["result"] = Value::Null,
        |traces| traces[0]["result"] = json!({"gas": 21_000, "failed": false, "structLogs": []}),
        |traces| traces[1] = json!({"txHash": traces[1]["txHash"], "error": "execution timeout"}),
    ];
    survives(&[NESTED], damages).await;
}

#[tokio::test]
async fn call_lists_of_another_fork_or_with_a_call_left_out_are_fetched_again() {
    let damages: &[Damage] = &[
        |calls| calls.iter_mut().for_each(|call| call["blockHash"] = other(32)),
        |calls| calls[0]["transactionHash"] = other(32),
        |calls| calls[0]["subtraces"] = (calls[0]["subtraces"].as_u64().unwrap() + 1).into(),
        |calls| calls[0]["traceAddress"] = json!([3]),
        |calls| calls.insert(0, calls[0].clone()),
    ];
    survives(&[FLAT], damages).await;
}

#[tokio::test]
async fn a_block_that_one_method_cannot_trace_comes_by_the_other() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    offer(&node, &[NESTED, FLAT], |call, answer| {
        if call.method == NESTED && call.block == Some(9) {
            answer["result"][0] = json!({"error": "execution timeout"});
        }
    });
    sync(&db, &node.url, LAST).succeeds().await;
    assert_has_traces(&db, &node, LAST).await;
}

#[tokio::test]
async fn an_answer_of_rewards_alone_stops_the_sync_and_its_block_is_not_stored() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    offer(&node, &[FLAT], |call, answer| {
        if call.block == Some(9) {
            answer["result"].as_array_mut().unwrap().retain(|item| item["type"] == "reward");
        }
    });
    let run = sync(&db, &node.url, LAST).exits_with(1).await;
    run.says(&["block 9 from", "the traces check failed: there are 0 for"]).never_says("VERIFY");
    assert!(!db.stored().await.contains(&9));
}

#[tokio::test]
async fn a_tracer_may_be_silent_for_longer_than_any_other_call() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let is_slow = |call: &Call| is_trace(call) && call.block == Some(9);
    node.on_request(move |request| match request.calls.iter().any(is_slow) {
        true => Reply::Delayed(Duration::from_millis(5500)),
        false => Reply::Honest,
    });
    sync(&db, &node.url, LAST).succeeds().await.never_says("retrying");
    assert_eq!(node.take_calls().iter().filter(|call| is_slow(call)).count(), 1);
}

/// As a sibling block with the same transactions might have them.
fn add_a_call(traces: &mut Value) {
    traces[0]["result"]["calls"] = json!([{"type": "CALL", "from": other(20), "to": other(20)}]);
}

#[tokio::test]
async fn a_block_that_is_not_final_does_not_get_the_traces_of_its_sibling() {
    const RECENT: u64 = LAST - 2;
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(LAST + 1)).await);
    offer(&node, &[NESTED, BY_HASH], |call, answer| {
        if call.block == Some(RECENT) {
            add_a_call(&mut answer["result"]);
        }
    });
    sync(&db, &node.url, LAST).succeeds().await;
    assert_has_traces(&db, &node, LAST).await;
    let expected = db.rows(ROWS).await;

    // This one traces only by number, and is on the sibling from the first such call until it has shown that header.
    let steps = Arc::new(AtomicUsize::new(0));
    let step = Arc::clone(&steps);
    node.on_request(move |request| {
        request.answer_each(|call, mut answer| {
            let advances = |from| step.compare_exchange(from, from + 1, Relaxed, Relaxed).is_ok();
            match call.method.as_str() {
                BY_HASH | FLAT => return error_for(call, -32601, "Method not found"),
                _ if call.block != Some(RECENT) => {}
                NESTED if advances(0) => add_a_call(&mut answer["result"]),
                "eth_getBlockByNumber" if advances(1) => answer["result"]["hash"] = other(32),
                _ => {}
            }
            answer
        })
    });
    db.drop_schema().await;
    sync(&db, &node.url, LAST).succeeds().await;
    assert_eq!(steps.load(Relaxed), 2);
    assert_eq!(db.rows(ROWS).await, expected);
}
