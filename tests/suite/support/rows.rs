//! Holds stored rows against a node's JSON, field by field, with none of the product's decoding.

use alloy_primitives::U256;
use serde_json::{Value, json};

use super::Db;

/// Every key of the JSON must be a column, be in `extra`, or be in `elsewhere` because another row or check has it.
fn assert_row(row: &Value, json: &Value, renamed: &[(&str, &str)], elsewhere: &[&str]) {
    let extra = extra_of(row);
    for (key, expected) in json.as_object().unwrap().iter().filter(|(key, _)| !elsewhere.contains(&key.as_str())) {
        let snake_case = key.chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
        let column = renamed
            .iter()
            .find(|(from, _)| from == key)
            .map_or_else(|| snake_case.flatten().collect(), |it| it.1.to_owned());
        let Some(stored) = row.get(&column) else {
            assert!(expected.is_null() || extra[key] == *expected, "{key} has no column, and is not in extra");
            continue;
        };
        let stored = stored
            .as_str()
            .map_or(Value::Null, |text| serde_json::from_str(text).ok().filter(Value::is_array).unwrap_or(text.into()));
        assert!(
            is_same(&stored, expected, ["r", "s"].contains(&key.as_str())),
            "{key}: stored {stored}, expected {expected}"
        );
    }
}

fn extra_of(row: &Value) -> Value {
    row["extra"].as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

/// Rewrites what `docs/schema.md` says is stored in one form, however a node spells it.
fn respell(tx: &mut Value, receipt: &mut Value) {
    for (key, none) in [("root", "0x".into()), ("contractAddress", format!("0x{:040}", 0))] {
        receipt.get_mut(key).filter(|value| **value == none).map(Value::take);
    }
    // A Tempo transaction has several calls, of which its receipt repeats the first.
    if tx["calls"][0]["to"].is_string() {
        receipt["to"].take();
    }
    if tx["gasPrice"] == tx["maxFeePerGas"] && tx["authorizationList"][0]["signature"].is_object() {
        tx["gasPrice"] = receipt["effectiveGasPrice"].clone();
    }
    for grant in tx.get_mut("authorizationList").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(signature) = grant.get("signature") {
            let short = |word: &Value| format!("{:#x}", word.as_str().unwrap().parse::<U256>().unwrap());
            *grant = json!({
                "chainId": format!("{:#x}", grant["chain_id"].as_u64().unwrap()),
                "address": grant["address"],
                "nonce": grant["nonce"],
                "yParity": format!("{:#x}", u8::from(signature["odd_y_parity"] == true)),
                "r": short(&signature["r"]),
                "s": short(&signature["s"]),
            });
        }
    }
}

fn is_same(stored: &Value, expected: &Value, is_word: bool) -> bool {
    let number = |text: &str| text.parse::<U256>().unwrap();
    match (stored, expected) {
        (Value::String(stored), Value::String(expected)) => match stored.strip_prefix("\\x") {
            Some(digits) if is_word => digits.len() == 64 && number(&format!("0x{digits}")) == number(expected),
            Some(digits) => digits.eq_ignore_ascii_case(&expected[2..]),
            None if stored.contains('.') => stored.parse::<f64>() == expected.parse(),
            None => number(stored) == number(expected),
        },
        (Value::Array(stored), Value::Array(expected)) => {
            stored.len() == expected.len() && stored.iter().zip(expected).all(|(one, other)| is_same(one, other, false))
        }
        _ => stored == expected,
    }
}

/// Each row as an object of text values, with times in seconds.
async fn rows_of(db: &Db, table: &str, number: u64, order: &str) -> Vec<Value> {
    let (block, time) = if table == "blocks" { ("number", "timestamp") } else { ("block_number", "block_timestamp") };
    let query = format!(
        "SELECT (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(
             to_jsonb(t) || jsonb_build_object('{time}', extract(epoch FROM t.{time})::bigint)))
         FROM {table} t WHERE {block} = {number} ORDER BY {order}"
    );
    db.rows(&query).await.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}

fn items(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

pub fn quantity(json: &Value) -> u64 {
    u64::from_str_radix(&json.as_str().unwrap()[2..], 16).unwrap()
}

pub async fn assert_stored(db: &Db, block: &Value, receipts: &Value) {
    let number = quantity(&block["number"]);
    let [header] = &rows_of(db, "blocks", number, "1").await[..] else { panic!("block {number} is not stored once") };
    let parity_extras = ["author", "sealFields", "condition", "creates", "publicKey", "raw", "standardV"];
    assert_row(
        header,
        block,
        &[("sha3Uncles", "uncles_hash")],
        &[&["transactions", "withdrawals"][..], &parity_extras].concat(),
    );
    assert_eq!(header["transaction_count"], items(&block["transactions"]).len().to_string());

    let transactions = rows_of(db, "transactions", number, "transaction_index").await;
    assert_eq!((transactions.len(), transactions.len()), (items(&block["transactions"]).len(), items(receipts).len()));
    let renamed = [
        ("from", "from_address"),
        ("to", "to_address"),
        ("gas", "gas_limit"),
        ("yParity", "v"),
        ("transactionHash", "hash"),
        ("root", "state_root"),
    ];
    for (row, (tx, receipt)) in transactions.iter().zip(items(&block["transactions"]).iter().zip(items(receipts))) {
        let (tx, receipt) = (&mut tx.clone(), &mut receipt.clone());
        respell(tx, receipt);
        assert_row(row, tx, &renamed, &[&["blockHash"][..], &parity_extras].concat());
        // A receipt's bloom follows from its logs.
        assert_row(row, receipt, &renamed, &["blockHash", "logs", "logsBloom"]);
        assert_eq!(row["block_timestamp"], header["timestamp"]);
        let is_ethereums = row["type"].as_str().unwrap().len() == 1;
        assert!(!row["effective_gas_price"].is_null() || !is_ethereums);
        assert!(row["status"].is_null() != row["state_root"].is_null());
    }

    let mut logs = rows_of(db, "logs", number, "log_index").await;
    let expected: Vec<&Value> = items(receipts).iter().flat_map(|receipt| items(&receipt["logs"])).collect();
    assert_eq!(logs.len(), expected.len());
    for (position, (row, log)) in logs.iter_mut().zip(expected).enumerate() {
        assert_eq!(row["log_index"], position.to_string());
        let topics: Vec<Value> =
            (0..4).map(|n| row[format!("topic{n}")].clone()).take_while(|topic| !topic.is_null()).collect();
        row["topics"] = Value::from(topics).to_string().into();
        assert_row(row, log, &[], &["blockHash", "logIndex", "removed", "transactionLogIndex", "type"]);
        assert_eq!(row["block_timestamp"], header["timestamp"]);
    }

    let withdrawals = rows_of(db, "withdrawals", number, "position").await;
    assert_eq!(withdrawals.len(), items(&block["withdrawals"]).len());
    for (row, withdrawal) in withdrawals.iter().zip(items(&block["withdrawals"])) {
        assert_row(row, withdrawal, &[("index", "withdrawal_index")], &[]);
    }
}

/// A synthetic block and its receipts, as its node sends them.
pub fn json_of(block: &blockhaul::chain::Block) -> (Value, Value) {
    let (mut body, mut receipts) = (String::new(), String::new());
    blockhaul::synthetic::json::block(block, true, &mut body);
    blockhaul::synthetic::json::receipts(block, &mut receipts);
    (serde_json::from_str(&body).unwrap(), serde_json::from_str(&receipts).unwrap())
}
