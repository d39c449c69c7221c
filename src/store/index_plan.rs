//! The indexes and constraints that the finished tables should have.
//!
//! They are written as plain SQL against the parent tables. To apply them partition by partition, PostgreSQL itself
//! parses them: they run against empty temporary tables, are read back from the catalog, and are rolled back.

use std::{fs, path::Path};

use futures::future::try_join_all;
use tokio_postgres::Client;

use super::{Query, Result, SchemaName, StoreError, error::describe, names::quote};
use crate::dataset::{PerTable, TABLES, Table};

/// SQL files by name, in the order they run.
#[derive(Clone, Debug)]
pub struct IndexDdl(Vec<(String, String)>);

impl Default for IndexDdl {
    fn default() -> Self {
        let files = [
            include_str!("../../index_ddl/blocks.sql"),
            include_str!("../../index_ddl/logs.sql"),
            include_str!("../../index_ddl/transactions.sql"),
            include_str!("../../index_ddl/withdrawals.sql"),
        ];
        Self(vec![("the built-in files".into(), files.concat())])
    }
}

impl IndexDdl {
    pub const NONE: Self = Self(Vec::new());

    pub fn text(&self) -> String {
        self.0.iter().flat_map(|(_, sql)| sql.lines()).collect()
    }

    pub fn read_dir(folder: &Path) -> std::result::Result<Self, String> {
        let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
        let mut files = Vec::new();
        for entry in fs::read_dir(folder).map_err(|error| unreadable(folder, error))? {
            let entry = entry.map_err(|error| unreadable(folder, error))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.to_lowercase().ends_with(".sql") && !name.starts_with('.') {
                let sql = fs::read_to_string(entry.path()).map_err(|error| unreadable(&entry.path(), error))?;
                files.push((name, sql.trim_start_matches('\u{feff}').to_owned()));
            }
        }
        if files.is_empty() {
            return Err(format!("{} holds no .sql file", folder.display()));
        }
        files.sort_by_key(|(name, _)| name.to_lowercase());
        Ok(Self(files))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) index: Option<Index>,
    /// With an index, a primary key or unique constraint. Without, a foreign key or a check.
    pub(super) constraint: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Index {
    is_unique: bool,
    /// From `USING` on.
    method: String,
}

impl Index {
    pub(super) fn creation_sql(&self, name: &str, table: &str) -> String {
        let unique = if self.is_unique { "UNIQUE" } else { "" };
        format!("CREATE {unique} INDEX {} ON {table} {}", quote(name), self.method)
    }
}

impl Definition {
    /// Names do not count: an index that the operator has renamed is still there.
    pub(super) fn is_among(&self, existing: &[Self]) -> bool {
        existing.iter().any(|other| (&other.index, &other.constraint) == (&self.index, &self.constraint))
    }

    pub(super) fn creation_sql(&self, table: &str) -> String {
        match (&self.constraint, &self.index) {
            (Some(constraint), _) => format!("ALTER TABLE {table} ADD CONSTRAINT {} {constraint}", quote(&self.name)),
            (None, index) => index.iter().map(|index| index.creation_sql(&self.name, table)).collect(),
        }
    }
}

pub(super) async fn definitions(client: &Client, table: &str) -> Result<Vec<Definition>> {
    let rows = client.rows(include_str!("sql/definitions.sql"), &[&table]).await?;
    let definition = |row: &tokio_postgres::Row| Definition {
        name: row.get(0),
        index: row.get::<_, Option<String>>(2).map(|method| Index { is_unique: row.get(1), method }),
        constraint: row.get(3),
    };
    Ok(rows.iter().map(definition).collect())
}

/// Those of each table under its `name`, in one round trip.
pub(super) async fn definitions_of_all(
    client: &Client,
    name: impl Fn(&Table) -> String,
) -> Result<PerTable<Vec<Definition>>> {
    let mut found = try_join_all(TABLES.map(name).iter().map(|table| definitions(client, table))).await?.into_iter();
    Ok(TABLES.map(|_| found.next().unwrap_or_default()))
}

#[derive(Clone, Debug, Default)]
pub struct IndexPlan(pub(super) PerTable<Vec<Definition>>);

impl IndexPlan {
    pub(super) async fn read(client: &mut Client, schema: &SchemaName, ddl: &IndexDdl) -> Result<Self> {
        // Temporary tables come first in every search path, so the files' unqualified names find them.
        let scratch = client.transaction().await?;
        let (tables, client) = (TABLES.map(temporary_table_sql).concat(), scratch.client());
        let existing = definitions_of_all(client, |table| schema.qualify(table.name));
        let (existing, created) = tokio::join!(biased; existing, client.batch_execute(&tables));
        let (existing, ()) = (existing?, created?);
        for (file, sql) in &ddl.0 {
            match client.batch_execute(sql).await.map_err(StoreError::from) {
                Err(ref cause @ StoreError::Postgres(ref error)) if error.code().is_some() && !cause.is_passing() => {
                    return Err(StoreError::IndexDdl(format!("{file}: {}", describe(error))));
                }
                outcome => outcome?,
            }
        }
        let (escaped, plan) = tokio::join!(
            client.run("SELECT WHERE to_regclass('pg_temp.blocks') IS NULL", &[]),
            definitions_of_all(client, |table| format!("pg_temp.{}", table.name)),
        );
        if escaped? > 0 {
            return Err(StoreError::IndexDdl("the files must not contain COMMIT or ROLLBACK".into()));
        }
        let plan = Self(plan?);
        scratch.rollback().await?;

        for ((table, wanted), existing) in TABLES.iter().zip(&plan.0).zip(existing) {
            let clashes =
                |new: &&Definition| !new.is_among(&existing) && existing.iter().any(|old| old.name == new.name);
            if let Some(Definition { name, .. }) = wanted.iter().find(clashes) {
                let reason =
                    format!("{name} already exists on {} with another definition; drop or rename it", table.name);
                return Err(StoreError::IndexDdl(reason));
            }
        }
        Ok(plan)
    }
}

fn temporary_table_sql(table: &Table) -> String {
    let columns: Vec<_> =
        table.columns.iter().map(|column| format!("{} {}", quote(column.name), column.sql_type)).collect();
    // Without ON COMMIT, a stray COMMIT in a file would leave it hiding the real table.
    let Table { name, block_column, .. } = table;
    format!(
        "CREATE TEMPORARY TABLE {name} ({}) PARTITION BY RANGE ({block_column}) ON COMMIT DROP;",
        columns.join(", ")
    )
}
