//! Recomputes a block's hashes, each on its own. Which of them must match is for the caller to say.

use alloy_primitives::B256;

use super::{
    Block, Check, Extra, Failure, Family, Oddity, Profile, Receipt, Transaction, consensus, failure::ensure, family,
    keccak::keccak256_each, signature,
};

/// Header fields that nodes compute from others, and so that cannot be why a hash differs.
const UNHASHED: [&str; 4] = ["l1BlockNumber", "sendCount", "sendRoot", "milliTimestamp"];

impl Profile {
    pub fn check_block_hash(&self, block: &Block) -> Result<(), Failure> {
        let (hash, has_seals) = (consensus::block_hash(&block.header), self.has(Oddity::AuraSeals));
        if hash == block.hash || has_seals && family::aura_hash(block) == Some(block.hash) {
            return Ok(());
        }
        let is_known =
            |name: &str| UNHASHED.contains(&name) || has_seals && family::AURA_FIELDS.as_flattened().contains(&name);
        let unknown = unknown_fields(&block.extra, is_known);
        let check = if unknown.is_empty() { Check::BlockHash } else { Check::KnownFormat };
        Err(Failure { check, detail: format!("the header hashes to {hash}, not {}{unknown}", block.hash) })
    }

    /// By the profile, or else by the deposit with which each of its blocks begins.
    pub(super) fn is_op_stack(&self, block: &Block) -> bool {
        let family = block.transactions.first().and_then(|tx| Family::of(tx, self.families));
        self.families == [Family::Optimism] || family == Some(Family::Optimism)
    }

    /// A genesis is often made by other code than the blocks after it, so a probe of those says nothing of it.
    pub(super) fn is_beyond_probing(&self, block: &Block) -> bool {
        self.is_probed() && block.header.number == 0
    }

    /// How many of the block's transactions the roots cover.
    pub(super) fn covered(&self, block: &Block) -> usize {
        let is_state_sync = |tx: &Transaction| tx.kind.is_ethereum() && tx.hash == family::state_sync_hash(block);
        let has_state_sync = self.has(Oddity::StateSync) && block.transactions.last().is_some_and(is_state_sync);
        block.transactions.len() - usize::from(has_state_sync)
    }
}

/// Of a block whose structure is settled.
pub(super) struct Hashes<'a> {
    profile: &'a Profile,
    block: &'a Block,
    pub(super) transactions: &'a [Transaction],
    receipts: &'a [Receipt],
    /// Empty for a transaction of an unknown type.
    envelopes: Vec<Vec<u8>>,
}

impl<'a> Hashes<'a> {
    pub(super) fn of(profile: &'a Profile, block: &'a Block) -> Self {
        let count = profile.covered(block);
        let (transactions, receipts) = (&block.transactions[..count], &block.receipts[..count]);
        let envelope = |tx: &Transaction| match tx.kind.is_ethereum() {
            true => consensus::encode_transaction(tx),
            false => Family::of(tx, profile.families).map(|family| family.encode(tx)).unwrap_or_default(),
        };
        Self { profile, block, transactions, receipts, envelopes: transactions.iter().map(envelope).collect() }
    }

    pub(super) fn header(&self) -> Result<(), Failure> {
        self.profile.check_block_hash(self.block)?;
        let has_uncles = self.block.header.uncles_hash != consensus::NO_UNCLES;
        ensure!(has_uncles != self.block.uncles.is_empty(), Uncles, "the list of uncles contradicts the header");
        Ok(())
    }

    pub(super) fn known_types(&self) -> Result<(), Failure> {
        let Some(index) = self.envelopes.iter().position(Vec::is_empty) else { return Ok(()) };
        let detail = format!("transaction {index} has the unknown type {:#x}", self.transactions[index].kind.0);
        Err(Failure { check: Check::KnownFormat, detail })
    }

    /// The transactions whose type is known, with their positions and envelopes.
    pub(super) fn known(&self) -> impl Iterator<Item = (usize, (&Transaction, &Vec<u8>))> {
        self.transactions.iter().zip(&self.envelopes).enumerate().filter(|(_, (_, envelope))| !envelope.is_empty())
    }

