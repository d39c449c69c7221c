use nix::sys::signal::Signal;

use super::*;

const KEYS: &str = "SELECT contype, convalidated FROM pg_constraint
                    WHERE conrelid = 'erc20_transfer'::regclass AND conparentid = 0 AND contype IN ('f', 'p') ORDER BY 1";

#[tokio::test]
async fn events_load_with_the_chain_get_their_keys_and_follow_reorgs_and_rollbacks() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let toml = contract("erc20", TRANSFER, "indexes = ['to', 'Transfer.contract_address']");
    let running = db.sync(&node.url).configured(&toml).with("PARTITION_BLOCKS", 50).start();
    wait_until_derived(&db, &chain()).await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
    // The foreign key is added beside the tip.
    eventually("it has its keys", async || db.rows(KEYS).await == ["f|t", "p|t"]).await;
    let plan =
        db.rows(r"SET enable_seqscan = off; EXPLAIN SELECT * FROM erc20_transfer WHERE to_ = '\x00'").await.concat();
    assert!(plan.contains("erc20_transfer:to_"), "{plan}");

    node.set_chain(&fork(&chain(), 140, 210));
    wait_until_derived(&db, &node.chain()).await;
    assert_has_transfers(&db, &node.chain(), |_, _| true).await;
    running.stop().await.never_says("backfill").never_says("reconnecting");

    db.blockhaul(&["rollback", "--block=70", "-y"]).succeeds().await;
    assert_has_transfers(&db, &node.chain(), |block, _| block <= 70).await;
    db.fast_sync(&node.url, 209).configured(&toml).succeeds().await.never_says("backfill");
    assert_has_transfers(&db, &node.chain(), |_, _| true).await;
    db.blockhaul(&["verify"]).succeeds().await;
}

#[tokio::test]
async fn a_new_or_changed_contract_is_loaded_from_stored_logs_and_a_removed_one_keeps_its_table() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;
    node.take_calls();
    let sync = |toml: &str| db.fast_sync(&node.url, TIP).configured(toml).succeeds();
    sync(&tokens()).await.says(&["backfilled erc20_transfer"]);
    assert_has_transfers(&db, &chain(), |_, _| true).await;
    assert_eq!(db.rows(KEYS).await, ["f|t", "p|t"]);
    sync(&tokens()).await.never_says("backfill");

    db.run("CREATE VIEW mine AS SELECT value FROM erc20_transfer").await;
    sync(&contract("erc20", TRANSFER, "start_block = 120")).await.says(&["loaded anew"]);
    assert_has_transfers(&db, &chain(), |block, _| block >= 120).await;
    let busiest: Address = db
        .value("SELECT encode(mode() WITHIN GROUP (ORDER BY contract_address), 'hex') FROM erc20_transfer")
        .await
        .parse()
        .unwrap();
    let listed = contract("erc20", TRANSFER, &format!("address = ['0x{busiest:X}', '{}']", address(1)));
    sync(&listed).await;
    assert_has_transfers(&db, &chain(), |_, log| log.address == busiest).await;

    let renamed = contract("erc20", &TRANSFER.replace("value", "wad"), "");
    db.fast_sync(&node.url, TIP).configured(&renamed).exits_with(1).await.says(&["view mine depends on"]);
    assert!(
        node.take_calls().iter().all(|call| !call.is_block() && !call.is_receipts() && call.method != "eth_getLogs")
    );

    node.set_chain(&fork(&chain(), 195, 205));
    db.fast_sync(&node.url, 204).succeeds().await.says(&["erc20_transfer is no longer configured"]);
    assert_has_transfers(&db, &chain(), |block, log| block < 195 && log.address == busiest).await;
    db.fast_sync(&node.url, 204).configured(&listed).succeeds().await.says(&["from 10 blocks"]);
    assert_has_transfers(&db, &node.chain(), |_, log| log.address == busiest).await;
}

