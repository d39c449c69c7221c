//! Writes ere files to measure `ERA_SOURCE` with.
//!
//! `node URL BLOCKS FOLDER` copies a node's first blocks, and times the bare recovery of their senders on all cores,
//! which no loader of archives can avoid. `empty BLOCKS FOLDER` writes blocks without transactions.

use std::{error::Error, fs, hint::black_box, path::Path, time::Instant};

use alloy_consensus::{Block, TxEnvelope};
use alloy_primitives::{Bytes, U64, U256};
use blockhaul::{
    chain::{Profile, signature::address_of},
    synthetic::{
        CHAIN_ID,
        archive::{self, BLOCKS_PER_FILE, Format, RawBlock},
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use rayon::prelude::*;
use secp256k1::{
    Message,
    ecdsa::{RecoverableSignature, RecoveryId},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const USAGE: &str = "usage: cargo bench --bench archive -- node URL BLOCKS FOLDER | empty BLOCKS FOLDER";

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Signed = (RecoverableSignature, Message);

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["node", url, blocks, folder] => copy(url, blocks.parse()?, Path::new(folder)).await?,
        ["empty", blocks, folder] => write_empty(blocks.parse()?, Path::new(folder))?,
        // As in a `cargo bench` of everything.
        [] => println!("{USAGE}"),
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

fn write_empty(count: usize, folder: &Path) -> Result<()> {
    let mut chain = RawBlock::empty_chain().take(count);
    for era in 0..count.div_ceil(BLOCKS_PER_FILE) {
        write(folder, CHAIN_ID, era, &chain.by_ref().take(BLOCKS_PER_FILE).collect::<Vec<_>>())?;
    }
    Ok(())
}

async fn copy(url: &str, count: usize, folder: &Path) -> Result<()> {
    let node = Node { client: reqwest::Client::new(), url };
    let (chain_id, mut signed): (U64, _) = (node.call("eth_chainId", json!([])).await?, Vec::new());
    for (era, first) in (0..count).step_by(BLOCKS_PER_FILE).enumerate() {
        let fetches = stream::iter(first..count.min(first + BLOCKS_PER_FILE)).map(|number| node.block(number));
        let (blocks, signatures): (Vec<_>, Vec<_>) = fetches.buffered(8).try_collect().await?;
        write(folder, chain_id.to(), era, &blocks)?;
        signed.extend(signatures.into_iter().flatten());
    }
    let began = Instant::now();
    signed.par_iter().try_for_each(|(signature, message)| {
        signature.recover_ecdsa(*message).map(|key| _ = black_box(address_of(&key)))
    })?;
    let (seconds, cores) = (began.elapsed().as_secs_f64(), rayon::current_num_threads());
    println!("bare recovery of {} senders on {cores} cores: {seconds:.3} s", signed.len());
    Ok(())
}

fn write(folder: &Path, chain_id: u64, era: usize, blocks: &[RawBlock]) -> Result<()> {
    fs::create_dir_all(folder)?;
    let path = archive::write(folder, &Profile::of(chain_id).name, era, Format::Ere, blocks)?;
    println!("{}: {} blocks", path.display(), blocks.len());
    Ok(())
}

struct Node<'a> {
    client: reqwest::Client,
    url: &'a str,
}

impl Node<'_> {
    async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        let request = self.client.post(self.url).header("content-type", "application/json").body(body);
        let reply = async { request.send().await?.bytes().await }.await.map_err(reqwest::Error::without_url)?;
        let mut answer: Value = serde_json::from_slice(&reply)?;
        let result = serde_json::from_value(answer["result"].take());
        Ok(result.map_err(|error| format!("{method} of {params}: {error}; {}", answer["error"]))?)
    }

    async fn block(&self, number: usize) -> Result<(RawBlock, Vec<Signed>)> {
        let number = format!("{number:#x}");
        let rlp: Bytes = self.call("debug_getRawBlock", json!([number])).await?;
        let receipts: Vec<Bytes> = self.call("debug_getRawReceipts", json!([number])).await?;
        let mut header: Value = self.call("eth_getBlockByNumber", json!([number, false])).await?;
        let total_difficulty: Option<U256> = serde_json::from_value(header["totalDifficulty"].take())?;
        let block: Block<TxEnvelope> = alloy_rlp::decode_exact(&rlp)?;
        let signed = block.body.transactions.iter().map(signed).collect::<Result<_>>()?;
        Ok((RawBlock::new(&rlp, receipts.into_iter().map(Vec::from).collect(), total_difficulty)?, signed))
    }
}

fn signed(tx: &TxEnvelope) -> Result<Signed> {
    let (signature, hash) = (tx.signature(), tx.signature_hash());
    let id = RecoveryId::from_u8_masked(signature.v().into());
    Ok((RecoverableSignature::from_compact(&signature.as_bytes()[..64], id)?, Message::from_digest(hash.0)))
}
