//! The hand-over, following the tip, and several chains.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use blockhaul::synthetic::CHAIN_ID;
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::broadcast};
use tokio_tungstenite::tungstenite::Message;

use crate::support::*;

async fn grow(db: &Db, node: &TestNode, lengths: impl IntoIterator<Item = u64>) {
    for length in lengths {
        node.set_chain(&chain().truncated(length));
        db.wait_for_tip(&node.chain()).await;
    }
}

#[tokio::test]
async fn one_process_goes_from_fast_sync_to_the_tip_with_no_gap_and_no_duplicate() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(95)).await);
    let running = db.sync(&node.url).with("PARTITION_BLOCKS", 50).with("END_BLOCK", TIP).start();
    grow(&db, &node, 95..=99).await;
    eventually("the next partition is there ahead of need", async || {
        db.value("SELECT to_regclass('logs_100') IS NOT NULL").await == "t"
    })
    .await;
    grow(&db, &node, [100, 101, 102, TIP + 1]).await;

    running.exits_with(0).await.says(&[
        "fast sync of blocks 0 to 86",
        "Fast sync    87 blocks",
        "Maintenance  113 blocks",
    ]);
    db.assert_clean().await;
}

#[tokio::test]
async fn every_combination_of_the_switches_ends_in_the_same_tables() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let combinations: [(&[_], &[_]); 5] = [
        (&[], &["Fast sync    192 blocks", "Maintenance  8 blocks"]),
        (&[("ENABLE_FAST_SYNC", "false")], &["Maintenance  200 blocks"]),
        (&[("FAST_SYNC_END_HEIGHT", "70")], &["Fast sync    71 blocks", "Maintenance  129 blocks"]),
        (
            &[("FAST_SYNC_END_HEIGHT", "chain_7357001:197"), ("FAST_SYNC_UNLOGGED", "true")],
            &["Fast sync    198 blocks", "Maintenance  2 blocks"],
        ),
        (&[("FAST_SYNC_ONLY", "true")], &["Fast sync    200 blocks"]),
    ];
    for (settings, summary) in combinations {
        db.drop_schema().await;
        let sync = db.sync(&node.url).with("END_BLOCK", TIP).with("PARTITION_BLOCKS", 60).with("BLOCK_BUFFER_MB", 1);
        settings.iter().fold(sync, |sync, (name, value)| sync.with(name, value)).succeeds().await.says(summary);
        db.assert_clean().await;
    }
    db.drop_schema().await;
    db.sync(&node.url).with("END_BLOCK", 30).succeeds().await.says(&["blocks 0 to 30"]).never_says("Maintenance");
}

#[tokio::test]
async fn triggers_and_indexes_added_after_fast_sync_are_kept_fire_and_reach_new_partitions() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, 59).succeeds().await;
    db.run(
        "CREATE INDEX mine ON logs (topic3);
         CREATE TABLE seen (id serial, what text, block bigint);
         CREATE FUNCTION note_row() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO seen (what, block) VALUES (TG_OP, coalesce(NEW.number, OLD.number)); RETURN NULL; END $$;
         CREATE FUNCTION note_all() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO seen (what, block) SELECT 'log', block_number FROM added; RETURN NULL; END $$;
         CREATE TRIGGER each_block AFTER INSERT OR DELETE ON blocks FOR EACH ROW EXECUTE FUNCTION note_row();
         CREATE TRIGGER all_logs AFTER INSERT ON logs REFERENCING NEW TABLE AS added EXECUTE FUNCTION note_all()",
    )
    .await;
    db.sync(&node.url).with("END_BLOCK", TIP).with("PARTITION_BLOCKS", 50).with("BLOCK_BUFFER_MB", 1).succeeds().await;

    let in_order: Vec<_> = (60..=TIP).map(|number| number.to_string()).collect();
    assert_eq!(db.rows("SELECT block FROM seen WHERE what = 'INSERT' ORDER BY id").await, in_order);
    let logs = db.value("SELECT count(*) FROM logs WHERE block_number >= 60").await;
    assert_eq!(db.value("SELECT count(*) FROM seen WHERE what = 'log'").await, logs);
    assert_eq!(db.value("SELECT count(*) FROM pg_inherits WHERE inhparent = 'mine'::regclass").await, "4");

    // Dropping partitions would go behind the triggers' backs.
    db.blockhaul(&["rollback", "--block=89", "--yes"]).succeeds().await;
    assert_eq!(db.value("SELECT count(*) FROM seen WHERE what = 'DELETE'").await, "110");
}

