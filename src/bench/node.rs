//! The rate of a real node, from a sample that is bounded in calls and in time.

use std::{slice, time::Duration};

use tokio::time::timeout;

use super::{Outcome, Result, Step, Task, Volume};
use crate::{observe::units, source::Source, sync::Sampling};

/// Even a pruned node has this many.
const RECENT_BLOCKS: u64 = 8192;
/// Sampling keeps to less, unless its first three blocks take this long.
const PATIENCE: Duration = Duration::from_secs(20);

/// A node that fails is reported as skipped, since the other steps do not depend on it.
pub async fn measure_node(chain: &str, source: &Source) -> Step {
    tracing::info!("measuring the node at {}", source.name());
    let outcome = match timeout(PATIENCE, sample(source)).await {
        Ok(Ok(sampling)) => Outcome::Measured(
            sampling.last_round().fold(Volume::default(), Volume::plus).within(sampling.last_round_took),
        ),
        Ok(Err(error)) => Outcome::Skipped { skipped: error.to_string() },
        Err(_) => Outcome::Skipped { skipped: format!("it gave too few blocks in {}", units::duration(PATIENCE)) },
    };
    Step { task: Task::Node, chain: Some(chain.into()), outcome }
}

async fn sample(source: &Source) -> Result<Sampling> {
    let end = source.latest().await?.number.saturating_add(1);
    Sampling::of(source, slice::from_ref(&(end.saturating_sub(RECENT_BLOCKS)..end))).await
}
