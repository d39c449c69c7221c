//! Recognises, creates and upgrades a chain's schema.

use tokio_postgres::Client;

use super::{
    ChainState, Ledger, Query, Result, SchemaName, StoreError, chain_state,
    citus::{self, Citus},
    ledger,
};

/// A schema of version N has had the first N applied.
const MIGRATIONS: [&str; 2] =
    [include_str!("../../schema/0001_tables.sql"), include_str!("../../schema/0002_bookkeeping.sql")];

pub const FORMAT_VERSION: i32 = 2;
const FIRST_WITH_LEDGER: i32 = 2;
const _: () = assert!(MIGRATIONS.len() == FORMAT_VERSION as usize);

/// What a schema holds.
pub struct Inventory {
    pub chain: ChainState,
    pub ledger: Ledger,
}

/// Only reads. `None` if no sync has begun in the schema; an error if it is not one that this version may use.
pub async fn inventory(client: &Client, schema: &SchemaName) -> Result<Option<Inventory>> {
    if version(client, schema).await? < FIRST_WITH_LEDGER {
        return Ok(None);
    }
    let (chain, ledger) = tokio::try_join!(biased; chain_state::read(client, schema), ledger::read(client, schema))?;
    Ok(chain.map(|chain| Inventory { chain, ledger }))
}

/// The schemas of this database that blockhaul made.
pub async fn blockhaul_schemas(client: &Client) -> Result<Vec<SchemaName>> {
    let query = "SELECT nspname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE relname = 'blockhaul_migrations' ORDER BY 1";
    Ok(client.rows(query, &[]).await?.iter().filter_map(|row| SchemaName::parse(row.get(0)).ok()).collect())
}

async fn version(client: &Client, schema: &SchemaName) -> Result<i32> {
    let first_table = "
        SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1 AND relkind IN ('r', 'p', 'v', 'm', 'f')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
        ORDER BY relname <> 'blockhaul_migrations', relname LIMIT 1";
    let Some(row) = client.row_if_any(first_table, &[&schema.as_str()]).await? else { return Ok(0) };
    let table: String = row.get(0);
    if table != "blockhaul_migrations" {
        return Err(StoreError::ForeignTables { schema: schema.clone(), table });
    }
    let newest = format!("SELECT coalesce(max(version), 0) FROM {}", schema.qualify(&table));
    match client.row(&newest, &[]).await?.get(0) {
        version if version > FORMAT_VERSION => Err(StoreError::NewerFormat { schema: schema.clone(), version }),
        version => Ok(version),
    }
}

/// One transaction, so a crash leaves the schema as it was.
pub(super) async fn migrate(citus: Citus, client: &mut Client, schema: &SchemaName) -> Result<i32> {
    let exists =
        async { Ok(client.run("SELECT FROM pg_namespace WHERE nspname = $1", &[&schema.as_str()]).await? > 0) };
    let (before, exists) = tokio::try_join!(version(client, schema), exists)?;
    if before == FORMAT_VERSION {
        return Ok(before);
    }
    let placement = citus.placement(client, schema).await?;
    let versions = schema.qualify("blockhaul_migrations");
    // `IF NOT EXISTS` would demand the right to create schemas even of a role that was given one.
    let mut steps = Vec::from_iter((!exists).then(|| format!("CREATE SCHEMA {}", schema.quoted())));
    let columns = "version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now()";
    steps.push(format!("CREATE TABLE IF NOT EXISTS {versions} ({columns})"));
    for (version, sql) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > before) {
        steps.extend([placement.script(sql), format!("INSERT INTO {versions} (version) VALUES ({version})")]);
    }
    if before == 0 && citus.distributes(client, schema).await? {
        steps.push(citus::parents_distribution_sql(schema));
    }
    let transaction = client.transaction().await?;
    for text in citus.texts(steps) {
        transaction.batch_execute(&text).await?;
    }
    transaction.commit().await?;
    Ok(before)
}
