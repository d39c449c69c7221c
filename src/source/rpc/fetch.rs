//! Pairs blocks with their receipts, verifies them, and asks again for those that fail.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    OUTAGE, Rejection, RpcError, RpcSource,
    call::Call,
    decode::{BlockPart, WireReceipt},
    dispatch::{Answer, Patience},
    endpoints::{EndpointId, Route},
    fault::{Fault, FaultKind},
    http::Allowance,
    retries::Retries,
};
use crate::{
    chain::{Block, Blocks, Oddity, Verified},
    runtime::Reservation,
};

/// What became of one block, and which endpoints had a hand in it.
pub(super) struct Attempt<T> {
    pub(super) number: u64,
    pub(super) endpoints: BTreeSet<EndpointId>,
    pub(super) outcome: Result<T, Rejection>,
}

impl RpcSource {
    /// Every one of the `blocks`, in order. Their JSON's size stays filled in the reservation.
    pub async fn fetch(&self, blocks: Blocks, reservation: &Reservation) -> Result<Vec<Verified>, RpcError> {
        let filled_before = reservation.filled();
        loop {
            let refuted = self.verdicts().refuted;
            let fetched = self.insist(blocks.clone(), reservation).await;
            let Err(RpcError::Block { number, rejection: Rejection::Verification(_), .. }) = fetched else {
                return fetched;
            };
            self.learn_from_failed(number).await?;
            if self.verdicts().refuted == refuted {
                return fetched;
            }
            reservation.discard(reservation.filled().saturating_sub(filled_before));
        }
    }

    async fn insist(&self, blocks: Blocks, reservation: &Reservation) -> Result<Vec<Verified>, RpcError> {
        let mut wanted: Vec<u64> = blocks.collect();
        let allowance = Allowance::for_blocks(wanted.len(), reservation);
        let mut verified = Vec::with_capacity(wanted.len());
        let mut retries = Retries::default();
        loop {
            let (asked, filled_before) = (wanted.len(), reservation.filled());
            let attempts = self.attempt(&std::mem::take(&mut wanted), &retries.suspects, &allowance).await?;
            let involved: BTreeSet<_> = attempts.iter().flat_map(|attempt| &attempt.endpoints).copied().collect();
            for Attempt { number, endpoints, outcome } in attempts {
                match outcome {
                    Ok(block) => verified.push(block),
                    Err(rejection) => {
                        retries.note(self, number, endpoints, rejection)?;
                        wanted.push(number);
                    }
                }
            }
            involved.difference(&retries.blamed).for_each(|&id| self.dispatcher.endpoints.observe_answer(id, true));
            self.learn_from_passed(&verified).await?;
            if wanted.is_empty() {
                break;
            }
            reservation.discard((reservation.filled() - filled_before) * wanted.len() / asked);
            retries.wait(self).await;
        }
        verified.sort_by_key(|block| block.block().header.number);
        if let Some((block, lapse)) = verified.iter().find_map(|block| Some((block, block.lapse()?))) {
            let (number, level) = (block.block().header.number, block.level().name());
            self.lapse_warning.call_once(|| {
                tracing::warn!(block = number, "block {number} is verified only as `{level}`: {}", lapse.detail);
            });
        }
        Ok(verified)
    }

    /// The mean size of these blocks' JSON. Whatever is wrong with them is left for the sync to find.
    pub async fn sample_weight(&self, numbers: &[u64]) -> Result<usize, RpcError> {
        let allowance = Allowance::unbounded();
        self.attempt(numbers, &BTreeSet::new(), &allowance).await?;
        Ok(allowance.reservation().filled() / numbers.len().max(1))
    }

    /// Asks once for each block.
    pub(super) async fn attempt(
        &self,
        numbers: &[u64],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
    ) -> Result<Vec<Attempt<Verified>>, RpcError> {
        let (attempts, verifier) = (self.download(numbers, suspects, allowance).await?, self.verifier());
        let verify = move |Attempt { number, endpoints, outcome }: Attempt<Block>| {
            let outcome = outcome.and_then(|block| Ok(verifier.verify(number, block)?));
            Attempt { number, endpoints, outcome }
        };
        Ok(self.metrics().on_cpu(move || attempts.into_iter().map(verify).collect()).await)
    }

    pub(super) async fn download(
        &self,
        numbers: &[u64],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
    ) -> Result<Vec<Attempt<Block>>, RpcError> {
        let lacking = self.dispatcher.endpoints.lacking_block_receipts();
        let calls_for = |&number| [Some(Call::Block(number)), lacking.as_ref().map(|_| Call::BlockReceipts(number))];
        let calls: Vec<Call<'static>> = numbers.iter().flat_map(calls_for).flatten().collect();
        let route = Route::Avoiding(suspects.iter().chain(lacking.iter().flatten()).copied().collect());
        let patience = Patience { outage: OUTAGE, retries: 0 };
        let mut answers = self.dispatcher.ask(&calls, &route, patience, allowance).await?.into_iter();

        let mut attempts = Vec::with_capacity(numbers.len());
        while let Some(block) = answers.next() {
            let receipts = lacking.as_ref().and_then(|_| answers.next());
            attempts.push(self.pair(numbers[attempts.len()], block, receipts));
        }
        self.add_receipts_by_hash(&mut attempts, suspects, allowance).await?;
        self.add_state_syncs(&mut attempts, suspects, allowance).await?;
        self.add_logs_without_transaction(&mut attempts, suspects, allowance).await?;
        let mut attempts: Vec<_> = attempts.into_iter().map(|(attempt, _)| attempt).collect();
        self.stand_in_for_skipped(&mut attempts).await?;
        Ok(attempts)
    }

