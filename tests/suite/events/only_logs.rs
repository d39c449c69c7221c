//! `DATASETS=events`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use serde_json::{Value, json};

use super::*;
use crate::support::rows::quantity;

fn sync(db: &Db, url: &str) -> Blockhaul {
    db.sync(url).configured(&tokens()).only_events().with("END_BLOCK", TIP)
}

fn range(call: &Call) -> Option<(u64, u64)> {
    let filter = &call.json["params"][0];
    filter.get("fromBlock").map(|first| (quantity(first), quantity(&filter["toBlock"])))
}

#[tokio::test]
async fn only_logs_and_headers_are_fetched_and_the_tip_is_followed_through_reorgs() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let follow = |toml: &str| db.sync(&node.url).configured(toml).only_events().start();
    let running = follow(&tokens());
    wait_until_derived(&db, &chain()).await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
    assert!(node.take_fetched_blocks().iter().all(|&block| block <= 1), "only the search for the oldest block");
    assert_eq!(db.value("SELECT EXISTS (TABLE logs) OR EXISTS (TABLE blocks)").await, "f");

    // Among the recent blocks, whose hashes are all kept; and then among the final ones.
    for (first, length) in [(197, 199), (150, 215)] {
        node.set_chain(&fork(&chain(), first, length));
        wait_until_derived(&db, &node.chain()).await;
        assert_has_transfers(&db, &node.chain(), |_, _| true).await;
    }
    running.stop().await.says(&["verified: filtered_logs", "Unproved"]).never_says("reconnecting");

    node.take_calls();
    let running = follow(&(tokens() + &contract("pool", SWAP, "")));
    eventually("it is registered", async || db.try_rows("TABLE pool_swap").await.is_ok()).await;
    wait_until_derived(&db, &node.chain()).await;
    running.stop().await;
    let searches: Vec<_> = node.take_calls().into_iter().filter(|call| call.method == "eth_getLogs").collect();
    let swap = json!([[keccak256("Swap(address,uint256,uint256,uint256,uint256,address)").to_string()]]);
    assert!(!searches.is_empty() && searches.iter().all(|call| call.json["params"][0]["topics"] == swap));

    let full = db.sibling("_full").await;
    full.fast_sync(&node.url, 214).configured(&(tokens() + &contract("pool", SWAP, ""))).succeeds().await;
    assert_eq!(contents(&db, &["pool_swap"]).await, contents(&full, &["pool_swap"]).await);

    db.blockhaul(&["rollback", "--block=33", "-y"]).succeeds().await;
    assert_has_transfers(&db, &chain(), |block, _| block <= 33).await;
    sync(&db, &node.url).succeeds().await;
    assert_has_transfers(&db, &node.chain(), |block, _| block <= TIP).await;
    db.blockhaul(&["verify"]).succeeds().await.says(&["Not audited"]);
    db.run("UPDATE blockhaul_ledger SET blocks = int8range(3, upper(blocks)) WHERE lower(blocks) = 0").await;
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["blocks 0 to 2 (gap)", "`sync` fills a gap"]);
    db.blockhaul(&["account", &address(1).to_string()]).exits_with(2).await.says(&["DATASETS=events"]);
}

#[tokio::test]
async fn ranges_adapt_to_every_providers_limit() {
    let limits = [
        (200, -32000, "exceed maximum block range: 7"),
        (200, -32005, "Requested range exceeds maximum RPC range limit"),
        (400, -32600, "Log response size exceeded. Based on your parameters, this block range should work: [0x1, 0x7]"),
        (413, -32614, "eth_getLogs is limited to a 10,000 range"),
        (200, -32062, "block range is too wide"),
        (400, 35, "ranges over 7 blocks are not supported on freetier"),
        (200, -32047, "Invalid eth_getLogs request. 'fromBlock'-'toBlock' range too large. Max range: 800"),
        (200, -32000, "requested too many blocks from 0 to 30, maximum is set to 7"),
        (200, -32002, "request timed out"),
        (200, -32005, "limit exceeded"),
        (504, -32000, "the gateway gave up"),
        (200, -32099, "words that nobody has seen before"),
    ];
    let db = Db::new().await;
    for (status, code, message) in limits {
        let (node, refused) = (TestNode::new().await, Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&refused);
        node.on_request(move |request| match range(&request.calls[0]) {
            Some((first, last)) if last - first >= 7 => {
                count.fetch_add(1, Relaxed);
                Reply::status(status, error_for(&request.calls[0], code, message))
            }
            _ => Reply::Honest,
        });
        db.drop_schema().await;
        sync(&db, &node.url).succeeds().await;
        assert_has_transfers(&db, &chain(), |_, _| true).await;
        assert!((1..60).contains(&refused.load(Relaxed)), "{message}: {refused:?}");
    }
}

#[tokio::test]
async fn a_block_beyond_the_result_cap_comes_through_its_receipts_even_if_the_cap_is_silent() {
    let transfer = emit(address(9), TRANSFER, &[&address(2).to_string(), &address(3).to_string(), "5"]);
    let chain = chain().truncated(20).emitting([vec![transfer; 1100]], 0).extended(40, TRANSACTIONS, 0);
    let (db, node) = (Db::new().await, TestNode::of(chain.clone()).await);
    for is_silent in [false, true] {
        node.on_request(move |request| {
            request.answer_each(|call, mut answer| match answer["result"].as_array_mut() {
                Some(logs) if call.method == "eth_getLogs" && logs.len() > 1000 => {
                    logs.truncate(1000);
                    if is_silent { answer } else { error_for(call, -32005, "query returned more than 1000 results") }
                }
                _ => answer,
            })
        });
        db.drop_schema().await;
        sync(&db, &node.url).with("END_BLOCK", 39).succeeds().await;
        assert_has_transfers(&db, &chain, |_, _| true).await;
    }
}

