//! What can be checked without a hash: that the parts of a block belong together.

use std::collections::HashSet;

use alloy_primitives::{B256, U256};

use super::{
    Block, Failure, Header, Oddity, Profile, Receipt, Rule, Rules, Transaction, TransactionType, consensus,
    failure::ensure, family,
};

/// Checks the block, and rewrites what nodes spell differently into one form, so that every honest node gives the same
/// rows.
pub(super) fn settle(profile: &Profile, rules: Rules, number: u64, block: &mut Block) -> Result<(), Failure> {
    ensure!(block.header.number == number, Number, "the node sent block {}", block.header.number);
    ensure!(!lacks_body(profile, rules, block), Completeness, "the header has transactions, but the node sent none");
    if profile.has(Oddity::MissingReceipts) {
        stand_in_for_missing_receipts(block);
    }
    receipts_match(profile, block)?;
    absence_is_normal(block)?;
    // A repeat would surface only when the primary key is built, long after the load.
    let mut indexes = HashSet::new();
    ensure!(block.withdrawals.iter().all(|w| indexes.insert(w.index)), Withdrawals, "a withdrawal index repeats");

    settle_outcomes(profile, block);
    if rules.has(Rule::TransactionHashes) {
        block.transactions.iter_mut().for_each(keep_signed_fields);
    }
    Ok(())
}

/// Where the root is not Ethereum's, the gas still tells a pruned body from an empty one.
fn lacks_body(profile: &Profile, rules: Rules, block: &Block) -> bool {
    let Header { transactions_root: root, gas_used, .. } = block.header;
    let by_root = rules.has(Rule::TransactionsRoot) && root != B256::ZERO;
    let by_gas = gas_used > 0 && !profile.has(Oddity::GasWithoutTransactions);
    let may_have_some = root != consensus::EMPTY_ROOT && !profile.is_beyond_probing(block);
    block.transactions.is_empty() && may_have_some && (by_root || by_gas)
}

impl Block {
    /// The hash under which nodes know its state sync, unless that is among its transactions.
    pub fn unlisted_state_sync(&self) -> Option<B256> {
        Some(family::state_sync_hash(self)).filter(|&hash| self.transactions.last().is_none_or(|tx| tx.hash != hash))
    }

    /// The oddity of which a receipt with this transaction hash is a case, if any.
    pub fn oddity_of_receipt(&self, transaction_hash: B256) -> Option<Oddity> {
        match transaction_hash {
            B256::ZERO => Some(Oddity::LogsWithoutTransaction),
            hash if hash == self.hash => Some(Oddity::BlockReceipt),
            hash => (hash == family::state_sync_hash(self)).then_some(Oddity::StateSync),
        }
    }
}

fn receipts_match(profile: &Profile, block: &Block) -> Result<(), Failure> {
    let Block { transactions, receipts, .. } = block;
    let is_normal = |last: &Receipt| block.oddity_of_receipt(last.transaction_hash).is_some_and(|odd| profile.has(odd));
    let has_one_more = receipts.len() == transactions.len() + 1 && receipts.last().is_some_and(is_normal);
    ensure!(
        receipts.len() == transactions.len() || has_one_more,
        Completeness,
        "the node sent {} receipts for {} transactions",
        receipts.len(),
        transactions.len()
    );
    for (index, receipt) in receipts.iter().enumerate() {
        let Receipt { block_hash, transaction_hash, from, is_absent, .. } = *receipt;
        ensure!(block_hash == block.hash, ReceiptIdentity, "receipt {index} belongs to block {block_hash}");
        let Some(tx) = transactions.get(index) else { break };
        ensure!(transaction_hash == tx.hash, ReceiptIdentity, "receipt {index} is that of {transaction_hash}");
        ensure!(from.is_none_or(|from| from == tx.from), ReceiptIdentity, "receipt {index} names another sender");
        ensure!(!is_absent || profile.has(Oddity::MissingReceipts), ReceiptIdentity, "receipt {index} is absent");
    }
    Ok(())
}

/// Receipts that match no transaction are left at the end, where they fail the count.
fn stand_in_for_missing_receipts(block: &mut Block) {
    // A transaction that did not fit may be in a later block too, and the node then gives that one's receipt.
    block.receipts.retain(|receipt| receipt.block_hash == block.hash);
    let mut given = std::mem::take(&mut block.receipts).into_iter().peekable();
    for tx in &block.transactions {
        let absent =
            || Receipt { transaction_hash: tx.hash, block_hash: block.hash, is_absent: true, ..Receipt::default() };
        block.receipts.push(given.next_if(|receipt| receipt.transaction_hash == tx.hash).unwrap_or_else(absent));
    }
    block.receipts.extend(given);
}

/// No root tells a receipt that never was from one that the node has lost, so the header must bear out that the
/// transaction did nothing.
fn absence_is_normal(block: &Block) -> Result<(), Failure> {
    let Block { header, transactions, receipts, .. } = block;
    let mut absent = transactions.iter().zip(receipts).filter(|(_, receipt)| receipt.is_absent);
    let Some((Transaction { hash, gas_limit, .. }, _)) = absent.next() else { return Ok(()) };
    let more = absent.count();
    ensure!(more == 0, Completeness, "the node has no receipts for {hash} and {more} more");
    // Such a transaction is charged all its gas.
    let gas = receipts.iter().filter_map(|receipt| receipt.gas_used).fold(*gas_limit, u64::saturating_add);
    let has_overrun = header.gas_used > header.gas_limit && gas <= header.gas_used;
    ensure!(has_overrun, Completeness, "the node has no receipt for {hash}, which did not overrun the block's gas");
    let bloom = consensus::bloom(receipts.iter().flat_map(|receipt| &receipt.logs));
    ensure!(
        bloom.contains(&header.logs_bloom),
        Completeness,
        "the node has no receipt for {hash}, and the header's bloom shows that logs are missing"
    );
    Ok(())
}

/// Leaves each receipt with the one of `status` and `state_root` that the chain hashed.
fn settle_outcomes(profile: &Profile, block: &mut Block) {
    let is_before_byzantium = profile.byzantium.map(|first| block.header.number < first);
    for receipt in &mut block.receipts {
        if is_before_byzantium.unwrap_or(receipt.status.is_none()) {
            receipt.status = None;
        } else {
            receipt.state_root = None;
        }
    }
}

/// Drops the fields that a node added to a transaction type that does not have them, since no hash covers those.
fn keep_signed_fields(tx: &mut Transaction) {
    if !tx.kind.is_ethereum() {
        return;
    }
    if tx.kind == TransactionType::LEGACY {
        tx.chain_id = tx.signature.and_then(|signature| signature.eip155_chain_id());
        tx.access_list = None;
    } else {
        tx.access_list.get_or_insert_default();
        if let Some(signature) = &mut tx.signature {
            signature.v = U256::from(signature.parity());
        }
    }
    if !tx.kind.has_fee_caps() {
        (tx.max_fee_per_gas, tx.max_priority_fee_per_gas) = (None, None);
    }
    if tx.kind != TransactionType::BLOB {
        (tx.max_fee_per_blob_gas, tx.blob_versioned_hashes) = (None, None);
    }
    if tx.kind != TransactionType::SET_CODE {
        tx.authorization_list = None;
    }
}
