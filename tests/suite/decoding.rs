//! The JSON decoder and the verifier, without a process.

use alloy_primitives::{B256, U256};
use blockhaul::{
    chain::{Block, Check, Level, Profile, TransactionType, Verified, Verifier, consensus},
    dataset::Segment,
    source::rpc::decode::{self, BlockPart},
    synthetic::{CHAIN_ID, SyntheticChain},
};
use serde_json::{Value, json};

use crate::support::{rows::json_of, *};

pub(crate) fn reply_of(block: &Value, receipts: &Value) -> Vec<u8> {
    json!([{"result": receipts, "id": 1}, {"id": "0", "result": block}]).to_string().into()
}

pub(crate) fn decoded(reply: &[u8]) -> Result<Block, String> {
    let parts: Result<Vec<_>, _> = decode::reply(reply, 2).map_err(|fault| fault.to_string())?.into_iter().collect();
    match <[_; 2]>::try_from(parts.map_err(|fault| fault.to_string())?) {
        Ok([BlockPart::Block(block), BlockPart::Receipts(receipts)]) => Ok(Block { receipts, ..*block }),
        _ => Err("the parts are swapped".into()),
    }
}

pub(crate) fn verify(chain_id: u64, level: Level, block: Block) -> Result<Verified, Check> {
    Verifier { profile: Profile::of(chain_id), level }
        .verify(block.header.number, block)
        .map_err(|failure| failure.check)
}

fn busy_block() -> Block {
    SyntheticChain::generate(2, 80).blocks().next_back().unwrap().clone()
}

#[test]
fn decoding_gives_back_the_block_that_was_rendered() {
    let block = busy_block();
    let (json, receipts) = json_of(&block);
    assert_eq!(decoded(&reply_of(&json, &receipts)), Ok(block));
}

#[test]
fn a_mutated_reply_never_panics_and_never_verifies_as_anything_else() {
    const SPLICES: [&str; 12] =
        ["null", "[", "]", "{", "}", "\"", "\\u0000", "\\", "0x", "-1e999", ",", "ffffffffffffffffff"];
    let original = SyntheticChain::generate(2, 4).blocks().next_back().unwrap().clone();
    let (json, receipts) = json_of(&original);
    let (reply, mut rng) = (reply_of(&json, &receipts), fastrand::Rng::with_seed(3));
    let (mut refused, mut caught, mut harmless) = (0, 0, 0);
    for _ in 0..4000 {
        let mut mutant = reply.clone();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..mutant.len());
            let until = (at + rng.usize(..40)).min(mutant.len() - 1);
            match rng.u8(..8) {
                0 => mutant[at] = rng.u8(..),
                1 => drop(mutant.drain(at..until)),
                2 => drop(mutant.splice(at..at, SPLICES[rng.usize(..SPLICES.len())].bytes())),
                3 => drop(mutant.splice(at..at, mutant[at..until].to_vec())),
                _ => mutant[at] = b"0123456789abcdef"[rng.usize(..16)],
            }
        }
        let Ok(block) = decoded(&mutant) else {
            refused += 1;
            continue;
        };
        if let Ok(unproven) = verify(CHAIN_ID, Level::Structure, block.clone()) {
            let _fits_or_not = Segment::encode(&[unproven]);
        }
        let Ok(verified) = verify(1 << 40, Level::Senders, block) else {
            caught += 1;
            continue;
        };
        // Apart from what no hash covers, and which `docs/reliability.md` lists.
        let mut block = Block { size: original.size, extra: Vec::new(), ..verified.block().clone() };
        for ((tx, receipt), expected) in block.transactions.iter_mut().zip(&mut block.receipts).zip(&original.receipts)
        {
            (tx.extra, receipt.extra) = (Vec::new(), Vec::new());
            (receipt.from, receipt.logs_bloom, receipt.blob_gas_price) =
                (expected.from, expected.logs_bloom, expected.blob_gas_price);
        }
        assert_eq!(block, original);
        harmless += 1;
    }
    assert!(refused > 500 && caught > 500 && harmless > 100, "{refused} refused, {caught} caught, {harmless} harmless");
}

