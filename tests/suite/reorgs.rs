use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use blockhaul::synthetic::SyntheticChain;
use serde_json::json;

use crate::support::*;

/// `chain` with other blocks from `first` on, `length` in all.
fn fork(chain: &SyntheticChain, first: u64, length: u64) -> SyntheticChain {
    chain.truncated(first).extended(
        length,
        TRANSACTIONS,
        u64::from(chain.blocks().next_back().unwrap().hash[0]) + length + 1,
    )
}

const REORGS: &str = "SELECT first_block, depth FROM blockhaul_reorgs ORDER BY id";

async fn following(db: &Db, node: &TestNode, settings: &[(&str, &str)]) -> Running {
    let sync = db.sync(&node.url).with("PARTITION_BLOCKS", 50);
    let running = settings.iter().fold(sync, |sync, (name, value)| sync.with(name, value)).start();
    db.wait_for_tip(&node.chain()).await;
    running
}

#[tokio::test]
async fn reorgs_of_every_shape_are_replaced_recorded_and_announced() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(120)).await);
    let running = following(&db, &node, &[]).await;
    let mut notices = db.listen().await;
    // The same height; a longer chain; a shorter one; into fast-synced blocks and across a partition's edge.
    for (first, length) in [(119, 120), (117, 123), (118, 120), (90, 125)] {
        let old_tip = node.chain().length() - 1;
        node.set_chain(&fork(&node.chain(), first, length));
        db.wait_for_tip(&node.chain()).await;
        db.assert_holds(&node.chain()).await;

        let mut notice = notices.next().await;
        while notice["event"] != "reorg" {
            notice = notices.next().await;
        }
        assert_eq!(notice, json!({"event": "reorg", "schema": db.schema, "first": first, "last": old_tip}));
    }
    running.stop().await;
    assert_eq!(db.rows(REORGS).await, ["119|1", "117|3", "118|5", "90|30"]);
}

#[tokio::test]
async fn readers_see_the_old_chain_or_the_new_and_nothing_between() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(60)).await);
    let running = following(&db, &node, &[]).await;
    let (reader, view) = (db.connect().await, "SELECT (SELECT count(*) FROM blocks), (SELECT count(*) FROM logs)");
    let logs_of = |chain: SyntheticChain| {
        chain.blocks().flat_map(|block| &block.receipts).flat_map(|receipt| &receipt.logs).map(|_| 1).sum::<i64>()
    };
    let (old, new) = (logs_of(node.chain()), logs_of(fork(&node.chain(), 10, 60)));
    assert_ne!(old, new);
    node.set_chain(&fork(&node.chain(), 10, 60));
    loop {
        let row = reader.query_one(view, &[]).await.unwrap();
        let (blocks, logs): (i64, i64) = (row.get(0), row.get(1));
        assert!(blocks == 60 && [old, new].contains(&logs));
        if logs == new {
            break;
        }
    }
    running.stop().await;
}

#[tokio::test]
async fn a_reorg_during_a_fetch_leaves_no_block_of_the_old_chain() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(50)).await);
    let running = following(&db, &node, &[("BLOCK_BUFFER_MB", "1")]).await;
    // The chain changes between a block and its receipts, with other fetches already committed.
    for (old, new, at) in [
        (chain().truncated(100), fork(&chain(), 45, 105), 80),
        (fork(&chain(), 45, 130), fork(&fork(&chain(), 45, 130), 110, 112), 120),
    ] {
        let (switched, inner, expected) = (AtomicBool::new(false), node.node(), new.clone());
        node.on_result(move |call, _| {
            if call.is_block() && call.block == Some(at) && !switched.swap(true, Relaxed) {
                inner.set_chain(new.clone());
            }
        });
        node.set_chain(&old);
        db.wait_for_tip(&expected).await;
        db.assert_holds(&expected).await;
    }
    running.stop().await;
}

#[tokio::test]
async fn a_reorg_that_happened_while_it_was_down_is_found_at_the_start() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(110)).await);
    following(&db, &node, &[]).await.kill().await;
    node.set_chain(&fork(&chain(), 95, 200));
    db.sync(&node.url).with("END_BLOCK", TIP).succeeds().await.says(&["reorg: replaced blocks 95 to 109"]);
    db.assert_holds(&node.chain()).await;
}