#[tokio::test]
async fn readers_see_whole_blocks_in_order_and_each_commit_is_announced() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(2)).await);
    let running =
        db.sync(&node.url).with("ENABLE_FAST_SYNC", false).with("BLOCK_BUFFER_MB", 1).with("DATABASE_WRITERS", 4);
    let running = running.with("PARTITION_BLOCKS", 20).with("END_BLOCK", TIP).start();
    db.wait_for_tip(&node.chain()).await;
    let mut notices = db.listen().await;

    node.set_chain(&chain());
    let reader = db.connect().await;
    let view = "SELECT count(*), max(number), sum(transaction_count), (SELECT count(*) FROM transactions) FROM blocks";
    loop {
        let row = reader.query_one(view, &[]).await.unwrap();
        let [blocks, highest, expected, transactions] = [0, 1, 2, 3].map(|column| row.get::<_, i64>(column));
        assert_eq!((blocks, transactions), (highest + 1, expected));
        if blocks == 200 {
            break;
        }
    }
    let mut next = 2;
    while next <= TIP {
        let notice = notices.next().await;
        assert_eq!((&notice["event"], &notice["first"]), (&json!("blocks"), &json!(next)));
        next = notice["last"].as_u64().unwrap() + 1;
    }
    running.exits_with(0).await;
}

#[tokio::test]
async fn a_long_query_holds_up_neither_new_partitions_nor_other_readers() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(30)).await);
    let running = db.sync(&node.url).with("PARTITION_BLOCKS", 50).start();
    db.wait_for_tip(&node.chain()).await;
    let long_query = db.connect().await;
    long_query.batch_execute("BEGIN; TABLE blocks; TABLE transactions; TABLE logs; TABLE withdrawals").await.unwrap();
    grow(&db, &node, [49, 51, TIP + 1]).await;
    running.stop().await.never_says("waiting for a lock");
    db.assert_clean().await;
}

#[tokio::test]
async fn a_reader_delays_the_keys_but_no_other_reader_queues_behind_that() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.blockhaul(&["migrate"]).succeeds().await;
    let long_query = db.connect().await;
    long_query.batch_execute("BEGIN; TABLE logs").await.unwrap();
    let running = db.fast_sync(&node.url, TIP).start();
    running.wait_until_it_says("waiting for a lock").await;
    for _ in 0..20 {
        db.run("SET statement_timeout = '5s'; SELECT count(*) FROM logs").await;
    }
    drop(long_query);
    running.exits_with(0).await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_block_that_is_announced_before_it_can_be_had_is_waited_for() {
    let (db, node, misses) = (Db::new().await, TestNode::of(chain().truncated(TIP)).await, AtomicUsize::new(0));
    let running = db.sync(&node.url).with("END_BLOCK", TIP).start();
    db.wait_for_tip(&node.chain()).await;
    // For longer than one round of attempts.
    node.on_result(move |call, result| {
        if call.is_receipts() && misses.fetch_add(1, Relaxed) < 12 {
            *result = Value::Null;
        }
    });
    node.set_chain(&chain());
    running.exits_with(0).await;
    db.assert_clean().await;
}

#[derive(Clone)]
enum Order {
    Announce(u64),
    Close,
}

/// Announces only what it is told to. Returns its URL and the count of subscriptions.
async fn socket(chain_id: u64, orders: broadcast::Sender<Order>) -> (String, Arc<AtomicUsize>) {
    let (listener, subscriptions) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let (url, count) = (format!("ws://{}", listener.local_addr().unwrap()), Arc::clone(&subscriptions));
    let serve = move |stream, mut orders: broadcast::Receiver<Order>, count: Arc<AtomicUsize>| async move {
        let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
        for (id, result) in [(0, format!("{chain_id:#x}")), (1, "0x1".into())] {
            socket.next().await?.ok()?;
            socket.send(Message::text(json!({"id": id, "result": result}).to_string())).await.ok()?;
        }
        count.fetch_add(1, Relaxed);
        while let Order::Announce(number) = orders.recv().await.ok()? {
            let header = rows::json_of(chain().block(number)?).0;
            socket.send(Message::text(json!({"params": {"result": header}}).to_string())).await.ok()?;
        }
        Some(())
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, orders.subscribe(), Arc::clone(&count)));
        }
    });
    (url, subscriptions)
}

