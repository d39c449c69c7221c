//! Real blocks, from the folder that `BLOCKHAUL_CORPUS` names.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use alloy_consensus::{Block, ReceiptEnvelope, Transaction, TxEnvelope, TxReceipt, transaction::SignerRecoverable};
use alloy_primitives::hex;
use alloy_rlp::Decodable;
use blockhaul::{
    chain::{self, Check, Level, Profile, Receipt, Rule, consensus, signature},
    source::rpc::decode::{self, BlockPart},
};
use serde_json::{Value, json};

use crate::{
    decoding::{decoded, reply_of, verify},
    support::{rows::quantity, *},
};

pub(crate) fn corpus(folder: &str) -> PathBuf {
    Path::new(&required_variable("BLOCKHAUL_CORPUS")).join(folder)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(fs::File::open(path).unwrap())))
        .unwrap()
}

pub(crate) fn read_pair(path: &Path) -> (Value, Value) {
    let mut pair = read_json(path);
    (pair["block"].take(), pair["receipts"].take())
}

async fn node_with_only(chain_id: u64, block: &Value, receipts: &Value) -> TestNode {
    let (node, block, receipts) = (TestNode::new().await, block.clone(), receipts.clone());
    node.on_result(move |call, result| {
        let has_it = call.block == Some(quantity(&block["number"])) || call.json["params"][0] == "latest";
        *result = match call.method.as_str() {
            "eth_chainId" => format!("{chain_id:#x}").into(),
            "eth_getBlockByNumber" if has_it => block.clone(),
            "eth_getBlockReceipts" if has_it => receipts.clone(),
            _ => Value::Null,
        };
    });
    node
}

pub(crate) async fn load_alone(db: &Db, chain_id: u64, block: &Value, receipts: &Value) -> Blockhaul {
    db.drop_schema().await;
    let (node, number) = (node_with_only(chain_id, block, receipts).await, quantity(&block["number"]));
    db.fast_sync(&node.leave_running(), number).with("START_BLOCK", number)
}

