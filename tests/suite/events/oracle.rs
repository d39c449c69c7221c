//! Real logs, against a decoder that we did not write.

use std::{fs, io::Write, process::Stdio};

use blockhaul::source::rpc::decode::{self, BlockPart};
use serde_json::{Value, json};

use super::*;
use crate::corpus::{corpus, read_pair};

#[tokio::test]
#[ignore = "needs BLOCKHAUL_CORPUS, and PYTHON with eth-abi"]
async fn real_events_of_the_corpus_match_eth_abi() {
    let files = |folder| fs::read_dir(corpus(folder)).unwrap().map(|file| file.unwrap().path());
    let logs = files("ethereum").chain(files("ethereum-early")).map(|path| {
        let reply = json!({"id": 0, "result": read_pair(&path).1}).to_string();
        let Ok(BlockPart::Receipts(receipts)) = decode::reply(reply.as_bytes(), 1).unwrap().remove(0) else {
            panic!("{path:?}")
        };
        receipts.into_iter().flat_map(|receipt| receipt.logs).collect()
    });
    let (db, node) = (Db::new().await, TestNode::of(chain_of(logs)).await);
    let abis: Vec<_> = files("abi")
        .map(|path| (path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap().replace('-', "_"), path))
        .collect();
    let toml: String = abis
        .iter()
        .map(|(name, path)| format!("[[chains.{CHAIN}.contracts]]\nname = '{name}'\nabi = {path:?}\n"))
        .collect();
    db.sync(&node.url).configured(&toml).with("END_BLOCK", node.chain().length() - 1).succeeds().await;

    let json =
        async |query: &str| -> Vec<Value> { db.rows(query).await.iter().map(|row| row.clone().into()).collect() };
    let mut tables = serde_json::Map::new();
    for table in db.rows("SELECT name FROM blockhaul_tables").await {
        tables.insert(
            table.clone(),
            json(&format!("SELECT row_to_json(t) FROM {table} t ORDER BY block_number, log_index")).await.into(),
        );
    }
    let logs = json("SELECT row_to_json(logs) FROM logs ORDER BY block_number, log_index").await;
    let mut python = std::process::Command::new(required_variable("PYTHON"));
    let mut python =
        python.args(["-c", include_str!("oracle.py")]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    python
        .stdin
        .take()
        .unwrap()
        .write_all(json!({"abis": abis, "logs": logs, "tables": tables}).to_string().as_bytes())
        .unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success());

    let agreed: Value = serde_json::from_slice(&output.stdout).unwrap();
    println!("{agreed}");
    for table in [
        "weth9_deposit",
        "uniswap_v2_pair_swap",
        "uniswap_v3_pool_swap",
        "seaport_order_fulfilled",
        "gpv2_settlement_trade",
        "erc721_transfer",
    ] {
        assert!(agreed[table].as_u64().unwrap() > 0, "{table}");
    }
}
