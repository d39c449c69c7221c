//! How far back each endpoint's logs go. A pruned node still has the headers, and may answer below that with nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Setback;
use crate::source::rpc::{Fault, FaultKind, Rejection, RpcSource, endpoints::EndpointId};

/// Some nodes prune as they go.
const RECHECK: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(in crate::source::rpc) struct Histories {
    known: Mutex<BTreeMap<EndpointId, History>>,
    searching: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
struct History {
    /// Where the search began, and the lowest block from there on that the endpoint has.
    lowest: u64,
    oldest: u64,
    at: Instant,
}

impl Histories {
    pub(in crate::source::rpc) fn record(&self, id: EndpointId, lowest: u64, oldest: u64) {
        self.known.lock().insert(id, History { lowest, oldest, at: Instant::now() });
    }

    /// The endpoints that are known not to have the block.
    pub(super) fn lacking(&self, block: u64) -> BTreeSet<EndpointId> {
        let ids: Vec<_> = self.known.lock().keys().copied().collect();
        ids.into_iter().filter(|&id| self.oldest(id, block).is_some_and(|oldest| oldest > block)).collect()
    }

    /// `None` unless that settles whether it has `block`.
    fn oldest(&self, id: EndpointId, block: u64) -> Option<u64> {
        let History { lowest, oldest, at } = *self.known.lock().get(&id)?;
        ((block >= lowest || oldest > lowest) && at.elapsed() < RECHECK).then_some(oldest)
    }
}

impl RpcSource {
    pub(super) async fn check_history(&self, id: EndpointId, block: u64) -> Result<(), Setback> {
        let _one_at_a_time = self.histories.searching.lock().await;
        let oldest = match self.histories.oldest(id, block) {
            Some(oldest) => oldest,
            None => {
                let alone = Self::connect(std::slice::from_ref(self.dispatcher.endpoints.url(id)), self.ceilings).await;
                // It has only just answered, so this will pass; or else another endpoint takes the range.
                let alone = alone.map_err(|error| rejection(id, block, FaultKind::Refused, error))?;
                let oldest = alone.oldest_available(block, alone.latest().await?.number.max(block)).await?;
                self.histories.record(id, block, oldest);
                oldest
            }
        };
        if oldest <= block {
            Ok(())
        } else {
            Err(rejection(id, block, FaultKind::Missing, format_args!("its history begins at block {oldest}")))
        }
    }
}

fn rejection(id: EndpointId, block: u64, kind: FaultKind, detail: impl std::fmt::Display) -> Setback {
    Setback::Rejected(block, [id].into(), Rejection::Call { method: "eth_getLogs", fault: Fault::new(kind, detail) })
}
