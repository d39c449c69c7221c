//! Signed transactions of every type, in roughly mainnet's mix: payments, token transfers, swaps and the odd blob.

use std::sync::OnceLock;

use alloy_primitives::{Address, B256, U256, keccak256};
use fastrand::Rng;
use secp256k1::{Message, SecretKey, ecdsa::RecoverableSignature};

use super::CHAIN_ID;
use crate::chain::{
    Access, Authorization, Log, Receipt, Signature, Transaction, TransactionType, consensus, signature::address_of,
};

const ACCOUNTS: usize = 20_000;
const CONTRACTS: usize = 500;

pub(super) struct Account {
    key: SecretKey,
    pub(super) address: Address,
}

/// Low numbers come up most often, as a few accounts and contracts do on a real chain.
fn popular(rng: &mut Rng, count: usize) -> usize {
    (0..3).fold(count - 1, |bound, _| rng.usize(..=bound))
}

pub(super) fn account(rng: &mut Rng) -> &'static Account {
    static DERIVED: [OnceLock<Account>; ACCOUNTS] = [const { OnceLock::new() }; ACCOUNTS];
    let number = popular(rng, ACCOUNTS);
    DERIVED[number].get_or_init(|| {
        let key =
            SecretKey::from_secret_bytes(keccak256(format!("account {number}")).0).expect("a hash is a valid key");
        Account { key, address: address_of(&key.public_key()) }
    })
}

fn contract(rng: &mut Rng) -> Address {
    contract_address(popular(rng, CONTRACTS))
}

/// The lower the number, the busier the contract.
pub fn contract_address(number: usize) -> Address {
    Address::from_word(keccak256(format!("contract {number}")))
}

fn random_word(rng: &mut Rng) -> B256 {
    U256::from_limbs([(); 4].map(|()| rng.u64(..))).into()
}

fn amount(rng: &mut Rng) -> U256 {
    U256::from(rng.u64(1..100_000)) * U256::from(10).pow(U256::from(rng.u32(3..18)))
}

/// ABI words: mostly small numbers and addresses, so they compress as real ones do.
fn words(rng: &mut Rng, count: usize) -> Vec<u8> {
    let word = |_| match rng.u8(..4) {
        0 => random_word(rng).0,
        1 => contract(rng).into_word().0,
        _ => amount(rng).to_be_bytes(),
    };
    (0..count).flat_map(word).collect()
}

fn event(rng: &mut Rng, signature: &str, parties: &[Address], data_words: usize) -> Log {
    let topics = [keccak256(signature)].into_iter().chain(parties.iter().map(Address::into_word)).collect();
    let data = (0..data_words).flat_map(|_| amount(rng).to_be_bytes::<32>()).collect();
    Log { address: contract(rng), topics, data }
}

fn transfer(rng: &mut Rng, from: Address) -> Log {
    let to = account(rng).address;
    event(rng, "Transfer(address,address,uint256)", &[from, to], 1)
}

/// The receipt's cumulative gas is its own alone.
pub(super) fn generate(rng: &mut Rng, nonce: u64, base_fee: U256) -> (Transaction, Receipt) {
    let sender = account(rng);
    let mut tx = Transaction {
        chain_id: Some(U256::from(CHAIN_ID)),
        from: sender.address,
        to: Some(contract(rng)),
        nonce: U256::from(nonce),
        ..Transaction::default()
    };
    let mut logs = act(rng, &mut tx);
    let succeeded = tx.input.is_empty() || rng.u8(..40) > 0;
    if !succeeded {
        logs.clear();
    }
    let gas_used = 21_000 + 16 * tx.input.len() as u64 + 25_000 * logs.len() as u64;
    tx.gas_limit = gas_used + gas_used / 4;
    choose_type(rng, &mut tx, base_fee);
    sign(&mut tx, &sender.key);

    let blobs = tx.blob_versioned_hashes.as_ref().map(Vec::len);
    let receipt = Receipt {
        transaction_hash: tx.hash,
        from: Some(tx.from),
        status: Some(succeeded),
        cumulative_gas_used: gas_used,
        gas_used: Some(gas_used),
        effective_gas_price: tx.gas_price,
        blob_gas_used: blobs.map(|blobs| blobs as u64 * consensus::GAS_PER_BLOB),
        blob_gas_price: blobs.map(|_| U256::ONE),
        contract_address: consensus::contract_address(&tx),
        logs_bloom: Some(consensus::bloom(&logs)),
        logs,
        ..Receipt::default()
    };
    (tx, receipt)
}