    fn pair(
        &self,
        number: u64,
        block: Answer<BlockPart>,
        receipts: Option<Answer<BlockPart>>,
    ) -> (Attempt<Block>, Receipts) {
        let wrong_shape = || Fault::new(FaultKind::Malformed, "it is the answer to another call");
        let rejected = |call: Call<'_>, endpoint, fault| {
            let outcome = Err(Rejection::Call { method: call.method(), fault });
            (Attempt { number, endpoints: [endpoint].into(), outcome }, Receipts::Settled)
        };
        let mut endpoints = BTreeSet::from([block.endpoint]);
        let mut block = match block.outcome {
            Ok(BlockPart::Block(block)) => *block,
            other => return rejected(Call::Block(number), block.endpoint, other.err().unwrap_or_else(wrong_shape)),
        };
        let mut state = Receipts::Settled;
        match receipts {
            Some(Answer { endpoint, outcome: Ok(BlockPart::Receipts(receipts)) }) => {
                endpoints.insert(endpoint);
                block.receipts = receipts;
                if self.profile().has(Oddity::MissingReceipts) {
                    state = Receipts::ByHash;
                }
            }
            Some(Answer { endpoint, outcome: Err(fault) }) if fault.kind == FaultKind::Unsupported => {
                if self.dispatcher.endpoints.mark_lacking_block_receipts(endpoint) {
                    let name = self.dispatcher.endpoints.name(endpoint);
                    tracing::warn!("{name} has no eth_getBlockReceipts ({fault}); one call per receipt is far slower");
                }
                state = Receipts::ByHash;
            }
            // Verification proves that a block has no transactions, and then it has no receipts either.
            _ if block.transactions.is_empty() && !self.may_have_own_receipt(number) => {}
            Some(Answer { outcome: Err(Fault { kind: FaultKind::TooLarge, .. }), .. }) | None => {
                state = Receipts::ByHash;
            }
            Some(Answer { endpoint, outcome }) => {
                return rejected(Call::BlockReceipts(number), endpoint, outcome.err().unwrap_or_else(wrong_shape));
            }
        }
        (Attempt { number, endpoints, outcome: Ok(block) }, state)
    }

    async fn add_receipts_by_hash(
        &self,
        attempts: &mut [(Attempt<Block>, Receipts)],
        suspects: &BTreeSet<EndpointId>,
        allowance: &Allowance<'_>,
    ) -> Result<(), RpcError> {
        let short = attempts.iter_mut().filter(|(_, state)| *state == Receipts::ByHash);
        let short: Vec<_> = short
            .filter_map(|(attempt, _)| Some((calls_for_lacking(attempt.outcome.as_ref().ok()?), attempt)))
            .collect();
        let calls: Vec<Call<'static>> = short.iter().flat_map(|(calls, _)| calls).copied().collect();
        // A block takes hundreds of these calls, too many to repeat because one of them failed.
        let patience = Patience { outage: OUTAGE, retries: 3 };
        let route = Route::Avoiding(suspects.clone());
        let mut answers = self.dispatcher.ask::<WireReceipt>(&calls, &route, patience, allowance).await?.into_iter();
        for (calls, attempt) in short.into_iter().filter(|(calls, _)| !calls.is_empty()) {
            for (call, Answer { endpoint, outcome }) in calls.into_iter().zip(&mut answers) {
                attempt.endpoints.insert(endpoint);
                match (outcome, &mut attempt.outcome) {
                    (Ok(WireReceipt(receipt)), Ok(block)) => block.receipts.push(receipt),
                    (Err(Fault { kind: FaultKind::Missing, .. }), _) if self.profile().has(Oddity::MissingReceipts) => {
                    }
                    (Err(fault), outcome) => *outcome = Err(Rejection::Call { method: call.method(), fault }),
                    (Ok(_), Err(_)) => {}
                }
            }
            attempt.outcome.iter_mut().for_each(order_receipts);
        }
        Ok(())
    }
}

/// A hash that the block lists twice has one receipt.
fn calls_for_lacking(block: &Block) -> Vec<Call<'static>> {
    let own = block.receipts.iter().filter(|receipt| receipt.block_hash == block.hash);
    let mut seen: HashSet<_> = own.map(|receipt| receipt.transaction_hash).collect();
    block.transactions.iter().filter(|tx| seen.insert(tx.hash)).map(|tx| Call::Receipt(tx.hash)).collect()
}

fn order_receipts(block: &mut Block) {
    let positions: HashMap<_, _> = block.transactions.iter().map(|tx| tx.hash).zip(0..).collect();
    block
        .receipts
        .sort_by_cached_key(|receipt| positions.get(&receipt.transaction_hash).copied().unwrap_or(usize::MAX));
}

/// Whether `eth_getBlockReceipts` has given all that there is to have.
#[derive(PartialEq)]
pub(super) enum Receipts {
    Settled,
    ByHash,
}
