//! The further calls that a few chains need before a block is whole.

use std::collections::{BTreeSet, HashSet};

use serde::de::DeserializeOwned;

use super::{
    BlockId, OUTAGE, Rejection, RpcError, RpcSource,
    call::{Call, Scope},
    decode::{WireFoundLog, WireReceipt},
    dispatch::{Answer, Patience},
    endpoints::{EndpointId, Route},
    fault::{Fault, FaultKind},
    fetch::{Attempt, Receipts},
    http::Allowance,
};
use crate::chain::{Block, Head, LogFilter, Oddity, Receipt};

/// Hours of a chain that has halted. It bounds the calls that a node can cause by calling every height skipped.
const LONGEST_SKIP: usize = 2000;

impl RpcSource {
    pub(super) fn is_skipped(&self, fault: &Fault) -> bool {
        self.profile().has(Oddity::SkippedHeights) && fault.means_skipped_height()
    }

    /// What stands in for the skipped height `number`; `None` if the node lacks the block before.
    pub(super) async fn skipped_head(&self, number: u64) -> Result<Option<Head>, RpcError> {
        for below in (0..number).rev().take(LONGEST_SKIP) {
            let call = Call::Header(BlockId::Number(below));
            match self.ask_header(call, 0).await? {
                Answer { outcome: Ok(Head { hash, .. }), .. } => {
                    return Ok(Some(Head { number, hash, parent_hash: hash }));
                }
                Answer { outcome: Err(fault), .. } if self.is_skipped(&fault) => {}
                Answer { outcome: Err(_), .. } => break,
            }
        }
        Ok(None)
    }

    pub(super) async fn stand_in_for_skipped(&self, attempts: &mut [Attempt<Block>]) -> Result<(), RpcError> {
        let mut before: Option<Head> = None;
        for Attempt { number, outcome, .. } in attempts {
            if let Err(Rejection::Call { method, fault }) = outcome
                && *method == Call::Block(*number).method()
                && self.is_skipped(fault)
            {
                let head = match before.filter(|before| before.number.checked_add(1) == Some(*number)) {
                    Some(Head { hash, .. }) => Some(Head { number: *number, hash, parent_hash: hash }),
                    None => self.skipped_head(*number).await?,
                };
                match head {
                    Some(head) => *outcome = Ok(Block::skipped(head)),
                    None => fault.kind = FaultKind::Missing,
                }
            }
            before = outcome.as_ref().ok().map(Block::head);
        }
        Ok(())
    }

    /// Beside those of its transactions. Genesis is not executed.
    pub(super) fn may_have_own_receipt(&self, number: u64) -> bool {
        number > 0 && [Oddity::StateSync, Oddity::BlockReceipt].into_iter().any(|odd| self.profile().has(odd))
    }

    /// Receipts that were asked for one by one lack it, where the block does not list it.
    pub(super) async fn add_state_syncs(
        &self,
        attempts: &mut [(Attempt<Block>, Receipts)],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
    ) -> Result<(), RpcError> {
        let call_for = |block: &Block, state: &Receipts| {
            let is_due = self.profile().has(Oddity::StateSync) && *state == Receipts::ByHash;
            is_due.then(|| block.unlisted_state_sync()).flatten().map(Call::Receipt)
        };
        let read = |_: &Block, answer: Result<WireReceipt, Fault>| match answer {
            Err(fault) if fault.is_null() => Ok(None),
            answer => answer.map(|WireReceipt(receipt)| Some(receipt)),
        };
        self.add_last_receipts(attempts, suspects, allowance, call_for, read).await
    }

    /// Only `eth_getLogs` lists them: on some chains always, and on others where there is no `eth_getBlockReceipts`.
    pub(super) async fn add_logs_without_transaction(
        &self,
        attempts: &mut [(Attempt<Block>, Receipts)],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
    ) -> Result<(), RpcError> {
        let (any, profile) = (LogFilter { addresses: Vec::new(), topics: Vec::new() }, self.profile());
        let call_for = |block: &Block, state: &Receipts| {
            let is_empty = block.transactions.is_empty() && block.receipts.is_empty();
            let is_due = profile.has(Oddity::LogsWithoutTransaction) && is_empty
                || profile.has(Oddity::BlockReceipt) && *state == Receipts::ByHash;
            is_due.then(|| Call::Logs(Scope::Block(block.head()), &any))
        };
        let read = |block: &Block, answer: Result<_, Fault>| answer.map(|found| receipt_of(block, found));
        self.add_last_receipts(attempts, suspects, allowance, call_for, read).await
    }

    /// Makes one more call for some of the blocks, whose answer may give one more receipt.
    async fn add_last_receipts<'a, T: DeserializeOwned + Send + 'static>(
        &self,
        attempts: &mut [(Attempt<Block>, Receipts)],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
        call_for: impl Fn(&Block, &Receipts) -> Option<Call<'a>>,
        read: impl Fn(&Block, Result<T, Fault>) -> Result<Option<Receipt>, Fault>,
    ) -> Result<(), RpcError> {
        let (calls, due): (Vec<_>, Vec<_>) = attempts
            .iter_mut()
            .filter_map(|(attempt, state)| Some((call_for(attempt.outcome.as_ref().ok()?, state)?, attempt)))
            .unzip();
        let (route, patience) = (Route::Avoiding(suspects.clone()), Patience { outage: OUTAGE, retries: 0 });
        let answers = self.dispatcher.ask::<T>(&calls, &route, patience, allowance).await?;
        for ((attempt, call), Answer { endpoint, outcome }) in due.into_iter().zip(&calls).zip(answers) {
            attempt.endpoints.insert(endpoint);
            let Ok(block) = &mut attempt.outcome else { continue };
            match read(block, outcome) {
                Ok(receipt) => block.receipts.extend(receipt),
                Err(fault) => attempt.outcome = Err(Rejection::Call { method: call.method(), fault }),
            }
        }
        Ok(())
    }
}

/// Of the logs that none of the block's transactions emitted. It takes its identity from them, so that verification
/// refuses those of another block.
fn receipt_of(block: &Block, mut found: Vec<WireFoundLog>) -> Option<Receipt> {
    let listed: HashSet<_> = block.transactions.iter().map(|tx| tx.hash).collect();
    found.retain(|found| !listed.contains(&found.0.place.transaction_hash));
    let WireFoundLog(first) = found.first()?;
    let (transaction_hash, block_hash) = (first.place.transaction_hash, first.block_hash);
    let logs = found.into_iter().map(|found| found.0.log).collect();
    Some(Receipt { transaction_hash, block_hash, logs, ..Receipt::default() })
}