async fn assert_folder_loads(folder: &str, at_least: usize) {
    let db = Db::new().await;
    let paths: Vec<_> = corpus(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(paths.len() >= at_least);
    for path in paths {
        let (block, receipts) = read_pair(&path);
        load_alone(&db, 1, &block, &receipts)
            .await
            .with("VERIFY", "senders")
            .succeeds()
            .await
            .says(&["verified: senders"]);
        rows::assert_stored(&db, &block, &receipts).await;
        assert_eq!(
            db.value("SELECT count(b.extra) + count(t.extra) FROM blocks b LEFT JOIN transactions t ON true").await,
            "0"
        );
        db.blockhaul(&["verify"]).succeeds().await.says(&["1 block at level senders"]);
    }
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn mainnet_blocks_from_frontier_to_the_merge_match_their_json() {
    assert_folder_loads("ethereum-early", 24).await;
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn mainnet_blocks_since_the_merge_match_their_json() {
    assert_folder_loads("ethereum", 29).await;
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn a_node_with_one_block_is_synced_from_that_block_by_default() {
    let (db, (block, receipts)) = (Db::new().await, read_pair(&corpus("ethereum/19426587.json.gz")));
    let run = load_alone(&db, 1, &block, &receipts).await.with("START_BLOCK", "").succeeds().await;
    run.says(&["block 19426587, verified: roots", "the data starts at block 19426587"]);
}

/// The start of a file's name, its chain's id, and the level that it must reach. The first match counts.
const OTHER_CHAINS: [(&str, u64, &str); 14] = [
    ("arbitrum-sepolia", 421_614, "roots"),
    ("base-goerli", 84_531, "roots"),
    ("bittensor", 945, "transactions+receipts"),
    ("cronos", 25, "structure"),
    ("fantom", 250, "transactions+receipts"),
    ("optimism-goerli", 420, "roots"),
    ("optimism-sepolia", 11_155_420, "roots"),
    ("optimism", 10, "roots"),
    ("polygon-mumbai", 80_001, "roots"),
    ("polygon", 137, "roots"),
    ("sonic", 57_054, "roots"),
    ("stable", 2201, "transactions+receipts"),
    ("tempo-moderato-6000178", 42_431, "receipts"),
    ("tempo", 4217, "transactions+receipts"),
];

fn files(folder: &str) -> Vec<(String, PathBuf)> {
    let entries = corpus(folder).read_dir().unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.path())).collect()
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn blocks_of_other_chains_load_by_default_match_their_json_and_read_back() {
    let (db, files) = (Db::new().await, files("other-chains"));
    assert!(files.len() >= 30);
    for (name, path) in files {
        println!("{name}");
        let (_, id, level) = OTHER_CHAINS.into_iter().find(|(start, ..)| name.starts_with(start)).unwrap();
        let (block, receipts) = read_pair(&path);
        load_alone(&db, id, &block, &receipts).await.succeeds().await.says(&[&format!("verified: {level}\n")]);
        rows::assert_stored(&db, &block, &receipts).await;
        db.blockhaul(&["verify"]).succeeds().await.says(&[&format!("1 block at level {level}")]);
    }
}

#[test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
fn blocks_without_their_receipts_decode_and_give_their_hashes() {
    let blocks: Vec<_> = files("partial").into_iter().filter(|(name, _)| name.contains("-block")).collect();
    assert!(blocks.len() >= 18);
    for (name, path) in blocks {
        let mut block = decoded(&reply_of(&read_json(&path), &json!([]))).unwrap();
        let stand_in = |tx: &chain::Transaction| Receipt {
            transaction_hash: tx.hash,
            block_hash: block.hash,
            ..Receipt::default()
        };
        block.receipts = block.transactions.iter().map(stand_in).collect();
        let (unknown, is_empty) = (Profile::of(424_242), block.transactions.is_empty());
        assert_eq!(unknown.check_block_hash(&block).is_ok(), !name.starts_with("cronos"), "{name}");
        let proved = unknown.examine(block.header.number, block).proved;
        assert!(is_empty || proved.has(Rule::TransactionHashes), "{name}");
        assert!(is_empty || name.starts_with("cronos") || proved.has(Rule::TransactionsRoot), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn cronos_blocks_load_without_a_receipt_that_never_was_but_not_without_one_that_is_lost() {
    let read = |name: &str| read_json(&corpus(&format!("partial/cronos-{name}.json.gz")));
    let db = Db::new().await;
    for (block, receipts, expected) in
        [(read("131465-block"), read("131465-receipts"), "1|15"), (read("6541-block"), json!([]), "0|0")]
    {
        load_alone(&db, 25, &block, &receipts).await.succeeds().await;
        let absent = "SELECT transaction_index, (SELECT count(*) FROM logs) FROM transactions WHERE status IS NULL";
        assert_eq!(db.rows(absent).await, [expected]);
        db.blockhaul(&["verify"]).succeeds().await;
    }
    // The second transaction of block 68216 did execute.
    for (block, receipts) in [(read("68216-block"), read("68216-receipts")), (read("131465-block"), json!([]))] {
        let block = decoded(&reply_of(&block, &receipts)).unwrap();
        assert_eq!(verify(25, Level::Roots, block).err(), Some(Check::Completeness));
    }
}

/// The answer in one of the specification's request files.
fn specified(name: &str) -> Value {
    let text = fs::read_to_string(corpus("execution-apis").join(format!("{name}.io"))).unwrap();
    serde_json::from_str::<Value>(text.lines().find_map(|line| line.strip_prefix("<< ")).unwrap()).unwrap()["result"]
        .take()
}

/// The specification's chain by number, turned from RLP into a node's JSON by alloy.
fn specification_chain() -> BTreeMap<u64, (Block<TxEnvelope>, Value)> {
    let rlp = fs::read(corpus("execution-apis/chain.rlp")).unwrap();
    let (mut rest, mut chain) = (rlp.as_slice(), BTreeMap::new());
    while !rest.is_empty() {
        let block = Block::<TxEnvelope>::decode(&mut rest).unwrap();
        let transaction = |tx: &TxEnvelope| {
            let mut json = serde_json::to_value(tx).unwrap();
            json["from"] = json!(tx.recover_signer_unchecked().unwrap());
            json
        };
        let mut json = serde_json::to_value(&block.header).unwrap();
        json["hash"] = json!(block.header.hash_slow());
        json["uncles"] = block.body.ommers.iter().map(|uncle| json!(uncle.hash_slow())).collect();
        json["transactions"] = block.body.transactions.iter().map(transaction).collect();
        json["withdrawals"] = json!(block.body.withdrawals);
        chain.insert(block.header.number, (block, json));
    }
    chain
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn every_block_of_the_specification_chain_that_comes_with_receipts_matches_its_json() {
    let chain = specification_chain();
    let (third, third_json) = &chain[&3];
    let (mut gas_before, mut logs_before) = (0, 0..);
    let raw_receipts = specified("debug_getRawReceipts/get-block-n");
    let receipt = |(raw, tx): (&Value, &TxEnvelope)| {
        let receipt = ReceiptEnvelope::decode(&mut hex::decode(raw.as_str().unwrap()).unwrap().as_slice()).unwrap();
        let mut json = serde_json::to_value(&receipt).unwrap();
        (json["transactionHash"], json["blockHash"]) = (json!(tx.tx_hash()), third_json["hash"].clone());
        json["effectiveGasPrice"] = format!("{:#x}", tx.effective_gas_price(None)).into();
        json["gasUsed"] = format!("{:#x}", TxReceipt::cumulative_gas_used(&receipt) - gas_before).into();
        gas_before = TxReceipt::cumulative_gas_used(&receipt);
        for (log, index) in json["logs"].as_array_mut().unwrap().iter_mut().zip(&mut logs_before) {
            log["logIndex"] = format!("{index:#x}").into();
        }
        json
    };
    let third_receipts = raw_receipts.as_array().unwrap().iter().zip(&third.body.transactions).map(receipt).collect();

    let db = Db::new().await;
    for (block, receipts) in [
        (specified("eth_getBlockByNumber/get-genesis"), specified("eth_getBlockReceipts/get-block-receipts-0")),
        (chain[&1].1.clone(), specified("eth_getBlockReceipts/get-block-receipts-n")),
        (third_json.clone(), third_receipts),
        (specified("eth_getBlockByNumber/get-latest"), specified("eth_getBlockReceipts/get-block-receipts-latest")),
    ] {
        let sync = load_alone(&db, 3_503_995_874_084_926, &block, &receipts).await;
        sync.with("VERIFY", "senders").succeeds().await.says(&["verified: senders"]);
        rows::assert_stored(&db, &block, &receipts).await;
        db.blockhaul(&["verify"]).succeeds().await.says(&["1 block at level senders"]);
    }
}

/// Most of its blocks come without receipts, so they cannot be loaded; but they cross every fork.
#[test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
fn every_block_of_the_specification_chain_gives_its_hashes_roots_and_senders() {
    let chain = specification_chain();
    assert_eq!(chain.len(), 54);
    for (expected, json) in chain.values() {
        let reply = json!({"id": 0, "result": json}).to_string();
        let Ok(BlockPart::Block(block)) = decode::reply(reply.as_bytes(), 1).unwrap().remove(0) else {
            panic!("{json}")
        };
        assert_eq!(consensus::block_hash(&block.header), expected.header.hash_slow());
        let envelopes: Vec<_> = block.transactions.iter().map(consensus::encode_transaction).collect();
        assert_eq!(consensus::transactions_root(&envelopes), expected.header.transactions_root);
        let withdrawals_root = expected.header.withdrawals_root.unwrap_or(consensus::EMPTY_ROOT);
        assert_eq!(consensus::withdrawals_root(&block.withdrawals), withdrawals_root);
        assert!(block.transactions.iter().all(|tx| signature::recover_sender(tx) == Some(tx.from)));
    }
}
