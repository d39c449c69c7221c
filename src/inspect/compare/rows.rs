//! From a block that differs down to its rows and their columns.

use std::{collections::BTreeMap, slice};

use serde::Serialize;
use tokio_postgres::Row;

use super::{
    Sides, digests,
    tables::{Column, Table, hash_sql},
};
use crate::{
    inspect::view::{Result, View},
    store::{quote, to_sql},
};

/// For each table of each block.
const MOST_ROWS: usize = 5;
/// In characters; enough for a hash or a 256-bit number.
const LONGEST_VALUE: usize = 80;

#[derive(Debug, Serialize)]
pub struct TableDifference {
    pub table: String,
    /// How many keys have rows that differ.
    pub count: usize,
    /// The first few of them.
    pub rows: Vec<RowDifference>,
}

#[derive(Debug, Serialize)]
pub struct RowDifference {
    /// Without the block number.
    pub key: BTreeMap<String, Option<String>>,
    /// How many rows have the key.
    pub copies: Sides<u64>,
    /// Empty unless each side has exactly one.
    pub columns: Vec<ColumnDifference>,
}

#[derive(Debug, Serialize)]
pub struct ColumnDifference {
    pub column: String,
    /// As PostgreSQL prints them; a long one is cut and ends in `…`.
    pub values: Sides<Option<String>>,
}

pub(super) async fn differing(views: &Sides<View>, table: &Table, block: u64) -> Result<TableDifference> {
    let key = table.key();
    let key_sql = format!("json_build_array({})::text", list(key.iter().copied(), Column::text_sql));
    let groups = digests::by_group::<String>(views, table, &(block..block + 1), &key_sql).await?;
    let mut unlike: Vec<_> = groups.into_iter().filter(|(_, digests)| digests.differ()).collect();
    let count = unlike.len();
    unlike.sort_by_cached_key(|(json, _)| parts(json).into_iter().map(as_number).collect::<Vec<_>>());
    unlike.truncate(MOST_ROWS);

    let copies = |digests: &Sides<digests::Digest>| digests.map(|digest| digest.rows);
    let is_pair = |digests| copies(digests) == Sides { this: 1, other: 1 };
    let pairs: Vec<&str> = unlike.iter().filter(|(_, digests)| is_pair(digests)).map(|(json, _)| &**json).collect();
    let values = views.both(async |view: &View| values(view, table, block, &key_sql, &pairs).await).await?;
    let row = |(json, digests): &(String, _)| RowDifference {
        key: key.iter().map(|column| column.name.clone()).zip(parts(json)).collect(),
        copies: copies(digests),
        columns: match values.map(|rows| rows.iter().find(|row| row.get::<_, &str>(0) == json)) {
            Sides { this: Some(this), other: Some(other) } => differing_columns(table, Sides { this, other }),
            _ => Vec::new(),
        },
    };
    Ok(TableDifference { table: table.name.clone(), count, rows: unlike.iter().map(row).collect() })
}

async fn values(view: &View, table: &Table, block: u64, key_sql: &str, keys: &[&str]) -> Result<Vec<Row>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let sql = format!(
        include_str!("sql/values.sql"),
        key = key_sql,
        hashes = list(&table.columns, |column| hash_sql(slice::from_ref(column))),
        texts = list(&table.columns, |column| format!("left({}, {})", column.text_sql(), LONGEST_VALUE + 1)),
        table = view.schema().qualify(&table.name),
        block = quote(&table.block_column),
    );
    view.rows(&sql, &[&to_sql(block), &keys]).await
}

fn differing_columns(table: &Table, rows: Sides<&Row>) -> Vec<ColumnDifference> {
    let hashes = rows.map(|row| row.get::<_, Vec<&[u8]>>(1));
    let texts = rows.map(|row| row.get::<_, Vec<Option<&str>>>(2));
    let unlike = table.columns.iter().enumerate().filter(|&(at, _)| hashes.this[at] != hashes.other[at]);
    let difference = |(at, column): (usize, &Column)| ColumnDifference {
        column: column.name.clone(),
        values: texts.map(|texts| texts[at].map(shorten)),
    };
    unlike.map(difference).collect()
}

fn list<'a>(columns: impl IntoIterator<Item = &'a Column>, sql: impl Fn(&Column) -> String) -> String {
    columns.into_iter().map(sql).collect::<Vec<_>>().join(", ")
}

fn parts(key: &str) -> Vec<Option<String>> {
    serde_json::from_str(key).unwrap_or_default()
}

/// Sorts digits of any length as the number that they spell.
fn as_number(text: Option<String>) -> Option<(usize, String)> {
    text.map(|text| (text.len(), text))
}

fn shorten(text: &str) -> String {
    text.char_indices().nth(LONGEST_VALUE).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
