//! The further calls that a few chains need before a block is whole.

use std::collections::BTreeSet;

use super::{
    BlockId, OUTAGE, Rejection, RpcError, RpcSource,
    call::{Call, Scope},
    decode::WireFoundLog,
    dispatch::{Answer, Patience},
    endpoints::{EndpointId, Route},
    fault::{Fault, FaultKind},
    fetch::Attempt,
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

    /// They get a receipt of their own, with a zero transaction hash.
    pub(super) async fn add_logs_without_transaction(
        &self,
        attempts: &mut [Attempt<Block>],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
    ) -> Result<(), RpcError> {
        if !self.profile().has(Oddity::LogsWithoutTransaction) {
            return Ok(());
        }
        let any = LogFilter { addresses: Vec::new(), topics: Vec::new() };
        let (empty, calls): (Vec<_>, Vec<_>) = attempts
            .iter_mut()
            .filter_map(|attempt| {
                let block = attempt.outcome.as_ref().ok()?;
                let call = Call::Logs(Scope::Block(block.head()), &any);
                (block.transactions.is_empty() && block.receipts.is_empty()).then_some((attempt, call))
            })
            .unzip();
        let (route, patience) = (Route::Avoiding(suspects.clone()), Patience { outage: OUTAGE, retries: 0 });
        let answers = self.dispatcher.ask::<Vec<WireFoundLog>>(&calls, &route, patience, allowance).await?;
        for ((attempt, call), Answer { endpoint, outcome }) in empty.into_iter().zip(&calls).zip(answers) {
            attempt.endpoints.insert(endpoint);
            match (outcome, &mut attempt.outcome) {
                (Ok(found), Ok(block)) => block.receipts.extend(receipt_of(found)),
                (Err(fault), outcome) => *outcome = Err(Rejection::Call { method: call.method(), fault }),
                (Ok(_), Err(_)) => {}
            }
        }
        Ok(())
    }
}

/// Takes its identity from the logs, so that verification refuses those of another block or of a transaction.
fn receipt_of(found: Vec<WireFoundLog>) -> Option<Receipt> {
    let WireFoundLog(first) = found.first()?;
    let (transaction_hash, block_hash) = (first.place.transaction_hash, first.block_hash);
    let logs = found.into_iter().map(|found| found.0.log).collect();
    Some(Receipt { transaction_hash, block_hash, logs, ..Receipt::default() })
}