#[tokio::test]
async fn a_socket_that_closes_or_goes_silent_gives_way_to_polling_and_is_reconnected() {
    let (db, node, (orders, _)) = (Db::new().await, TestNode::of(chain().truncated(20)).await, broadcast::channel(16));
    let (url, subscriptions) = socket(CHAIN_ID, orders.clone()).await;
    let running = db.sync(&node.url).with("WS_RPC_URL", url).start();
    db.wait_for_tip(&node.chain()).await;
    eventually("it has subscribed", async || subscriptions.load(Relaxed) == 1).await;

    // Polling sees nothing new, so only the announcement can bring this block.
    let stale = rows::json_of(chain().block(19).unwrap()).0;
    node.on_result(move |call, result| {
        if call.json["params"][0] == "latest" {
            *result = stale.clone();
        }
    });
    node.set_chain(&chain().truncated(21));
    assert!(orders.send(Order::Announce(20)).is_ok());
    db.wait_for_tip(&node.chain()).await;
    node.behave();

    assert!(orders.send(Order::Close).is_ok());
    grow(&db, &node, [22]).await;
    eventually("it has subscribed again", async || subscriptions.load(Relaxed) == 2).await;
    let mut length = 22;
    eventually("it has replaced the silent socket", async || {
        length += 1;
        grow(&db, &node, [length]).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        subscriptions.load(Relaxed) == 3
    })
    .await;
    grow(&db, &node, [TIP + 1]).await;
    running.stop().await.says(&["polling for new blocks while reconnecting"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_socket_on_another_chain_is_refused() {
    let (db, node, (url, _)) = (Db::new().await, TestNode::new().await, socket(5, broadcast::channel(1).0).await);
    db.sync(&node.url)
        .with("WS_RPC_URL", &url)
        .exits_with(2)
        .await
        .says(&["different chains", &format!("{url} has 5")]);
    assert!(!db.exists().await);
}

#[tokio::test]
async fn several_chains_run_side_by_side_and_one_failure_stops_only_its_own() {
    let (prefix, other_chain) = (Db::new().await, chain().truncated(0).extended(TIP + 1, 1, 4));
    let (alpha, beta, gnosis) =
        (prefix.sibling("_alpha").await, prefix.sibling("_beta").await, prefix.sibling("_gnosis").await);
    let (alpha_node, beta_node) = (TestNode::of(chain().truncated(100)).await, TestNode::of(other_chain.clone()).await);
    let sync = prefix
        .blockhaul(&["sync", "--end-block=199"])
        .with("ALPHA_RPC_URL", &alpha_node.url)
        .with("GNOSIS_RPC_URL", &alpha_node.url);
    let running = sync
        .with_file("blockhaul.toml", format!("[chains.beta]\nchain_id = {CHAIN_ID}\nrpc_url = '{}'", beta_node.url))
        .start();

    running.wait_until_it_says("this chain has stopped").await;
    grow(&alpha, &alpha_node, [100, TIP + 1]).await;
    let run = running.exits_with(2).await;
    run.says(&[
        "alpha: synced in",
        "beta: synced in",
        "error: gnosis: the node in GNOSIS_RPC_URL has chain id 7357001, but gnosis has 100",
    ]);
    alpha.assert_clean().await;
    beta.assert_holds(&other_chain).await;
    assert!(!gnosis.exists().await);
    prefix.blockhaul(&["status"]).succeeds().await.says(&[&alpha.schema, &beta.schema]);
    prefix.blockhaul(&["rollback", "--block=1", "-y"]).exits_with(2).await.says(&["choose one of the schemas"]);
}

#[tokio::test]
async fn an_operators_lock_between_two_ordered_batches_is_no_deadlock() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(2)).await);
    let running =
        db.sync(&node.url).with("ENABLE_FAST_SYNC", false).with("END_BLOCK", TIP).with("BLOCK_BUFFER_MB", 8).start();
    db.wait_for_tip(&node.chain()).await;
    // The first batch dawdles in `blocks`, while the second is done and waits for its turn.
    db.run(
        "CREATE FUNCTION dawdle(n bigint) RETURNS bool LANGUAGE sql AS 'SELECT pg_sleep(CASE n WHEN 2 THEN 4 ELSE 0 END) IS NOT NULL';
         ALTER TABLE blocks ADD CHECK (dawdle(number))",
    )
    .await;
    node.on_request(|request| match request.calls.iter().any(|call| call.block > Some(100)) {
        true => Reply::Delayed(Duration::from_millis(1000)),
        false => Reply::Honest,
    });
    node.set_chain(&chain());
    let is_waiting =
        "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'logs'::regclass AND mode = 'RowExclusiveLock')";
    eventually("the second batch holds its locks", async || db.value(is_waiting).await == "t").await;
    db.run("SET lock_timeout = '30s'; CREATE INDEX mine ON logs (topic3); DROP INDEX mine").await;
    running.exits_with(0).await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_node_that_has_stopped_importing_blocks_gives_way_to_one_that_has_not() {
    let (db, stuck, slower) =
        (Db::new().await, TestNode::of(chain().truncated(50)).await, TestNode::of(chain().truncated(50)).await);
    slower.on_request(|_| Reply::Delayed(Duration::from_millis(40)));
    let running = db.sync(&format!("{},{}", stuck.url, slower.url)).with("END_BLOCK", TIP).start();
    db.wait_for_tip(&stuck.chain()).await;
    grow(&db, &slower, [51, 52, TIP + 1]).await;
    running.exits_with(0).await;
    db.assert_clean().await;
}

#[tokio::test]
async fn the_ledger_stays_small_however_many_commits_it_sees() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let sync = db.sync(&node.url).with("ENABLE_FAST_SYNC", false).with("END_BLOCK", TIP).with("PARTITION_BLOCKS", 100);
    // One block at a time, each committed before the next can be fetched.
    node.on_request(|request| Reply::status(200, request.honest_text() + &" ".repeat(400_000)));
    sync.with("BLOCK_BUFFER_MB", 1).succeeds().await;
    assert_eq!(db.rows("SELECT blocks FROM blockhaul_ledger ORDER BY 1").await, ["[0,100)", "[100,200)"]);
}
