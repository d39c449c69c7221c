//! Gets a list of calls answered: batches them, keeps what succeeded, and sends the rest again.

use std::{collections::VecDeque, sync::OnceLock, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    Ceilings, NodeUrl, RpcError,
    call::{self, Call, Scope},
    decode,
    endpoints::{EndpointId, Endpoints, Route, Slot},
    fault::{Fault, FaultKind},
    http::{self, Allowance, Interrupted, Response},
};
use crate::{
    observe::Metrics,
    runtime::{Backoff, Throttled},
};

/// Shorter replies are decoded on the spot rather than queued behind blocks.
const WORTH_A_CORE: usize = 32 << 10;
const AFTER_ERROR: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(1) };

#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// How long a call may find no endpoint that answers.
    pub(super) outage: Duration,
    /// How often a call that was answered with an error is sent again before its caller hears of it.
    pub(super) retries: u32,
}

pub(super) struct Answer<T> {
    pub(super) endpoint: EndpointId,
    pub(super) outcome: Result<T, Fault>,
}

pub(super) struct Dispatcher {
    client: reqwest::Client,
    pub(super) endpoints: Endpoints,
    warning: Throttled,
    /// Unset until the chain has a name.
    metrics: OnceLock<Metrics>,
    /// Cuts every call's patience with outages short.
    pub(super) longest_outage: OnceLock<Duration>,
}

struct Pending {
    position: usize,
    /// Halves after failures, to single out a call that spoils its batch.
    largest_batch: usize,
    errors: u32,
    failures: u32,
    timeouts: u32,
    failing_since: Option<Instant>,
}

struct Landed<'a, T> {
    batch: Vec<Pending>,
    /// The calls as this endpoint was asked them.
    sent: Vec<Call<'a>>,
    endpoint: EndpointId,
    outcomes: Vec<Result<T, Fault>>,
    /// The fault was given for the request, and may be any one call's.
    failed_whole: bool,
}

impl Dispatcher {
    pub(super) fn new(urls: &[NodeUrl], ceilings: Ceilings) -> Result<Self, RpcError> {
        let client = http::client(urls).map_err(|fault| RpcError::Unusable { endpoint: urls[0].to_string(), fault })?;
        Ok(Self {
            client,
            endpoints: Endpoints::new(urls, ceilings),
            warning: Throttled::default(),
            metrics: OnceLock::new(),
            longest_outage: OnceLock::new(),
        })
    }

    pub(super) fn report_to(&self, metrics: &Metrics) {
        self.endpoints.ids().for_each(|id| metrics.add_endpoint(self.endpoints.name(id), &FaultKind::LABELS));
        self.metrics.get_or_init(|| metrics.clone());
    }

    pub(super) fn metrics(&self) -> Metrics {
        self.metrics.get().cloned().unwrap_or_default()
    }

    pub(super) fn shorten(&self, patience: Duration) -> Duration {
        self.longest_outage.get().map_or(patience, |&longest| patience.min(longest))
    }