#[test]
fn a_malformed_field_is_named() {
    let (block, receipts) = json_of(&busy_block());
    let with = |pointer: &str, value: Value| {
        let mut pair = json!([block, receipts]);
        *pair.pointer_mut(pointer).unwrap() = value;
        decoded(&reply_of(&pair[0], &pair[1])).unwrap_err()
    };
    let deep = (0..100_000).fold(String::new(), |text, _| text + "[") + &"]".repeat(100_000);
    let nested = String::from_utf8(reply_of(&block, &receipts)).unwrap().replacen(
        "\"miner\"",
        &format!("\"deep\":{deep},\"miner\""),
        1,
    );
    let topic = B256::ZERO.to_string();
    for (error, expected) in [
        (with("/0/gasUsed", "0x10000000000000000".into()), "`gasUsed` is not a hexadecimal number of at most 64 bits"),
        (with("/0/transactions/0/value", format!("0x1{}", "0".repeat(64)).into()), "`value` is not"),
        (with("/0/transactions/0/input", "0x123".into()), "`input` is not bytes"),
        (with("/0/transactions/0/input", "0x0x12".into()), "`input` is not bytes"),
        (with("/0/miner", Value::Null), "a block has no `miner`"),
        (with("/0/number", 1.into()), "for `number`"),
        (
            with("/1/0/logs", json!([{"address": block["miner"], "data": "0x", "topics": vec![topic; 5]}])),
            "more than four topics",
        ),
        (decoded(nested.as_bytes()).unwrap_err(), "`deep` is nested more than 127 levels"),
    ] {
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn unknown_fields_are_kept_in_extra_even_where_jsonb_would_reject_them() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let odd =
        r#""l1Fee":"0x1","nul":"a\u0000b","lone":"\ud800","huge":1e-999999,"k\u0000":{"a":[1]},"none":null,"miner""#;
    node.on_request(move |request| Reply::status(200, request.honest_text().replace("\"miner\"", odd)));
    db.fast_sync(&node.url, 2).succeeds().await;
    let extra: Value = serde_json::from_str(&db.value("SELECT extra FROM blocks WHERE number = 1").await).unwrap();
    let expected = json!({"l1Fee": "0x1", "nul": r#""a\u0000b""#, "lone": r#""\ud800""#, "huge": "1e-999999", r"k\u0000": {"a": [1]}});
    assert_eq!(extra, expected);
}

/// With state roots in its receipts, as mainnet's block 1 would have.
fn frontier_block() -> Block {
    let mut block = busy_block();
    for receipt in &mut block.receipts {
        (receipt.status, receipt.state_root) = (None, Some(receipt.transaction_hash));
    }
    block.header.receipts_root = consensus::receipts_root(&block.transactions, &block.receipts);
    block.hash = consensus::block_hash(&block.header);
    block.receipts.iter_mut().for_each(|receipt| receipt.block_hash = block.hash);
    block
}

#[tokio::test]
async fn receipts_without_their_pre_byzantium_root_are_recorded_at_a_lower_level() {
    let mut block = frontier_block();
    assert_eq!(verify(1, Level::Roots, block.clone()).unwrap().level(), Level::Roots);

    // As reth serves them.
    block.receipts.iter_mut().for_each(|receipt| (receipt.status, receipt.state_root) = (Some(true), None));
    let (db, node, (json, receipts)) = (Db::new().await, TestNode::new().await, json_of(&block));
    node.on_result(move |call, result| match call.block {
        _ if call.method == "eth_chainId" => *result = "0x1".into(),
        Some(1) => *result = if call.is_receipts() { receipts.clone() } else { json.clone() },
        _ => {}
    });
    db.fast_sync(&node.url, 1)
        .with("START_BLOCK", 1)
        .succeeds()
        .await
        .says(&["block 1, verified: roots_except_receipts"]);
    assert_eq!(db.value("SELECT count(status) FROM transactions").await, "0");

    assert_eq!(
        verify(CHAIN_ID, Level::Roots, block.clone()).unwrap_err(),
        Check::ReceiptsRoot,
        "only before Byzantium"
    );
    block.receipts.iter_mut().for_each(|receipt| receipt.logs.truncate(1));
    assert_eq!(verify(1, Level::Roots, block).unwrap_err(), Check::LogsBloom);
}

#[test]
fn fields_that_no_root_covers_are_derived() {
    const SEPOLIA: u64 = 11_155_111;
    let original = busy_block();
    let lies: [fn(&mut Block); 3] = [
        |block| block.receipts[3].gas_used = Some(1),
        |block| block.receipts[3].effective_gas_price = Some(U256::ONE),
        |block| block.receipts[3].contract_address = Some(block.header.miner),
    ];
    for lie in lies {
        let mut block = original.clone();
        lie(&mut block);
        assert_eq!(verify(SEPOLIA, Level::Roots, block.clone()).unwrap().block(), &original);
        assert_eq!(verify(CHAIN_ID, Level::Roots, block).unwrap_err(), Check::DerivedFields);
    }

    let mut embellished = original.clone();
    for tx in &mut embellished.transactions {
        if tx.kind == TransactionType::LEGACY {
            (tx.chain_id, tx.access_list, tx.max_fee_per_gas) = (None, Some(Vec::new()), tx.gas_price);
        } else if let Some(signature) = &mut tx.signature {
            signature.v += U256::from(27);
        }
    }
    assert_eq!(verify(CHAIN_ID, Level::Senders, embellished).unwrap().block(), &original);
}

#[test]
fn a_false_sender_passes_roots_and_fails_senders() {
    let mut block = busy_block();
    let index = block.transactions.iter().position(|tx| tx.to.is_some()).unwrap();
    block.transactions[index].from = block.header.miner;
    assert_eq!(verify(CHAIN_ID, Level::Structure, block.clone()).unwrap_err(), Check::ReceiptIdentity);
    block.receipts[index].from = Some(block.header.miner);
    assert!(verify(CHAIN_ID, Level::Roots, block.clone()).is_ok());
    assert_eq!(verify(CHAIN_ID, Level::Senders, block).unwrap_err(), Check::Sender);
}

/// Both sides of the other tests are ours, so this one holds the synthetic chain to alloy's encodings.
#[test]
fn the_synthetic_chain_is_valid_by_an_independent_implementation() {
    use alloy_consensus::{Header, ReceiptEnvelope, TxEnvelope, proofs, transaction::SignerRecoverable};
    for block in SyntheticChain::generate(6, 60).blocks() {
        let mut block = block.clone();
        if block.header.number == 5 {
            (block.header.block_access_list_hash, block.header.slot_number) = (Some(block.hash), Some(77));
            block.hash = consensus::block_hash(&block.header);
        }
        let (json, receipts) = json_of(&block);
        let header: Header = serde_json::from_value(json.clone()).unwrap();
        let transactions: Vec<TxEnvelope> = serde_json::from_value(json["transactions"].clone()).unwrap();
        let receipts: Vec<ReceiptEnvelope> = serde_json::from_value(receipts).unwrap();
        assert_eq!(header.hash_slow(), block.hash);
        assert_eq!(proofs::calculate_transaction_root(&transactions), header.transactions_root);
        assert_eq!(proofs::calculate_receipt_root(&receipts), header.receipts_root);
        assert!(
            transactions
                .iter()
                .zip(&block.transactions)
                .all(|(theirs, ours)| theirs.recover_signer().unwrap() == ours.from)
        );
    }
}
