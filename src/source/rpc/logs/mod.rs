//! Logs through `eth_getLogs`. No root proves such an answer complete, so it is asked for in the ways that are hardest to
//! get wrong: a final range only of a node that has just shown its last block, and a recent block by its hash.

mod check;
mod history;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::try_join_all;
pub(super) use history::Histories;
use tokio::time::Instant;

use super::{
    BlockId, FaultKind, OUTAGE, Rejection, RpcError, RpcSource,
    call::{Call, Scope},
    decode::{FoundLog, Outline, WireFoundLog, WireOutline},
    dispatch::{Answer, Patience},
    endpoints::{EndpointId, Route},
    http::Allowance,
    retries::Retries,
};
use crate::{
    chain::{Blocks, Head, Level, LogFilter, PlacedLog},
    runtime::Reservation,
};

/// reth's default limit, and the highest of any node's.
pub(super) const LONGEST_RANGE: usize = 100_000;
/// So that a node with a narrow limit is not asked for two headers with each search.
const SEARCHES_PER_FETCH: usize = 16;
/// An answer with exactly so many logs may have been cut off there without a word.
const ROUND_COUNTS: [usize; 6] = [1000, 2000, 5000, 10_000, 20_000, 50_000];
/// After this a range is begun again, at whichever endpoint is up.
const WITH_ONE_ENDPOINT: Patience = Patience { outage: Duration::from_secs(5), retries: 0 };
const WITH_ANY: Patience = Patience { outage: OUTAGE, retries: 2 };

pub struct FilteredLogs {
    /// The first and the last block, or for recent blocks all.
    pub heads: Vec<Head>,
    /// In chain order.
    pub logs: Vec<PlacedLog>,
}

/// Why an attempt ended.
enum Setback {
    Rejected(u64, BTreeSet<EndpointId>, Rejection),
    Failed(RpcError),
}

impl From<RpcError> for Setback {
    fn from(error: RpcError) -> Self {
        Self::Failed(error)
    }
}

struct Attempt<'a> {
    source: &'a RpcSource,
    allowance: &'a Allowance<'a>,
    route: Route,
}

impl RpcSource {
    /// The most blocks that [`Self::logs`] should be given at once.
    pub fn log_range(&self) -> u64 {
        (SEARCHES_PER_FETCH * self.log_range.lock().known()).min(LONGEST_RANGE) as u64
    }

    /// What the `filters` select in `blocks`, which either can no longer be reorganised or are few.
    pub async fn logs(
        &self,
        blocks: &Blocks,
        filters: &[LogFilter],
        is_final: bool,
        reservation: &Reservation,
    ) -> Result<FilteredLogs, RpcError> {
        let allowance = Allowance::for_blocks(blocks.clone().count(), reservation);
        let (mut retries, mut down_since) = (Retries::default(), None);
        retries.suspects = self.histories.lacking(blocks.start);
        loop {
            let attempt =
                Attempt { source: self, allowance: &allowance, route: Route::Avoiding(retries.suspects.clone()) };
            match attempt.run(blocks, filters, is_final).await {
                Ok(found) => return Ok(found),
                Err(Setback::Rejected(number, endpoints, rejection)) => {
                    retries.note(self, number, endpoints, rejection)?;
                }
                Err(Setback::Failed(RpcError::Outage { .. }))
                    if down_since.get_or_insert_with(Instant::now).elapsed() < self.dispatcher.shorten(OUTAGE) => {}
                Err(Setback::Failed(RpcError::Shut { .. })) if !self.dispatcher.endpoints.usable().is_empty() => {}
                Err(Setback::Failed(error)) => return Err(error),
            }
            reservation.discard(reservation.filled());
            retries.wait(self).await;
        }
    }
}