#[tokio::test]
async fn a_backfill_goes_in_steps_beside_the_tip_holds_back_readiness_and_resumes_after_a_kill() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;
    let loaded = "SELECT loaded FROM blockhaul_tables";
    let has = async |blocks: &str| {
        eventually(blocks, async || db.try_rows(loaded).await.is_ok_and(|rows| rows == [blocks])).await;
    };
    let (running, served) =
        Served::start(db.sync(&node.url).configured(&tokens()).with("BACKFILL_STEP_BLOCKS", 30)).await;
    has("{[0,30)}").await;
    node.set_chain(&chain().extended(TIP + 2, TRANSACTIONS, 0));
    db.wait_for_tip(&node.chain()).await;
    has("{[0,60)}").await;
    node.set_chain(&fork(&chain(), 197, TIP + 3));
    db.wait_for_tip(&node.chain()).await;
    served.wait_for("/readyz", 503, "blocks to backfill").await;
    assert_eq!(served.get("/ready").await.0, 200);
    running.kill().await;

    let (running, served) = Served::start(db.sync(&node.url).configured(&tokens())).await;
    served.wait_for("/readyz", 200, "").await;
    assert_has_transfers(&db, &node.chain(), |_, _| true).await;
    node.set_chain(&node.chain().extended(TIP + 9, TRANSACTIONS, 7));
    wait_until_derived(&db, &node.chain()).await;
    assert_has_transfers(&db, &node.chain(), |_, _| true).await;
    running.stop().await.never_says("from 19");
}

#[tokio::test]
async fn a_server_crash_in_an_unlogged_load_neither_loses_nor_doubles_an_event() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    node.hang_from(130);
    let running = db.fast_sync(&node.url, TIP).configured(&tokens()).with("FAST_SYNC_UNLOGGED", true).start();
    eventually("it is in the third partition", async || db.stored().await.contains(&110)).await;
    db.run("CHECKPOINT").await;
    db.server.restart(Signal::SIGQUIT).await;
    node.behave();
    running.exits_with(0).await.says(&["emptied the UNLOGGED partition"]);
    assert_has_transfers(&db, &chain(), |_, _| true).await;
}

#[tokio::test]
async fn a_repair_or_a_dropped_table_is_made_good_by_the_next_sync_and_strays_are_found() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let sync = || db.fast_sync(&node.url, TIP).configured(&tokens()).succeeds();
    sync().await;
    db.run("DELETE FROM logs WHERE block_number = 77").await;
    db.blockhaul(&["verify", "--repair"]).with("RPC_URL", &node.url).succeeds().await;
    db.blockhaul(&["status"]).succeeds().await.says(&["erc20_transfer has 1 block to backfill"]);
    sync().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;

    db.run("ALTER TABLE erc20_transfer DROP CONSTRAINT blockhaul_block; UPDATE erc20_transfer SET block_number = 500 WHERE block_number = 77").await;
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["block 500 (stray): erc20_transfer"]);
    db.run("DROP TABLE erc20_transfer").await;
    sync().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
}

#[tokio::test]
async fn a_schema_keeps_the_datasets_it_began_with_and_one_without_logs_backfills_from_the_node() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let sync = |datasets| db.fast_sync(&node.url, TIP).with("DATASETS", datasets);
    sync("Transactions").succeeds().await;
    assert_eq!(
        db.value("SELECT (SELECT count(*) FROM blocks), EXISTS (TABLE transactions), EXISTS (TABLE logs)").await,
        "200|t|f"
    );
    sync("blocks,logs").exits_with(2).await.says(&["synced with DATASETS=blocks,transactions"]);
    sync("blocks,tranzactions").exits_with(2).await.says(&["expected some of", "tranzactions"]);

    sync("blocks,transactions").configured(&tokens()).succeeds().await;
    assert_has_transfers(&db, &chain(), |_, _| true).await;
    db.blockhaul(&["status"]).succeeds().await.says(&["erc20_transfer was backfilled by eth_getLogs"]);
    db.blockhaul(&["verify"]).succeeds().await.says(&["the headers of 200 blocks", "Not audited"]);
    db.run("UPDATE blocks SET gas_used = 1 WHERE number = 9").await;
    db.blockhaul(&["verify", "--repair"]).with("RPC_URL", &node.url).succeeds().await.says(&["block 9"]);
    assert_eq!(db.value("SELECT count(*) FROM logs").await, "0");
}

#[tokio::test]
async fn a_table_that_the_operator_renames_is_theirs_and_gets_in_nobodys_way() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let toml = contract("erc20", TRANSFER, "indexes = 'to'");
    db.fast_sync(&node.url, TIP).configured(&toml).succeeds().await;
    db.run("ALTER TABLE erc20_transfer RENAME TO kept").await;
    node.set_chain(&fork(&chain(), 195, 205));
    db.fast_sync(&node.url, 204).configured(&toml).succeeds().await;
    assert_has_transfers(&db, &node.chain(), |_, _| true).await;
    assert_eq!(db.rows(KEYS).await, ["f|t", "p|t"]);
}
