//! What is normal on other chains, on blocks built from their specifications.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use alloy_primitives::{Address, B256, Bloom, Bytes, U256, keccak256};
use alloy_rlp::Encodable;
use blockhaul::{
    chain::{Block, Check, Level, Receipt, Transaction, TransactionType, consensus},
    synthetic::SyntheticChain,
};
use serde_json::{Value, json};

use crate::{
    corpus::load_alone,
    decoding::{decoded, reply_of, verify},
    support::{rows::json_of, *},
};

const SEPOLIA: u64 = 11_155_111;
const UNKNOWN: u64 = 424_242;
const BASE: u64 = 8453;
const ARBITRUM: u64 = 42_161;
const POLYGON: u64 = 137;
const CELO: u64 = 42_220;
const CRONOS: u64 = 25;
const SCROLL: u64 = 534_352;

/// A block and its receipts.
type Pair = (Value, Value);

/// With several transactions, the first of which has logs.
fn plain_block() -> Block {
    chain().blocks().find(|block| block.receipts.len() > 2 && !block.receipts[0].logs.is_empty()).unwrap().clone()
}

fn hashed_as(mut block: Block, hash: B256) -> Pair {
    block.hash = hash;
    block.receipts.iter_mut().for_each(|receipt| receipt.block_hash = hash);
    json_of(&block)
}

fn rehashed(block: Block) -> Pair {
    let hash = consensus::block_hash(&block.header);
    hashed_as(block, hash)
}

/// With all its hashes and roots made to fit.
fn resealed(mut block: Block) -> Pair {
    let envelopes: Vec<_> = block.transactions.iter().map(consensus::encode_transaction).collect();
    for ((tx, receipt), envelope) in block.transactions.iter_mut().zip(&mut block.receipts).zip(&envelopes) {
        (tx.hash, receipt.transaction_hash) = (keccak256(envelope), keccak256(envelope));
    }
    block.header.transactions_root = consensus::transactions_root(&envelopes);
    block.header.receipts_root = consensus::receipts_root(&block.transactions, &block.receipts);
    block.header.withdrawals_root = Some(consensus::withdrawals_root(&block.withdrawals));
    rehashed(block)
}

fn rlp(prefix: &[u8], fields: &[&dyn Encodable]) -> Vec<u8> {
    let mut out = prefix.to_vec();
    alloy_rlp::encode_list::<_, dyn Encodable>(fields, &mut out);
    out
}

fn merge(object: &mut Value, more: &Value) {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
}

fn remove(object: &mut Value, keys: &[&str]) {
    keys.iter().for_each(|key| drop(object.as_object_mut().unwrap().remove(*key)));
}

fn level_of(chain_id: u64, level: Level, (block, receipts): &Pair) -> Result<&'static str, Check> {
    verify(chain_id, level, decoded(&reply_of(block, receipts)).unwrap()).map(|verified| verified.level().name())
}

/// Loads it under default settings, and reads it back.
async fn assert_loads(db: &Db, chain_id: u64, (block, receipts): &Pair, level: &str) {
    load_alone(db, chain_id, block, receipts).await.succeeds().await.says(&[&format!("verified: {level}\n")]);
    db.blockhaul(&["verify"]).succeeds().await.says(&[&format!("1 block at level {level}")]);
}

const FROM: Address = Address::repeat_byte(1);
const TO: Address = Address::repeat_byte(2);
const ID: B256 = B256::repeat_byte(3);
const INPUT: Bytes = Bytes::from_static(b"input");

/// A block whose one transaction has this envelope and these further fields, and whose receipt hashes `ending` too.
/// Its nonce is 4, its value 5, its gas 6, its fee cap 7 and its chain id 8.
fn block_with(envelope: &[u8], fields: &Value, ending: &[&dyn Encodable]) -> Pair {
    let (hash, mut block) = (keccak256(envelope), plain_block());
    let [nonce, value, fee_cap, chain_id] = [4u8, 5, 7, 8].map(U256::from);
    block.transactions = vec![Transaction {
        hash,
        kind: TransactionType(envelope[0]),
        chain_id: Some(chain_id),
        from: FROM,
        to: Some(TO),
        nonce,
        value,
        input: INPUT.to_vec(),
        gas_limit: 6,
        max_fee_per_gas: Some(fee_cap),
        ..Transaction::default()
    }];
    block.receipts =
        vec![Receipt { transaction_hash: hash, status: Some(true), cumulative_gas_used: 6, ..Receipt::default() }];
    let common: [&dyn Encodable; 4] = [&true, &6u8, &Bloom::ZERO, &Vec::<u64>::new()];
    block.header.receipts_root = consensus::transactions_root(&[rlp(&envelope[..1], &[&common, ending].concat())]);
    block.header.transactions_root = consensus::transactions_root(&[envelope.to_vec()]);
    (block.withdrawals, block.header.withdrawals_root) = (Vec::new(), None);
    block.header.number = 30_000_000;
    let (mut block, receipts) = rehashed(block);
    merge(&mut block["transactions"][0], fields);
    (block, receipts)
}

