//! Proves that a block is what its header says. Only a [`Verified`] block can be turned into rows.

use std::{collections::HashSet, fmt, str::FromStr};

use alloy_primitives::{B256, U256, keccak256};

use super::{Block, Extra, Profile, Receipt, Transaction, TransactionType, consensus, signature};

/// How much was proved. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Logs that the node selected. No root covers a selection, so one that it left out goes unnoticed.
    FilteredLogs,
    Structure,
    /// Reached, never asked for: the node left out the state roots that receipts hashed before Byzantium.
    RootsExceptReceipts,
    Roots,
    Senders,
}

impl Level {
    /// What a [`Verifier`] is set to, to reach this level.
    pub fn as_goal(self) -> Self {
        if self == Self::RootsExceptReceipts { Self::Roots } else { self }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::FilteredLogs => "filtered_logs",
            Self::Structure => "structure",
            Self::RootsExceptReceipts => "roots_except_receipts",
            Self::Roots => "roots",
            Self::Senders => "senders",
        }
    }
}

impl FromStr for Level {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let levels = [Self::FilteredLogs, Self::Structure, Self::RootsExceptReceipts, Self::Roots, Self::Senders];
        levels.into_iter().find(|level| level.name().eq_ignore_ascii_case(name)).ok_or(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Number,
    /// The node has the header, but not the transactions or receipts that belong to it.
    Completeness,
    ReceiptIdentity,
    BlockHash,
    Uncles,
    TransactionHash,
    TransactionsRoot,
    ReceiptsRoot,
    LogsBloom,
    Withdrawals,
    DerivedFields,
    Sender,
    /// An answer to `eth_getLogs` is not one to the question, or contradicts a header.
    LogFilter,
    /// Traces are not those of the block's transactions.
    Traces,
}

impl Check {
    pub const ALL: [Self; 14] = [
        Self::Number,
        Self::Completeness,
        Self::ReceiptIdentity,
        Self::BlockHash,
        Self::Uncles,
        Self::TransactionHash,
        Self::TransactionsRoot,
        Self::ReceiptsRoot,
        Self::LogsBloom,
        Self::Withdrawals,
        Self::DerivedFields,
        Self::Sender,
        Self::LogFilter,
        Self::Traces,
    ];
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Number => "block number",
            Self::Completeness => "completeness",
            Self::ReceiptIdentity => "receipt identity",
            Self::BlockHash => "block hash",
            Self::Uncles => "uncles",
            Self::TransactionHash => "transaction hash",
            Self::TransactionsRoot => "transactions root",
            Self::ReceiptsRoot => "receipts root",
            Self::LogsBloom => "logs bloom",
            Self::Withdrawals => "withdrawals",
            Self::DerivedFields => "derived fields",
            Self::Sender => "sender",
            Self::LogFilter => "log filter",
            Self::Traces => "traces",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {check} check failed: {detail}")]
pub struct Failure {
    pub check: Check,
    pub detail: String,
}

macro_rules! ensure {
    ($holds:expr, $check:ident, $($detail:tt)*) => {
        if !$holds {
            return Err(Failure { check: Check::$check, detail: format!($($detail)*) });
        }
    };
}

#[derive(Clone, Debug)]
pub struct Verified {
    block: Block,
    level: Level,
}

impl Verified {
    pub fn block(&self) -> &Block {
        &self.block
    }

    pub fn level(&self) -> Level {
        self.level
    }
}

#[derive(Clone, Debug)]
pub struct Verifier {
    pub profile: Profile,
    pub level: Level,
}

impl Verifier {
    /// Checks the block that was given for `number`, and rewrites what nodes spell differently into one form, so that
    /// every honest node gives the same rows.
    pub fn verify(&self, number: u64, mut block: Block) -> Result<Verified, Failure> {
        structure(number, &block)?;
        self.settle_outcomes(&mut block);
        block.transactions.iter_mut().for_each(keep_signed_fields);

        let mut level = self.level;
        if self.level >= Level::Roots {
            header(&block)?;
            transactions(&block)?;
            withdrawals(&block)?;
            if !self.receipts(&block)? {
                level = Level::RootsExceptReceipts;
            }
        }
        if self.level >= Level::Senders {
            senders(&block)?;
        }
        self.derive_unhashed_fields(&mut block)?;
        if self.profile.is_ethereum && self.level >= Level::Roots {
            // The hashes match without them, so they are a node's own additions.
            block.extra.clear();
            block.transactions.iter_mut().for_each(|tx| tx.extra.clear());
            block.receipts.iter_mut().for_each(|receipt| receipt.extra.clear());
        }
        Ok(Verified { block, level })
    }

