//! `ERA_SOURCE`. The files' RLP is alloy's, so the decoder is held to an encoder other than our own.

use std::{
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use alloy_consensus::{Header, ReceiptEnvelope, TxEnvelope};
use alloy_primitives::{U256, hex, keccak256};
use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Response, Uri},
};
use blockhaul::{
    chain::{Block, Check, Level, Profile, Verifier},
    synthetic::{
        self, SyntheticChain,
        archive::{self, BLOCKS_PER_FILE, Format, RawBlock, list},
    },
};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{
    corpus::{corpus, read_pair},
    support::{rows::quantity, *},
};

const KEY: &str = "SECRETKEY123";
const LEVELS: &str = "SELECT verified, range_agg(blocks) FROM blockhaul_ledger GROUP BY 1 ORDER BY 1";

/// From a node's JSON, for a block without uncles.
fn raw(block: &Value, receipts: &Value) -> RawBlock {
    fn each(items: &Value, encode: fn(&Value) -> Vec<u8>) -> Vec<Vec<u8>> {
        items.as_array().unwrap().iter().map(encode).collect()
    }
    let transactions = each(&block["transactions"], |tx| alloy_rlp::encode(TxEnvelope::deserialize(tx).unwrap()));
    let mut body = vec![list(&transactions), vec![alloy_rlp::EMPTY_LIST_CODE]];
    if block["withdrawalsRoot"].is_string() {
        let withdrawals = each(&block["withdrawals"], |withdrawal| {
            let number = |key: &str| alloy_rlp::encode(quantity(&withdrawal[key]));
            let address = hex::decode(withdrawal["address"].as_str().unwrap()).unwrap();
            list(&[number("index"), number("validatorIndex"), alloy_rlp::encode(&address[..]), number("amount")])
        });
        body.push(list(&withdrawals));
    }
    let receipts = each(receipts, |receipt| {
        let wrapped = alloy_rlp::encode(<ReceiptEnvelope>::deserialize(receipt).unwrap());
        alloy_rlp::Header::decode_bytes(&mut &wrapped[..], false).map_or(wrapped.clone(), Vec::from)
    });
    let total_difficulty = block["totalDifficulty"].as_str().map(|total| total.parse().unwrap());
    let header = alloy_rlp::encode(Header::deserialize(block).unwrap());
    RawBlock { header, body: list(&body), receipts, total_difficulty }
}

fn raw_chain(chain: &SyntheticChain) -> Vec<RawBlock> {
    chain.blocks().map(rows::json_of).map(|(block, receipts)| raw(&block, &receipts)).collect()
}

/// The first blocks of [`chain`].
fn first(count: usize) -> Vec<RawBlock> {
    static RAW: LazyLock<Vec<RawBlock>> = LazyLock::new(|| raw_chain(&chain().truncated(100)));
    RAW[..count].to_vec()
}