fn deposit(ending: &[&dyn Encodable]) -> Pair {
    let envelope = rlp(&[0x7e], &[&ID, &FROM, &TO, &9u8, &5u8, &6u8, &true, &INPUT]);
    block_with(&envelope, &json!({"sourceHash": ID, "mint": "0x9", "isSystemTx": true}), ending)
}

fn unknown_type() -> Pair {
    block_with(b"\x76 of its own", &json!({"calls": [{"to": TO}]}), &[])
}

#[tokio::test]
async fn op_deposits_are_root_verified_before_and_since_canyon_and_isthmus() {
    let mut regolith = deposit(&[]);
    regolith.1[0]["depositNonce"] = "0x4".into();
    let mut canyon = deposit(&[&4u8, &1u8]);
    merge(&mut canyon.1[0], &json!({"depositNonce": "0x4", "depositReceiptVersion": "0x1"}));
    let mut isthmus = decoded(&reply_of(&regolith.0, &regolith.1)).unwrap();
    isthmus.header.withdrawals_root = Some(ID);
    isthmus.hash = consensus::block_hash(&isthmus.header);
    isthmus.receipts[0].block_hash = isthmus.hash;
    for id in [BASE, UNKNOWN] {
        assert_eq!([&regolith, &canyon].map(|pair| level_of(id, Level::Senders, pair)), [Ok("senders"); 2]);
        assert_eq!(verify(id, Level::Roots, isthmus.clone()).unwrap().level(), Level::Roots);
    }
    assert_loads(&Db::new().await, BASE, &canyon, "roots").await;

    assert_eq!(level_of(SEPOLIA, Level::Roots, &canyon), Err(Check::KnownFormat));
    canyon.1[0]["depositNonce"] = "0x5".into();
    assert_eq!(level_of(BASE, Level::Roots, &canyon), Err(Check::ReceiptsRoot));
    canyon.0["transactions"][0]["mint"] = "0xa".into();
    assert_eq!(level_of(BASE, Level::Roots, &canyon), Err(Check::TransactionHash));
}

#[test]
fn the_type_of_an_op_deposit_is_a_message_on_scroll() {
    let envelope = rlp(&[0x7e], &[&9u8, &6u8, &TO, &5u8, &INPUT, &FROM]);
    let message = block_with(&envelope, &json!({"queueIndex": "0x9", "sender": FROM}), &[]);
    assert_eq!(level_of(SCROLL, Level::Roots, &message), Ok("transactions+receipts"));
    assert_eq!(level_of(UNKNOWN, Level::Roots, &message), Ok("roots"));
    assert_eq!(level_of(BASE, Level::Roots, &message), Err(Check::TransactionHash));
    assert_eq!(level_of(SCROLL, Level::Roots, &deposit(&[])), Err(Check::TransactionHash));
}

