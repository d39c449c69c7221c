//! A block with its receipts, the same whichever source it came from.

use alloy_primitives::{Address, B64, B256, Bloom, U256};
use arrayvec::ArrayVec;

use super::{Extra, L1Fee};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub hash: B256,
    pub header: Header,
    pub size: Option<u64>,
    pub total_difficulty: Option<U256>,
    pub uncles: Vec<B256>,
    pub transactions: Vec<Transaction>,
    /// One for each transaction. On a few chains one more follows, with the logs that no transaction emitted.
    pub receipts: Vec<Receipt>,
    pub withdrawals: Vec<Withdrawal>,
    pub extra: Extra,
    /// The chain has no block at this height. This one stands in, with the last hash before it as both its own and its
    /// parent's, so that parent links run through it.
    pub is_skipped: bool,
}

impl Block {
    pub fn skipped(Head { number, hash, parent_hash }: Head) -> Self {
        Self { hash, header: Header { number, parent_hash, ..Header::default() }, is_skipped: true, ..Self::default() }
    }

    pub fn head(&self) -> Head {
        Head { number: self.header.number, hash: self.hash, parent_hash: self.header.parent_hash }
    }
}

/// Where a block stands in its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub number: u64,
    pub hash: B256,
    pub parent_hash: B256,
}

/// The hashed fields, in the order in which they are hashed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub parent_hash: B256,
    pub uncles_hash: B256,
    pub miner: Address,
    pub state_root: B256,
    pub transactions_root: B256,
    pub receipts_root: B256,
    pub logs_bloom: Bloom,
    pub difficulty: U256,
    pub number: u64,
    pub gas_limit: u64,
    pub gas_used: u64,
    pub timestamp: u64,
    pub extra_data: Vec<u8>,
    pub mix_hash: Option<B256>,
    pub nonce: Option<B64>,
    pub base_fee_per_gas: Option<U256>,
    pub withdrawals_root: Option<B256>,
    pub blob_gas_used: Option<u64>,
    pub excess_blob_gas: Option<u64>,
    pub parent_beacon_block_root: Option<B256>,
    pub requests_hash: Option<B256>,
    pub block_access_list_hash: Option<B256>,
    pub slot_number: Option<u64>,
}

/// An EIP-2718 type byte. Not an enum, because other chains add their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionType(pub u8);

impl TransactionType {
    pub const LEGACY: Self = Self(0);
    pub const ACCESS_LIST: Self = Self(1);
    pub const DYNAMIC_FEE: Self = Self(2);
    pub const BLOB: Self = Self(3);
    pub const SET_CODE: Self = Self(4);

    pub fn is_ethereum(self) -> bool {
        self <= Self::SET_CODE
    }

    pub fn has_fee_caps(self) -> bool {
        (Self::DYNAMIC_FEE..=Self::SET_CODE).contains(&self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    pub hash: B256,
    pub kind: TransactionType,
    pub chain_id: Option<U256>,
    pub from: Address,
    pub to: Option<Address>,
    pub nonce: U256,
    pub value: U256,
    pub input: Vec<u8>,
    pub gas_limit: u64,
    pub gas_price: Option<U256>,
    pub max_fee_per_gas: Option<U256>,
    pub max_priority_fee_per_gas: Option<U256>,
    pub max_fee_per_blob_gas: Option<U256>,
    pub access_list: Option<Vec<Access>>,
    pub blob_versioned_hashes: Option<Vec<B256>>,
    pub authorization_list: Option<Vec<Authorization>>,
    pub signature: Option<Signature>,
    pub extra: Extra,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// As hashed: 27, 28 or the EIP-155 form in a legacy transaction, the parity in a typed one.
    pub v: U256,
    pub r: U256,
    pub s: U256,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub address: Address,
    pub storage_keys: Vec<B256>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Authorization {
    pub chain_id: U256,
    pub address: Address,
    pub nonce: u64,
    pub signature: Signature,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub transaction_hash: B256,
    pub block_hash: B256,
    pub from: Option<Address>,
    pub status: Option<bool>,
    /// Stands in for `status` before Byzantium.
    pub state_root: Option<B256>,
    pub cumulative_gas_used: u64,
    pub gas_used: Option<u64>,
    pub effective_gas_price: Option<U256>,
    pub blob_gas_used: Option<u64>,
    pub blob_gas_price: Option<U256>,
    pub contract_address: Option<Address>,
    pub logs_bloom: Option<Bloom>,
    pub logs: Vec<Log>,
    pub l1_fee: Option<Box<L1Fee>>,
    pub extra: Extra,
    /// The chain has no receipt for the transaction, and this one only keeps its place.
    pub is_absent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log {
    pub address: Address,
    pub topics: ArrayVec<B256, 4>,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Withdrawal {
    pub index: u64,
    pub validator_index: u64,
    pub address: Address,
    /// In gwei.
    pub amount: u64,
}
