//! A derived table's key, indexes and foreign key, which are built once it is loaded. Each step looks at the catalog
//! first, so an interrupted one is simply run again.

use futures::future::try_join_all;

use crate::{
    dataset::derived::{DerivedColumn, DerivedTable, names},
    store::{Query, Result, Session, quote},
};

pub(super) const FOREIGN_KEY: &str = "blockhaul_block";

impl Session {
    /// Blocks no reader, and no writer of other tables, for longer than a moment.
    pub async fn index_derived(&self, table: &DerivedTable) -> Result<()> {
        let relation = self.schema.qualify(&table.name);
        let lacking = self.lacking_indexes(table).await?;
        let builds = try_join_all(lacking.into_iter().map(|statement| self.build(statement)));
        builds.await?.into_iter().for_each(|time| self.metrics.built_index(time));
        let unclaimed =
            self.control.lock().await.row_if_any(include_str!("sql/unclaimed_key.sql"), &[&relation]).await?;
        if let Some(index) = unclaimed {
            // Citus takes no other change in the statement that adds a key.
            let key = format!("ADD PRIMARY KEY USING INDEX {}", quote(index.get(0)));
            self.constrain(&relation, &format!("{key}; ALTER TABLE {relation} REPLICA IDENTITY DEFAULT")).await?;
        }

        let unfinished = "SELECT FROM blockhaul_tables WHERE name = $1 AND NOT is_indexed";
        if self.control.lock().await.run(unfinished, &[&table.name]).await? > 0 {
            // Autovacuum gets to the other columns within a minute or so.
            let columns = ["block_number"].into_iter().chain(searched(table).map(|column| column.name.as_str()));
            self.build(format!("ANALYZE {relation} ({})", columns.map(quote).collect::<Vec<_>>().join(", "))).await?;
            let finish = "UPDATE blockhaul_tables SET is_indexed = true WHERE name = $1";
            self.control.lock().await.run(finish, &[&table.name]).await?;
        }
        Ok(())
    }

    /// Gives it a foreign key to `blocks`, if that has a key. Validating it blocks no writer either.
    pub async fn tie_to_blocks(&self, table: &DerivedTable) -> Result<()> {
        let relation = self.schema.qualify(&table.name);
        let found = self
            .control
            .lock()
            .await
            .row_if_any(include_str!("sql/foreign_key.sql"), &[&relation, &FOREIGN_KEY])
            .await?;
        let Some(is_valid) = found.map(|found| found.get::<_, Option<bool>>(0)) else { return Ok(()) };
        if is_valid.is_none() {
            let reference = "FOREIGN KEY (block_number) REFERENCES blocks (number) NOT VALID";
            self.constrain(&relation, &format!("ADD CONSTRAINT {FOREIGN_KEY} {reference}")).await?;
        }
        if is_valid != Some(true) {
            self.build(format!("ALTER TABLE {relation} VALIDATE CONSTRAINT {FOREIGN_KEY}")).await?;
        }
        Ok(())
    }

    /// For as long as some blocks are in a partition that is not attached.
    pub async fn untie_from_blocks(&self) -> Result<()> {
        self.drop_foreign_keys("true").await
    }

    pub(super) async fn drop_foreign_keys(&self, condition: &str) -> Result<()> {
        let query = format!(
            "SELECT conrelid::regclass::text FROM pg_constraint WHERE conname = '{FOREIGN_KEY}' AND confrelid = 'blocks'::regclass AND {condition}"
        );
        let holders = self.control.lock().await.rows(&query, &[]).await?;
        for holder in holders {
            self.constrain(holder.get(0), &format!("DROP CONSTRAINT {FOREIGN_KEY}")).await?;
        }
        Ok(())
    }

    /// One at a time, since each keeps a connection for as long as its locks are not free.
    async fn constrain(&self, relation: &str, change: &str) -> Result<()> {
        let _turn = self.adding_constraint.lock().await;
        self.alter(&format!("ALTER TABLE {relation} {change}")).await
    }

    /// The statements that build them. Any index that begins with a column will do for it.
    pub(super) async fn lacking_indexes(&self, table: &DerivedTable) -> Result<Vec<String>> {
        let (relation, control) = (self.schema.qualify(&table.name), self.control.lock().await);
        let existing = control.rows(include_str!("sql/leading_columns.sql"), &[&relation]).await?;
        let has = |column: &str, is_unique: bool| {
            existing.iter().any(|index| index.get::<_, &str>(0) == column && (index.get(1) || !is_unique))
        };

        let mut wanted = Vec::new();
        if !has("block_number", true) {
            wanted.push((format!("{}_pkey", table.name), "UNIQUE", format!("({})", table.primary_key.join(", "))));
        }
        for column in searched(table).filter(|column| !has(&column.name, false)) {
            let quoted = quote(&column.name);
            let method = if column.is_unbounded(table) {
                format!("USING hash ({quoted})")
            } else {
                format!("({quoted}, block_number)")
            };
            // The colon keeps it apart from every table's name, and from other tables' indexes.
            wanted.push((format!("{}:{}", table.name, column.name), "", method));
        }
        let mut statements = Vec::new();
        for (mut name, unique, method) in wanted {
            // A renamed table keeps its indexes' names.
            while control
                .run("SELECT WHERE to_regclass($1) IS NOT NULL", &[&self.schema.qualify(&names::fit(&name))])
                .await?
                > 0
            {
                name.push('1');
            }
            statements.push(format!("CREATE {unique} INDEX {} ON {relation} {method}", quote(&names::fit(&name))));
        }
        Ok(statements)
    }
}

/// The primary key serves for the block number.
fn searched(table: &DerivedTable) -> impl Iterator<Item = &DerivedColumn> {
    table.columns.iter().filter(|column| table.indexed.contains(&column.name) && column.name != "block_number")
}