#[test]
fn each_of_arbitrums_types_is_root_verified() {
    let [refund, retry, heir] = [10, 11, 12].map(Address::repeat_byte);
    let fields = json!({
        "requestId": ID, "ticketId": ID, "refundTo": refund, "retryTo": retry, "beneficiary": heir, "retryData": "0x1234",
        "maxRefund": "0x14", "submissionFeeRefund": "0x15", "l1BaseFee": "0x16", "depositValue": "0x17",
        "retryValue": "0x18", "maxSubmissionFee": "0x19",
    });
    let data = Bytes::from_static(&[0x12, 0x34]);
    for envelope in [
        rlp(&[0x64], &[&8u8, &ID, &FROM, &TO, &5u8]),
        rlp(&[0x65], &[&8u8, &FROM, &4u8, &7u8, &6u8, &TO, &5u8, &INPUT]),
        rlp(&[0x66], &[&8u8, &ID, &FROM, &7u8, &6u8, &TO, &5u8, &INPUT]),
        rlp(&[0x68], &[&8u8, &4u8, &FROM, &7u8, &6u8, &TO, &5u8, &INPUT, &ID, &refund, &20u8, &21u8]),
        rlp(&[0x69], &[&8u8, &ID, &FROM, &22u8, &23u8, &7u8, &6u8, &retry, &24u8, &heir, &25u8, &refund, &data]),
        rlp(&[0x6a], &[&8u8, &INPUT]),
    ] {
        let mut pair = block_with(&envelope, &fields, &[]);
        assert_eq!(level_of(ARBITRUM, Level::Roots, &pair), Ok("roots"), "{:#x}", envelope[0]);
        pair.0["transactions"][0]["chainId"] = "0x1".into();
        assert_eq!(level_of(ARBITRUM, Level::Roots, &pair), Err(Check::TransactionHash));
        pair.0["number"] = "0x5".into();
        assert_eq!(level_of(ARBITRUM, Level::Roots, &pair), Ok("structure"), "before Nitro");
    }
}

