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
    store::{Admission, Claim, Inventory, Phase, Plan, Session, TableState},
};

const BETWEEN_ASKS: Duration = Duration::from_millis(50);
/// After a wait this long, the other process is at something that takes a while.
const LONG_WAIT: Duration = Duration::from_secs(2);
const BETWEEN_LATER_ASKS: Duration = Duration::from_millis(500);

pub(super) enum Role {
    /// With the schema to itself, like any sync. It shares whatever bulk load it finds to do.
    Alone {
        broken_link: Option<u64>,
    },
    Member(Plan),
    /// What this process wants is stored and indexed, and another follows the tip.
    Relieved(Inventory),
}

/// Waits for as long as another process has the schema to itself, since that may die before it is done.
pub(super) async fn find_role(claim: &Claim, job: &Job, heights: Heights, progress: &Progress) -> Result<Role> {
    let (began, mut has_said) = (Instant::now(), false);
    loop {
        match claim.ask_admission().await? {
            Admission::Alone { broken_link } => return Ok(Role::Alone { broken_link }),
            Admission::Crew(plan) => return Ok(Role::Member(plan)),
            Admission::Refused if began.elapsed() < LONG_WAIT => sleep(BETWEEN_ASKS).await,
            Admission::Refused => {
                if let Some(held) = followed(claim, job, heights).await? {
                    return Ok(Role::Relieved(held));
                }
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

/// What the schema holds, if that is all the job wants so far and another process is following the tip in it.
async fn followed(claim: &Claim, job: &Job, heights: Heights) -> Result<Option<Inventory>> {
    let is_following = |phase| matches!(phase, Stage::Loading(Mode::Maintenance) | Stage::AtTip);
    if !claim.heartbeat().await?.is_some_and(|heartbeat| is_following(heartbeat.phase)) {
        return Ok(None);
    }
    let Some(held) = claim.inventory().await? else { return Ok(None) };
    let (start, end) = (job.start_block.unwrap_or(held.chain.start.block), survey::wanted_end(job, heights));
    let (tables, handlers) = claim.derived_states().await?;
    let has_table = |name: &str| {
        let is_whole = |table: &TableState| table.is_indexed && table.missing.count_within(&(start..end)) == 0;
        tables.iter().any(|table| *table.name == *name && table.is_configured && is_whole(table))
    };
    let has_handler = |name: &str| handlers.iter().any(|handler| handler.name == name && handler.next_block >= end);
    let is_done = held.chain.phase == Phase::Indexed
        && held.ledger.stored().count_missing(&(start..end)) == 0
        && job.derived_names().into_iter().all(has_table)
        && job.handlers.iter().all(|routine| has_handler(&routine.name));
    Ok(is_done.then_some(held))
}

/// Gives up `asking` a node once the crew has ended. A node that hangs must not keep the lock from being taken whole.
pub(super) async fn while_crew_lasts<T>(
    session: &Session,
    asking: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let lasting = async {
        sleep(BETWEEN_LATER_ASKS).await;
        while session.crew_has_work().await? {
            sleep(BETWEEN_LATER_ASKS).await;
        }
        Ok(None)
    };
    tokio::select! {
        answer = asking => answer.map(Some),
        ended = lasting => ended,
    }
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
