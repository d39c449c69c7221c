//! Blocks whose hashes, roots, blooms and signatures are all valid. The same arguments always give the same chain.

use std::sync::Arc;

use alloy_primitives::{B64, B256, Bloom, U256, keccak256};
use fastrand::Rng;
use rayon::prelude::*;

use super::transactions::{self, account};
use crate::chain::{Block, Header, Log, Withdrawal, consensus};

const GENESIS_TIME: u64 = 1_750_000_000;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct SyntheticChain {
    pub(super) blocks: Vec<Arc<Block>>,
}

impl SyntheticChain {
    /// Blocks `0..length`, with about `transactions` in each but the first.
    pub fn generate(length: u64, transactions: usize) -> Self {
        Self::default().extended(length, transactions, 0)
    }

    /// Only the blocks below `length`.
    pub fn truncated(&self, length: u64) -> Self {
        Self { blocks: self.blocks[..length as usize].to_vec() }
    }

    /// Grown to `length` blocks. Each `branch` gives other blocks, so truncating and extending makes a fork.
    pub fn extended(&self, length: u64, transactions: usize, branch: u64) -> Self {
        let drafts: Vec<Block> =
            (self.length()..length).into_par_iter().map(|n| draft(n, transactions, branch)).collect();
        let mut blocks = self.blocks.clone();
        for mut block in drafts {
            link(&mut block, blocks.last());
            blocks.push(Arc::new(block));
        }
        Self { blocks }
    }

    /// Grown by a block for each list of logs, which its first transaction emits.
    pub fn emitting(&self, logs_by_block: impl IntoIterator<Item = Vec<Log>>, branch: u64) -> Self {
        self.grown_by(logs_by_block, branch, |block, logs| {
            let bloom = consensus::bloom(&logs);
            (block.receipts[0].logs, block.receipts[0].logs_bloom) = (logs, Some(bloom));
            block.header.logs_bloom = bloom;
            block.header.receipts_root = consensus::receipts_root(&block.transactions, &block.receipts);
        })
    }

    /// Grown by a block for each input, which its only transaction carries.
    pub fn carrying(&self, inputs: impl IntoIterator<Item = Vec<u8>>) -> Self {
        self.grown_by(inputs, 0, |block, input| {
            let (tx, receipt) = (&mut block.transactions[0], &mut block.receipts[0]);
            transactions::replace_input(tx, receipt, input);
            block.header.transactions_root = consensus::transactions_root(&[consensus::encode_transaction(tx)]);
        })
    }

    /// A block of one transaction for each item, which `fill` puts into it.
    fn grown_by<T>(&self, items: impl IntoIterator<Item = T>, branch: u64, fill: impl Fn(&mut Block, T)) -> Self {
        let mut blocks = self.blocks.clone();
        for item in items {
            let mut block = draft(blocks.len() as u64, 1, branch);
            fill(&mut block, item);
            link(&mut block, blocks.last());
            blocks.push(Arc::new(block));
        }
        Self { blocks }
    }

    pub fn length(&self) -> u64 {
        self.blocks.len() as u64
    }

    pub fn block(&self, number: u64) -> Option<&Arc<Block>> {
        self.blocks.get(usize::try_from(number).ok()?)
    }

    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = &Block> {
        self.blocks.iter().map(AsRef::as_ref)
    }
}

/// Gives a draft its parent, and with that its hash.
pub(super) fn link(block: &mut Block, parent: Option<&Arc<Block>>) {
    block.header.parent_hash = parent.map_or(B256::ZERO, |parent| parent.hash);
    block.hash = consensus::block_hash(&block.header);
    block.receipts.iter_mut().for_each(|receipt| receipt.block_hash = block.hash);
}

pub(super) fn draft(number: u64, mean_transactions: usize, branch: u64) -> Block {
    let seed = keccak256([number.to_be_bytes(), branch.to_be_bytes()].as_flattened());
    let rng = &mut Rng::with_seed(U256::from_be_bytes(seed.0).wrapping_to());
    let base_fee = U256::from(rng.u64(2_000_000_000..40_000_000_000));
    let count = if number == 0 { 0 } else { rng.usize(mean_transactions.div_ceil(2)..=mean_transactions * 3 / 2) };

    let mut gas_used = 0;
    let (transactions, receipts): (Vec<_>, Vec<_>) = (0..count)
        .map(|index| {
            let (transaction, mut receipt) = transactions::generate(rng, (number << 16) + index as u64, base_fee);
            gas_used += receipt.cumulative_gas_used;
            receipt.cumulative_gas_used = gas_used;
            (transaction, receipt)
        })
        .unzip();
    let withdrawal = |position| Withdrawal {
        index: 16 * number + position,
        validator_index: rng.u64(..1_500_000),
        address: account(rng).address,
        amount: rng.u64(10_000_000..70_000_000),
    };
    let withdrawals: Vec<_> = (0..count.min(16) as u64).map(withdrawal).collect();

    let envelopes: Vec<_> = transactions.iter().map(consensus::encode_transaction).collect();
    let header = Header {
        uncles_hash: consensus::NO_UNCLES,
        miner: account(rng).address,
        state_root: keccak256(seed),
        transactions_root: consensus::transactions_root(&envelopes),
        receipts_root: consensus::receipts_root(&transactions, &receipts),
        logs_bloom: receipts.iter().filter_map(|receipt| receipt.logs_bloom).fold(Bloom::ZERO, |all, one| all | one),
        number,
        gas_limit: gas_used.max(45_000_000),
        gas_used,
        timestamp: GENESIS_TIME + 12 * number,
        extra_data: b"blockhaul".to_vec(),
        mix_hash: Some(seed),
        nonce: Some(B64::ZERO),
        base_fee_per_gas: Some(base_fee),
        withdrawals_root: Some(consensus::withdrawals_root(&withdrawals)),
        blob_gas_used: Some(receipts.iter().filter_map(|receipt| receipt.blob_gas_used).sum()),
        excess_blob_gas: Some(0),
        parent_beacon_block_root: Some(seed),
        requests_hash: Some(B256::ZERO),
        ..Header::default()
    };
    let size = 600 + envelopes.iter().map(Vec::len).sum::<usize>() + 32 * withdrawals.len();
    Block { header, size: Some(size as u64), transactions, receipts, withdrawals, ..Block::default() }
}
