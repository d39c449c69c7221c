//! Holds traces to their block. No root covers them, so the transactions are all that there is to hold them to.

use alloy_primitives::B256;

use super::{Frame, FrameKind, Trace, uniform::make_uniform};
use crate::chain::{Block, Check, Failure, Receipt, Transaction};

/// The calls of a block's transactions. Only these can be turned into rows.
#[derive(Debug)]
pub struct Traced {
    number: u64,
    timestamp: u64,
    /// Each transaction's hash and frames, in the block's order.
    transactions: Vec<(B256, Vec<Frame>)>,
}

/// A frame, and where it stands in the chain.
pub struct Call<'a> {
    pub block_number: u64,
    pub timestamp: u64,
    /// Within the block.
    pub index: usize,
    pub transaction_index: usize,
    pub transaction_hash: &'a B256,
    /// Which of its caller's calls it is, after which of its own caller's that is, and so on.
    pub path: &'a [usize],
    /// It or a call above it failed, so it had no effect.
    pub is_reverted: bool,
    pub frame: &'a Frame,
}

impl Block {
    /// Genesis is not executed, and nodes refuse to trace it.
    pub fn has_calls(&self) -> bool {
        self.header.number > 0 && !self.transactions.is_empty()
    }
}

impl Traced {
    pub fn check(block: &Block, traces: Vec<Trace>) -> Result<Self, Failure> {
        let failure = |detail| Failure { check: Check::Traces, detail };
        if let Some(other) = traces.iter().filter_map(|trace| trace.block_hash).find(|hash| *hash != block.hash) {
            return Err(failure(format!("they are of block {other}, not {}", block.hash)));
        }
        let (given, count) = (traces.len(), block.transactions.len());
        let miscount = || failure(format!("there are {given} for {count} transactions"));
        let (mut traces, mut transactions) = (traces.into_iter().peekable(), Vec::with_capacity(count));
        for (index, (tx, receipt)) in block.transactions.iter().zip(&block.receipts).enumerate() {
            let (is_optional, is_short) = (may_be_untraced(tx, receipt), traces.len() < count - index);
            let is_own = |trace: &Trace| trace.transaction_hash.map_or(!is_short, |hash| hash == tx.hash);
            let trace = match traces.next_if(|trace| !is_optional || is_own(trace)) {
                None if !is_optional => return Err(miscount()),
                trace => trace.unwrap_or_default(),
            };
            if let Some(part) = difference(&trace, tx, receipt) {
                return Err(failure(format!("the trace of transaction {index} differs from it in its {part}")));
            }
            transactions.push((tx.hash, make_uniform(trace.frames, tx, receipt)));
        }
        if traces.next().is_some() {
            return Err(miscount());
        }
        Ok(Self { number: block.header.number, timestamp: block.header.timestamp, transactions })
    }