#[tokio::test]
async fn l1_fees_have_typed_columns() {
    let (db, mut block) = (Db::new().await, plain_block());
    block.withdrawals.clear();
    let mut pair = resealed(block);
    let fees = json!({
        "l1Fee": "0x1", "l1GasUsed": "0x2", "l1GasPrice": "0x3", "l1FeeScalar": "0.000684", "l1BaseFeeScalar": "0x4",
        "l1BlobBaseFee": "0x5", "l1BlobBaseFeeScalar": "0x6", "gasUsedForL1": "0x7",
    });
    merge(&mut pair.1[0], &fees);
    (pair.1[1]["l1FeeScalar"], pair.1[2]["l1FeeScalar"]) = ("0".into(), "1e-07".into());
    assert_loads(&db, BASE, &pair, "roots").await;
    let query = "SELECT concat_ws(' ', l1_fee, l1_gas_used, l1_gas_price, l1_fee_scalar, l1_base_fee_scalar,
                     l1_blob_base_fee, l1_blob_base_fee_scalar, gas_used_for_l1, extra)
                 FROM transactions ORDER BY transaction_index LIMIT 3";
    assert_eq!(db.rows(query).await, ["1 2 3 0.000684 4 5 6 7", "0.000000", r#"{"l1FeeScalar": "1e-07"}"#]);
}

#[tokio::test]
async fn an_unknown_type_is_stored_and_costs_only_the_transactions_root() {
    let (db, mut pair) = (Db::new().await, unknown_type());
    let run = load_alone(&db, BASE, &pair.0, &pair.1).await.succeeds().await;
    run.says(&["verified only as `header+receipts`: transaction 0 has the unknown type 0x76"]);
    assert_eq!(db.value("SELECT extra->'calls'->0->>'to' FROM transactions").await, format!("{TO:#x}"));
    db.blockhaul(&["status"]).succeeds().await.says(&["verified: header+receipts"]);
    db.blockhaul(&["verify"]).succeeds().await;
    db.run("UPDATE transactions SET status = 0").await;
    db.blockhaul(&["verify"]).exits_with(1).await;

    pair.1[0]["status"] = "0x0".into();
    assert_eq!(level_of(BASE, Level::Roots, &pair), Err(Check::ReceiptsRoot));
}

#[tokio::test]
async fn a_future_fork_is_named_at_once_and_lenient_keeps_the_other_checks() {
    let db = Db::new().await;
    let mut new_field = hashed_as(plain_block(), ID);
    new_field.0["futureRoot"] = "0x01".into();
    for ((block, receipts), named, level) in [
        (unknown_type(), "unknown type 0x76", "header+receipts"),
        (new_field.clone(), "unknown fields (futureRoot)", "transactions+receipts"),
    ] {
        let sync = async || load_alone(&db, SEPOLIA, &block, &receipts).await;
        sync().await.exits_with(1).await.says(&[named, "upgrade blockhaul", "VERIFY=lenient"]).never_says("again");
        sync().await.with("VERIFY", "lenient").succeeds().await.says(&[named, &format!("verified: {level}\n")]);
        db.blockhaul(&["verify"]).succeeds().await;
    }
    assert_eq!(db.value("SELECT extra FROM blocks").await, r#"{"futureRoot": "0x01"}"#);
    new_field.1[0]["logs"] = json!([]);
    assert_eq!(level_of(SEPOLIA, Level::Lenient, &new_field), Err(Check::ReceiptsRoot));
}

#[tokio::test]
async fn aura_headers_are_hashed_with_their_seal() {
    let mut block = plain_block();
    let (h, seal) = (&mut block.header, Bytes::from(vec![7; 65]));
    (h.mix_hash, h.nonce, h.difficulty) = (None, None, U256::from(u128::MAX - 1));
    let hash = keccak256(rlp(
        &[],
        &[
            &h.parent_hash,
            &h.uncles_hash,
            &h.miner,
            &h.state_root,
            &h.transactions_root,
            &h.receipts_root,
            &h.logs_bloom,
            &h.difficulty,
            &h.number,
            &h.gas_limit,
            &h.gas_used,
            &h.timestamp,
            &Bytes::from(h.extra_data.clone()),
            &300u16,
            &seal,
            &h.base_fee_per_gas.unwrap(),
            &h.withdrawals_root.unwrap(),
            &h.blob_gas_used.unwrap(),
            &0u8,
            &h.parent_beacon_block_root.unwrap(),
            &B256::ZERO,
        ],
    ));
    let mut pair = hashed_as(block, hash);
    merge(&mut pair.0, &json!({"step": "300", "signature": seal.to_string()[2..]}));
    let db = Db::new().await;
    assert_loads(&db, 100, &pair, "roots").await;
    assert_eq!(db.value("SELECT difficulty FROM blocks WHERE nonce IS NULL").await, (u128::MAX - 1).to_string());
    assert_eq!(level_of(SEPOLIA, Level::Roots, &pair), Err(Check::KnownFormat));
    pair.0["step"] = 301.into();
    assert_eq!(level_of(100, Level::Roots, &pair), Err(Check::BlockHash));
}

/// Adds a copy of the first receipt, logs and all, under another transaction hash.
fn add_receipt(receipts: &mut Value, transaction_hash: Value) {
    let mut receipt = receipts[0].clone();
    (receipt["transactionHash"], receipt["from"]) = (transaction_hash, Value::Null);
    receipts.as_array_mut().unwrap().push(receipt);
}

#[tokio::test]
async fn old_celo_blocks_load_with_their_short_header_and_their_extra_receipt() {
    let (db, mut pair) = (Db::new().await, hashed_as(plain_block(), ID));
    remove(&mut pair.0, &["sha3Uncles", "uncles", "difficulty", "gasLimit", "mixHash", "nonce"]);
    assert_eq!(level_of(SEPOLIA, Level::Roots, &pair), Err(Check::BlockHash));
    add_receipt(&mut pair.1, json!(ID));
    assert_eq!(level_of(SEPOLIA, Level::Structure, &pair), Err(Check::Completeness));
    assert_loads(&db, CELO, &pair, "structure").await;
    let own =
        "SELECT count(*) FROM logs, blocks WHERE transaction_hash = hash AND transaction_index = transaction_count";
    assert_eq!(db.value(own).await, plain_block().receipts[0].logs.len().to_string());
}

#[tokio::test]
async fn polygon_state_syncs_stand_outside_the_roots_whatever_the_bloom_and_the_log_indexes() {
    let (db, mut block) = (Db::new().await, plain_block());
    block.header.logs_bloom = Bloom::ZERO;
    let (number, logs) = (block.header.number, block.logs().count() + block.receipts[0].logs.len());
    let mut pair = rehashed(block);
    let block_hash: B256 = pair.0["hash"].as_str().unwrap().parse().unwrap();
    let hash = keccak256([b"matic-bor-receipt-", &number.to_be_bytes()[..], &block_hash[..]].concat());
    // Its logs count from 0 again.
    add_receipt(&mut pair.1, json!(hash));
    assert_eq!(level_of(POLYGON, Level::Roots, &pair), Ok("roots"), "from a node that lists only the receipt");
    pair.0["transactions"]
        .as_array_mut()
        .unwrap()
        .push(json!({"hash": hash, "from": Address::ZERO, "to": Address::ZERO}));
    assert_loads(&db, POLYGON, &pair, "roots").await;
    assert_eq!(db.value("SELECT count(DISTINCT log_index) FROM logs").await, logs.to_string());

    assert_eq!([SEPOLIA, UNKNOWN].map(|id| level_of(id, Level::Roots, &pair)), [Err(Check::TransactionHash); 2]);
    pair.1[0]["logs"] = json!([]);
    assert_eq!(level_of(POLYGON, Level::Roots, &pair), Err(Check::ReceiptsRoot));
}

/// The synthetic chain under another id.
async fn node_of(
    chain_id: u64,
    chain: SyntheticChain,
    change: impl Fn(&Call, &mut Value) + Send + Sync + 'static,
) -> TestNode {
    let node = TestNode::of(chain).await;
    node.on_request(move |request| {
        request.answer_each(|call, mut answer| {
            match call.method.as_str() {
                "eth_chainId" => answer["result"] = format!("{chain_id:#x}").into(),
                _ => change(call, &mut answer),
            }
            answer
        })
    });
    node
}

#[tokio::test]
async fn zksync_blocks_load_with_zero_roots_null_signatures_and_logs_without_a_transaction() {
    let node = node_of(324, chain().truncated(4), |call, answer| {
        let result = &mut answer["result"];
        if call.is_block() {
            merge(result, &json!({"transactionsRoot": B256::ZERO, "receiptsRoot": B256::ZERO}));
            for tx in result["transactions"].as_array_mut().unwrap() {
                merge(tx, &json!({"type": "0xff", "v": null, "r": null, "s": null, "yParity": null}));
            }
        } else if call.is_receipts() {
            result.as_array_mut().unwrap().iter_mut().for_each(|receipt| receipt["cumulativeGasUsed"] = "0x0".into());
        } else if call.method == "eth_getLogs" {
            *result = json!([{
                "address": TO, "topics": [ID], "data": "0x", "logIndex": "0x0", "transactionHash": B256::ZERO,
                "blockNumber": "0x0", "blockHash": call.json["params"][0]["blockHash"],
            }]);
        }
    })
    .await;
    let db = Db::new().await;
    db.fast_sync(&node.url, 3).succeeds().await.says(&["blocks 0 to 3, verified: structure"]);
    assert_eq!(db.value("SELECT count(*) FROM logs WHERE block_number = 0").await, "1");
    assert_eq!(
        db.value("SELECT bool_and(type = 255 AND r IS NULL AND gas_used > 0)::text FROM transactions").await,
        "true"
    );
    db.blockhaul(&["verify"]).succeeds().await;
}

#[tokio::test]
async fn the_largest_gas_nonces_and_withdrawals_are_stored_exactly() {
    let (db, mut block) = (Db::new().await, plain_block());
    for tx in &mut block.transactions {
        (tx.gas_limit, tx.nonce) = (u64::MAX >> 1, U256::from(u64::MAX));
    }
    let withdrawal = &mut block.withdrawals[0];
    (withdrawal.index, withdrawal.validator_index, withdrawal.amount) = (u64::MAX, u64::MAX, u64::MAX);
    let pair = resealed(block);
    assert_loads(&db, 56, &pair, "roots").await;
    rows::assert_stored(&db, &pair.0, &pair.1).await;
}

#[tokio::test]
async fn one_transaction_hash_may_be_in_two_blocks() {
    let mut first = plain_block();
    first.withdrawals.clear();
    let (number, mut second) = (first.header.number, first.clone());
    let first = resealed(first);
    (second.header.number, second.header.parent_hash) =
        (number + 1, first.0["hash"].as_str().unwrap().parse().unwrap());
    let pairs = [first, resealed(second)];
    let node = node_of(10, chain().truncated(number + 2), move |call, answer| {
        if let Some((block, receipts)) = pairs.get(call.block.unwrap_or(number + 1).wrapping_sub(number) as usize) {
            answer["result"] = if call.is_receipts() { receipts } else { block }.clone();
        }
    })
    .await;
    let db = Db::new().await;
    db.fast_sync(&node.url, number + 1).with("START_BLOCK", number).succeeds().await.says(&["verified: roots"]);
    assert_eq!(db.rows("SELECT DISTINCT count(*) FROM transactions GROUP BY hash").await, ["2"]);
    db.blockhaul(&["verify"]).succeeds().await;
}

/// Its second transaction ran over the block's limit, was charged all its gas, and has no receipt.
fn overrun_block() -> Block {
    let mut block = plain_block();
    block.transactions[1].gas_limit = block.receipts[1].gas_used.unwrap();
    block.receipts[1].logs.clear();
    block.header.logs_bloom = consensus::bloom(block.logs().map(|(_, log)| log));
    block.header.gas_limit = block.header.gas_used - 1;
    block
}

#[tokio::test]
async fn on_cronos_alone_one_transaction_may_lack_its_receipt_if_the_header_bears_that_out() {
    let without = |block: Block, indexes: &[usize]| {
        let mut pair = resealed(block);
        indexes.iter().rev().for_each(|&index| drop(pair.1.as_array_mut().unwrap().remove(index)));
        pair
    };
    let (db, pair) = (Db::new().await, without(overrun_block(), &[1]));
    assert_loads(&db, CRONOS, &pair, "structure").await;
    let absent =
        "SELECT transaction_index FROM transactions WHERE num_nonnulls(status, gas_used, cumulative_gas_used) = 0";
    assert_eq!(db.rows(absent).await, ["1"]);
    assert_eq!([1, UNKNOWN].map(|id| level_of(id, Level::Structure, &pair)), [Err(Check::Completeness); 2]);

    type Change = fn(&mut Block);
    let refused: [(Change, &[usize], _); 4] = [
        (|block| block.header.gas_limit += 1, &[1], "every transaction fitted"),
        (|block| block.transactions[1].gas_limit += 1, &[1], "it was not charged all its gas"),
        (|block| block.header.logs_bloom.m3_2048(&ID[..]), &[1], "logs are missing"),
        (|block| block.header.logs_bloom = Bloom::ZERO, &[1, 2], "two are missing"),
    ];
    for (change, indexes, why) in refused {
        let mut block = overrun_block();
        change(&mut block);
        assert_eq!(level_of(CRONOS, Level::Roots, &without(block, indexes)), Err(Check::Completeness), "{why}");
    }
}

#[tokio::test]
async fn a_receipt_that_cronos_leaves_out_of_the_list_is_asked_for_by_hash() {
    let node = node_of(CRONOS, chain().truncated(10), |call, answer| {
        if call.is_receipts() && call.block > Some(0) {
            answer["result"].as_array_mut().unwrap().remove(0);
        }
    })
    .await;
    let db = Db::new().await;
    db.fast_sync(&node.url, 9).succeeds().await;
    let logs: usize = node.chain().blocks().map(|block| block.logs().count()).sum();
    let counts = "SELECT count(*) - count(status), (SELECT count(*) FROM logs) FROM transactions";
    assert_eq!(db.value(counts).await, format!("0|{logs}"));
}

#[tokio::test]
async fn a_blocks_own_logs_are_not_lost_when_its_list_of_receipts_fails() {
    // Block 2 has no transactions, and block 3 has some.
    let chain = SyntheticChain::generate(3, 0).extended(4, TRANSACTIONS, 0);
    let logs = chain.blocks().flat_map(Block::logs).count() + 2;
    let db = Db::new().await;
    for id in [CELO, POLYGON] {
        let own = [2, 3].map(|number| {
            let block = chain.block(number).unwrap();
            let hash = if id == CELO { block.hash } else { block.unlisted_state_sync().unwrap() };
            let log = json!({
                "address": TO, "topics": [ID], "data": "0x", "logIndex": "0x0", "transactionHash": hash,
                "blockNumber": format!("{number:#x}"), "blockHash": block.hash,
            });
            json!({"transactionHash": hash, "blockHash": block.hash, "cumulativeGasUsed": "0x0", "logs": [log]})
        });
        for fault in [None, Some("internal error"), Some("response too large"), Some("method not found")] {
            let (own, served, asked) = (own.clone(), chain.clone(), AtomicUsize::new(0));
            let is_lasting = fault.is_some_and(|message| message != "internal error");
            let node = node_of(id, chain.clone(), move |call, answer| {
                let subject = &call.json["params"][0];
                if call.is_receipts() && (is_lasting || call.block == Some(2) && asked.fetch_add(1, Relaxed) < 4) {
                    answer["result"] = Value::Null;
                    fault.inspect(|message| *answer = error_for(call, -32000, message));
                } else if let Some(number @ 2..) = call.block.filter(|_| call.is_receipts()) {
                    answer["result"].as_array_mut().unwrap().push(own[number as usize - 2].clone());
                } else if let Some(receipt) = own.iter().find(|own| id == POLYGON && own["transactionHash"] == *subject)
                {
                    answer["result"] = receipt.clone();
                } else if let Some(at) = own.iter().position(|own| own["blockHash"] == subject["blockHash"]) {
                    let of_transactions = json_of(served.block(at as u64 + 2).unwrap()).1;
                    let all = of_transactions.as_array().unwrap().iter().chain([&own[at]]);
                    answer["result"] = all.flat_map(|receipt| receipt["logs"].as_array().unwrap().clone()).collect();
                }
            })
            .await;
            db.drop_schema().await;
            db.fast_sync(&node.url, 3).with("START_BLOCK", 2).succeeds().await;
            assert_eq!(db.value("SELECT count(*) FROM logs").await, logs.to_string(), "chain {id}, {fault:?}");
        }
    }
}

#[tokio::test]
async fn skipped_heights_are_no_gaps_but_a_lost_block_beside_them_is() {
    const SKIPPED: [u64; 5] = [3, 4, 5, 9, 14];
    let node = node_of(314, chain().truncated(20), |call, answer| match call.block {
        Some(number) if SKIPPED.contains(&number) => *answer = error_for(call, 12, "requested epoch was a null round"),
        Some(number @ 1..) if !call.is_receipts() && answer["result"].is_object() => {
            let parent = (0..number).rfind(|below| !SKIPPED.contains(below)).unwrap();
            answer["result"]["parentHash"] = json!(chain().block(parent).unwrap().hash);
        }
        _ => {}
    })
    .await;
    let db = Db::new().await;
    // The first run ends on a skipped height, and a partition begins with one.
    db.fast_sync(&node.url, 9).with("PARTITION_BLOCKS", 5).succeeds().await;
    db.sync(&node.url).with("END_BLOCK", 19).succeeds().await.says(&["blocks 0 to 19"]).never_says("reorg");
    assert_eq!(db.value("SELECT count(*) FROM blocks").await, "15");
    db.blockhaul(&["verify"]).succeeds().await.says(&["15 blocks"]);

    db.sync(&node.url).with("END_BLOCK", 19).with("DATASETS", crate::traces::DATASETS).succeeds().await;
    let traced = db.value("SELECT count(*) FROM traces WHERE trace_address = '{}'").await;
    assert_eq!(traced, db.value("SELECT count(*) FROM transactions").await);

    db.blockhaul(&["rollback", "--block", "14", "--yes"]).succeeds().await;
    db.sync(&node.url).with("END_BLOCK", 19).succeeds().await;
    for table in ["traces", "logs", "withdrawals", "transactions"] {
        db.run(&format!("DELETE FROM {table} WHERE block_number = 6")).await;
    }
    db.run("DELETE FROM blocks WHERE number = 6").await;
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["block 6"]);
    db.blockhaul(&["verify", "--repair"]).with("RPC_URL", &node.url).succeeds().await;
    assert_eq!(db.value("SELECT count(*) FROM blocks").await, "15");
}

/// Serves headers that do not hash by Ethereum's rules, where `is_own` says so.
async fn node_with_own_hashes(is_own: fn(u64) -> bool) -> TestNode {
    node_of(UNKNOWN, chain().truncated(30), move |call, answer| {
        if call.is_block() && call.block.is_some_and(is_own) {
            merge(&mut answer["result"], &json!({"stateRoot": ID, "epoch": "0x1"}));
        }
    })
    .await
}

#[tokio::test]
async fn an_unknown_chain_is_probed_once_and_later_runs_and_verify_use_the_result() {
    let (db, node) = (Db::new().await, node_with_own_hashes(|_| true).await);
    db.fast_sync(&node.url, 9).succeeds().await.says(&["not checked: block_hash\n", "verified: transactions+receipts"]);
    assert_eq!(db.value("SELECT rules_refuted FROM blockhaul_chain").await, "{block_hash}");
    let run = db.fast_sync(&node.url, 29).succeeds().await;
    run.says(&["blocks 0 to 29, verified: transactions+receipts"]).never_says("not checked");
    db.run("UPDATE transactions SET value = value + 1 WHERE block_number = 7").await;
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["block 7"]);
    db.blockhaul(&["verify", "--repair"]).with("RPC_URL", &node.url).succeeds().await;
    db.blockhaul(&["verify"]).succeeds().await.says(&["30 blocks at level transactions+receipts"]);
}

