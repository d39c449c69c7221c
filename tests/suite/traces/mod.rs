//! The `traces` dataset.

mod corpus;
mod loading;
mod nodes;
mod shapes;

use serde_json::Value;

use crate::support::*;

pub(crate) const DATASETS: &str = "blocks,transactions,logs,withdrawals,traces";
pub(crate) const NESTED: &str = "debug_traceBlockByNumber";
const BY_HASH: &str = "debug_traceBlockByHash";
pub(crate) const FLAT: &str = "trace_block";
pub(crate) const ROWS: &str = "TABLE traces ORDER BY block_number, trace_index";
/// Few blocks, where their number is not the point.
const LAST: u64 = 30;

fn is_trace(call: &Call) -> bool {
    [NESTED, BY_HASH, FLAT].contains(&call.method.as_str())
}

fn sync(db: &Db, url: &str, last: u64) -> Blockhaul {
    db.fast_sync(url, last).with("DATASETS", DATASETS)
}

/// Has only these tracing `methods`, whose answers pass through `change`.
fn offer(node: &TestNode, methods: &'static [&str], change: impl Fn(&Call, &mut Value) + Send + Sync + 'static) {
    node.on_request(move |request| {
        request.answer_each(|call, mut answer| {
            if is_trace(call) && !methods.contains(&call.method.as_str()) {
                return error_for(call, -32601, "Method not found");
            } else if is_trace(call) {
                change(call, &mut answer);
            }
            answer
        })
    });
}

async fn node_with(methods: &'static [&str]) -> TestNode {
    let node = TestNode::new().await;
    offer(&node, methods, |_, _| {});
    node
}

/// Compares with an undisturbed sync of the node's chain, up to `last`.
async fn assert_has_traces(db: &Db, node: &TestNode, last: u64) {
    let (fresh, honest) = (db.sibling("_fresh").await, TestNode::of(node.chain()).await);
    sync(&fresh, &honest.url, last).succeeds().await;
    let expected = fresh.rows(ROWS).await;
    assert!(expected.len() as u64 > 3 * last);
    assert_eq!(db.rows(ROWS).await, expected);
}