    /// As [`Self::verify`], for a source that names no senders. Recovering them proves them, so it is done once.
    pub fn recover_and_verify(&self, number: u64, mut block: Block) -> Result<Verified, Failure> {
        for (index, tx) in block.transactions.iter_mut().enumerate() {
            let sender = signature::recover_sender(tx);
            ensure!(sender.is_some(), Sender, "transaction {index} has no valid signature");
            tx.from = sender.unwrap_or_default();
        }
        let Verified { block, level } = self.verify(number, block)?;
        Ok(Verified { block, level: if level == Level::Roots { Level::Senders } else { level } })
    }

    fn is_before_byzantium(&self, block: &Block) -> Option<bool> {
        self.profile.byzantium.map(|first| block.header.number < first)
    }

    /// Leaves each receipt with the one of `status` and `state_root` that the chain hashed.
    fn settle_outcomes(&self, block: &mut Block) {
        let known = self.is_before_byzantium(block);
        for receipt in &mut block.receipts {
            if known.unwrap_or(receipt.status.is_none()) {
                receipt.status = None;
            } else {
                receipt.state_root = None;
            }
        }
    }

    /// Tells whether the root could be checked.
    fn receipts(&self, block: &Block) -> Result<bool, Failure> {
        let header = &block.header;
        if self.is_before_byzantium(block) == Some(true) && block.receipts.iter().any(|r| r.state_root.is_none()) {
            // The next best evidence: the header's bloom and gas total.
            let bloom = consensus::bloom(block.receipts.iter().flat_map(|receipt| &receipt.logs));
            ensure!(bloom == header.logs_bloom, LogsBloom, "the logs do not give the header's bloom");
            let gas = block.receipts.last().map_or(0, |receipt| receipt.cumulative_gas_used);
            ensure!(gas == header.gas_used, DerivedFields, "the receipts used {gas} gas, not {}", header.gas_used);
            return Ok(false);
        }
        if let Some(index) = block.receipts.iter().position(|r| r.status.is_none() && r.state_root.is_none()) {
            ensure!(false, ReceiptsRoot, "receipt {index} has no status");
        }
        let root = consensus::receipts_root(&block.transactions, &block.receipts);
        ensure!(root == header.receipts_root, ReceiptsRoot, "{}", mismatch(root, header.receipts_root));
        Ok(true)
    }

