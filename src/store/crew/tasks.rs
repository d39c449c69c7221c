//! The queue that workers take their tasks from.

use std::time::Duration;

use tokio_postgres::Client;

use crate::{
    chain::Blocks,
    store::{Query, Result, Session, number_at, to_sql},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskKind {
    /// Give the first of these blocks a partition. Its width depends on the blocks seen so far, so that is done late.
    LayOut,
    Load,
    /// These are all that is wanted of one partition, and none is missing.
    Seal,
}

impl TaskKind {
    fn name(self) -> &'static str {
        match self {
            Self::LayOut => "lay out",
            Self::Load => "load",
            Self::Seal => "seal",
        }
    }
}

pub struct Task {
    pub kind: TaskKind,
    pub blocks: Blocks,
}

impl Session {
    /// The lowest free task of these kinds. A load is cut to `most_blocks`.
    pub async fn claim_task(&self, kinds: &[TaskKind], most_blocks: u64) -> Result<Option<Task>> {
        let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        let control = self.control.lock().await;
        let row = control.row_if_any(include_str!("sql/claim.sql"), &[&names, &to_sql(most_blocks)]).await?;
        Ok(row.and_then(|row| {
            let kind = *kinds.iter().find(|kind| kind.name() == row.get::<_, &str>(0))?;
            Some(Task { kind, blocks: number_at(&row, 1)..number_at(&row, 2) })
        }))
    }

    /// Ends this worker's [`TaskKind::LayOut`]: there is now a partition up to `end`.
    pub async fn laid_out(&self, end: u64) -> Result<()> {
        self.control.lock().await.run(include_str!("sql/lay_out.sql"), &[&to_sql(end)]).await?;
        Ok(())
    }

    /// Removes the tasks that are `done`. With `has_advanced`, the others are not stalled.
    pub async fn report_tasks(&self, done: &[Task], has_advanced: bool) -> Result<()> {
        let [loads, seals] = [TaskKind::Load, TaskKind::Seal].map(|kind| {
            done.iter().filter(|task| task.kind == kind).map(|task| to_sql(task.blocks.start)).collect::<Vec<_>>()
        });
        self.control.lock().await.run(include_str!("sql/report.sql"), &[&loads, &seals, &has_advanced]).await?;
        Ok(())
    }

    /// Frees the tasks of workers whose lease has ended, and of those that have stored nothing for `patience`.
    /// Returns their server processes.
    pub async fn free_abandoned_tasks(&self, patience: Option<Duration>) -> Result<Vec<i32>> {
        let (control, patience) = (self.control.lock().await, patience.map(|patience| patience.as_secs_f64()));
        let rows = control.rows(include_str!("sql/absent.sql"), &[&self.lock.key, &patience]).await?;
        let workers: Vec<i32> = rows.iter().map(|row| row.get(0)).collect();
        for &worker in &workers {
            // A frozen worker's open batch would block its successor's, and a dead one's index builds run on.
            self.lock.evict(&control, worker).await?;
            free(&control, worker).await?;
        }
        Ok(workers)
    }
}

pub(super) async fn free(control: &Client, worker: i32) -> Result<()> {
    control.run(include_str!("sql/free.sql"), &[&worker]).await?;
    control.run("DELETE FROM blockhaul_heartbeat WHERE process = $1", &[&worker]).await?;
    Ok(())
}