    /// One answer for each call, in order.
    pub(super) async fn ask<T: DeserializeOwned + Send + 'static>(
        &self,
        calls: &[Call<'_>],
        route: &Route,
        patience: Patience,
        allowance: &Allowance<'_>,
    ) -> Result<Vec<Answer<T>>, RpcError> {
        let fresh = |position: usize| Pending {
            position,
            largest_batch: calls[position].largest_batch(),
            errors: 0,
            failures: 0,
            timeouts: 0,
            failing_since: None,
        };
        let mut queue: VecDeque<Pending> = (0..calls.len()).map(fresh).collect();
        let mut answers: Vec<Option<Answer<T>>> = calls.iter().map(|_| None).collect();
        let mut flights = FuturesUnordered::new();
        let (mut route, mut resume_at) = (route.clone(), None);
        while !queue.is_empty() || !flights.is_empty() {
            let waiting = queue.front().map_or(0, |first| queue.len().min(first.largest_batch));
            let next_route = route.clone();
            let next_slot = async move {
                if let Some(resume_at) = resume_at {
                    tokio::time::sleep_until(resume_at).await;
                }
                self.endpoints.slot(allowance.reservation().first_block(), waiting, &next_route).await
            };
            tokio::select! {
                biased;
                Some(landed) = flights.next() => {
                    let Landed { batch, sent, endpoint, outcomes, failed_whole } = landed?;
                    let size = batch.len();
                    for ((mut pending, call), mut outcome) in batch.into_iter().zip(sent).zip(outcomes).rev() {
                        if let Err(fault) = &mut outcome {
                            if pending.is_forbidden(call, fault) {
                                fault.kind = FaultKind::Unsupported;
                            }
                            if let (Call::Traces(_, tracer), FaultKind::Unsupported) = (call, fault.kind) {
                                self.endpoints.mark_lacking_tracer(endpoint, tracer);
                            }
                        }
                        match &outcome {
                            Err(fault) if pending.should_retry(fault, size, failed_whole, patience) => {
                                self.note_retry(&pending, call, endpoint, fault, patience)?;
                                if pending.errors > 0 {
                                    route.avoid(endpoint, &self.endpoints);
                                    resume_at = Some(Instant::now() + AFTER_ERROR.delay(pending.errors));
                                }
                                queue.push_front(pending);
                            }
                            _ => answers[pending.position] = Some(Answer { endpoint, outcome }),
                        }
                    }
                }
                slot = next_slot, if waiting > 0 => {
                    let slot = slot?;
                    let batch = queue.drain(..slot.calls).collect();
                    flights.push(self.fly(slot, calls, batch, allowance));
                }
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }

    async fn fly<'a, T: DeserializeOwned + Send + 'static>(
        &self,
        slot: Slot<'_>,
        calls: &[Call<'a>],
        batch: Vec<Pending>,
        allowance: &Allowance<'_>,
    ) -> Result<Landed<'a, T>, RpcError> {
        let url = self.endpoints.url(slot.id);
        let adapt = |pending: &Pending| match calls[pending.position] {
            Call::Traces(number, preferred) => Call::Traces(number, self.endpoints.tracer(slot.id, preferred)),
            call => call,
        };
        let sent: Vec<_> = batch.iter().map(adapt).collect();
        let (request, slowness) = (call::request_body(&sent), sent[0].slowness());
        let silence = slot.silence * slowness * (1 << batch[0].timeouts.min(4));
        // A reply that waits for memory must not keep the work that would free it from being sent.
        let response = http::post(&self.client, url, request, silence, allowance, || slot.release()).await;
        let latency = slot.sent_at.elapsed();

        let (count, metrics, endpoint) = (batch.len(), self.metrics(), self.endpoints.name(slot.id));
        metrics.requested(endpoint, count, response.as_ref().map_or(0, |response| response.body.len()), latency);
        let decoded = match response {
            Ok(response) => {
                let length = response.body.len();
                let decoded = if length < WORTH_A_CORE {
                    read(response, count)
                } else {
                    slot.release();
                    metrics.on_cpu(move || read(response, count)).await
                };
                if decoded.is_err() {
                    allowance.reservation().discard(length);
                }
                decoded
            }
            Err(Interrupted::Fault(fault)) => Err(fault),
            Err(Interrupted::Heavy) => return Err(RpcError::Heavy),
        };
        let failed_whole = decoded.is_err();
        let mut outcomes = decoded.unwrap_or_else(|fault| batch.iter().map(|_| Err(fault.clone())).collect());
        for fault in outcomes.iter_mut().filter_map(|outcome| outcome.as_mut().err()) {
            fault.detail = url.scrub(&fault.detail);
            metrics.call_failed(endpoint, fault.kind.label());
        }
        // A search that is too wide says nothing of the endpoint's health, and must not pause it.
        for ((pending, &call), outcome) in batch.iter().zip(&sent).zip(&mut outcomes) {
            if let Some(fault) = outcome.as_mut().err().filter(|fault| pending.is_too_wide(call, fault)) {
                fault.kind = FaultKind::TooLarge;
            }
        }
        slot.observe(
            latency / slowness,
            &outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect::<Vec<_>>(),
        );
        Ok(Landed { batch, sent, endpoint: slot.id, outcomes, failed_whole })
    }

    fn note_retry(
        &self,
        pending: &Pending,
        call: Call<'_>,
        endpoint: EndpointId,
        fault: &Fault,
        patience: Patience,
    ) -> Result<(), RpcError> {
        let endpoint = self.endpoints.name(endpoint);
        let failing_for = pending.failing_since.map_or(Duration::ZERO, |since| since.elapsed());
        // A node that throttles is there, and one that denies is soon shut.
        let is_there = matches!(fault.kind, FaultKind::Throttled | FaultKind::Denied | FaultKind::QuotaSpent);
        let patience = match fault.kind {
            _ if is_there => patience.outage.max(Duration::from_secs(60)),
            // A slow call needs its ever longer attempts.
            FaultKind::TimedOut if call.slowness() > 1 => patience.outage,
            _ => self.shorten(patience.outage),
        };
        if failing_for > patience {
            let (call, endpoint) = (call.to_string(), endpoint.into());
            return Err(RpcError::Outage { call, endpoint, fault: fault.clone(), patience });
        }
        self.metrics().retried(endpoint);
        let is_a_hold_up = failing_for > Duration::from_secs(2)
            || fault.kind == FaultKind::TimedOut
            || fault.retry_after.is_some_and(|wait| wait > Duration::from_secs(2));
        if is_a_hold_up && self.warning.is_due() {
            tracing::warn!(block = call.block(), "retrying {call}, which failed at {endpoint}: {fault}");
        } else {
            tracing::debug!(block = call.block(), "retrying {call}, which failed at {endpoint}: {fault}");
        }
        Ok(())
    }
}

impl Pending {
    /// A plan may forbid this one method, in words of its own.
    fn is_forbidden(&self, call: Call<'_>, fault: &Fault) -> bool {
        matches!(call, Call::BlockReceipts(_) | Call::Traces(..))
            && fault.kind == FaultKind::Denied
            && self.failures >= 4
    }

    /// Such a search is narrowed by its caller, rather than repeated.
    fn is_too_wide(&self, call: Call<'_>, fault: &Fault) -> bool {
        matches!(call, Call::Logs(Scope::Range { first, last }, _) if first < last)
            && (fault.kind == FaultKind::TimedOut || fault.may_mean_too_wide() && self.failing_since.is_some())
    }

    fn should_retry(&mut self, fault: &Fault, batch: usize, failed_whole: bool, patience: Patience) -> bool {
        if fault.kind.concerns_the_call() {
            if batch > 1 && (failed_whole || fault.kind == FaultKind::TooLarge) {
                self.largest_batch = batch / 2;
                return true;
            }
            self.errors += 1;
            return self.errors <= patience.retries;
        }
        self.failing_since.get_or_insert_with(Instant::now);
        self.timeouts += u32::from(fault.kind == FaultKind::TimedOut);
        self.failures += u32::from(fault.kind != FaultKind::Throttled);
        if matches!(fault.kind, FaultKind::Denied | FaultKind::QuotaSpent) {
            self.largest_batch = 1;
        } else if self.failures >= 3 {
            self.largest_batch = batch.div_ceil(2);
        }
        true
    }
}

/// Reads the body whatever the status, since nodes explain errors there.
fn read<T: DeserializeOwned>(response: Response, calls: usize) -> Result<Vec<Result<T, Fault>>, Fault> {
    let Response { status, retry_after, body } = response;
    let with_status = |fault: Fault| fault.with_status(status, retry_after);
    let outcomes = decode::reply(&body.into_bytes(), calls).map_err(with_status)?;
    Ok(outcomes.into_iter().map(|outcome| outcome.map_err(with_status)).collect())
}
