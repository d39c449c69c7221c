//! Finds the tables to export, and their columns.

use std::collections::BTreeMap;

use tokio_postgres::Row;

use super::{
    Source, Table,
    table::{Maker, Rows},
};
use crate::{
    dataset::TABLES,
    export::{
        ExportError::Unsuitable,
        Overrides, Result,
        shape::{Column, Kind},
    },
    store::{Query, quote},
};

/// Readers take this column from the folders' names.
const PARTITION_KEY: &str = "dt";

struct Candidate {
    name: String,
    maker: Maker,
    definition: String,
    is_cumulative: bool,
    is_default: bool,
}

impl Source {
    /// Without `names`, the chain's tables and the derived ones that are configured.
    pub(in crate::export) async fn tables(&self, names: &[String], overrides: &Overrides) -> Result<Vec<Table>> {
        let mut columns = BTreeMap::<String, Vec<Row>>::new();
        for row in self.client.rows(include_str!("sql/columns.sql"), &[&self.view.schema().as_str()]).await? {
            columns.entry(row.get(0)).or_default().push(row);
        }
        let mut candidates = self.candidates().await?;
        candidates.retain(|candidate| columns.contains_key(&candidate.name));

        if let Some(name) = names.iter().find(|name| candidates.iter().all(|candidate| candidate.name != **name)) {
            let known: Vec<_> = candidates.iter().map(|candidate| candidate.name.escape_debug().to_string()).collect();
            let (view, known) = (&self.view, known.join(", "));
            return Err(Unsuitable(format!("{view} fills no table {name:.63?}. It has {known}.")));
        }
        for (table, column) in overrides.columns() {
            let tables = candidates.iter().filter(|candidate| table.is_none_or(|table| table == candidate.name));
            if !tables.flat_map(|candidate| &columns[&candidate.name]).any(|row| row.get::<_, &str>(1) == column) {
                let name = format!("{:.63}.{column:.63}", table.unwrap_or("*"));
                return Err(Unsuitable(format!("EXPORT_TYPES names {name:?}, which is no column of {}", self.view)));
            }
        }
        candidates
            .retain(|candidate| if names.is_empty() { candidate.is_default } else { names.contains(&candidate.name) });
        let describe = |candidate: Candidate| {
            let columns = &columns[&candidate.name];
            self.describe(candidate, columns, overrides)
        };
        candidates.into_iter().map(describe).collect()
    }

    async fn candidates(&self) -> Result<Vec<Candidate>> {
        let own = |name: &str| Candidate {
            name: name.into(),
            maker: Maker::Chain,
            definition: String::new(),
            is_cumulative: false,
            is_default: true,
        };
        let mut candidates: Vec<_> = self.chain.selection.names().into_iter().map(own).collect();
        for row in self.client.rows(include_str!("sql/makers.sql"), &[]).await? {
            let (name, maker): (String, _) =
                (row.get(0), row.get::<_, Option<_>>(1).map_or(Maker::Decoder, Maker::Handlers));
            // A handler's SQL may also name tables that it only reads.
            let is_taken = TABLES.iter().any(|table| table.name == name) || candidates.iter().any(|c| c.name == name);
            if !is_taken {
                let (definition, is_cumulative, is_default) = (row.get(2), row.get(3), row.get(4));
                candidates.push(Candidate { name, maker, definition, is_cumulative, is_default });
            }
        }
        Ok(candidates)
    }

    fn describe(&self, candidate: Candidate, declared: &[Row], overrides: &Overrides) -> Result<Table> {
        let Candidate { name, maker, definition, is_cumulative, .. } = candidate;
        let refuse = |reason: &str| Unsuitable(format!("table {name:?} cannot be exported: {reason}"));
        if name.starts_with('_') || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(refuse("a folder's name takes only letters, digits and underscores, and no underscore first"));
        }
        let mut columns: Vec<_> = declared.iter().map(|row| Column::new(row.get(1), row.get(2), row.get(3))).collect();
        let find = |name: &str, kinds: &[Kind]| {
            columns.iter().position(|column| column.name == name && kinds.contains(&column.kind) && !column.is_list)
        };
        let rows_of = |name: &str| {
            let own = TABLES.iter().find(|table| table.name == name);
            Rows {
                relation: self.view.schema().qualify(name),
                block: own.map_or("block_number", |own| own.block_column),
            }
        };
        let rows = rows_of(&name);
        let block_index = find(rows.block, &[Kind::Int32, Kind::Int64])
            .ok_or_else(|| refuse("it has no integer block_number by which to place its rows"))?;
        let clock = match find("block_timestamp", &[Kind::Timestamp]) {
            _ if self.chain.selection.has_blocks() => (rows_of(TABLES[0].name), "timestamp"),
            Some(_) => (rows.clone(), "block_timestamp"),
            None => return Err(refuse("it has no block_timestamp, and the schema has no blocks to date its rows by")),
        };

        let selection: Vec<_> = columns.iter().map(|column| quote(&column.name) + column.cast).collect();
        for column in &mut columns {
            overrides.apply(&name, column).map_err(|reason| Unsuitable(format!("EXPORT_TYPES: {reason}")))?;
        }
        if let Some(clash) = columns.iter().position(|column| column.name.eq_ignore_ascii_case(PARTITION_KEY)) {
            let mut free = format!("{PARTITION_KEY}_");
            while columns.iter().any(|column| column.name == free) {
                free.push('_');
            }
            columns[clash].name = free;
        }
        let selection = selection.join(", ");
        Ok(Table { name, columns, definition, maker, is_cumulative, rows, selection, block_index, clock })
    }
}