    /// No root covers these fields, but they follow from fields that are covered.
    fn derive_unhashed_fields(&self, block: &mut Block) -> Result<(), Failure> {
        let policy = match (self.level, self.profile.is_ethereum) {
            (Level::Structure, _) => Derived::FillsGaps,
            (_, true) => Derived::Overrides,
            (_, false) => Derived::MustAgree,
        };
        let mut gas_before = 0;
        for (index, (tx, receipt)) in block.transactions.iter_mut().zip(&mut block.receipts).enumerate() {
            let gas_used = receipt.cumulative_gas_used.checked_sub(gas_before);
            gas_before = receipt.cumulative_gas_used;
            let price = consensus::effective_gas_price(tx, block.header.base_fee_per_gas);
            let blob_gas = tx.blob_versioned_hashes.as_ref().map(|blobs| blobs.len() as u64 * consensus::GAS_PER_BLOB);
            policy.apply(&mut receipt.gas_used, gas_used, "gasUsed", index)?;
            policy.apply(&mut receipt.effective_gas_price, price, "effectiveGasPrice", index)?;
            policy.apply(&mut receipt.contract_address, consensus::contract_address(tx), "contractAddress", index)?;
            if blob_gas.is_some() {
                policy.apply(&mut receipt.blob_gas_used, blob_gas, "blobGasUsed", index)?;
            } else if policy != Derived::FillsGaps {
                // Some nodes quote the block's blob price on every receipt.
                (receipt.blob_gas_used, receipt.blob_gas_price) = (None, None);
            }
            if tx.kind.has_fee_caps() {
                tx.gas_price = receipt.effective_gas_price;
            }
        }
        Ok(())
    }
}

/// What a derived value does to the one a node claims.
#[derive(Clone, Copy, PartialEq)]
enum Derived {
    FillsGaps,
    MustAgree,
    Overrides,
}

impl Derived {
    fn apply<T>(self, claimed: &mut Option<T>, derived: Option<T>, field: &str, index: usize) -> Result<(), Failure>
    where
        T: PartialEq + fmt::Debug,
    {
        if claimed.is_none() || self == Self::Overrides {
            *claimed = derived;
        } else if self == Self::MustAgree {
            ensure!(*claimed == derived, DerivedFields, "{field} of receipt {index} does not follow from the block");
        }
        Ok(())
    }
}

fn structure(number: u64, block: &Block) -> Result<(), Failure> {
    let Block { header, transactions, receipts, .. } = block;
    ensure!(header.number == number, Number, "the node sent block {}", header.number);
    ensure!(
        !transactions.is_empty() || [consensus::EMPTY_ROOT, B256::ZERO].contains(&header.transactions_root),
        Completeness,
        "the header has transactions, but the node sent none"
    );
    ensure!(
        receipts.len() == transactions.len(),
        Completeness,
        "the node sent {} receipts for {} transactions",
        receipts.len(),
        transactions.len()
    );
    for (index, (tx, receipt)) in transactions.iter().zip(receipts).enumerate() {
        let Receipt { block_hash, transaction_hash, from, .. } = *receipt;
        ensure!(block_hash == block.hash, ReceiptIdentity, "receipt {index} belongs to block {block_hash}");
        ensure!(transaction_hash == tx.hash, ReceiptIdentity, "receipt {index} is that of {transaction_hash}");
        ensure!(from.is_none_or(|from| from == tx.from), ReceiptIdentity, "receipt {index} names another sender");
    }
    // A repeat would surface only when the primary key is built, long after the load.
    let mut indexes = HashSet::new();
    ensure!(block.withdrawals.iter().all(|w| indexes.insert(w.index)), Withdrawals, "a withdrawal index repeats");
    Ok(())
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

fn header(block: &Block) -> Result<(), Failure> {
    let hash = consensus::block_hash(&block.header);
    ensure!(hash == block.hash, BlockHash, "the header hashes to {hash}, not {}{}", block.hash, unknown(&block.extra));
    let has_uncles = block.header.uncles_hash != consensus::NO_UNCLES;
    ensure!(has_uncles != block.uncles.is_empty(), Uncles, "the list of uncles contradicts the header");
    Ok(())
}

fn transactions(block: &Block) -> Result<(), Failure> {
    let mut envelopes = Vec::with_capacity(block.transactions.len());
    for (index, tx) in block.transactions.iter().enumerate() {
        ensure!(tx.kind.is_ethereum(), TransactionHash, "transaction {index} has the unknown type {:#x}", tx.kind.0);
        let envelope = consensus::encode_transaction(tx);
        let hash = keccak256(&envelope);
        ensure!(
            hash == tx.hash,
            TransactionHash,
            "transaction {index} hashes to {hash}, not {}{}",
            tx.hash,
            unknown(&tx.extra)
        );
        envelopes.push(envelope);
    }
    let (root, expected) = (consensus::transactions_root(&envelopes), block.header.transactions_root);
    ensure!(root == expected, TransactionsRoot, "{}", mismatch(root, expected));
    Ok(())
}

fn withdrawals(block: &Block) -> Result<(), Failure> {
    let root = consensus::withdrawals_root(&block.withdrawals);
    let expected = block.header.withdrawals_root.unwrap_or(consensus::EMPTY_ROOT);
    ensure!(root == expected, Withdrawals, "{}", mismatch(root, expected));
    Ok(())
}

fn senders(block: &Block) -> Result<(), Failure> {
    for (index, tx) in block.transactions.iter().enumerate() {
        let signed = signature::recover_sender(tx) == Some(tx.from);
        ensure!(signed, Sender, "transaction {index} was not signed by {}", tx.from);
    }
    Ok(())
}

fn mismatch(computed: B256, expected: B256) -> String {
    format!("the data gives the root {computed}, but the header has {expected}")
}

fn unknown(extra: &Extra) -> String {
    let names: Vec<_> =
        extra.iter().take(8).map(|field| format!("{:.40}", field.name.escape_debug().to_string())).collect();
    if names.is_empty() { String::new() } else { format!("; it has unknown fields ({})", names.join(", ")) }
}