    pub(super) fn transaction_hashes(&self) -> Result<(), Failure> {
        let hashes = keccak256_each(&self.envelopes);
        for (index, (tx, _)) in self.known() {
            let hash = hashes[index];
            if hash != tx.hash {
                // Elsewhere transactions have fields of their own as a matter of course.
                let unknown = unknown_fields(&tx.extra, |_| !self.profile.is_ethereum);
                let check = if unknown.is_empty() { Check::TransactionHash } else { Check::KnownFormat };
                return Err(Failure {
                    check,
                    detail: format!("transaction {index} hashes to {hash}, not {}{unknown}", tx.hash),
                });
            }
        }
        Ok(())
    }

    pub(super) fn transactions_root(&self) -> Result<(), Failure> {
        let root = consensus::transactions_root(&self.envelopes);
        compare(Check::TransactionsRoot, root, self.block.header.transactions_root)
    }

    pub(super) fn withdrawals_root(&self) -> Result<(), Failure> {
        // The OP Stack has no withdrawals, and since Isthmus keeps a storage root in that field. Its genesis has no
        // deposit to be known by.
        let Self { profile, block, .. } = self;
        let has_none = profile.is_op_stack(block) || profile.is_beyond_probing(block) && block.withdrawals.is_empty();
        let expected = block.header.withdrawals_root.filter(|_| !has_none).unwrap_or(consensus::EMPTY_ROOT);
        compare(Check::Withdrawals, consensus::withdrawals_root(&self.block.withdrawals), expected)
    }

    pub(super) fn receipts_root(&self) -> Result<(), Failure> {
        if let Some(index) = self.receipts.iter().position(|r| r.status.is_none() && r.state_root.is_none()) {
            ensure!(false, ReceiptsRoot, "receipt {index} has no status");
        }
        let root = consensus::receipts_root(self.transactions, self.receipts);
        compare(Check::ReceiptsRoot, root, self.block.header.receipts_root)
    }

    /// The node left out what the receipts hashed before Byzantium.
    pub(super) fn lacks_state_roots(&self) -> bool {
        self.profile.byzantium.is_some_and(|first| self.block.header.number < first)
            && self.receipts.iter().any(|receipt| receipt.state_root.is_none())
    }

    /// The next best evidence to the receipts root.
    pub(super) fn bloom_and_gas(&self) -> Result<(), Failure> {
        let header = &self.block.header;
        let bloom = consensus::bloom(self.receipts.iter().flat_map(|receipt| &receipt.logs));
        ensure!(bloom == header.logs_bloom, LogsBloom, "the logs do not give the header's bloom");
        let gas = self.receipts.last().map_or(0, |receipt| receipt.cumulative_gas_used);
        ensure!(gas == header.gas_used, DerivedFields, "the receipts used {gas} gas, not {}", header.gas_used);
        Ok(())
    }

    /// Tells whether every sender could be proved. A chain's own legacy transactions have no signature to do it with.
    pub(super) fn senders(&self) -> Result<bool, Failure> {
        let mut are_proved = true;
        for (index, (tx, _)) in self.known() {
            let is_unsigned = !self.profile.is_ethereum && tx.signature.is_none_or(|signature| signature.r.is_zero());
            let holds = match tx.kind.is_ethereum() {
                true => is_unsigned || signature::recover_sender(tx) == Some(tx.from),
                false => Family::proves_sender(tx),
            };
            ensure!(holds, Sender, "transaction {index} was not signed by {}", tx.from);
            are_proved &= !(is_unsigned && tx.kind.is_ethereum());
        }
        Ok(are_proved)
    }
}

fn compare(check: Check, computed: B256, expected: B256) -> Result<(), Failure> {
    if computed == expected {
        return Ok(());
    }
    Err(Failure { check, detail: format!("the data gives the root {computed}, but the header has {expected}") })
}

fn unknown_fields(extra: &Extra, is_known: impl Fn(&str) -> bool) -> String {
    let unknown = extra.iter().filter(|field| !is_known(&field.name)).take(8);
    let names: Vec<_> = unknown.map(|field| format!("{:.40}", field.name.escape_debug().to_string())).collect();
    if names.is_empty() { String::new() } else { format!("; it has unknown fields ({})", names.join(", ")) }
}