fn empty(count: usize) -> Vec<RawBlock> {
    RawBlock::empty_chain().take(count).collect()
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn of(format: Format, blocks: &[RawBlock]) -> (Self, PathBuf) {
        let folder = Self::new();
        let file = folder.add(CHAIN, 0, format, blocks);
        (folder, file)
    }

    fn add(&self, network: &str, era: usize, format: Format, blocks: &[RawBlock]) -> PathBuf {
        archive::write(self.0.path(), network, era, format, blocks).unwrap()
    }

    fn add_checksum(&self, file: &Path, of: &[u8]) {
        let line = format!("{}  {}\n", hex::encode(Sha256::digest(of)), name(file));
        fs::write(self.0.path().join("checksums.txt"), line).unwrap();
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

fn name(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

fn load(db: &Db, source: &str) -> Blockhaul {
    db.blockhaul(&["sync"]).with("ERA_SOURCE", source)
}

/// Serves a folder under a path with a key.
struct Mirror {
    url: String,
    sent: Arc<AtomicUsize>,
    _server: JoinSet<io::Result<()>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// Turns every third request for a file away, and breaks each transfer after so many bytes.
    Flaky(usize),
    WithoutRanges,
    /// Asks for a pause at the first request.
    Busy,
    Forbidding,
}

impl Mirror {
    async fn of(folder: &Folder, manner: Manner) -> Self {
        let (root, sent, requests) = (PathBuf::from(folder.path()), Arc::<AtomicUsize>::default(), AtomicUsize::new(0));
        let counted = Arc::clone(&sent);
        let respond = Arc::new(move |uri: Uri, headers: HeaderMap| {
            let status = |status: u16| Response::builder().status(status);
            let file = uri.path().strip_prefix(&format!("/{KEY}/")).unwrap();
            if manner == Manner::Forbidding {
                return status(403).body(KEY.into());
            } else if manner == Manner::Busy && requests.fetch_add(1, Relaxed) == 0 {
                return status(429).header("retry-after", "3").body(Body::empty());
            }
            if file.is_empty() {
                let link = |entry: io::Result<fs::DirEntry>| format!("<a href=\"{}\">", name(&entry.unwrap().path()));
                return status(200).body(Body::from(fs::read_dir(&root).unwrap().map(link).collect::<String>()));
            }
            let Ok(bytes) = fs::read(root.join(file)).map(Bytes::from) else { return status(404).body(Body::empty()) };
            let (Some(range), Manner::Flaky(most)) = (headers.get("range"), manner) else {
                return status(200).body(bytes.into());
            };
            if requests.fetch_add(1, Relaxed) % 3 == 1 {
                return status(503).body(KEY.into());
            }
            let (start, last) = range.to_str().unwrap().strip_prefix("bytes=").unwrap().split_once('-').unwrap();
            let mut part = bytes.slice(start.parse::<usize>().unwrap()..=last.parse().unwrap());
            let reset = stream::once(async {
                tokio::time::sleep(Duration::from_millis(20)).await;
                Err(io::Error::from(io::ErrorKind::ConnectionReset))
            });
            let ending = reset.take(usize::from(part.len() > most));
            part.truncate(most);
            counted.fetch_add(part.len(), Relaxed);
            let body = Body::from_stream(stream::iter([Ok(part)]).chain(ending));
            status(206).header("content-range", format!("bytes {start}-{last}/{}", bytes.len())).body(body)
        });
        let router = Router::new().fallback(move |uri, headers| std::future::ready(respond(uri, headers).unwrap()));
        let (url, server) = synthetic::serve(router).await.unwrap();
        Self { url: format!("{url}/{KEY}"), sent, _server: server }
    }
}

#[tokio::test]
async fn both_formats_give_the_rows_that_a_node_gives() {
    let (db, chain) = (Db::new().await, SyntheticChain::generate(8, 60));
    let mut blocks = raw_chain(&chain);
    blocks.iter_mut().for_each(|block| block.total_difficulty = Some(U256::from(17)));
    // The synthetic chain only estimates its blocks' sizes.
    let size = |block: &RawBlock| {
        list(&[&block.header[..], alloy_rlp::Header::decode_bytes(&mut &block.body[..], true).unwrap()]).len()
    };
    let (node, sizes) = (TestNode::of(chain).await, blocks.iter().map(size).collect::<Vec<_>>());
    node.on_result(move |call, result| {
        if let Some(number) = call.block.filter(|_| call.is_block() && result.is_object()) {
            (result["size"], result["totalDifficulty"]) =
                (format!("{:#x}", sizes[number as usize]).into(), "0x11".into());
        }
    });
    db.fast_sync(&node.url, 7).with("VERIFY", "senders").succeeds().await;
    assert_eq!(db.rows("SELECT DISTINCT type FROM transactions ORDER BY 1").await, ["0", "1", "2", "3", "4"]);
    let expected = db.fingerprint().await;

    for (format, is_fast) in [(Format::Era1, true), (Format::Ere, false)] {
        db.drop_schema().await;
        let run = load(&db, Folder::of(format, &blocks).0.path()).with("ENABLE_FAST_SYNC", is_fast).succeeds().await;
        run.says(&["blocks 0 to 7, verified: senders", "the files in ERA_SOURCE end here"]);
        assert_eq!(db.fingerprint().await, expected, "{format:?}");
    }
}

async fn pruned_node(pruned: Range<u64>) -> TestNode {
    let node = TestNode::new().await;
    node.on_result(move |call, result| {
        if call.block.is_some_and(|block| pruned.contains(&block)) {
            *result = Value::Null;
        }
    });
    node
}

#[tokio::test]
async fn a_node_whose_history_begins_where_the_files_end_takes_over_and_is_followed() {
    let (db, node, (folder, _)) = (Db::new().await, pruned_node(0..100).await, Folder::of(Format::Ere, &first(100)));
    let sync = db.sync(&node.url).with("BLOCK_BUFFER_MB", 1).with("PARTITION_BLOCKS", 30);
    let running = sync.with(&format!("{}_ERA_SOURCE", CHAIN.to_uppercase()), folder.path()).start();
    db.wait_for_tip(&node.chain()).await;
    running.stop().await.never_says("pruned");
    assert_eq!(db.stored().await, Vec::from_iter(0..=TIP));
    assert_eq!(node.take_fetched_blocks().into_iter().min(), Some(100));
    db.blockhaul(&["verify"]).succeeds().await;
}

#[tokio::test]
async fn a_node_that_is_behind_the_files_is_followed_once_it_passes_them() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(10)).await);
    let (folder, _) = Folder::of(Format::Ere, &first(20));
    let datasets = "blocks,transactions,logs,withdrawals,token_transfers";
    let running = load(&db, folder.path()).with("RPC_URL", &node.url).with("DATASETS", datasets).start();
    running.wait_until_it_says("at the tip").await;
    assert_eq!(db.value("SELECT max(block_number) > 10 FROM token_transfers").await, "t");
    node.set_chain(&chain().truncated(25));
    db.wait_for_tip(&node.chain()).await;
    running.stop().await;
    assert_eq!(db.rows(LEVELS).await, ["roots|{[20,25)}", "senders|{[0,20)}"]);
}

