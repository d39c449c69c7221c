//! A schema of the bench's own, under a name that nobody else has.
//!
//! Its owner holds an advisory lock on the number in its name. One whose lock is free was left by a bench that died.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_postgres::{Client, error::SqlState};

use crate::store::{Claim, Query, Result, SchemaName, StoreError, WriterLock, connection::Database};

const PREFIX: &str = "blockhaul_bench_";
/// A name alone is too little to drop a schema by.
const MARK: &str = "Scratch space of blockhaul bench. If no bench is running, the next one removes it.";
/// How long the writer of a step that was cut off may take to go.
const PARTING: Duration = Duration::from_secs(10);

pub struct Scratch {
    pub(super) database: Database,
    pub(super) schema: SchemaName,
    /// Holds the lock.
    pub(super) owner: Client,
}

impl Scratch {
    /// Takes a name, and removes what dead benches have left. Creates nothing yet.
    pub async fn reserve(database: &Database) -> Result<Self> {
        let number = fastrand::i64(0..);
        let schema = name(number);
        // First, since it refuses the servers and poolers on which the rest would not work.
        if claim(database, &schema).await?.hooks(&[]).await?.is_published {
            return Err(StoreError::Unsuitable(
                "a publication covers all tables, and the bench's rows would stop its subscribers. \
                 Name another database of the same server in DATABASE_URL."
                    .into(),
            ));
        }
        let owner = database.connect().await?;
        owner.batch_execute("SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0").await?;
        owner.run("SELECT pg_advisory_lock($1)", &[&number]).await?;
        let scratch = Self { database: database.clone(), schema, owner };
        scratch.remove_abandoned().await?;
        Ok(scratch)
    }

    pub fn schema(&self) -> &SchemaName {
        &self.schema
    }

    /// Leaves the schema there, and empty.
    pub async fn renew(&self) -> Result<()> {
        self.remove().await?;
        let schema = self.schema.quoted();
        match self.owner.batch_execute(&format!("CREATE SCHEMA {schema}; COMMENT ON SCHEMA {schema} IS '{MARK}'")).await
        {
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Err(StoreError::Unsuitable(
                "bench works in a schema of its own, and this role may not create one. \
                 Grant it CREATE on the database, or use another role in DATABASE_URL."
                    .into(),
            )),
            created => Ok(created?),
        }
    }

    pub async fn remove(&self) -> Result<()> {
        self.drop_schema(&self.schema).await
    }

    async fn remove_abandoned(&self) -> Result<()> {
        let marked = "SELECT nspname::text FROM pg_namespace
                      WHERE obj_description(oid, 'pg_namespace') = $1 AND pg_has_role(nspowner, 'USAGE')";
        for row in self.owner.rows(marked, &[&MARK]).await? {
            let found: &str = row.get(0);
            let number = found.strip_prefix(PREFIX).and_then(|digits| i64::from_str_radix(digits, 16).ok());
            let Some(number) = number else { continue };
            if self.owner.row("SELECT pg_try_advisory_lock($1)", &[&number]).await?.get(0) {
                tracing::info!("removing schema {found}, which an earlier bench left behind");
                self.drop_schema(&name(number)).await?;
            }
        }
        Ok(())
    }

    async fn drop_schema(&self, schema: &SchemaName) -> Result<()> {
        // This ends the COPY statements and index builds that an interrupted step has left running.
        let _writer = claim(&self.database, schema).await?;
        let statement = format!("DROP SCHEMA IF EXISTS {} CASCADE", schema.quoted());
        match self.owner.batch_execute(&statement).await {
            Err(_) if self.owner.is_closed() => Ok(self.database.connect().await?.batch_execute(&statement).await?),
            dropped => Ok(dropped?),
        }
    }
}

fn name(number: i64) -> SchemaName {
    SchemaName::parse(&format!("{PREFIX}{number:016x}")).expect("the name is valid")
}

/// Waits for the previous writer to go.
pub(super) async fn claim(database: &Database, schema: &SchemaName) -> Result<Claim> {
    let (lock, deadline) = (Arc::new(WriterLock::new(schema.clone())), Instant::now() + PARTING);
    loop {
        match Claim::take(database, &lock).await {
            Err(StoreError::Locked { .. }) if Instant::now() < deadline => {}
            taken => return taken,
        }
    }
}
