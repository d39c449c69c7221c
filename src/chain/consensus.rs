//! The RLP encodings that Ethereum hashes.

use alloy_primitives::{Address, B256, Bloom, BloomInput, U256, keccak256};
use alloy_rlp::{BufMut, EMPTY_STRING_CODE, Encodable};
use alloy_trie::root::ordered_trie_root_with_encoder;

use super::{
    Header, Log, Receipt, Signature, Transaction, TransactionType, Withdrawal, family, keccak::keccak256_each,
    trie::root_of_list,
};

/// The hash of an empty list of uncles.
pub const NO_UNCLES: B256 = alloy_primitives::b256!("1dcc4de8dec75d7aab85b567b6ccd41ad312451b948a7413f0a142fd40d49347");
pub const EMPTY_ROOT: B256 = alloy_trie::EMPTY_ROOT_HASH;
pub const GAS_PER_BLOB: u64 = 1 << 17;

/// Writes the items first and then moves them behind their list header, so that no length is computed twice.
pub(super) fn list(out: &mut Vec<u8>, items: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    items(out);
    let payload_length = out.len() - start;
    let mut prefix = [0; 9];
    let header = alloy_rlp::Header { list: true, payload_length };
    header.encode(&mut prefix.as_mut_slice());
    let prefix = &prefix[..header.length()];
    out.extend_from_slice(prefix);
    out.copy_within(start..start + payload_length, start + prefix.len());
    out[start..start + prefix.len()].copy_from_slice(prefix);
}

fn list_of<T>(out: &mut Vec<u8>, items: &[T], encode: impl Fn(&T, &mut Vec<u8>)) {
    list(out, |out| items.iter().for_each(|item| encode(item, out)));
}

/// Appends each field. One in square brackets is optional, and leaves no trace when absent.
macro_rules! put {
    ($out:expr; $($field:expr),* $(; $([$optional:expr]),*)?) => {{
        $($field.encode($out);)*
        $($(if let Some(field) = $optional { field.encode($out); })*)?
    }};
}
pub(super) use put;

/// Empty for a creation.
pub(super) struct Recipient(pub(super) Option<Address>);

impl Encodable for Recipient {
    #[inline]
    fn encode(&self, out: &mut dyn BufMut) {
        match self.0 {
            Some(address) => address.encode(out),
            None => out.put_u8(EMPTY_STRING_CODE),
        }
    }
}

pub fn block_hash(header: &Header) -> B256 {
    sealed_hash(header, |out| put!(out; ; [header.mix_hash], [header.nonce]))
}

pub(super) fn sealed_hash(h: &Header, seal: impl FnOnce(&mut Vec<u8>)) -> B256 {
    let mut out = Vec::with_capacity(768);
    list(&mut out, |out| {
        put!(out;
            h.parent_hash, h.uncles_hash, h.miner, h.state_root, h.transactions_root, h.receipts_root, h.logs_bloom,
            h.difficulty, h.number, h.gas_limit, h.gas_used, h.timestamp, h.extra_data[..]
        );
        seal(out);
        put!(out; ;
            [h.base_fee_per_gas], [h.withdrawals_root], [h.blob_gas_used],
            [h.excess_blob_gas], [h.parent_beacon_block_root], [h.requests_hash], [h.block_access_list_hash],
            [h.slot_number]
        );
    });
    keccak256(out)
}

/// The EIP-2718 envelope, whose hash names the transaction. Meaningful for Ethereum's types only.
pub fn encode_transaction(tx: &Transaction) -> Vec<u8> {
    let Signature { v, r, s } = tx.signature.unwrap_or_default();
    envelope(tx, |out| put!(out; v, r, s))
}

/// What the sender signed.
pub fn signing_hash(tx: &Transaction) -> B256 {
    keccak256(envelope(tx, |out| {
        if let (TransactionType::LEGACY, Some(chain_id)) = (tx.kind, tx.chain_id) {
            put!(out; chain_id, 0u8, 0u8);
        }
    }))
}