#[tokio::test]
async fn an_endpoint_that_is_behind_is_never_trusted_for_an_empty_answer() {
    let (db, behind, ahead) = (Db::new().await, TestNode::of(chain().truncated(60)).await, TestNode::new().await);
    ahead.on_request(|_| Reply::Delayed(std::time::Duration::from_millis(10)));
    sync(&db, &format!("{},{}", behind.url, ahead.url)).with("BLOCK_BUFFER_MB", 8).succeeds().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
    assert!(behind.take_calls().iter().filter_map(range).all(|(_, last)| last < 60));
}

#[tokio::test]
async fn a_false_log_is_asked_for_again_and_a_lasting_one_stops_the_sync() {
    type Lie = fn(&mut Vec<Value>);
    let lies: [(Lie, &str); 5] = [
        (|logs| logs[0]["blockHash"] = B256::ZERO.to_string().into(), "of another block"),
        (|logs| logs.push(logs[0].clone()), "two logs have one logIndex"),
        (|logs| logs[0]["blockNumber"] = "0xffff".into(), "not asked for"),
        (|logs| logs[0]["removed"] = true.into(), "is removed"),
        (|logs| logs[0]["address"] = address(77).to_string().into(), "bloom lacks"),
    ];
    let (db, node) = (Db::new().await, TestNode::new().await);
    let tell = |lie: Lie, times: usize| {
        let told = AtomicUsize::new(0);
        node.on_result(move |call, result| {
            // Blooms are held to on Ethereum's own networks only.
            if call.method == "eth_chainId" {
                *result = "0x88bb0".into();
            }
            if let Some(logs) = result.as_array_mut().filter(|logs| call.method == "eth_getLogs" && !logs.is_empty())
                && told.fetch_add(1, Relaxed) < times
            {
                lie(logs);
            }
        });
    };
    let sync = |db, url| sync(db, url).configured(&tokens().replace(CHAIN, "hoodi"));
    for (lie, message) in lies {
        tell(lie, 2);
        db.drop_schema().await;
        sync(&db, &node.url).succeeds().await.says(&[message]);
        assert_has_transfers(&db, &chain(), |_, _| true).await;
    }
    tell(lies[1].0, usize::MAX);
    db.drop_schema().await;
    sync(&db, &node.url).exits_with(1).await.says(&["the log filter check failed", "It was not stored"]);
}

#[tokio::test]
async fn a_logs_own_timestamp_spares_its_header_unless_it_cannot_be_right() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.on_result(|call, result| {
        for log in result.as_array_mut().filter(|_| call.method == "eth_getLogs").into_iter().flatten() {
            let number = quantity(&log["blockNumber"]);
            let timestamp = if number.is_multiple_of(50) { 0 } else { chain().block(number).unwrap().header.timestamp };
            log["blockTimestamp"] = format!("{timestamp:#x}").into();
        }
    });
    sync(&db, &node.url).succeeds().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
    assert!(node.take_calls().len() < 100);
}

#[tokio::test]
async fn a_contract_that_starts_earlier_gets_its_history_without_the_others_logs() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let late = contract("pool", SWAP, "start_block = 100");
    sync(&db, &node.url).configured(&late).succeeds().await.says(&["blocks 100 to 199"]);
    node.take_calls();
    sync(&db, &node.url).configured(&(late.clone() + &tokens())).succeeds().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
    let transfer = json!([[keccak256("Transfer(address,address,uint256)").to_string()]]);
    assert!(
        node.take_calls()
            .iter()
            .all(|call| call.method != "eth_getLogs" || call.json["params"][0]["topics"] == transfer)
    );

    // This drops the partition of the first run.
    db.blockhaul(&["rollback", "--block=50", "-y"]).succeeds().await;
    sync(&db, &node.url).succeeds().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
}

#[tokio::test]
async fn a_pruned_endpoint_that_answers_with_no_logs_is_not_believed() {
    let (db, pruned, archive) = (Db::new().await, TestNode::new().await, TestNode::new().await);
    pruned.on_result(|call, result| match result.as_array_mut() {
        Some(logs) if call.method == "eth_getLogs" => logs.retain(|log| quantity(&log["blockNumber"]) >= 100),
        Some(_) if call.block.is_some_and(|block| block < 100) => *result = Value::Null,
        _ => {}
    });
    archive.on_request(|_| Reply::Delayed(std::time::Duration::from_millis(10)));
    sync(&db, &format!("{},{}", pruned.url, archive.url)).succeeds().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;

    let added = tokens() + &contract("pool", SWAP, "");
    sync(&db, &pruned.url).configured(&added).exits_with(1).await.says(&["its history begins at block 100"]);
}

#[tokio::test]
async fn contracts_are_not_asked_for_each_others_transfers_and_a_limit_on_addresses_is_met() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let emitters: Vec<_> =
        chain().blocks().flat_map(|block| block.logs()).map(|(_, log)| log.address).take(12).collect();
    let listed = format!("address = {:?}", emitters[1..].iter().map(Address::to_string).collect::<Vec<_>>());
    let toml = contract("erc20", TRANSFER, &listed) + &contract("pool", SWAP, &format!("address = '{}'", address(5)));
    node.on_request(|request| {
        request.answer_each(|call, answer| match call.json["params"][0]["address"].as_array() {
            Some(addresses) if addresses.len() > 3 => error_for(call, -32602, "exceed max addresses"),
            _ => answer,
        })
    });
    sync(&db, &node.url).configured(&toml).succeeds().await;
    assert_has_transfers(&db, &chain(), |_, log| emitters[1..].contains(&log.address)).await;
    assert!(node.take_calls().iter().all(|call| call.json["params"][0]["topics"][0].get(1).is_none()));
}
