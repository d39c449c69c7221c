//! Brings the derived tables into line with the configuration. Only a table whose columns have changed is ever dropped.

use std::sync::Arc;

use super::indexes::FOREIGN_KEY;
use crate::{
    dataset::{
        Selection,
        derived::{DerivedColumn, DerivedTable},
    },
    store::{Query, Result, Session, StoreError, names::literal, quote, to_sql},
};

impl Session {
    /// Creates the new tables, and empties those whose definition has changed.
    pub async fn register_tables(&self, tables: &[Arc<DerivedTable>], selection: Selection, start: u64) -> Result<()> {
        let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
        let left =
            self.control.lock().await.rows(include_str!("sql/retire.sql"), &[&self.schema.as_str(), &names]).await?;
        for row in left {
            tracing::info!("table {} is no longer configured; it stays, and gets no new rows", row.get::<_, &str>(0));
        }
        // One that the operator has renamed is theirs now, and must not make a reorg fail.
        self.drop_foreign_keys("conrelid::regclass::text NOT IN (SELECT quote_ident(name) FROM blockhaul_tables)")
            .await?;
        for table in tables {
            if (1..start).contains(&table.start_block) {
                tracing::warn!(
                    "table {} is to start at block {}, but the schema starts at {start}",
                    table.name,
                    table.start_block
                );
            }
            if table.factory().is_some_and(|factory| factory.parent.start_block < start) {
                tracing::warn!(
                    "table {} lacks any children that were announced before block {start}, where the schema starts",
                    table.name
                );
            }
            self.register_table(table, selection, start).await?;
        }
        Ok(())
    }

    async fn register_table(&self, table: &DerivedTable, selection: Selection, start: u64) -> Result<()> {
        let (name, relation) = (&table.name, self.schema.qualify(&table.name));
        let column = |DerivedColumn { name, sql_type, nullable }: &DerivedColumn| {
            format!("{} {sql_type}{}", quote(name), if *nullable { "" } else { " NOT NULL" })
        };
        let (definition, columns) =
            (table.definition(start), table.columns.iter().map(column).collect::<Vec<_>>().join(", "));
        let query = "SELECT to_regclass($2) IS NOT NULL, definition, columns
                     FROM (SELECT) AS one LEFT JOIN blockhaul_tables ON name = $1";
        let found = self.control.lock().await.row(query, &[name, &relation]).await?;
        // Without a key, a publication would forbid deleting its rows.
        let create = format!("CREATE TABLE {relation} ({columns}); ALTER TABLE {relation} REPLICA IDENTITY FULL;")
            + &self.placement.distribution_sql(&self.schema, &relation, "block_number");
        let renewal = match (found.get(0), found.get::<_, Option<&str>>(1), found.get::<_, Option<&str>>(2)) {
            (false, ..) => Some(create),
            (true, None, _) => {
                return Err(StoreError::Unsuitable(format!(
                    "schema {} has a table {name} that is not blockhaul's. Rename that table, or the contract.",
                    self.schema
                )));
            }
            (true, Some(known), _) if known == definition => None,
            (true, _, known) => {
                tracing::warn!("the event, addresses or start of table {name} have changed, so it is loaded anew");
                Some(match known == Some(columns.as_str()) {
                    true => {
                        format!("TRUNCATE {relation}; ALTER TABLE {relation} DROP CONSTRAINT IF EXISTS {FOREIGN_KEY};")
                    }
                    false => format!("DROP TABLE {relation}; {create}"),
                })
            }
        };
        if let Some(renewal) = renewal {
            let [name, definition, columns] = [name, &definition, &columns].map(|text| literal(text));
            let (start, is_filtered) = (to_sql(table.start_block), !selection.has_blocks());
            let record = format!(
                include_str!("sql/renew.sql"),
                name = name,
                definition = definition,
                columns = columns,
                start = start,
                has_factory = table.factory().is_some(),
                is_filtered = is_filtered
            );
            self.alter(&(renewal + &record)).await?;
        }
        let is_indexed = self.lacking_indexes(table).await?.is_empty();
        let update = "UPDATE blockhaul_tables SET is_configured = true, is_indexed = $2
                      WHERE name = $1 AND (is_configured, is_indexed) <> (true, $2)";
        self.control.lock().await.run(update, &[name, &is_indexed]).await?;
        Ok(())
    }
}
