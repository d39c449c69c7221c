//! The server's settings that are worth changing.

use serde::Serialize;
use tokio_postgres::{Client, Row};

use crate::store::{Query, Result};

#[derive(Serialize)]
pub struct Advice {
    pub name: String,
    pub current: String,
    pub suggested: String,
    pub needs_restart: bool,
    pub reason: String,
}

pub(super) async fn read(client: &Client, writers: usize) -> Result<Vec<Advice>> {
    let advice = |row: &Row| Advice {
        name: row.get(0),
        current: row.get(1),
        suggested: row.get(2),
        needs_restart: row.get(3),
        reason: row.get(4),
    };
    Ok(client
        .rows(include_str!("advice.sql"), &[&i32::try_from(writers).unwrap_or(i32::MAX)])
        .await?
        .iter()
        .map(advice)
        .collect())
}
