//! Gets the traces of blocks that are in hand, by whichever method an endpoint has, and asks again for those that fail.

use std::{collections::BTreeSet, time::Duration};

use alloy_primitives::B256;

use super::{
    BlockId, OUTAGE, Rejection, RpcError, RpcSource, ask_one,
    call::{Call, Tracer},
    decode::{WireHead, WireTraces},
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
    /// The size of the traces' JSON stays filled in the reservation. The blocks below `final_end` have no siblings.
    pub async fn traces(
        &self,
        blocks: &[&Block],
        final_end: u64,
        reservation: &Reservation,
    ) -> Result<Tracing, RpcError> {
        let allowance = Allowance::for_blocks(blocks.len(), reservation);
        let mut wanted: Vec<&Block> = blocks.iter().copied().filter(|block| block.has_calls()).collect();
        let (mut traced, mut retries) = (Vec::with_capacity(wanted.len()), Retries::default());
        loop {
            let asked = std::mem::take(&mut wanted);
            let subject =
                |block: &&Block| (block.header.number, (block.header.number >= final_end).then_some(block.hash));
            let subjects: Vec<_> = asked.iter().map(subject).collect();
            let check = |position: usize, traces| Ok(Traced::check(asked[position], traces)?);
            let attempts = self.attempt_traces(&subjects, &retries.suspects, &allowance, check).await?;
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
        let subjects: Vec<_> = numbers.iter().map(|&number| (number, None)).collect();
        self.attempt_traces(&subjects, suspects, allowance, |_, traces| Ok(!traces.is_empty())).await
    }

    /// Asks for each block by one method after another, until one succeeds. A subject is a block's number, and its
    /// hash if it may have siblings. `accept` is told its position.
    async fn attempt_traces<T>(
        &self,
        subjects: &[(u64, Option<B256>)],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
        accept: impl Fn(usize, Vec<Trace>) -> Result<T, Rejection>,
    ) -> Result<Vec<Attempt<T>>, RpcError> {
        let (endpoints, reservation) = (&self.dispatcher.endpoints, allowance.reservation());
        let mut attempts: Vec<Option<Attempt<T>>> = subjects.iter().map(|_| None).collect();
        for by_number in [None, Some(Tracer::Nested), Some(Tracer::Flat)] {
            let asked: Vec<(usize, Tracer)> = (0..subjects.len())
                .filter(|&at| attempts[at].as_ref().is_none_or(|earlier| earlier.outcome.is_err()))
                .filter_map(|at| Some((at, by_number.or(subjects[at].1.map(Tracer::NestedByHash))?)))
                .collect();
            let calls: Vec<Call<'static>> =
                asked.iter().map(|&(at, tracer)| Call::Traces(subjects[at].0, tracer)).collect();
            let route = Route::Avoiding(suspects | &endpoints.unable_to_trace());
            let (patience, filled_before) = (Patience { outage: OUTAGE, retries: 0 }, reservation.filled());
            let answers = self.dispatcher.ask::<WireTraces>(&calls, &route, patience, allowance).await?;
            let mut failed = 0;
            for ((position, tracer), Answer { endpoint, outcome }) in asked.into_iter().zip(answers) {
                let ((number, hash), tracer) = (subjects[position], endpoints.tracer(endpoint, tracer));
                let mut traces = outcome.and_then(|wire| wire.0).map_err(|mut fault| {
                    fault.detail = endpoints.url(endpoint).scrub(&fault.detail);
                    Rejection::Call { method: tracer.method(), fault }
                });
                if let Some(hash) = hash.filter(|&hash| tracer != Tracer::NestedByHash(hash))
                    && traces.as_ref().is_ok_and(|traces| traces.iter().all(|trace| trace.block_hash.is_none()))
                    && let Some(doubt) = self.doubt_about(endpoint, number, hash).await?
                {
                    traces = Err(doubt);
                }
                let outcome = traces.and_then(|traces| accept(position, traces));
                failed += usize::from(outcome.is_err());
                if attempts[position].as_ref().is_none_or(|earlier| worth(&outcome) > worth(&earlier.outcome)) {
                    attempts[position] = Some(Attempt { number, endpoints: [endpoint].into(), outcome });
                }
            }
            reservation.discard((reservation.filled() - filled_before) * failed / calls.len().max(1));
        }
        Ok(attempts.into_iter().flatten().collect())
    }

    /// Why traces that name no block may not be this one's: the endpoint that gave them does not show it at its height.
    async fn doubt_about(&self, endpoint: EndpointId, number: u64, hash: B256) -> Result<Option<Rejection>, RpcError> {
        let (call, patience) = (Call::Header(BlockId::Number(number)), Patience { outage: Duration::ZERO, retries: 0 });
        let fault = match ask_one(&self.dispatcher, call, &Route::Only(endpoint), patience).await {
            Ok(Answer { outcome: Ok(WireHead(theirs)), .. }) if theirs.hash == hash => return Ok(None),
            Ok(Answer { outcome: Ok(_), .. }) => Fault::new(FaultKind::Missing, "it has another block at that height"),
            Ok(Answer { outcome: Err(fault), .. })
            | Err(RpcError::Outage { fault, .. } | RpcError::Shut { fault, .. }) => fault,
            Err(error) => return Err(error),
        };
        Ok(Some(Rejection::Call { method: call.method(), fault }))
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
