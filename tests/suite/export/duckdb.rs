//! An independent reader. `PYTHON` names an interpreter that has DuckDB.

use std::{io::Write, process::Stdio};

use serde_json::json;

use super::*;

/// Each with what orders the rows of one block.
const TABLES: [(&str, &str); 8] = [
    ("blocks", "hash"),
    ("transactions", "transaction_index"),
    ("logs", "log_index"),
    ("withdrawals", "withdrawal_index"),
    ("traces", "trace_index"),
    ("token_transfers", "log_index, batch_index"),
    ("erc20_transfer", "log_index"),
    ("odd", "dt"),
];

#[tokio::test]
#[ignore = "needs PYTHON, with DuckDB"]
async fn duckdb_reads_every_row_of_both_formats_as_postgresql_has_it() {
    let it = Fixture::new().await;
    let sync = with_odd_table(it.sync(LAST), &contract("erc20", TRANSFER, ""));
    sync.with("DATASETS", "transactions,logs,withdrawals,traces,token_transfers").succeeds().await;
    let mut tables = serde_json::Map::new();
    for (table, position) in TABLES {
        let block = if table == "blocks" { "t.number" } else { "block_number" };
        let rows = format!(
            "SELECT row_to_json(dated) FROM (
                 SELECT t.*, (SELECT (timestamp AT TIME ZONE 'UTC')::date FROM blocks b WHERE b.number = {block}) AS day
                 FROM {table} t ORDER BY {block}, {position}
             ) AS dated"
        );
        let types = format!(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
        );
        tables.insert(table.into(), json!({"rows": it.db.rows(&rows).await, "types": it.db.rows(&types).await}));
    }

    let names = TABLES.map(|(table, _)| table).join(",");
    for (format, types) in [("parquet", ""), ("jsonl", ""), ("parquet", "bytea=string,transactions.value=decimal")] {
        it.export(&format!("--format {format} --tables {names} --rewrite"))
            .with("EXPORT_TYPES", types)
            .succeeds()
            .await;
        let mut python = std::process::Command::new(required_variable("PYTHON"));
        let python = python.args(["-c", include_str!("read_back.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut python = python.spawn().unwrap();
        let given = json!({"folder": it.path(""), "format": format, "tables": tables});
        python.stdin.take().unwrap().write_all(given.to_string().as_bytes()).unwrap();
        let output = python.wait_with_output().unwrap();
        assert!(output.status.success(), "{format} with {types:?}");
        let agreed: BTreeMap<String, u64> = serde_json::from_slice(&output.stdout).unwrap();
        assert!(agreed.len() == TABLES.len() && agreed.values().all(|&count| count > 0), "{agreed:?}");
    }
}
