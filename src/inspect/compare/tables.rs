//! The tables and columns that both sides have, from their catalogs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Side, Sides};
use crate::{
    inspect::view::{Result, View},
    store::quote,
};

/// Until fast sync ends there are no primary keys. The first of these that a table has places a row in its block.
const POSITIONS: [&[&str]; 5] =
    [&["log_index", "batch_index"], &["log_index"], &["trace_index"], &["withdrawal_index"], &["transaction_index"]];

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SchemaDifference {
    Table {
        table: String,
        only_in: Side,
    },
    /// A side without the column has no type.
    Column {
        table: String,
        column: String,
        types: Sides<Option<String>>,
    },
}

#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    sql_type: String,
    is_built_in: bool,
    is_in_primary_key: bool,
}

pub(super) struct Table {
    pub(super) name: String,
    pub(super) block_column: String,
    pub(super) columns: Vec<Column>,
}

/// The tables that both sides have, each with the columns that both have, and what that leaves out.
pub(super) async fn in_common(views: &Sides<View>) -> Result<(Vec<Table>, Vec<SchemaDifference>)> {
    let Sides { this, mut other } = views.both(read).await?;
    let (mut tables, mut differences) = (Vec::new(), Vec::new());
    for (name, this) in this {
        match other.remove(&name) {
            Some(other) => tables.push(intersect(&Sides { this, other }, &mut differences)),
            None => differences.push(SchemaDifference::Table { table: name, only_in: Side::This }),
        }
    }
    differences.extend(other.into_keys().map(|table| SchemaDifference::Table { table, only_in: Side::Other }));
    Ok((tables, differences))
}

async fn read(view: &View) -> Result<BTreeMap<String, Table>> {
    let (sql, schema, known) = (include_str!("sql/columns.sql"), view.schema().as_str(), view.whole_tables().await?);
    let mut tables = BTreeMap::new();
    for row in view.rows(sql, &[&schema, &known.as_slice()]).await? {
        let new = || Table { name: row.get(0), block_column: row.get(1), columns: Vec::new() };
        let column =
            Column { name: row.get(2), sql_type: row.get(3), is_built_in: row.get(4), is_in_primary_key: row.get(5) };
        tables.entry(row.get(0)).or_insert_with(new).columns.push(column);
    }
    Ok(tables)
}

fn intersect(tables: &Sides<Table>, differences: &mut Vec<SchemaDifference>) -> Table {
    let Table { name: table, block_column, .. } = &tables.this;
    let (mut columns, mut seen) = (Vec::new(), BTreeSet::new());
    for Column { name, .. } in tables.this.columns.iter().chain(&tables.other.columns) {
        if !seen.insert(name) {
            continue;
        }
        match tables.map(|table| table.column(name)) {
            Sides { this: Some(this), other: Some(other) } if this.sql_type == other.sql_type => {
                let is_in_primary_key = this.is_in_primary_key || other.is_in_primary_key;
                columns.push(Column { is_in_primary_key, ..this.clone() });
            }
            unlike => {
                let types = unlike.map(|column| column.map(|column| column.sql_type.clone()));
                differences.push(SchemaDifference::Column { table: table.clone(), column: name.clone(), types });
            }
        }
    }
    Table { name: table.clone(), block_column: block_column.clone(), columns }
}

impl Table {
    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The columns that tell the rows of one block apart.
    pub(super) fn key(&self) -> Vec<&Column> {
        let mut key: Vec<_> = self.columns.iter().filter(|column| column.is_in_primary_key).collect();
        if key.is_empty() {
            let position = |names: &&[&str]| names.iter().map(|name| self.column(name)).collect();
            key = POSITIONS.iter().find_map(position).unwrap_or_default();
        }
        key.retain(|column| column.name != self.block_column);
        key
    }
}

impl Column {
    pub(super) fn text_sql(&self) -> String {
        format!("{}::text", quote(&self.name))
    }
}

/// Hashes the binary form, which no setting affects, and which delimits values and marks NULLs.
pub(super) fn hash_sql(columns: &[Column]) -> String {
    // That form includes each type's OID, and only the built-in types have the same one on every server.
    let value = |column: &Column| if column.is_built_in { quote(&column.name) } else { column.text_sql() };
    format!("sha256(record_send(ROW({})))", columns.iter().map(value).collect::<Vec<_>>().join(", "))
}