#[tokio::test]
async fn a_node_that_cannot_go_on_from_the_files_is_refused_before_anything_is_loaded() {
    let (db, (folder, file)) = (Db::new().await, Folder::of(Format::Ere, &first(20)));
    let run = load(&db, folder.path()).with("RPC_URL", pruned_node(1..30).await.leave_running()).exits_with(1).await;
    run.says(&["lacks blocks 20 to 29", "ERA_SOURCE holds blocks 0 to 19"]);
    let fork = TestNode::of(chain().truncated(10).extended(30, 1, 1)).await;
    load(&db, folder.path()).with("RPC_URL", &fork.url).exits_with(2).await.says(&[name(&file), "another chain"]);
    assert!(!db.exists().await);
}

#[tokio::test]
async fn a_node_that_lacks_the_last_block_of_the_files_is_compared_lower_down_or_refused() {
    let (db, (folder, file)) = (Db::new().await, Folder::of(Format::Ere, &first(20)));
    let beside = |folder: &Folder, node: TestNode| {
        load(&db, folder.path()).with("RPC_URL", node.leave_running()).with("END_BLOCK", 5)
    };
    let behind = TestNode::of(chain().truncated(10).extended(15, 1, 1)).await;
    beside(&folder, behind).exits_with(2).await.says(&[name(&file), "its block 14 is not that of"]);
    beside(&folder, pruned_node(0..30).await).exits_with(2).await.says(&["holds blocks 0 to 19", "nothing shows"]);
    let (other, _) = Folder::of(Format::Ere, &empty(20));
    beside(&other, pruned_node(1..30).await).exits_with(2).await.says(&["its block 0 is not that of"]);
    assert!(!db.exists().await);
    beside(&folder, pruned_node(1..30).await).succeeds().await;
}

#[tokio::test]
async fn what_needs_a_node_is_refused_without_one() {
    let (db, (folder, _)) = (Db::new().await, Folder::of(Format::Ere, &first(20)));
    load(&db, folder.path()).with("END_BLOCK", 20).exits_with(2).await.says(&["holds blocks 0 to 19", "RPC_URL"]);
    let contracts = format!("[[chains.{CHAIN}.contracts]]\nname = \"any\"\nevents = [\"Sync(uint112 a, uint112 b)\"]");
    let events = load(&db, folder.path()).with("DATASETS", "events").with_file("blockhaul.toml", contracts);
    events.exits_with(2).await.says(&["eth_getLogs", "set RPC_URL"]);
    let traces = load(&db, folder.path()).with("DATASETS", "blocks,transactions,traces");
    traces.exits_with(2).await.says(&["traces", "set RPC_URL"]);
    load(&db, Folder::new().path()).exits_with(2).await.says(&["no era1 or ere files"]);
    load(&db, &format!("mirror.example/{KEY}")).exits_with(2).await.says(&["a folder that exists"]).never_says(KEY);
}