fn envelope(tx: &Transaction, ending: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let or_zero = Option::<U256>::unwrap_or_default;
    let typed = tx.kind != TransactionType::LEGACY;
    let mut out = Vec::with_capacity(tx.input.len() + 192);
    if typed {
        out.push(tx.kind.0);
    }
    list(&mut out, |out| {
        if typed {
            put!(out; or_zero(tx.chain_id));
        }
        put!(out; tx.nonce);
        if tx.kind.has_fee_caps() {
            put!(out; or_zero(tx.max_priority_fee_per_gas), or_zero(tx.max_fee_per_gas));
        } else {
            put!(out; or_zero(tx.gas_price));
        }
        put!(out; tx.gas_limit, Recipient(tx.to), tx.value, tx.input[..]);
        if typed {
            list_of(out, tx.access_list.as_deref().unwrap_or_default(), |access, out| {
                list(out, |out| put!(out; access.address, access.storage_keys));
            });
        }
        if tx.kind == TransactionType::BLOB {
            put!(out; or_zero(tx.max_fee_per_blob_gas));
            list_of(out, tx.blob_versioned_hashes.as_deref().unwrap_or_default(), |hash, out| hash.encode(out));
        }
        if tx.kind == TransactionType::SET_CODE {
            list_of(out, tx.authorization_list.as_deref().unwrap_or_default(), |grant, out| {
                let Signature { v, r, s } = grant.signature;
                list(out, |out| put!(out; grant.chain_id, grant.address, grant.nonce, v, r, s));
            });
        }
        ending(out);
    });
    out
}

pub fn transactions_root(envelopes: &[Vec<u8>]) -> B256 {
    root_of_list(envelopes)
}

pub fn receipts_root(transactions: &[Transaction], receipts: &[Receipt]) -> B256 {
    root_of_list(
        &transactions.iter().zip(receipts).map(|(tx, receipt)| encode_receipt(tx, receipt)).collect::<Vec<_>>(),
    )
}

fn encode_receipt(tx: &Transaction, receipt: &Receipt) -> Vec<u8> {
    let logs_length: usize = receipt.logs.iter().map(|log| log_header(log).length_with_payload()).sum();
    let mut out = Vec::with_capacity(logs_length + 384);
    if tx.kind != TransactionType::LEGACY {
        out.push(tx.kind.0);
    }
    list(&mut out, |out| {
        match receipt.state_root {
            Some(root) => root.encode(out),
            None => receipt.status.unwrap_or_default().encode(out),
        }
        // The root covers the logs themselves, so the node's bloom can be taken on trust: a wrong one fails too.
        put!(out; receipt.cumulative_gas_used, receipt.logs_bloom.unwrap_or_else(|| bloom(&receipt.logs)));
        alloy_rlp::Header { list: true, payload_length: logs_length }.encode(out);
        for log in &receipt.logs {
            log_header(log).encode(out);
            log.address.encode(out);
            alloy_rlp::encode_list::<_, B256>(&log.topics, out);
            log.data[..].encode(out);
        }
        family::put_receipt_ending(tx, receipt, out);
    });
    out
}

/// Logs are most of a block's bytes, and cheaper to measure than to move.
fn log_header(log: &Log) -> alloy_rlp::Header {
    let payload_length = log.address.length() + alloy_rlp::list_length::<_, B256>(&log.topics) + log.data[..].length();
    alloy_rlp::Header { list: true, payload_length }
}

pub fn withdrawals_root(withdrawals: &[Withdrawal]) -> B256 {
    ordered_trie_root_with_encoder(withdrawals, |w, out| {
        list(out, |out| put!(out; w.index, w.validator_index, w.address, w.amount));
    })
}

pub fn bloom<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Bloom {
    let items = |log: &'a Log| std::iter::once(log.address.as_slice()).chain(log.topics.iter().map(B256::as_slice));
    let mut items: Vec<_> = logs.into_iter().flat_map(items).collect();
    // Contracts, events and parties repeat from log to log.
    items.sort_unstable();
    items.dedup();
    let mut bloom = Bloom::ZERO;
    keccak256_each(&items).into_iter().for_each(|hash| bloom.accrue(BloomInput::Hash(hash)));
    bloom
}

/// What the sender paid per unit of gas.
pub fn effective_gas_price(tx: &Transaction, base_fee: Option<U256>) -> Option<U256> {
    if !tx.kind.has_fee_caps() {
        return tx.gas_price;
    }
    Some(tx.max_fee_per_gas?.min(base_fee?.saturating_add(tx.max_priority_fee_per_gas?)))
}

/// Where a contract-creating transaction deploys, whether or not it succeeds.
pub fn contract_address(tx: &Transaction) -> Option<Address> {
    tx.to.is_none().then(|| tx.from.create(tx.nonce.saturating_to()))
}
