//! `sync --worker`: getting into a schema that other processes are loading too.

use std::time::Duration;

use alloy_primitives::{hex, keccak256};
use tokio::time::{Instant, sleep};

use super::{
    Job, Result, SyncError,
    survey::{self, Heights},
};
use crate::{
    observe::{Mode, Progress, Stage},
    store::{Admission, Claim, Phase, Plan},
};

const BETWEEN_ASKS: Duration = Duration::from_millis(50);
/// After a wait this long, the other process is at something that takes a while.
const LONG_WAIT: Duration = Duration::from_secs(2);
const BETWEEN_LATER_ASKS: Duration = Duration::from_millis(500);

pub(super) enum Role {
    /// With the schema to itself, like any sync. It shares whatever bulk load it finds to do.
    Alone,
    Member(Plan),
    /// What this process wants is stored and indexed, and another follows the tip.
    Relieved,
}

/// Waits for as long as another process has the schema to itself, since that may die before it is done.
pub(super) async fn find_role(claim: &Claim, job: &Job, heights: Heights, progress: &Progress) -> Result<Role> {
    let (began, mut has_said) = (Instant::now(), false);
    loop {
        match claim.ask_admission().await? {
            Admission::Alone => return Ok(Role::Alone),
            Admission::Crew(plan) => return Ok(Role::Member(plan)),
            Admission::Refused if began.elapsed() < LONG_WAIT => sleep(BETWEEN_ASKS).await,
            Admission::Refused if is_relieved(claim, job, heights).await? => return Ok(Role::Relieved),
            Admission::Refused => {
                if !has_said && let Some(holder) = claim.holder().await? {
                    tracing::info!("waiting for {holder}, which has the schema");
                    progress.enter(Stage::Indexing);
                    has_said = true;
                }
                sleep(BETWEEN_LATER_ASKS).await;
            }
        }
    }
}

async fn is_relieved(claim: &Claim, job: &Job, heights: Heights) -> Result<bool> {
    let is_following = |phase| matches!(phase, Stage::Loading(Mode::Maintenance) | Stage::AtTip);
    if !claim.heartbeat().await?.is_some_and(|heartbeat| is_following(heartbeat.phase)) {
        return Ok(false);
    }
    Ok(claim.inventory().await?.is_some_and(|held| {
        let start = job.start_block.unwrap_or(held.chain.start.block);
        held.chain.phase == Phase::Indexed
            && held.ledger.stored().count_missing(&(start..survey::wanted_end(job, heights))) == 0
    }))
}

/// The settings that decide what is stored, a line each. Nodes, limits and sizes may differ from worker to worker.
pub(super) fn terms(job: &Job, start: u64) -> String {
    let fast = job.fast_sync.unwrap_or_default();
    let height = |height: Option<u64>| height.map_or("unset".into(), |height| height.to_string());
    let digest = |text: String| hex::encode(&keccak256(text)[..4]);
    let tables = job.derived.iter().map(|table| format!("{} {}\n", table.name, table.definition(start)));
    [
        format!("START_BLOCK {}", height(job.start_block)),
        format!("END_BLOCK {}", height(job.end_block)),
        format!("FAST_SYNC_END_HEIGHT {}", height(fast.end_height)),
        format!("FAST_SYNC_UNLOGGED {}", fast.is_unlogged),
        format!("DATASETS {}", job.selection),
        format!("derived tables [{}], digest {}", job.derived_names().join(", "), digest(tables.collect())),
        format!("index definitions with digest {}", digest(job.index_ddl.text())),
    ]
    .join("\n")
}

pub(super) fn check_terms(job: &Job, start: u64, plan: &Plan) -> Result<()> {
    let own = terms(job, start);
    let Some((own, theirs)) = own.lines().zip(plan.terms.lines()).find(|(own, theirs)| own != theirs) else {
        return Ok(());
    };
    Err(SyncError::Unfit(format!(
        "the workers on schema {} have {theirs}, and this one has {own}. Give every worker the same settings.",
        job.schema
    )))
}
