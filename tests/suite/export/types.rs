//! What the values become.

use alloy_primitives::U256;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use super::*;

#[tokio::test]
async fn every_value_is_exact_unless_an_override_says_otherwise_and_one_folder_has_one_shape() {
    let it = Fixture::new().await;
    with_odd_table(it.sync(49), "").succeeds().await;
    it.jsonl("--tables odd").succeeds().await;
    assert_eq!(it.files("odd"), [DAYS[0], "2024-02-29 20-49"]);
    let expected = json!({
        "block_number": 1, "dt": "2024-02-27", "dt_": -32768, "a `b": "\"é\\\n", "huge": U256::MAX.to_string(),
        "free": "0.00001230", "money": "-99999999999999999999.999999", "ratio": 0.1, "flag": true,
        "seen": "2024-02-27T01:02:03.000004Z", "id": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "document": {"a": [1, "\n"]},
        "amounts": [format!("-{}", U256::ONE << 255), null, "10000"], "path": [0, 1], "words": ["[", ""], "raw": "0x00ff",
    });
    assert_eq!(it.rows("odd")[0], expected);
    let ddl = fs::read_to_string(it.path("_bigquery/odd.sql")).unwrap();
    for line in [r"`a \`b` STRING", "`huge` STRING", "`money` NUMERIC", "`path` ARRAY<INT64>", "COLUMNS (dt DATE)"] {
        assert!(ddl.contains(line), "{line} in {ddl}");
    }

    let typed = |arguments: &str, types: &str| it.export(arguments).with("EXPORT_TYPES", types);
    it.export("--tables odd").exits_with(2).await.says(&["holds jsonl, not parquet"]);
    it.export("--tables totals").exits_with(2).await.says(&["no integer block_number"]);
    it.export("--tables lgos").exits_with(2).await.says(&["no table \"lgos\"", "logs"]);
    typed("", "logs.adress=string").exits_with(2).await.says(&["\"logs.adress\", which is no column"]);
    typed("", "logs.address=int64").exits_with(2).await.says(&["holds binary values, which cannot become int64"]);
    typed("--tables odd --rewrite", "odd.huge=decimal")
        .exits_with(1)
        .await
        .says(&["odd.huge of block 1", "decimal(38,0)"]);

    let types = "bytea=string, *.hash=binary, transactions.value=decimal, *.nonce=string, transactions.nonce=int64";
    typed("--tables transactions", types).succeeds().await;
    let ddl = fs::read_to_string(it.path("_bigquery/transactions.sql")).unwrap();
    assert!(ddl.contains("`value` BIGNUMERIC") && ddl.contains("decimal_target_types = ['NUMERIC', 'BIGNUMERIC']"));
    let file = fs::File::open(files_in(&it.path("transactions")).into_values().next().unwrap()).unwrap();
    let row = SerializedFileReader::new(file).unwrap().get_row_iter(None).unwrap().next().unwrap().unwrap();
    let shown = |name: &str| row.get_column_iter().find(|(column, _)| *column == name).unwrap().1.to_string();
    let first = chain().block(1).unwrap().transactions[0].clone();
    assert_eq!(shown("from_address"), format!("\"{:#x}\"", first.from));
    assert_eq!(shown("hash"), format!("{:?}", first.hash.0));
    assert_eq!(
        [shown("nonce"), shown("value")].map(|text| text.replace('.', "")),
        [first.nonce.to_string(), first.value.to_string()]
    );
    it.export("--tables transactions").exits_with(2).await.says(&["has other columns", "EXPORT_TYPES"]);
}

#[tokio::test]
async fn a_handlers_table_follows_its_configured_handlers_and_is_searched_through_its_index() {
    let it = Fixture::new().await;
    with_odd_table(it.sync(LAST), "").succeeds().await;
    it.db
        .run(
            "INSERT INTO blockhaul_handlers (name, inputs, next_block, owes_unwind, tables, is_configured, has_caught_up)
             VALUES ('former', '{}', 10, false, '{odd}', false, false), ('slow', '{}', 60, false, '{odd}', true, false);
             TRUNCATE odd;
             ALTER TABLE odd ALTER block_number TYPE integer;
             INSERT INTO odd (block_number) SELECT n / 100 FROM generate_series(100, 7999) AS n;
             CREATE INDEX odd_blocks ON odd (block_number)",
        )
        .await;
    it.jsonl("--tables odd").succeeds().await.says(&["5,900 rows", "resumes at block 60"]);

    let query = "SELECT pg_stat_get_tuples_returned('odd_blocks'::regclass)";
    let entries_read = async || it.db.rows(query).await[0].parse::<u64>().unwrap();
    eventually("the reads are counted", async || entries_read().await > 5900).await;
    assert!(entries_read().await < 7000);
}