#[tokio::test]
async fn a_dry_run_and_a_repair_need_only_the_files() {
    let (db, (folder, _)) = (Db::new().await, Folder::of(Format::Era1, &first(20)));
    let run = |arguments: &[&str]| {
        db.blockhaul(arguments).with(&format!("{}_ERA_SOURCE", CHAIN.to_uppercase()), folder.path())
    };
    run(&["sync", "--dry-run"]).succeeds().await.says(&["20 to load", "the blocks are in ERA_SOURCE"]);
    run(&["sync"]).succeeds().await;
    let sound = db.fingerprint().await;
    db.run("UPDATE transactions SET value = value + 1 WHERE block_number = 7").await;
    run(&["verify"]).exits_with(1).await;
    run(&["verify", "--repair"]).succeeds().await;
    assert_eq!(db.fingerprint().await, sound);
    run(&["verify", "--against-node"]).exits_with(2).await.says(&["needs a node"]);
}

#[tokio::test]
async fn a_sync_goes_on_into_files_that_were_added_if_they_link() {
    let (db, blocks) = (Db::new().await, empty(BLOCKS_PER_FILE + 10));
    let (full, rest) = blocks.split_at(BLOCKS_PER_FILE);
    let (folder, before) = Folder::of(Format::Era1, full);
    load(&db, folder.path()).with("START_BLOCK", 8000).succeeds().await;

    let mut orphans = rest.to_vec();
    orphans[0].header[4] ^= 1;
    let file = folder.add(CHAIN, 1, Format::Ere, &orphans[..1]);
    load(&db, folder.path()).exits_with(2).await.says(&[name(&file), "does not go on from", name(&before)]);
    fs::remove_file(file).unwrap();

    folder.add(CHAIN, 1, Format::Ere, rest);
    load(&db, folder.path()).succeeds().await.says(&["10 blocks"]);
    assert_eq!(db.rows(LEVELS).await, ["senders|{[8000,8202)}"]);
}

#[tokio::test]
async fn a_wrong_sequence_of_files_is_refused_by_name() {
    let db = Db::new().await;
    for (network, era, format, code, complaint) in [
        (CHAIN, 2, Format::Ere, 1, "chain_7357001-00001-* in"),
        (CHAIN, 1, Format::EreWithoutReceipts, 1, "has no receipts"),
        (CHAIN, 1, Format::Ere, 1, "the header is that of block 2"),
        ("sepolia", 1, Format::Ere, 2, "it is of sepolia"),
    ] {
        let (folder, _) = Folder::of(Format::Ere, &empty(3));
        let file = folder.add(network, era, format, &empty(3));
        load(&db, folder.path()).exits_with(code).await.says(&[name(&file), complaint]);
    }
    let folder = Folder::new();
    let file = folder.add("mainnet", 0, Format::Ere, &empty(3));
    load(&db, folder.path()).exits_with(2).await.says(&[name(&file), "not the genesis of mainnet"]);
    let with_node = load(&db, folder.path()).with("RPC_URL", TestNode::new().await.leave_running());
    with_node.exits_with(2).await.says(&[name(&file), "it is of mainnet, not chain_7357001"]);

    let (folder, file) = Folder::of(Format::EreWithoutReceipts, &empty(3));
    let disguised = file.with_file_name(format!("{CHAIN}-00000-00000000.erae"));
    fs::rename(file, &disguised).unwrap();
    load(&db, folder.path()).exits_with(1).await.says(&[name(&disguised), "has no receipts"]);
}

#[tokio::test]
async fn damaged_bytes_are_refused_with_the_name_of_the_file() {
    type Damage = fn(&mut Vec<u8>);
    fn set_word(bytes: &mut [u8], from_end: usize, word: u64) {
        *bytes.as_rchunks_mut().1.iter_mut().nth_back(from_end).unwrap() = word.to_le_bytes();
    }
    let db = Db::new().await;
    let damages: [(Damage, _); 7] = [
        (Vec::clear, "does not end in a block index"),
        (|bytes| bytes.truncate(bytes.len() - 100), "does not end in a block index"),
        (|bytes| set_word(bytes, 0, u64::MAX), "does not end in a block index"),
        (|bytes| set_word(bytes, 3, 1 << 62), "outside the file"),
        (|bytes| bytes[0] = 0, "does not begin with a version"),
        (|bytes| bytes[10..14].fill(0xff), "claims 4294967295 bytes"),
        (|bytes| bytes[60] ^= 1, "in block 0, an entry does not decompress"),
    ];
    for format in [Format::Era1, Format::Ere] {
        for (damage, complaint) in damages {
            let (folder, file) = Folder::of(format, &first(5));
            let mut bytes = fs::read(&file).unwrap();
            damage(&mut bytes);
            fs::write(&file, bytes).unwrap();
            let dry_run = db.blockhaul(&["sync", "--dry-run"]).with("ERA_SOURCE", folder.path());
            dry_run.exits_with(1).await.says(&[name(&file), "truncated or corrupt", complaint]);
        }
    }
}

