//! A derived table's key, indexes and foreign key, which are built once it is loaded. Each step looks at the catalog
//! first, so an interrupted one is simply run again.

use futures::future::try_join_all;

use crate::{
    dataset::derived::{DerivedTable, names},
    store::{Result, Session, names::literal, quote},
};

pub(super) const FOREIGN_KEY: &str = "blockhaul_block";

impl Session {
    /// Blocks no reader, and no writer of other tables, for longer than a moment.
    pub async fn finish_derived(&self, table: &DerivedTable) -> Result<()> {
        let relation = self.schema.qualify(&table.name);
        let lacking = self.lacking_indexes(table).await?;
        let builds = try_join_all(lacking.iter().map(|statement| self.build(statement.clone())));
        builds.await?.into_iter().for_each(|time| self.metrics.built_index(time));

        let query = include_str!("sql/constraints.sql");
        let found = self.control.lock().await.query_one(query, &[&relation, &FOREIGN_KEY, &table.name]).await?;
        let (has_key, can_refer, is_valid, is_indexed): (bool, bool, Option<bool>, bool) =
            (found.get(0), found.get(1), found.get(2), found.get(3));
        if !has_key {
            let key = quote(&key_name(table));
            self.alter(&format!("ALTER TABLE {relation} ADD PRIMARY KEY USING INDEX {key}, REPLICA IDENTITY DEFAULT"))
                .await?;
        }
        if can_refer && is_valid.is_none() {
            let reference = "FOREIGN KEY (block_number) REFERENCES blocks (number) NOT VALID";
            self.alter(&format!("ALTER TABLE {relation} ADD CONSTRAINT {FOREIGN_KEY} {reference}")).await?;
        }
        if can_refer && is_valid != Some(true) {
            self.build(format!("ALTER TABLE {relation} VALIDATE CONSTRAINT {FOREIGN_KEY}")).await?;
        }
        if !is_indexed {
            // Autovacuum gets to the other columns within a minute or so.
            let searched = ["block_number"]
                .into_iter()
                .chain(table.indexed.iter().map(String::as_str).filter(|name| *name != "block_number"));
            self.build(format!("ANALYZE {relation} ({})", searched.map(quote).collect::<Vec<_>>().join(", "))).await?;
            let update = format!("UPDATE blockhaul_tables SET is_indexed = true WHERE name = {}", literal(&table.name));
            self.control.lock().await.batch_execute(&update).await?;
        }
        Ok(())
    }

    /// Before a bulk load, whose blocks may go into partitions that `blocks` does not have yet.
    pub async fn drop_derived_foreign_keys(&self) -> Result<()> {
        let query =
            "SELECT conrelid::regclass::text FROM pg_constraint WHERE conname = $1 AND confrelid = 'blocks'::regclass";
        let holders = self.control.lock().await.query(query, &[&FOREIGN_KEY]).await?;
        for holder in holders {
            self.alter(&format!("ALTER TABLE {} DROP CONSTRAINT {FOREIGN_KEY}", holder.get::<_, &str>(0))).await?;
        }
        Ok(())
    }

    /// The statements that build them.
    pub(super) async fn lacking_indexes(&self, table: &DerivedTable) -> Result<Vec<String>> {
        let relation = self.schema.qualify(&table.name);
        let query = "SELECT relname::text, indisprimary FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1::text::regclass";
        let existing = self.control.lock().await.query(query, &[&relation]).await?;
        let exists = |name: &str| existing.iter().any(|index| index.get::<_, &str>(0) == name);

        let mut statements = Vec::new();
        if !exists(&key_name(table)) && !existing.iter().any(|index| index.get(1)) {
            statements.push(format!(
                "CREATE UNIQUE INDEX {} ON {relation} ({})",
                quote(&key_name(table)),
                table.primary_key.join(", ")
            ));
        }
        for column in table.columns.iter().filter(|column| table.indexed.contains(&column.name)) {
            // The colon keeps it apart from every table's name, and from other tables' indexes.
            let (name, quoted) = (names::fit(&format!("{}:{}", table.name, column.name)), quote(&column.name));
            let method = if column.is_unbounded(table) {
                format!("USING hash ({quoted})")
            } else {
                format!("({quoted}, block_number)")
            };
            statements
                .extend((!exists(&name)).then(|| format!("CREATE INDEX {} ON {relation} {method}", quote(&name))));
        }
        Ok(statements)
    }
}

fn key_name(table: &DerivedTable) -> String {
    names::fit(&format!("{}_pkey", table.name))
}
