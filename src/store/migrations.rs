//! Recognises, creates and upgrades a chain's schema.

use tokio_postgres::Client;

use super::{ChainState, Ledger, Placement, Result, SchemaName, StoreError, chain_state, citus, ledger};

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
    let Some(chain) = chain_state::read(client, schema).await? else { return Ok(None) };
    Ok(Some(Inventory { chain, ledger: ledger::read(client, schema).await? }))
}

/// The schemas of this database that blockhaul made.
pub async fn blockhaul_schemas(client: &Client) -> Result<Vec<SchemaName>> {
    let query = "SELECT nspname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE relname = 'blockhaul_migrations' ORDER BY 1";
    Ok(client.query(query, &[]).await?.iter().filter_map(|row| SchemaName::parse(row.get(0)).ok()).collect())
}

async fn version(client: &Client, schema: &SchemaName) -> Result<i32> {
    let first_table = "
        SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1 AND relkind IN ('r', 'p', 'v', 'm', 'f')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
        ORDER BY relname <> 'blockhaul_migrations', relname LIMIT 1";
    let Some(row) = client.query_opt(first_table, &[&schema.as_str()]).await? else { return Ok(0) };
    let table: String = row.get(0);
    if table != "blockhaul_migrations" {
        return Err(StoreError::ForeignTables { schema: schema.clone(), table });
    }
    let newest = format!("SELECT coalesce(max(version), 0) FROM {}", schema.qualify(&table));
    match client.query_one(&newest, &[]).await?.get(0) {
        version if version > FORMAT_VERSION => Err(StoreError::NewerFormat { schema: schema.clone(), version }),
        version => Ok(version),
    }
}

/// One transaction, so a crash leaves the schema as it was.
pub(super) async fn migrate(client: &mut Client, schema: &SchemaName) -> Result<i32> {
    let before = version(client, schema).await?;
    if before == FORMAT_VERSION {
        return Ok(before);
    }
    let placement = Placement::of(client, schema).await?;
    let distributes = before == 0 && citus::distributes(client, schema).await?;
    let transaction = client.transaction().await?;
    // `IF NOT EXISTS` would demand the right to create schemas even of a role that was given one.
    if transaction.query_opt("SELECT FROM pg_namespace WHERE nspname = $1", &[&schema.as_str()]).await?.is_none() {
        transaction.batch_execute(&format!("CREATE SCHEMA {}", schema.quoted())).await?;
    }
    let versions = schema.qualify("blockhaul_migrations");
    let columns = "version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now()";
    transaction.batch_execute(&format!("CREATE TABLE IF NOT EXISTS {versions} ({columns})")).await?;
    for (version, sql) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > before) {
        transaction.batch_execute(&placement.script(sql)).await?;
        transaction.execute(&format!("INSERT INTO {versions} (version) VALUES ($1)"), &[&version]).await?;
    }
    if distributes {
        transaction.batch_execute(&citus::parents_distribution_sql(schema)).await?;
    }
    transaction.commit().await?;
    Ok(before)
}