#[tokio::test]
async fn a_well_formed_file_with_a_false_block_stores_nothing_of_it() {
    type Forgery = fn(&mut RawBlock);
    let db = Db::new().await;
    let forgeries: [(Forgery, _); 5] = [
        (|block| block.receipts[0] = first(2)[1].receipts[0].clone(), "the receipts root check failed"),
        (|block| block.body = first(2)[1].body.clone(), "in block 3"),
        (|block| block.receipts.clear(), "has no receipts"),
        (|block| block.total_difficulty = Some(U256::ONE), "the total difficulty does not follow"),
        (|block| block.body = vec![0; 33 << 20], "expands past the limit of 32 MiB"),
    ];
    for (forge, complaint) in forgeries {
        let mut blocks = first(5);
        forge(&mut blocks[3]);
        let (folder, file) = Folder::of(Format::Era1, &blocks);
        load(&db, folder.path()).exits_with(1).await.says(&[name(&file), complaint]);
        assert!(!db.stored().await.contains(&3));
    }
}

#[tokio::test]
async fn a_file_that_is_seen_whole_is_held_to_its_checksum() {
    let (db, (folder, file)) = (Db::new().await, Folder::of(Format::Ere, &first(20)));
    let mirror = Mirror::of(&folder, Manner::WithoutRanges).await;
    folder.add_checksum(&file, b"another file");
    for source in [folder.path(), &mirror.url] {
        load(&db, source).exits_with(1).await.says(&[name(&file), "its listed checksum"]).never_says(KEY);
        assert!(db.stored().await.is_empty());
    }
    folder.add_checksum(&file, &fs::read(&file).unwrap());
    load(&db, &mirror.url).succeeds().await.says(&["blocks 0 to 19, verified: senders"]);
}

#[tokio::test]
async fn a_busy_mirror_is_waited_for_from_the_first_request_and_a_forbidding_one_is_not_called_empty() {
    let (db, (folder, _)) = (Db::new().await, Folder::of(Format::Ere, &first(3)));
    let mirror = Mirror::of(&folder, Manner::Forbidding).await;
    load(&db, &mirror.url).exits_with(1).await.says(&["cannot be read: HTTP 403"]).never_says(KEY);
    let mirror = Mirror::of(&folder, Manner::Busy).await;
    load(&db, &mirror.url).succeeds().await.says(&["HTTP 429", "blocks 0 to 2"]);
}

#[tokio::test]
async fn a_broken_download_goes_on_from_where_it_broke() {
    let (db, (folder, file)) = (Db::new().await, Folder::of(Format::Era1, &first(20)));
    let bytes = fs::read(&file).unwrap();
    folder.add_checksum(&file, &bytes);
    let mirror = Mirror::of(&folder, Manner::Flaky(bytes.len() / 5)).await;
    load(&db, &mirror.url).succeeds().await.says(&["blocks 0 to 19, verified: senders"]).never_says(KEY);
    assert!((bytes.len()..2 * bytes.len()).contains(&mirror.sent.load(Relaxed)));
}

#[tokio::test]
async fn of_a_large_file_only_the_wanted_blocks_are_downloaded() {
    let (db, mut blocks) = (Db::new().await, first(20));
    blocks[0].body = vec![0; 9 << 20];
    let mut noise = fastrand::Rng::with_seed(1);
    noise.fill(&mut blocks[0].body);
    let (folder, file) = Folder::of(Format::Ere, &blocks);
    let mirror = Mirror::of(&folder, Manner::Flaky(200_000)).await;
    load(&db, &mirror.url).with("START_BLOCK", 1).succeeds().await.says(&["blocks 1 to 19, verified: senders"]);
    assert!(mirror.sent.load(Relaxed) < 1 << 20);
    let last = "SELECT encode(hash, 'hex') FROM blocks WHERE number = 19";
    assert_eq!(db.value(last).await, hex::encode(keccak256(&blocks[19].header)));

    let mirror = Mirror::of(&folder, Manner::WithoutRanges).await;
    load(&db, &mirror.url).exits_with(1).await.says(&[name(&file), "range requests"]).never_says(KEY);
}

