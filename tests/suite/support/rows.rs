//! Holds stored rows against a node's JSON, field by field, with none of the product's decoding.

use alloy_primitives::U256;
use serde_json::Value;

use super::Db;

/// Every key of the JSON must be a column, or be in `elsewhere` because another row or check has it.
fn assert_row(row: &Value, json: &Value, renamed: &[(&str, &str)], elsewhere: &[&str]) {
    for (key, expected) in json.as_object().unwrap().iter().filter(|(key, _)| !elsewhere.contains(&key.as_str())) {
        let snake_case = key.chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
        let column = renamed
            .iter()
            .find(|(from, _)| from == key)
            .map_or_else(|| snake_case.flatten().collect(), |it| it.1.to_owned());
        let stored = row.get(&column).unwrap_or_else(|| panic!("{key} has no column"));
        let stored = stored
            .as_str()
            .map_or(Value::Null, |text| serde_json::from_str(text).ok().filter(Value::is_array).unwrap_or(text.into()));
        assert!(
            is_same(&stored, expected, ["r", "s"].contains(&key.as_str())),
            "{key}: stored {stored}, expected {expected}"
        );
    }
    assert_eq!(row.get("extra").unwrap_or(&Value::Null), &Value::Null);
}

fn is_same(stored: &Value, expected: &Value, is_word: bool) -> bool {
    let number = |text: &str| text.parse::<U256>().unwrap();
    match (stored, expected) {
        (Value::String(stored), Value::String(expected)) => match stored.strip_prefix("\\x") {
            Some(digits) if is_word => digits.len() == 64 && number(&format!("0x{digits}")) == number(expected),
            Some(digits) => digits.eq_ignore_ascii_case(&expected[2..]),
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
        assert_row(row, tx, &renamed, &[&["blockHash"][..], &parity_extras].concat());
        // A receipt's bloom follows from its logs.
        assert_row(row, receipt, &renamed, &["blockHash", "logs", "logsBloom"]);
        assert_eq!(row["block_timestamp"], header["timestamp"]);
        assert!(!row["effective_gas_price"].is_null() && row["status"].is_null() != row["state_root"].is_null());
    }

    let mut logs = rows_of(db, "logs", number, "log_index").await;
    let expected: Vec<&Value> = items(receipts).iter().flat_map(|receipt| items(&receipt["logs"])).collect();
    assert_eq!(logs.len(), expected.len());
    for (row, log) in logs.iter_mut().zip(expected) {
        let topics: Vec<Value> =
            (0..4).map(|n| row[format!("topic{n}")].clone()).take_while(|topic| !topic.is_null()).collect();
        row["topics"] = Value::from(topics).to_string().into();
        assert_row(row, log, &[], &["blockHash", "removed", "transactionLogIndex", "type"]);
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
