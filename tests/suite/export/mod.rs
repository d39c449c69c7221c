//! `export`.

mod duckdb;
mod history;
mod resuming;
mod s3;
mod types;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use blockhaul::synthetic::SyntheticChain;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    events::{Configured, contract},
    support::*,
};

const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint256 value)";
/// The last block of [`Fixture::new`].
const LAST: u64 = 79;
/// 2024-02-27, three days before the first of March.
const FIRST_MIDNIGHT: u64 = 1_708_992_000;
const BLOCKS_PER_DAY: u64 = 20;

/// A schema whose chain has twenty blocks a day, and a folder to export it to.
struct Fixture {
    db: Db,
    node: TestNode,
    out: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        Self::of(chain().truncated(LAST + 1)).await
    }

    /// Genesis has the time 0, like mainnet's.
    async fn of(chain: SyntheticChain) -> Self {
        fn retime(json: &mut Value) {
            json.as_array_mut().into_iter().flatten().for_each(retime);
            for (number, time) in [("number", "timestamp"), ("blockNumber", "blockTimestamp")] {
                let Some(number) = json.get(time).and(json[number].as_str()) else { continue };
                let number = u64::from_str_radix(&number[2..], 16).unwrap();
                let seconds = if number == 0 { 0 } else { FIRST_MIDNIGHT + number * 86_400 / BLOCKS_PER_DAY };
                json[time] = format!("{seconds:#x}").into();
            }
        }
        let node = TestNode::of(chain).await;
        node.on_result(|_, result| retime(result));
        Self { db: Db::new().await, node, out: TempDir::new().unwrap() }
    }

    async fn loaded() -> Self {
        let fixture = Self::new().await;
        fixture.sync(LAST).succeeds().await;
        fixture
    }

    /// The changed times no longer match the hashes.
    fn sync(&self, last: u64) -> Blockhaul {
        let sync = self.db.sync(&self.node.url).with("VERIFY", "structure");
        sync.with("END_BLOCK", last).with("FAST_SYNC_END_HEIGHT", last).with("PARTITION_BLOCKS", 50)
    }

    /// To Parquet, unless the arguments say otherwise.
    fn export(&self, arguments: &str) -> Blockhaul {
        let command = ["export", "--to", self.out.path().to_str().unwrap()].into_iter();
        self.db.blockhaul(&command.chain(arguments.split_whitespace()).collect::<Vec<_>>())
    }

    fn jsonl(&self, arguments: &str) -> Blockhaul {
        self.export(&format!("--format jsonl {arguments}"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.out.path().join(CHAIN).join(name)
    }

    /// Every file in the table's folder, as `day first-last`.
    fn files(&self, table: &str) -> Vec<String> {
        let brief = |name: &String| {
            let (day, file) = name.strip_prefix("dt=").unwrap().split_once('/').unwrap();
            let (first, last) = file.split_once('.').unwrap().0.split_once('-').unwrap();
            format!("{day} {}-{}", first.parse::<u64>().unwrap(), last.parse::<u64>().unwrap())
        };
        files_in(&self.path(table)).keys().map(brief).collect()
    }

    async fn wait_for_a_file(&self, table: &str) {
        eventually("a file is published", async || !self.files(table).is_empty()).await;
    }

    /// Each with the `dt` of its folder.
    fn rows(&self, table: &str) -> Vec<Value> {
        let mut rows = Vec::new();
        for (name, path) in files_in(&self.path(table)) {
            for line in fs::read_to_string(path).unwrap().lines() {
                let mut row: Value = serde_json::from_str(line).unwrap();
                row["dt"] = name[3..13].into();
                rows.push(row);
            }
        }
        rows
    }

    /// The JSONL of a table of logs or events has each stored row once, in order, and on its day.
    async fn assert_has(&self, table: &str, condition: &str) {
        let query = format!(
            "SELECT block_number, log_index, '0x' || encode(transaction_hash, 'hex'), (block_timestamp AT TIME ZONE 'UTC')::date
             FROM {table} WHERE {condition} ORDER BY 1, 2"
        );
        let key = |row: &Value| {
            ["block_number", "log_index", "transaction_hash", "dt"]
                .map(|name| row[name].to_string())
                .join("|")
                .replace('"', "")
        };
        let expected = self.db.rows(&query).await;
        assert!(!expected.is_empty());
        assert_eq!(self.rows(table).iter().map(key).collect::<Vec<_>>(), expected);
    }
}

/// By their names within `folder`.
fn files_in(folder: &Path) -> BTreeMap<String, PathBuf> {
    let (mut files, mut pending) = (BTreeMap::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_file() {
            files.insert(path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned(), path);
        } else {
            pending.extend(fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        }
    }
    files
}

/// The days of [`Fixture::new`], for a table that has no row in genesis.
const DAYS: [&str; 4] = ["2024-02-27 0-19", "2024-02-28 20-39", "2024-02-29 40-59", "2024-03-01 60-79"];

/// A handler whose table has every sort of value, and no time.
fn with_odd_table(sync: Blockhaul, more_toml: &str) -> Blockhaul {
    let handler = format!("[[chains.{CHAIN}.handlers]]\nname = 'odd'\napply = 'apply.sql'\nunwind = 'unwind.sql'\n");
    sync.configured(&(handler + more_toml))
        .with_file("apply.sql", include_str!("odd.sql"))
        .with_file("unwind.sql", "DELETE FROM odd WHERE block_number >= :first_block; DELETE FROM totals")
}
