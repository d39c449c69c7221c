//! Reads `v`, and recovers senders.

use alloy_primitives::{Address, U256};
use secp256k1::{
    Message, PublicKey,
    ecdsa::{RecoverableSignature, RecoveryId},
};

use super::{Signature, Transaction, consensus};

const FIRST_EIP155_V: U256 = U256::from_limbs([35, 0, 0, 0]);

impl Signature {
    /// The chain that a legacy transaction is bound to, if any.
    pub fn eip155_chain_id(&self) -> Option<U256> {
        self.v.checked_sub(FIRST_EIP155_V).map(|twice| twice >> 1)
    }

    /// Understands every spelling: 0 or 1, 27 or 28, and EIP-155's.
    pub fn parity(&self) -> bool {
        self.v.bit(0) == (self.v <= U256::ONE)
    }
}

pub fn address_of(key: &PublicKey) -> Address {
    Address::from_raw_public_key(&key.serialize_uncompressed()[1..])
}

/// Accepts a high `s`, as Frontier did.
pub fn recover_sender(tx: &Transaction) -> Option<Address> {
    let signature = tx.signature?;
    let compact = [signature.r.to_be_bytes::<32>(), signature.s.to_be_bytes::<32>()];
    let id = RecoveryId::from_u8_masked(signature.parity().into());
    let recoverable = RecoverableSignature::from_compact(compact.as_flattened(), id).ok()?;
    let key = recoverable.recover_ecdsa(Message::from_digest(consensus::signing_hash(tx).0)).ok()?;
    Some(address_of(&key))
}
