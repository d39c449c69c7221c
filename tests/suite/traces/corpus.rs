//! Real traces, from the folder that `BLOCKHAUL_CORPUS` names.

use std::{fs::File, io::BufReader};

use alloy_primitives::U256;
use flate2::read::GzDecoder;
use serde_json::json;

use super::*;
use crate::{
    corpus::{corpus, read_pair},
    support::rows::quantity,
};

const STORED: &str = r"SELECT transaction_index, trace_address, '0x' || encode(from_address, 'hex'), value,
                       '0x' || encode(input, 'hex'), error IS NOT NULL FROM traces ORDER BY trace_index";

/// As [`STORED`] gives it.
fn row(transaction: u64, path: &[u64], kind: &Value, call: &Value, error: &Value) -> String {
    let text = |keys: [&str; 2]| keys.into_iter().find_map(|key| call[key].as_str());
    let moves_value = !kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("delegatecall"));
    let value: U256 = text(["value", "balance"]).filter(|_| moves_value).unwrap_or("0").parse().unwrap();
    let path = path.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
    let (from, input) = (text(["from", "address"]).unwrap(), text(["input", "init"]).unwrap_or("0x"));
    format!("{transaction}|{{{path}}}|{from}|{value}|{input}|{}", if error.is_null() { 'f' } else { 't' })
}

fn walk(transaction: u64, path: &[u64], call: &Value, rows: &mut Vec<String>) {
    rows.push(row(transaction, path, &call["type"], call, &call["error"]));
    let is_kept = |call: &&Value| !call["to"].as_str().unwrap().starts_with(&format!("{:#041x}", 0));
    for (child, position) in call["calls"].as_array().into_iter().flatten().filter(is_kept).zip(0..) {
        walk(transaction, &[path, &[position]].concat(), child, rows);
    }
}

fn expected_rows(items: &[Value]) -> Vec<String> {
    let mut rows = Vec::new();
    for (item, position) in items.iter().zip(0..).filter(|(item, _)| item["type"] != "reward") {
        match (item["transactionPosition"].as_u64(), &item["action"]) {
            (None, _) => walk(position, &[], &item["result"], &mut rows),
            (Some(transaction), action) => {
                let path: Vec<u64> = serde_json::from_value(item["traceAddress"].clone()).unwrap();
                rows.push(row(transaction, &path, &action["callType"], action, &item["error"]));
            }
        }
    }
    rows
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn every_real_trace_loads_with_its_block_and_matches_its_json() {
    let db = Db::new().await;
    let paths: Vec<_> = corpus("traces").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(paths.len() >= 15);
    for path in paths {
        let name = path.file_name().unwrap().to_str().unwrap();
        let (subject, method) = name
            .split_once("-debug")
            .map_or_else(|| (name.split_once("-trace").unwrap().0, FLAT), |(it, _)| (it, NESTED));
        let mainnet = subject.strip_prefix("ethereum-");
        let pairs = ["ethereum", "ethereum-early", "other-chains"]
            .map(|folder| corpus(folder).join(format!("{}.json.gz", mainnet.unwrap_or(subject))));
        let (block, receipts) = read_pair(pairs.iter().find(|pair| pair.exists()).unwrap());
        let mut json: Value =
            serde_json::from_reader(BufReader::new(GzDecoder::new(File::open(&path).unwrap()))).unwrap();
        let mut items = json.get_mut("result").map(Value::take).unwrap_or(json);
        if name.contains("-frames") {
            items = items.as_array().unwrap().iter().map(|frame| json!({"result": frame})).collect();
        }
        let (node, number, expected) =
            (TestNode::new().await, quantity(&block["number"]), expected_rows(items.as_array().unwrap()));
        let (chain_id, level) = if mainnet.is_some() { ("0x1", "roots") } else { ("0x67932", "structure") };
        node.on_request(move |request| {
            request.answer_each(|call, _| {
                let has_it = call.block == Some(number) || call.json["params"][0] == "latest";
                let result = match call.method.as_str() {
                    "eth_chainId" => &json!(chain_id),
                    "eth_getBlockByNumber" if has_it => &block,
                    "eth_getBlockReceipts" if has_it => &receipts,
                    asked if asked == method && has_it => &items,
                    _ if is_trace(call) => return error_for(call, -32601, "Method not found"),
                    _ => &Value::Null,
                };
                json!({"jsonrpc": "2.0", "id": call.json["id"], "result": result})
            })
        });
        db.drop_schema().await;
        sync(&db, &node.url, number).with("START_BLOCK", number).with("VERIFY", level).succeeds().await;
        assert!(db.rows(STORED).await == expected, "{name}");
    }
}
