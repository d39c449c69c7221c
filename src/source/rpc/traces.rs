//! Gets the traces of blocks that are in hand, by whichever method an endpoint has, and asks again for those that fail.

use std::collections::BTreeSet;

use super::{
    OUTAGE, Rejection, RpcError, RpcSource,
    call::{Call, Tracer},
    decode::WireTraces,
    dispatch::{Answer, Patience},
    endpoints::{EndpointId, Route},
    fault::{Fault, FaultKind},
    fetch::Attempt,
    http::Allowance,
    retries::Retries,
};
use crate::{
    chain::{
        Block,
        trace::{Trace, Traced},
    },
    runtime::Reservation,
};

pub enum Tracing {
    /// In order, without the blocks that have no calls.
    Done(Vec<Traced>),
    /// The node's chain no longer has this block, so it will never give its traces.
    Orphaned(u64),
}

impl RpcSource {
    /// The size of the traces' JSON stays filled in the reservation.
    pub async fn traces(&self, blocks: &[&Block], reservation: &Reservation) -> Result<Tracing, RpcError> {
        let allowance = Allowance::for_blocks(blocks.len(), reservation);
        let mut wanted: Vec<&Block> = blocks.iter().copied().filter(|block| block.has_calls()).collect();
        let (mut traced, mut retries) = (Vec::with_capacity(wanted.len()), Retries::default());
        loop {
            let asked = std::mem::take(&mut wanted);
            let numbers: Vec<u64> = asked.iter().map(|block| block.header.number).collect();
            let check = |position: usize, traces| Ok(Traced::check(asked[position], traces)?);
            let attempts = self.attempt_traces(&numbers, &retries.suspects, &allowance, check).await?;
            for (&block, Attempt { number, endpoints, outcome }) in asked.iter().zip(attempts) {
                match outcome {
                    Ok(calls) => {
                        endpoints.into_iter().for_each(|id| self.dispatcher.endpoints.observe_answer(id, true));
                        traced.push(calls);
                    }
                    Err(rejection) => {
                        retries.note(self, number, endpoints, rejection)?;
                        wanted.push(block);
                    }
                }
            }
            // A fork that has any of them has the highest.
            let Some(highest) = wanted.last().map(|block| block.head()) else { break };
            retries.wait(self).await;
            if self.header(highest.number).await?.is_none_or(|theirs| theirs.hash != highest.hash) {
                return Ok(Tracing::Orphaned(highest.number));
            }
        }
        traced.sort_by_key(Traced::number);
        Ok(Tracing::Done(traced))
    }

    /// If no endpoint has either method, what the last of them said.
    pub async fn refusal_to_trace(&self, tip: u64) -> Result<Option<Fault>, RpcError> {
        let allowance = Allowance::unbounded();
        let (endpoints, mut refusal) = (&self.dispatcher.endpoints, None);
        // Each round shows of one endpoint that it lacks a method. The spare ones are for a pause to end.
        for _ in 0..4 * endpoints.ids().len() {
            match self.sight_traces(&[tip], &BTreeSet::new(), &allowance).await?.remove(0).outcome {
                Err(Rejection::Call { fault, .. }) if fault.kind == FaultKind::Unsupported => refusal = Some(fault),
                _ => return Ok(None),
            }
            if !endpoints.has_others_than(&endpoints.unable_to_trace()) {
                return Ok(refusal);
            }
        }
        Ok(refusal.filter(|_| endpoints.ids().len() == 1))
    }

    /// Whether each block has traces, whatever they say.
    pub(super) async fn sight_traces(
        &self,
        numbers: &[u64],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
    ) -> Result<Vec<Attempt<bool>>, RpcError> {
        self.attempt_traces(numbers, suspects, allowance, |_, traces| Ok(!traces.is_empty())).await
    }

    /// Asks for each block by one method, and by the other if that fails. `accept` is told its position.
    async fn attempt_traces<T>(
        &self,
        numbers: &[u64],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
        accept: impl Fn(usize, Vec<Trace>) -> Result<T, Rejection>,
    ) -> Result<Vec<Attempt<T>>, RpcError> {
        let (endpoints, reservation) = (&self.dispatcher.endpoints, allowance.reservation());
        let mut attempts: Vec<Option<Attempt<T>>> = numbers.iter().map(|_| None).collect();
        let mut open: Vec<usize> = (0..numbers.len()).collect();
        for tracer in Tracer::BOTH {
            let calls: Vec<Call<'static>> = open.iter().map(|&at| Call::Traces(numbers[at], tracer)).collect();
            let route = Route::Avoiding(suspects | &endpoints.unable_to_trace());
            let (patience, filled_before) = (Patience { outage: OUTAGE, retries: 0 }, reservation.filled());
            let answers = self.dispatcher.ask::<WireTraces>(&calls, &route, patience, allowance).await?;
            for (position, Answer { endpoint, outcome }) in std::mem::take(&mut open).into_iter().zip(answers) {
                let method = endpoints.tracer(endpoint, tracer).method();
                let traces = outcome.and_then(|wire| wire.0).map_err(|mut fault| {
                    fault.detail = endpoints.url(endpoint).scrub(&fault.detail);
                    Rejection::Call { method, fault }
                });
                let outcome = traces.and_then(|traces| accept(position, traces));
                open.extend(outcome.is_err().then_some(position));
                if attempts[position].as_ref().is_none_or(|earlier| worth(&outcome) > worth(&earlier.outcome)) {
                    attempts[position] =
                        Some(Attempt { number: numbers[position], endpoints: [endpoint].into(), outcome });
                }
            }
            reservation.discard((reservation.filled() - filled_before) * open.len() / calls.len().max(1));
        }
        Ok(attempts.into_iter().flatten().collect())
    }
}

/// How much an outcome says about the block, to choose between those of the two methods.
fn worth<T>(outcome: &Result<T, Rejection>) -> u8 {
    match outcome {
        Err(Rejection::Call { fault, .. }) if fault.kind == FaultKind::Unsupported => 0,
        Err(rejection) if rejection.is_error() => 1,
        Err(_) => 2,
        Ok(_) => 3,
    }
}
