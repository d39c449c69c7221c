//! The encodings that other chains add to Ethereum's. Their own fields are read from `extra`, where they are stored.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_rlp::Encodable;

use super::{
    Block, Receipt, Transaction, TransactionType,
    consensus::{self, Recipient, list, put},
    extra::field,
};

/// Chains that share transaction types. None of those is signed: the sender is hashed, or is the chain itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Optimism,
    Arbitrum,
    Scroll,
}

/// An OP Stack deposit, but a message from Ethereum on Scroll.
const FROM_L1: u8 = 0x7e;
const ARBITRUM_DEPOSIT: u8 = 0x64;
const ARBITRUM_UNSIGNED: u8 = 0x65;
const ARBITRUM_CONTRACT: u8 = 0x66;
const ARBITRUM_RETRY: u8 = 0x68;
const ARBITRUM_SUBMIT_RETRYABLE: u8 = 0x69;
const ARBITRUM_INTERNAL: u8 = 0x6a;

impl Family {
    pub(super) const ALL: [Self; 3] = [Self::Optimism, Self::Arbitrum, Self::Scroll];

    /// Which of the `families` the transaction belongs to. Among several, its fields tell.
    pub(super) fn of(tx: &Transaction, families: &[Self]) -> Option<Self> {
        let has = |name: &str| families.len() == 1 || tx.extra.iter().any(|field| field.name == name);
        families.iter().copied().find(|family| match family {
            Self::Optimism => tx.kind.0 == FROM_L1 && has("sourceHash"),
            Self::Scroll => tx.kind.0 == FROM_L1 && has("queueIndex"),
            Self::Arbitrum => {
                matches!(tx.kind.0, ARBITRUM_DEPOSIT..=ARBITRUM_CONTRACT | ARBITRUM_RETRY..=ARBITRUM_INTERNAL)
            }
        })
    }

    /// The EIP-2718 envelope. A field that is absent counts as empty; if it was not, the hash will tell.
    pub(super) fn encode(self, tx: &Transaction) -> Vec<u8> {
        let Transaction { from, nonce, value, gas_limit: gas, extra, .. } = tx;
        let (to, input) = (Recipient(tx.to), tx.input.as_slice());
        let (chain_id, fee_cap) =
            (tx.chain_id.unwrap_or_default(), tx.max_fee_per_gas.or(tx.gas_price).unwrap_or_default());
        let hash = |name| field::<B256>(extra, name).unwrap_or_default();
        let amount = |name| field::<U256>(extra, name).unwrap_or_default();
        let address = |name| Recipient(field::<Address>(extra, name));

        let mut out = vec![tx.kind.0];
        list(&mut out, |out| match (self, tx.kind.0) {
            (Self::Optimism, _) => {
                let is_system = field(extra, "isSystemTx").unwrap_or(false);
                put!(out; hash("sourceHash"), from, to, amount("mint"), value, gas, is_system, input);
            }
            (Self::Scroll, _) => put!(out; amount("queueIndex"), gas, to, value, input, from),
            (Self::Arbitrum, ARBITRUM_DEPOSIT) => put!(out; chain_id, hash("requestId"), from, to, value),
            (Self::Arbitrum, ARBITRUM_UNSIGNED) => put!(out; chain_id, from, nonce, fee_cap, gas, to, value, input),
            (Self::Arbitrum, ARBITRUM_CONTRACT) => {
                put!(out; chain_id, hash("requestId"), from, fee_cap, gas, to, value, input);
            }
            (Self::Arbitrum, ARBITRUM_RETRY) => put!(out;
                chain_id, nonce, from, fee_cap, gas, to, value, input,
                hash("ticketId"), address("refundTo"), amount("maxRefund"), amount("submissionFeeRefund")
            ),
            (Self::Arbitrum, ARBITRUM_SUBMIT_RETRYABLE) => put!(out;
                chain_id, hash("requestId"), from, amount("l1BaseFee"), amount("depositValue"), fee_cap, gas,
                address("retryTo"), amount("retryValue"), address("beneficiary"), amount("maxSubmissionFee"),
                address("refundTo"), field::<Bytes>(extra, "retryData").unwrap_or_default()
            ),
            (Self::Arbitrum, _) => put!(out; chain_id, input),
        });
        out
    }

    /// Whether the hash leaves no doubt about `from`.
    pub(super) fn proves_sender(tx: &Transaction) -> bool {
        const ARBOS: Address = alloy_primitives::address!("00000000000000000000000000000000000a4b05");
        tx.kind.0 != ARBITRUM_INTERNAL || tx.from == ARBOS
    }
}

/// What an OP Stack deposit's receipt hashes after its logs. Before Canyon it has no version, and its nonce is left out.
pub(super) fn put_receipt_ending(tx: &Transaction, receipt: &Receipt, out: &mut Vec<u8>) {
    // Stored rows have both sets of fields in one.
    let number = |name| field::<U256>(&receipt.extra, name).or_else(|| field(&tx.extra, name));
    if tx.kind == TransactionType(FROM_L1)
        && let Some(version) = number("depositReceiptVersion")
    {
        put!(out; number("depositNonce").unwrap_or(tx.nonce), version);
    }
}

/// The names that Erigon and Nethermind give to an AuRa header's step and signature.
pub(super) const AURA_FIELDS: [[&str; 2]; 2] = [["auraStep", "auraSeal"], ["step", "signature"]];

pub(super) fn aura_hash(block: &Block) -> Option<B256> {
    let seal =
        |[step, signature]: [&str; 2]| field::<U256>(&block.extra, step).zip(field::<Bytes>(&block.extra, signature));
    let (step, signature) = AURA_FIELDS.into_iter().find_map(seal)?;
    Some(consensus::sealed_hash(&block.header, |out| put!(out; step, signature)))
}

/// The name that Polygon's nodes make up for a block's state sync.
pub(super) fn state_sync_hash(block: &Block) -> B256 {
    keccak256([b"matic-bor-receipt-", &block.header.number.to_be_bytes()[..], &block.hash[..]].concat())
}