#[tokio::test]
async fn a_reorg_may_reach_below_the_first_stored_block() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let running = following(&db, &node, &[("START_BLOCK", "198")]).await;
    node.set_chain(&fork(&chain(), 195, 201));
    db.wait_for_tip(&node.chain()).await;
    running.stop().await;
    assert_eq!((db.stored().await, db.rows(REORGS).await), (vec![198, 199, 200], vec!["198|2".into()]));
}

#[tokio::test]
async fn a_lagging_node_has_nothing_deleted() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(150)).await);
    let running = following(&db, &node, &[]).await;
    node.set_chain(&chain().truncated(20));
    node.take_calls();
    let mut polls = 0;
    eventually("it has seen the low head", async || {
        polls += node.take_calls().len();
        polls >= 3
    })
    .await;
    running.stop().await;
    assert_eq!(db.stored().await.len(), 150);

    let running = db.sync(&node.url).with("END_BLOCK", TIP).start();
    running.wait_until_it_says("maintenance mode from block 150").await;
    node.set_chain(&chain());
    running.exits_with(0).await;
    assert_eq!(db.rows(REORGS).await, [""; 0]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_refused_reorg_deletes_nothing_and_prints_a_rollback_command_that_works() {
    let db = Db::new().await;
    for (setting, reason) in [
        (("MAX_REORG_DEPTH", "62"), "MAX_REORG_DEPTH is 62"),
        (("AUTO_HANDLE_REORGS", "false"), "AUTO_HANDLE_REORGS is false"),
    ] {
        db.drop_schema().await;
        let node = TestNode::new().await;
        let running = following(&db, &node, &[setting]).await;
        node.set_chain(&fork(&chain(), 137, 205));
        running.exits_with(1).await.says(&[reason, "orphaning 63 stored"]);
        let again = db.sync(&node.url).with(setting.0, setting.1).exits_with(1).await;
        db.assert_clean().await;

        let command = again.stderr.lines().last().unwrap();
        let pasted = |ending: &str| Blockhaul::of("sh".as_ref(), &["-c", &format!("{command}{ending}")]);
        pasted("").exits_with(2).await.says(&["removes blocks 137 to 199 (63 in all)", "--yes"]);
        pasted(" --yes").succeeds().await;
        db.sync(&node.url).with(setting.0, setting.1).with("END_BLOCK", 204).succeeds().await;
        db.assert_holds(&node.chain()).await;
    }
}

#[tokio::test]
async fn rollback_drops_whole_partitions_and_keeps_the_foreign_keys() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.blockhaul(&["rollback", "--block", "199"]).succeeds().await.says(&["nothing to roll back"]);
    for (block, partitions) in [(149, "3"), (60, "2"), (0, "1")] {
        db.blockhaul(&["rollback", "--block", &block.to_string(), "--yes"]).succeeds().await;
        assert_eq!(db.value("SELECT count(*) FROM pg_inherits WHERE inhparent = 'logs'::regclass").await, partitions);
        db.assert_holds(&chain().truncated(block + 1)).await;
    }
    db.sync(&node.url).with("END_BLOCK", TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn rollback_takes_nothing_of_the_operators_along() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.run("CREATE VIEW newest AS TABLE logs_150").await;
    db.blockhaul(&["rollback", "--block=10", "--yes"]).exits_with(1).await.says(&["view newest depends on"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_reorg_during_an_interrupted_fast_sync_obeys_the_settings_too() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    for last in [TIP, 100] {
        db.drop_schema().await;
        node.set_chain(&chain());
        node.hang_from(150);
        let running = db.fast_sync(&node.url, TIP).start();
        eventually("part is stored", async || db.stored().await.len() == 150).await;
        running.kill().await;
        let stored = db.stored().await;

        node.behave();
        node.set_chain(&fork(&chain(), 90, TIP + 1));
        db.fast_sync(&node.url, last)
            .with("AUTO_HANDLE_REORGS", false)
            .exits_with(1)
            .await
            .says(&["rollback --block 89"]);
        assert!(db.stored().await.starts_with(&stored));
        db.fast_sync(&node.url, TIP).succeeds().await;
        db.assert_holds(&node.chain()).await;
    }
}

#[tokio::test]
async fn rollback_never_takes_a_schema_by_its_prefix() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let backup = db.sibling("_backup").await;
    backup.fast_sync(&node.url, 9).succeeds().await;
    db.blockhaul(&["rollback", "--block=1", "--yes"]).exits_with(2).await.says(&[&backup.schema]);
    assert_eq!(backup.stored().await.len(), 10);
}