impl Attempt<'_> {
    async fn run(&self, blocks: &Blocks, filters: &[LogFilter], is_final: bool) -> Result<FilteredLogs, Setback> {
        let numbers = if is_final { BTreeSet::from([blocks.start, blocks.end - 1]) } else { blocks.clone().collect() };
        let (mut outlines, witness) = self.outlines(numbers).await?;
        let heads: Vec<Head> = outlines.values().map(|outline| outline.head).collect();
        if is_final {
            self.source.check_history(witness, blocks.start).await?;
        }
        let scopes = match is_final {
            true => vec![Scope::Range { first: blocks.start, last: blocks.end - 1 }],
            false => heads.iter().copied().map(Scope::Block).collect(),
        };
        let searches =
            scopes.into_iter().flat_map(|scope| filters.iter().map(move |filter| self.search(scope, filter, witness)));
        let (mut found, mut endpoints) = (Vec::new(), BTreeSet::from([witness]));
        for (logs, asked) in try_join_all(searches).await? {
            append(&mut found, logs);
            endpoints.extend(asked);
        }

        let times = outlines[&blocks.start].timestamp..=outlines[&(blocks.end - 1)].timestamp;
        let undated =
            found.iter().filter(|found| found.place.timestamp == 0 || !times.contains(&found.place.timestamp));
        let undated: BTreeSet<_> =
            undated.map(|found| found.place.block_number).filter(|number| !outlines.contains_key(number)).collect();
        if !undated.is_empty() {
            outlines.append(&mut self.outlines(undated).await?.0);
        }
        // Other chains have logs that their blooms leave out.
        let has_blooms = self.source.verifier.level >= Level::Roots && self.source.profile().is_ethereum;
        let checked = self.source.metrics().on_cpu(move || check::against_headers(found, &outlines, has_blooms)).await;
        let logs = checked.map_err(|(number, failure)| Setback::Rejected(number, endpoints, failure.into()))?;
        Ok(FilteredLogs { heads, logs })
    }

    /// And the endpoint that had the highest.
    async fn outlines(&self, numbers: BTreeSet<u64>) -> Result<(BTreeMap<u64, Outline>, EndpointId), Setback> {
        let calls: Vec<_> = numbers.iter().map(|&number| Call::Header(BlockId::Number(number))).collect();
        let answers = self.source.dispatcher.ask::<WireOutline>(&calls, &self.route, WITH_ANY, self.allowance).await?;
        let (mut outlines, witness) = (BTreeMap::new(), answers[answers.len() - 1].endpoint);
        for (number, Answer { endpoint, outcome }) in numbers.into_iter().zip(answers) {
            let outline = outcome.map_err(|fault| Rejection::Call { method: calls[0].method(), fault });
            let checked = outline.and_then(|WireOutline(outline)| Ok(check::header(number, outline, &outlines)?));
            outlines
                .insert(number, checked.map_err(|rejection| Setback::Rejected(number, [endpoint].into(), rejection))?);
        }
        Ok((outlines, witness))
    }

    /// In as many pieces as the node demands. Returns the endpoints that had a hand in it too.
    async fn search(
        &self,
        whole: Scope,
        filter: &LogFilter,
        witness: EndpointId,
    ) -> Result<(Vec<FoundLog>, Vec<EndpointId>), Setback> {
        let (only, range) = (Route::Only(witness), &self.source.log_range);
        let (mut left, route, patience) = match whole {
            Scope::Range { first, last } => (first..last + 1, &only, WITH_ONE_ENDPOINT),
            Scope::Block(Head { number, .. }) => (number..number + 1, &self.route, WITH_ANY),
        };
        let (mut found, mut endpoints, mut widest) = (Vec::new(), Vec::new(), usize::MAX);
        while !left.is_empty() {
            let count = range.lock().take(left.clone().count().min(widest), Instant::now());
            let blocks = left.start..left.start + count as u64;
            let scope = if let Scope::Block(_) = whole {
                whole
            } else {
                Scope::Range { first: blocks.start, last: blocks.end - 1 }
            };
            let call = [Call::Logs(scope, filter)];
            let Answer { endpoint, outcome } = self
                .source
                .dispatcher
                .ask::<Vec<WireFoundLog>>(&call, route, patience, self.allowance)
                .await?
                .remove(0);
            let rejected = |rejection| Setback::Rejected(blocks.start, [endpoint].into(), rejection);
            endpoints.push(endpoint);
            match outcome {
                Ok(logs) if !ROUND_COUNTS.contains(&logs.len()) => {
                    range.lock().accepted(count);
                    let logs: Vec<_> = logs.into_iter().map(|WireFoundLog(log)| log).collect();
                    check::answers(&logs, &blocks, filter).map_err(|failure| rejected(failure.into()))?;
                    append(&mut found, logs);
                }
                Err(fault) if filter.addresses.len() > 1 && fault.detail.to_lowercase().contains("addresses") => {
                    for addresses in filter.addresses.chunks(filter.addresses.len().div_ceil(2)) {
                        let half = LogFilter { addresses: addresses.into(), topics: filter.topics.clone() };
                        append(&mut found, Box::pin(self.search(scope, &half, witness)).await?.0);
                    }
                }
                Err(fault)
                    if fault.kind == FaultKind::Missing
                        || count == 1 && fault.kind != FaultKind::TooLarge && matches!(whole, Scope::Range { .. }) =>
                {
                    return Err(rejected(Rejection::Call { method: call[0].method(), fault }));
                }
                _ if count == 1 => found.extend(self.through_receipts(blocks.clone(), filter).await?),
                // Every node words its limits in its own way, so any error counts as one.
                _ => {
                    range.lock().refused(count);
                    widest = count / 2;
                    continue;
                }
            }
            (left.start, widest) = (blocks.end, widest.saturating_mul(2));
        }
        Ok((found, endpoints))
    }

    /// For one block with more logs than the node will list, or a node that cannot search by hash.
    async fn through_receipts(&self, block: Blocks, filter: &LogFilter) -> Result<Vec<FoundLog>, RpcError> {
        let verified = self.source.fetch(block, self.allowance.reservation()).await?.remove(0);
        let (block_hash, logs) =
            (verified.block().hash, verified.block().logs().filter(|(_, log)| filter.matches(log)));
        Ok(logs.map(|(place, log)| FoundLog { place, block_hash, is_removed: false, log: log.clone() }).collect())
    }
}

/// Most often there is one answer, which need not be copied.
fn append(found: &mut Vec<FoundLog>, mut more: Vec<FoundLog>) {
    if found.is_empty() { *found = more } else { found.append(&mut more) }
}
