//! Several processes that share one fast sync. Whichever has the schema to itself posts a plan and then shares its lock;
//! all take tasks until none is left. The tasks only divide the work: the ledger is what rules out a double load.

mod lease;
mod tasks;

use std::sync::atomic::Ordering::Relaxed;

pub(super) use lease::Lease;
pub use tasks::{Task, TaskKind};
use tokio_postgres::{Client, Row, error::SqlState};

use super::{
    Claim, HandlerState, Heartbeat, Query, Result, SchemaName, Session, StoreError, TableState, handler_states,
    names::literal, number_at, partitions::range_sql, table_states, to_sql,
};
use crate::chain::Blocks;

/// What the workers are to load together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(super) epoch: i64,
    pub blocks: Blocks,
    /// The settings that every worker must have, a line each.
    pub terms: String,
}

pub enum Admission {
    /// It has the schema to itself, and is to mend the link below this block if a crew ended over one.
    Alone {
        broken_link: Option<u64>,
    },
    Crew(Plan),
    /// Another process has the schema to itself, or its crew is just ending.
    Refused,
}

impl Claim {
    /// Asks once, for a claim that has only connected so far.
    pub async fn ask_admission(&self) -> Result<Admission> {
        let control = self.control.lock().await;
        if self.lock.try_acquire(&control).await? {
            self.clear_up(&control).await?;
            let broken = look(&control, "SELECT broken_link FROM blockhaul_crew WHERE broken_link IS NOT NULL").await?;
            return Ok(Admission::Alone { broken_link: broken.map(|row| number_at(&row, 0)) });
        }
        // Looking first keeps those who wait from standing in the way of one who wants the lock whole.
        if plan(&control).await?.is_none() || !self.lock.try_share(&control).await? {
            return Ok(Admission::Refused);
        }
        let Some(plan) = plan(&control).await? else {
            self.lock.unshare(&control).await?;
            return Ok(Admission::Refused);
        };
        // A server process's id may have been another worker's before.
        tasks::free(&control, self.backend).await?;
        Ok(Admission::Crew(plan))
    }

    /// What the process that has the schema last said of itself.
    pub async fn heartbeat(&self) -> Result<Option<Heartbeat>> {
        unless_tables_are_missing(Heartbeat::read(&*self.control.lock().await, &self.lock.schema).await)
    }

    /// Only where there is an inventory.
    pub async fn derived_states(&self) -> Result<(Vec<TableState>, Vec<HandlerState>)> {
        let (control, schema) = (self.control.lock().await, &self.lock.schema);
        tokio::try_join!(table_states(&control, schema), handler_states(&control, schema))
    }

    pub async fn holder(&self) -> Result<Option<String>> {
        Ok(self.lock.holder(&*self.control.lock().await).await?.map(|holder| holder.description))
    }
}

impl Session {
    /// Posts the plan, and lets other workers in. From here on this session is one of theirs.
    pub async fn form_crew(&self, blocks: &Blocks, terms: &str) -> Result<()> {
        let (control, blocks) = (self.control.lock().await, range_sql(blocks));
        let post = format!(
            "{} INSERT INTO blockhaul_crew VALUES ({}, {blocks}, {}); INSERT INTO blockhaul_claims VALUES ('lay out', {blocks})",
            include_str!("sql/create.sql"),
            self.epoch(),
            literal(terms)
        );
        control.batch_execute(&post).await?;
        self.is_in_crew.store(true, Relaxed);
        self.lock.downgrade(&control).await
    }

    /// Then others' batches may be under way, so nothing may be unwound.
    pub fn is_in_crew(&self) -> bool {
        self.is_in_crew.load(Relaxed)
    }

    /// Makes every worker leave, since mending the link below `block` needs the schema alone.
    pub async fn dissolve_crew(&self, block: u64) -> Result<()> {
        let update = "UPDATE blockhaul_crew SET broken_link = $2 WHERE epoch = $1";
        self.control.lock().await.run(update, &[&self.epoch(), &to_sql(block)]).await?;
        Ok(())
    }

    pub async fn crew_has_work(&self) -> Result<bool> {
        Ok(plan(&*self.control.lock().await).await?.is_some())
    }
}

pub(super) fn drop_tables_sql(schema: &SchemaName) -> String {
    format!("DROP TABLE IF EXISTS {}, {}", schema.qualify("blockhaul_crew"), schema.qualify("blockhaul_claims"))
}

async fn plan(control: &Client) -> Result<Option<Plan>> {
    Ok(look(control, include_str!("sql/plan.sql")).await?.map(|row| Plan {
        epoch: row.get(0),
        blocks: number_at(&row, 1)..number_at(&row, 2),
        terms: row.get(3),
    }))
}

/// Queries the crew's tables, if there are any.
async fn look(control: &Client, query: &str) -> Result<Option<Row>> {
    // Asked first, since an error for each look would fill the server's log.
    if control.rows("SELECT WHERE to_regclass('blockhaul_crew') IS NOT NULL", &[]).await?.is_empty() {
        return Ok(None);
    }
    unless_tables_are_missing(control.row_if_any(query, &[]).await.map_err(StoreError::from))
}

/// Without the lock, tables may not be there yet, or be dropped at any moment.
fn unless_tables_are_missing<T>(found: Result<Option<T>>) -> Result<Option<T>> {
    match found {
        Err(error) if error.has_code(&SqlState::UNDEFINED_TABLE) => Ok(None),
        found => found,
    }
}