#[tokio::test]
async fn one_match_proves_a_rule_and_no_later_mismatch_lowers_it() {
    let (db, mostly_own) = (Db::new().await, node_with_own_hashes(|number| number != 29).await);
    db.fast_sync(&mostly_own.url, 9).exits_with(1).await.says(&["unknown fields (epoch)"]);
    let all_own = node_with_own_hashes(|_| true).await;
    db.fast_sync(&all_own.url, 9).exits_with(1).await.says(&["unknown fields (epoch)"]);
    assert_eq!(db.value("SELECT rules_refuted FROM blockhaul_chain").await, "{}");
}

#[tokio::test]
async fn the_genesis_of_an_unknown_chain_need_not_follow_the_rules_of_its_later_blocks() {
    let mut genesis = Block::clone(chain().block(0).unwrap());
    genesis.header.withdrawals_root = Some(ID);
    let isthmus = rehashed(genesis);
    assert_eq!(
        [UNKNOWN, SEPOLIA].map(|id| level_of(id, Level::Roots, &isthmus)),
        [Ok("roots"), Err(Check::Withdrawals)]
    );

    let (db, node) = (Db::new().await, node_with_own_hashes(|number| number == 0).await);
    db.fast_sync(&node.url, 9).succeeds().await.says(&["block 0 is verified only as `transactions+receipts`"]);
    assert_eq!(db.value("SELECT rules_refuted FROM blockhaul_chain").await, "{}");
    db.blockhaul(&["verify"]).succeeds().await;
}