    /// In the order in which they began.
    pub fn try_for_each<E>(&self, mut visit: impl FnMut(&Call<'_>) -> Result<(), E>) -> Result<(), E> {
        let (block_number, timestamp, mut index) = (self.number, self.timestamp, 0);
        for (transaction_index, (transaction_hash, frames)) in self.transactions.iter().enumerate() {
            let (mut path, mut failed_at) = (Vec::<usize>::new(), None::<usize>);
            for frame in frames {
                let position = frame.depth.checked_sub(1).map(|level| path.get(level).map_or(0, |elder| elder + 1));
                path.truncate(frame.depth.saturating_sub(1));
                path.extend(position);
                failed_at =
                    failed_at.filter(|&depth| depth < frame.depth).or(frame.error.as_ref().map(|_| frame.depth));
                let (path, is_reverted) = (path.as_slice(), failed_at.is_some());
                visit(&Call {
                    block_number,
                    timestamp,
                    index,
                    transaction_index,
                    transaction_hash,
                    path,
                    is_reverted,
                    frame,
                })?;
                index += 1;
            }
        }
        Ok(())
    }

    /// What the calls' paths take as rows, where each level is a number after its length.
    pub fn path_bytes(&self) -> usize {
        self.transactions.iter().flat_map(|(_, frames)| frames).map(|frame| 8 * frame.depth).sum()
    }

    pub fn number(&self) -> u64 {
        self.number
    }
}

/// The chain itself made it, and may have applied it outside the EVM. On Ethereum there is no such transaction.
fn may_be_untraced(tx: &Transaction, receipt: &Receipt) -> bool {
    tx.from.is_zero() || !tx.kind.is_ethereum() && receipt.gas_used == Some(0)
}

fn difference(trace: &Trace, tx: &Transaction, receipt: &Receipt) -> Option<&'static str> {
    if trace.transaction_hash.is_some_and(|hash| hash != tx.hash) {
        return Some("hash");
    }
    let Some(root) = trace.frames.first() else { return (!may_be_untraced(tx, receipt)).then_some("lack of any call") };
    // A deposit or a retry need not be executed as the call that its fields describe.
    if tx.from.is_zero() || !tx.kind.is_ethereum() {
        return None;
    }
    let is_to_same = match tx.to {
        Some(to) => root.to == Some(to),
        None => {
            let created = receipt.contract_address.filter(|_| root.error.is_none());
            root.kind == FrameKind::Create && created.is_none_or(|created| root.to == Some(created))
        }
    };
    let parts = [
        ("sender", root.from == tx.from),
        ("recipient", is_to_same),
        ("value", root.value == tx.value),
        ("input", root.input == tx.input),
        ("status", receipt.status.is_none_or(|succeeded| succeeded == root.error.is_none())),
    ];
    parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part)
}

#[cfg(test)]
mod tests {
    use alloy_primitives::Address;

    use super::*;
    use crate::chain::TransactionType;

    const USER: Address = Address::repeat_byte(7);

    /// Of transactions with these types, senders and gas.
    fn block(transactions: &[(u8, Address, u64)]) -> Block {
        let pair = |(&(kind, from, gas), index): (&(u8, Address, u64), u8)| {
            let (hash, kind) = (B256::repeat_byte(index), TransactionType(kind));
            let tx = Transaction { hash, kind, from, to: Some(USER), ..Transaction::default() };
            (tx, Receipt { gas_used: Some(gas), status: Some(true), ..Receipt::default() })
        };
        let (transactions, receipts) = transactions.iter().zip(0..).map(pair).unzip();
        Block { transactions, receipts, ..Block::default() }
    }

    fn trace(index: Option<u8>, from: Address) -> Trace {
        let frames = vec![Frame { from, to: Some(USER), ..Frame::default() }];
        Trace { transaction_hash: index.map(B256::repeat_byte), block_hash: None, frames }
    }

    fn traced(block: &Block, traces: Vec<Trace>) -> Option<Vec<usize>> {
        let mut indexes = Vec::new();
        let note = |call: &Call<'_>| {
            indexes.push(call.transaction_index);
            Ok::<_, ()>(())
        };
        Traced::check(block, traces).ok()?.try_for_each(note).unwrap();
        Some(indexes)
    }

    #[test]
    fn only_a_system_transaction_may_lack_a_trace_or_differ_from_it() {
        let state_sync = block(&[(2, USER, 21_000), (0, Address::ZERO, 0)]);
        assert_eq!(traced(&state_sync, vec![trace(None, USER)]), Some(vec![0]));
        assert_eq!(traced(&state_sync, vec![trace(None, USER), trace(None, USER)]), Some(vec![0, 1]));
        assert_eq!(traced(&state_sync, Vec::new()), None);

        let internal = block(&[(0x6a, USER, 0), (2, USER, 21_000)]);
        assert_eq!(traced(&internal, vec![trace(Some(1), USER)]), Some(vec![1]));
        assert_eq!(traced(&internal, vec![trace(Some(0), USER)]), None);

        let deposit = block(&[(0x7e, USER, 50_000)]);
        assert_eq!(traced(&deposit, vec![trace(Some(0), Address::ZERO)]), Some(vec![0]));
        assert_eq!(traced(&deposit, vec![trace(Some(1), USER)]), None);
        assert_eq!(traced(&deposit, Vec::new()), None);
        assert_eq!(traced(&block(&[(2, USER, 21_000)]), vec![trace(Some(0), Address::ZERO)]), None);
    }
}
