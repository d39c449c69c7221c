//! Calls of unusual shapes, below the first transaction of block 1.

use serde_json::json;

use super::*;

const BELOW: &str = "FROM traces WHERE block_number = 1 AND transaction_index = 0 AND trace_address <> '{}'";

/// `calls` is JSON text, since it may be too deep for a `Value`.
async fn node_with_calls(calls: String) -> TestNode {
    let node = TestNode::new().await;
    node.on_request(move |request| match &request.calls[0] {
        call if call.method == FLAT => Reply::Json(error_for(call, -32601, "Method not found")),
        call if call.method == NESTED && call.block == Some(1) => {
            let mut answer: Value = serde_json::from_str(&request.honest_text()).unwrap();
            answer["result"][0]["result"]["calls"] = "here".into();
            Reply::status(200, format!("{answer:#}").replace(r#""here""#, &calls))
        }
        _ => Reply::Honest,
    });
    node
}

fn address(last: u16) -> String {
    format!("{last:#042x}")
}

/// Each call makes the next, and the thousandth fails after that.
fn chain_of_calls(depth: usize) -> String {
    let members = format!(r#""type":"CALL","from":"{0}","to":"{0}""#, address(0x999));
    let closing = |level| format!("],{members}{}}}", if level == 1000 { r#","error":"out of gas""# } else { "" });
    format!("[{}{}]", r#"{"calls":["#.repeat(depth), (1..=depth).rev().map(closing).collect::<String>())
}

#[tokio::test]
async fn calls_as_deep_as_the_evm_allows_load_and_those_under_a_failure_are_marked() {
    let (db, node) = (Db::new().await, node_with_calls(chain_of_calls(1025)).await);
    sync(&db, &node.url, 2).succeeds().await;
    let summary = "count(*), max(cardinality(trace_address)), count(error), count(*) FILTER (WHERE is_reverted)";
    assert_eq!(db.value(&format!("SELECT {summary} {BELOW}")).await, "1025|1025|1|26");
}

#[tokio::test]
async fn odd_errors_kinds_and_precompile_calls_are_stored_as_documented() {
    let call = |kind: &str, to: u16, value: &str, error: Option<&str>| {
        json!({"type": kind, "from": address(0x999), "to": address(to), "value": value, "error": error,
               "gas": "0xffffffffffffffff", "gasUsed": "0x5", "revertReason": "\0}]\"", "logs": [{"calls": [[]]}]})
    };
    let calls = json!([
        call("STATICCALL", 1, "0x0", None),
        call("CALL", 4, "0x7", None),
        call("DELEGATECALL", 0x999, "0x7", Some("execution reverted: \0")),
        call("CREATE2", 0x999, "0x0", Some("invalid opcode: INVALID")),
        call("AUTHCALL", 0x999, "0x0", Some("a\0b LONE")),
        call("SELFDESTRUCT", 1, "0x0", None),
    ]);
    let (db, node) = (Db::new().await, node_with_calls(calls.to_string().replace(" LONE", r" \ud800")).await);
    sync(&db, &node.url, 2).succeeds().await;
    let columns = "trace_address, type, to_address IS NULL, value, gas, gas_used, output, left(error, 18)";
    let rows =
        db.rows(&format!("SELECT format('%s %s %s %s %s %s %s %s', {columns}) {BELOW} ORDER BY trace_index")).await;
    let expected = [
        r"{0} call f 7 18446744073709551615 5 \x ",
        r"{1} delegatecall f 0 18446744073709551615 5 \x execution reverted",
        "{2} create t 0 18446744073709551615   invalid opcode",
        "{3} authcall f 0 18446744073709551615   a\u{fffd}b \u{fffd}\u{fffd}\u{fffd}",
        "{4} selfdestruct f 0    ",
    ];
    assert_eq!(rows, expected);
}

/// A chain of 2,000 calls, whose last makes so many `leaves`.
fn broom(leaves: usize) -> String {
    let leaf = format!(r#"{{"type":"CALL","from":"{0}","to":"{0}"}}"#, address(0x999));
    chain_of_calls(2000).replacen("[]", &format!("[{}]", vec![leaf; leaves].join(",")), 1)
}

#[tokio::test]
async fn the_paths_of_deep_calls_are_weighed_before_they_are_encoded() {
    let (db, node) = (Db::new().await, node_with_calls(broom(16_000)).await);
    let refused = sync(&db, &node.url, 2).with("BLOCK_BUFFER_MB", 64).exits_with(2).await;
    refused.says(&["the calls of block 1", "Set BLOCK_BUFFER_MB to 260 or more"]);
    assert!(!db.stored().await.contains(&1));

    // Half a megabyte of JSON, but too heavy to be encoded beside other blocks.
    let node = node_with_calls(broom(1200)).await;
    sync(&db, &node.url, 2).with("BLOCK_BUFFER_MB", 64).succeeds().await;
    assert_eq!(db.value(&format!("SELECT count(*) {BELOW}")).await, "3200");
    let asked = node.take_calls().iter().filter(|call| call.method == NESTED && call.block == Some(1)).count();
    assert_eq!(asked, 3, "whether it can be traced, then with its neighbours, then alone");
}