#[tokio::test]
async fn a_pruned_body_is_told_by_its_gas_where_the_root_cannot_tell() {
    let (mut block, _) = json_of(&plain_block());
    block["transactions"] = json!([]);
    let mut pair = (block, json!([]));
    assert_eq!([ARBITRUM, CELO, 324].map(|id| level_of(id, Level::Roots, &pair)), [Err(Check::Completeness); 3]);
    assert_eq!([CRONOS, 314].map(|id| level_of(id, Level::Roots, &pair)), [Ok("structure"); 2]);
    pair.0["transactionsRoot"] = json!(consensus::EMPTY_ROOT);
    assert_eq!(level_of(UNKNOWN, Level::Structure, &pair), Ok("structure"), "the header says that it has none");

    let node = node_of(ARBITRUM, chain().truncated(20), |call, answer| match call.block {
        Some(..7) if call.is_block() => answer["result"]["transactions"] = json!([]),
        Some(..7) if call.is_receipts() => answer["result"] = json!([]),
        _ => {}
    })
    .await;
    Db::new().await.fast_sync(&node.url, 19).succeeds().await.says(&["the data starts at block 7"]);
}

/// Of 200 blocks only 41 and 45 have transactions, and those from `odd_from` on have receipts of another hash.
async fn sparse_node(odd_from: u64) -> TestNode {
    let grow = |chain: SyntheticChain, number| chain.extended(number, 0, 0).extended(number + 1, TRANSACTIONS, 0);
    let chain = [41, 45].into_iter().fold(SyntheticChain::default(), grow).extended(200, 0, 0);
    node_of(UNKNOWN, chain, move |call, answer| {
        if call.is_receipts() && call.block >= Some(odd_from) {
            answer["result"].as_array_mut().into_iter().flatten().for_each(|receipt| receipt["status"] = Value::Null);
        }
    })
    .await
}

#[tokio::test]
async fn on_a_sparse_chain_the_first_block_to_test_a_rule_decides_it() {
    let (db, node) = (Db::new().await, sparse_node(0).await);
    db.fast_sync(&node.url, 199).succeeds().await.says(&["block 41 again", "not checked: receipts_root\n"]);
    assert_eq!(db.value("SELECT rules_refuted FROM blockhaul_chain").await, "{receipts_root}");
    db.blockhaul(&["verify"]).succeeds().await.says(&["200 blocks"]);

    db.drop_schema().await;
    let node = sparse_node(45).await;
    db.fast_sync(&node.url, 199).exits_with(1).await.says(&["block 45", "receipts root"]).never_says("not checked");
    assert_eq!(db.value("SELECT 'receipts_root' = ANY (rules_proved) FROM blockhaul_chain").await, "t");
}
