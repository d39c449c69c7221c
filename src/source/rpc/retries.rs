//! Decides how long to ask again for what came back wrong, and whom.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{OUTAGE, Rejection, RpcError, RpcSource, endpoints::EndpointId};
use crate::runtime::Backoff;

/// With the waits between them, about five seconds: a lagging backend gets time to catch up.
const ATTEMPTS: u32 = 10;
/// A node that restarts behind a gateway answers with errors for about this long.
const PATIENCE_WITH_ERRORS: Duration = Duration::from_secs(45);
const BETWEEN_ATTEMPTS: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(2) };

#[derive(Default)]
pub(super) struct Retries {
    /// The endpoints that the next round should avoid.
    pub(super) suspects: BTreeSet<EndpointId>,
    /// In this round.
    pub(super) blamed: BTreeSet<EndpointId>,
    tried: BTreeSet<EndpointId>,
    failed_rounds: u32,
    failing_since: Option<Instant>,
}

impl Retries {
    /// Fails if another round is not worth it.
    pub(super) fn note(
        &mut self,
        source: &RpcSource,
        number: u64,
        involved: BTreeSet<EndpointId>,
        rejection: Rejection,
    ) -> Result<(), RpcError> {
        let (endpoints, metrics) = (&source.dispatcher.endpoints, source.metrics());
        let names: Vec<_> = involved.iter().map(|&id| endpoints.name(id)).collect();
        let (endpoint, round) = (names.join(" and "), self.failed_rounds + 1);
        if let Rejection::Verification(failure) = &rejection {
            metrics.check_failed(failure.check);
        }
        self.tried.extend(&involved);
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let is_worth_more = rejection.is_error() && failing_for < PATIENCE_WITH_ERRORS
            || endpoints.has_others_than(&self.tried) && failing_for < OUTAGE;
        if (round >= ATTEMPTS || rejection.is_lasting()) && !is_worth_more {
            return Err(RpcError::Block { number, endpoint, rejection });
        }
        // Wrong data is always worth a warning; an error or a block that is not there yet only if it lasts.
        if (matches!(rejection, Rejection::Verification(_)) || round > 5) && source.warning.is_due() {
            tracing::warn!(block = number, "fetching block {number} again; from {endpoint}, {rejection}");
        } else {
            tracing::debug!(block = number, "fetching block {number} again; from {endpoint}, {rejection}");
        }
        names.into_iter().for_each(|name| metrics.retried(name));
        self.blamed.extend(involved);
        Ok(())
    }

    /// Ends a round in which something failed.
    pub(super) async fn wait(&mut self, source: &RpcSource) {
        let (endpoints, blamed) = (&source.dispatcher.endpoints, std::mem::take(&mut self.blamed));
        blamed.iter().for_each(|&id| endpoints.observe_answer(id, false));
        endpoints.suspect(&mut self.suspects, blamed);
        self.failed_rounds += 1;
        BETWEEN_ATTEMPTS.wait(self.failed_rounds).await;
    }
}
