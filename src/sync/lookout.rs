//! Keeps what the operator sees current during a long load. Nothing here can fail the sync.

use std::time::Duration;

use tokio::time::sleep;

use super::Context;
use crate::{chain::Weights, observe::Stage, source::SourceError, store::Heartbeat};

/// Long enough for a short sync to be spared the calls.
const BETWEEN_LOOKS: Duration = Duration::from_secs(10);
const SAMPLES: u64 = 24;
/// Keeps the samples near one per cent of the calls, at most.
const WORTH_WEIGHING: u64 = 100 * SAMPLES;

pub(super) async fn keep(context: &Context<'_>) -> ! {
    let beating = async {
        loop {
            let beat = context.session.beat(&context.progress.snapshot()).await;
            beat.unwrap_or_else(|error| tracing::debug!("no heartbeat: {error}"));
            sleep(Heartbeat::INTERVAL).await;
        }
    };
    let looking = async {
        loop {
            sleep(BETWEEN_LOOKS).await;
            look(context).await.unwrap_or_else(|error| tracing::debug!("cannot look ahead: {error}"));
        }
    };
    tokio::select! {
        never = beating => never,
        never = looking => never,
    }
}

async fn look(Context { job, source, progress, .. }: &Context<'_>) -> Result<(), SourceError> {
    let snapshot = progress.snapshot();
    if snapshot.stage != Stage::AtTip {
        progress.saw_head(source.latest().await?.number);
    }
    if let Some(ahead) =
        progress.unweighed().filter(|_| snapshot.missing >= WORTH_WEIGHING && job.selection.has_blocks())
    {
        let mut samples = Vec::new();
        for number in Weights::points(&ahead, SAMPLES) {
            samples.push((number, source.sample_weight(&[number]).await? as f64));
        }
        progress.weigh(Weights::new(samples));
    }
    Ok(())
}