/// The blocks before it are stand-ins, which a sync that starts at `number` never reads.
fn mainnet_ending_in(number: usize, format: Format, block: RawBlock) -> Folder {
    let (folder, mut blocks) = (Folder::new(), vec![empty(1).remove(0); number % BLOCKS_PER_FILE]);
    blocks.push(block);
    folder.add("mainnet", number / BLOCKS_PER_FILE, format, &blocks);
    folder
}

fn real(file: &str, as_name: &str) -> Folder {
    let folder = Folder::new();
    std::os::unix::fs::symlink(corpus("era").join(file), folder.0.path().join(as_name)).unwrap();
    folder
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn the_first_file_of_mainnet_loads_as_a_node_has_it() {
    let (db, file) = (Db::new().await, "mainnet-00000-5ec1ffb8.era1");
    load(&db, real(file, file).path()).succeeds().await;
    assert_eq!(db.rows(LEVELS).await, ["senders|{[0,8192)}"]);
    for number in [1, 100, 1000] {
        let (mut block, receipts) = read_pair(&corpus("ethereum-early").join(format!("{number}.json.gz")));
        if number == 100 {
            // This sample, the one with a total difficulty, claims 790 bytes for 542 of RLP.
            block.as_object_mut().unwrap().remove("size");
        }
        rows::assert_stored(&db, &block, &receipts).await;
    }
    let uncle = "SELECT encode(uncles[1], 'hex') FROM blocks WHERE number = 3";
    assert_eq!(db.value(uncle).await, "5cd50096dbb856a6d1befa6de8f9c20decb299f375154427d90761dc0b101109");
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn a_real_file_of_sepolia_loads_but_not_under_the_name_of_mainnet() {
    let (db, file, disguise) = (Db::new().await, "sepolia-00021-b8814b14.era1", "mainnet-00021-b8814b14.era1");
    load(&db, real(file, file).path()).succeeds().await;
    assert_eq!(db.rows(LEVELS).await, ["senders|{[172032,180224)}"]);
    assert_eq!(db.value("SELECT count(*) FROM transactions").await, "93");
    db.drop_schema().await;
    load(&db, real(file, disguise).path()).exits_with(2).await.says(&[disguise, "chain id 11155111"]);
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn real_blocks_with_blobs_get_the_derived_fields_that_their_node_gave() {
    let db = Db::new().await;
    // The last block of Cancun, and the first of Prague.
    for number in [22_431_083, 22_431_084] {
        let (block, receipts) = read_pair(&corpus("ethereum").join(format!("{number}.json.gz")));
        assert!(receipts.as_array().unwrap().iter().any(|receipt| receipt["blobGasPrice"].is_string()));
        let folder = mainnet_ending_in(number, Format::Ere, raw(&block, &receipts));
        db.drop_schema().await;
        load(&db, folder.path()).with("START_BLOCK", number).succeeds().await;
        rows::assert_stored(&db, &block, &receipts).await;
    }
}

#[test]
fn neither_a_status_before_byzantium_nor_a_chains_profile_spares_a_file_its_receipts_root() {
    let check = |id, block: Block| {
        let verifier = Verifier { profile: Profile::of(id), level: Level::Roots };
        verifier.recover_and_verify(1, block).map(|verified| verified.level()).map_err(|failure| failure.check)
    };
    let mut block = Block::clone(chain().block(1).unwrap());
    assert_eq!([1, 42_161].map(|id| check(id, block.clone())), [Err(Check::ReceiptsRoot), Ok(Level::Senders)]);
    block.receipts[0].cumulative_gas_used += 1;
    assert_eq!(check(42_161, block), Err(Check::ReceiptsRoot));
}

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS"]
async fn a_real_block_before_byzantium_loads_from_either_format_only_with_its_state_roots() {
    let (db, number) = (Db::new().await, 1_000_000);
    let (block, receipts) = read_pair(&corpus("ethereum-early").join(format!("{number}.json.gz")));
    let mut with_status = receipts.clone();
    for receipt in with_status.as_array_mut().unwrap() {
        receipt.as_object_mut().unwrap().remove("root");
        receipt["status"] = "0x1".into();
    }
    for format in [Format::Era1, Format::Ere] {
        for (receipts, code, outcome) in [(&with_status, 1, "in place of the state root"), (&receipts, 0, "senders")] {
            let folder = mainnet_ending_in(number, format, raw(&block, receipts));
            db.drop_schema().await;
            load(&db, folder.path()).with("START_BLOCK", number).exits_with(code).await.says(&[outcome]);
        }
    }
}