pub(super) fn replace_input(tx: &mut Transaction, receipt: &mut Receipt, input: Vec<u8>) {
    let sender = account(&mut Rng::with_seed(tx.nonce.wrapping_to()));
    (tx.from, tx.input) = (sender.address, input);
    sign(tx, &sender.key);
    (receipt.transaction_hash, receipt.from) = (tx.hash, Some(tx.from));
    receipt.contract_address = consensus::contract_address(tx);
}

fn act(rng: &mut Rng, tx: &mut Transaction) -> Vec<Log> {
    let call = |signature: &str, arguments: &[u8]| [&keccak256(signature)[..4], arguments].concat();
    match rng.u8(..100) {
        0..28 => {
            (tx.to, tx.value) = (Some(account(rng).address), amount(rng));
            Vec::new()
        }
        28..58 => {
            let log = transfer(rng, tx.from);
            (tx.to, tx.input) =
                (Some(log.address), call("transfer(address,uint256)", &[&log.topics[2][..], &log.data].concat()));
            vec![log]
        }
        58..99 => {
            let length = if rng.u8(..40) == 0 { rng.usize(200..800) } else { rng.usize(6..50) };
            tx.input = call("execute(bytes,bytes[],uint256)", &words(rng, length));
            let hop = |_| {
                let pool = contract(rng);
                let swap = event(rng, "Swap(address,uint256,uint256,uint256,uint256,address)", &[pool, tx.from], 4);
                [transfer(rng, tx.from), transfer(rng, pool), event(rng, "Sync(uint112,uint112)", &[], 2), swap]
            };
            (0..1 + length % 5 / 3).flat_map(hop).collect()
        }
        _ => {
            (tx.to, tx.input) = (None, words(rng, 120));
            Vec::new()
        }
    }
}

fn choose_type(rng: &mut Rng, tx: &mut Transaction, base_fee: U256) {
    let tip = U256::from(rng.u64(10_000_000..2_000_000_000));
    tx.gas_price = Some(base_fee + tip);
    tx.kind = match rng.u8(..100) {
        0..14 => TransactionType::LEGACY,
        14..16 => TransactionType::ACCESS_LIST,
        16..18 if tx.to.is_some() => TransactionType::BLOB,
        18..20 if tx.to.is_some() => TransactionType::SET_CODE,
        _ => TransactionType::DYNAMIC_FEE,
    };
    if tx.kind != TransactionType::LEGACY {
        let access = |_| Access { address: contract(rng), storage_keys: vec![random_word(rng), B256::ZERO] };
        tx.access_list = Some((0..if tx.kind == TransactionType::ACCESS_LIST { 2 } else { 0 }).map(access).collect());
    }
    if tx.kind.has_fee_caps() {
        (tx.max_fee_per_gas, tx.max_priority_fee_per_gas) = (Some(base_fee * U256::from(2) + tip), Some(tip));
    }
    if tx.kind == TransactionType::BLOB {
        (tx.max_fee_per_blob_gas, tx.blob_versioned_hashes) =
            (Some(tip), Some(vec![random_word(rng), random_word(rng)]));
    }
    if tx.kind == TransactionType::SET_CODE {
        let signature = Signature { v: U256::ONE, r: random_word(rng).into(), s: amount(rng) };
        tx.authorization_list =
            Some(vec![Authorization { chain_id: U256::ZERO, address: contract(rng), nonce: 0, signature }]);
    }
}

fn sign(tx: &mut Transaction, key: &SecretKey) {
    let message = Message::from_digest(consensus::signing_hash(tx).0);
    let (parity, compact) = RecoverableSignature::sign_ecdsa_recoverable(message, key).serialize_compact();
    let offset = if tx.kind == TransactionType::LEGACY { 35 + 2 * CHAIN_ID } else { 0 };
    let (r, s) = (U256::from_be_slice(&compact[..32]), U256::from_be_slice(&compact[32..]));
    tx.signature = Some(Signature { v: U256::from(offset + u64::from(parity.to_u8())), r, s });
    tx.hash = keccak256(consensus::encode_transaction(tx));
}
