//! `sync --worker`: several processes share one fast sync.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use blockhaul::synthetic::{Node, SyntheticChain};
use nix::sys::signal::Signal;

use crate::support::{Blockhaul, Call, Db, Proxy, Reply, Running, TIP, TRANSACTIONS, TestNode, chain, eventually};

const ALL_FROM_LOGS: &str = "blocks,transactions,logs,withdrawals,token_transfers";

/// With claims of a few blocks, so that there are many.
fn worker(db: &Db, node: &TestNode, lease: u32) -> Blockhaul {
    let mut worker = db.fast_sync(&node.url, TIP).with("RPC_BATCH_SIZE", 2);
    worker.command.args(["--worker", "--lease", &lease.to_string()]);
    worker
}

/// A worker that holds claims and gets nowhere with them.
async fn stuck(db: &Db) -> (Running, TestNode) {
    let node = TestNode::new().await;
    node.on_request(|request| {
        let is_loading = |call: &Call| call.is_block() && call.block.is_some_and(|block| (9..30).contains(&block));
        if request.calls.iter().any(is_loading) { Reply::status(503, "") } else { Reply::Honest }
    });
    let running = worker(db, &node, 60).with("RPC_CONCURRENCY", 1).start();
    let claims = "SELECT FROM blockhaul_claims WHERE task = 'load' AND worker IS NOT NULL AND blocks @> 9::int8";
    eventually("it has claims", async || db.try_rows(claims).await.is_ok_and(|rows| !rows.is_empty())).await;
    (running, node)
}

#[tokio::test]
async fn workers_divide_the_blocks_and_one_of_them_finishes() {
    let (db, nodes) = (Db::new().await, [TestNode::new().await, TestNode::new().await, TestNode::new().await]);
    // The first to start crawl until the last is there.
    let (arrived, all_there) = (Arc::new(AtomicUsize::new(0)), |arrived: &AtomicUsize| arrived.load(Relaxed) == 7);
    for (index, node) in nodes.iter().enumerate() {
        let (arrived, requests) = (Arc::clone(&arrived), AtomicUsize::new(0));
        node.on_request(move |request| {
            // The first few are samples.
            if request.calls.iter().any(Call::is_block) && requests.fetch_add(1, Relaxed) > 3 {
                arrived.fetch_or(1 << index, Relaxed);
            }
            let is_early = request.calls.iter().any(Call::is_block) && !all_there(&arrived);
            Reply::Delayed(Duration::from_millis(if is_early { 300 } else { 40 }))
        });
    }
    let start = |node| worker(&db, node, 30).with("RPC_CONCURRENCY", 1).with("DATASETS", ALL_FROM_LOGS).start();
    let (mut finishers, mut fetched) = (0, Vec::new());
    for (running, node) in nodes.iter().map(start).collect::<Vec<_>>().into_iter().zip(&nodes) {
        finishers += running.exits_with(0).await.all().matches("the tables have their keys").count();
        fetched.push(node.take_fetched_blocks().len());
    }
    assert_eq!(finishers, 1);
    assert!(fetched.iter().all(|&count| count > 10) && fetched.iter().sum::<usize>() < 250, "{fetched:?}");

    let alone = db.sibling("_alone").await;
    alone.fast_sync(&nodes[0].url, TIP).with("DATASETS", ALL_FROM_LOGS).succeeds().await;
    assert_eq!(db.fingerprint().await, alone.fingerprint().await);
    let transfers = "SELECT count(*) > 0, md5(string_agg(t::text, '' ORDER BY t::text)) FROM token_transfers t";
    assert_eq!(db.value(transfers).await, alone.value(transfers).await);
    assert_eq!(db.value("SELECT to_regclass('blockhaul_claims'), count(*) FROM blockhaul_heartbeat").await, "NULL|0");
}

#[tokio::test]
async fn a_killed_worker_and_one_frozen_in_a_batch_are_taken_over() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let (killed, _its_node) = stuck(&db).await;

    let proxy = Proxy::to(&db.server).await;
    let copying = proxy.trip_at("FROM STDIN", 2);
    let frozen = worker(&db, &node, 2).with("DATABASE_URL", &proxy.url).start();
    let open_batch = copying.await;
    frozen.signal(Signal::SIGSTOP);
    let survivor = worker(&db, &node, 60).start();
    survivor.wait_until_it_says("joining").await;
    killed.kill().await;

    survivor.exits_with(0).await.says(&["is gone or has stalled", "the tables have their keys"]);
    db.assert_clean().await;
    drop(open_batch);
    frozen.signal(Signal::SIGCONT);
    frozen.exits_with(0).await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_worker_that_freezes_while_it_has_the_schema_alone_loses_it() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let proxy = Proxy::to(&db.server).await;
    let handing_over = proxy.trip_at("ADD CONSTRAINT", 1);
    let frozen = worker(&db, &node, 2).with("DATABASE_URL", &proxy.url).start();
    let _unanswered = handing_over.await;
    frozen.signal(Signal::SIGSTOP);

    worker(&db, &node, 60).succeeds().await.says(&["the tables have their keys"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_worker_whose_node_hangs_loses_its_blocks_and_a_stranger_is_kept_out() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let (_stalled, its_node) = stuck(&db).await;
    db.fast_sync(&node.url, TIP).exits_with(1).await.says(&["is in use by"]);
    let other_end = worker(&db, &node, 60).with("FAST_SYNC_END_HEIGHT", 150).exits_with(2).await;
    other_end.says(&["have FAST_SYNC_END_HEIGHT 199, and this one has FAST_SYNC_END_HEIGHT 150"]);
    let unshared = worker(&db, &node, 60).with("ENABLE_FAST_SYNC", false);
    unshared.with("FAST_SYNC_ONLY", "").with("FAST_SYNC_END_HEIGHT", "").exits_with(2).await.says(&["--worker shares"]);

    // From now on its node answers nothing, while its lease goes on.
    its_node.on_request(|_| Reply::Hang);
    worker(&db, &node, 1).succeeds().await.says(&["is gone or has stalled"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_worker_whose_node_fails_while_it_has_the_schema_alone_lets_go_and_comes_back() {
    let (db, node, failing) = (Db::new().await, TestNode::new().await, TestNode::new().await);
    failing.on_request(
        |request| if request.calls.iter().any(Call::is_block) { Reply::status(503, "") } else { Reply::Honest },
    );
    let unlucky = worker(&db, &failing, 2).start();
    unlucky.wait_until_it_says("leaving the work to the other workers").await;
    failing.on_request(|_| Reply::status(503, ""));
    worker(&db, &node, 60).succeeds().await.says(&["the tables have their keys"]);
    failing.behave();
    unlucky.exits_with(0).await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_worker_whose_node_lags_does_not_end_the_load_below_stored_blocks() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let (holder, _its_node) = stuck(&db).await;
    let ahead = worker(&db, &node, 60).start();
    eventually("the end is stored", async || db.stored().await.contains(&TIP)).await;
    tokio::join!(holder.kill(), ahead.kill());
    db.run("DELETE FROM blockhaul_ledger WHERE blocks && '[100, 150)'; TRUNCATE blocks_100, transactions_100, logs_100, withdrawals_100").await;

    node.on_request(|request| {
        let mut lagging = request.calls[0].json.clone();
        if lagging["params"][0] != "finalized" {
            return Reply::Honest;
        }
        lagging["params"][0] = "0x32".into();
        Reply::Json(serde_json::from_str(&Node::new(chain()).respond(&lagging)).unwrap())
    });
    worker(&db, &node, 60).with("FAST_SYNC_END_HEIGHT", "").succeeds().await.says(&["fast sync of blocks 0 to 199"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn exactly_one_worker_follows_the_tip() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let follower = || worker(&db, &node, 60).with("FAST_SYNC_ONLY", false).with("FAST_SYNC_END_HEIGHT", 180).start();
    let mut workers = vec![follower(), follower(), follower()];
    eventually("two have left", async || {
        workers.iter_mut().filter_map(|it| it.has_exited().then_some(())).count() == 2
    })
    .await;
    let stays = workers.iter_mut().position(|it| !it.has_exited()).unwrap();
    let stays = workers.remove(stays);
    for relieved in workers {
        relieved.exits_with(0).await.says(&["another process follows the tip"]);
    }
    let other_chain = TestNode::of(SyntheticChain::default().extended(TIP + 1, 1, 1)).await;
    worker(&db, &other_chain, 60).exits_with(2).await.says(&["holds another chain"]);

    let longer = chain().extended(TIP + 4, TRANSACTIONS, 0);
    node.set_chain(&longer);
    db.wait_for_tip(&longer).await;
    stays.stop().await;
}

#[tokio::test]
async fn a_fork_that_no_worker_sees_both_sides_of_is_found_and_replaced() {
    let db = Db::new().await;
    let (honest, its_node) = stuck(&db).await;
    // It parts from the chain within the honest worker's claim, so all that the misled one fetches does link.
    let fork = TestNode::of(chain().truncated(10).extended(TIP + 1, TRANSACTIONS, 1)).await;
    let misled = worker(&db, &fork, 60).start();
    let free = "SELECT count(*) FROM blockhaul_claims WHERE task = 'load' AND worker IS NULL";
    eventually("the fork is stored", async || db.stored().await.contains(&TIP) && db.value(free).await == "0").await;
    let seam = db.value("SELECT min(lower(blocks)) FROM blockhaul_ledger WHERE lower(blocks) > 10").await;
    misled.kill().await;

    its_node.behave();
    honest.exits_with(0).await.says(&[&format!("the parent link of block {seam} is broken")]);
    db.assert_clean().await;
}

#[tokio::test]
async fn a_server_crash_under_unlogged_workers_loses_nothing() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    node.on_request(|_| Reply::Delayed(Duration::from_millis(20)));
    let start = || worker(&db, &node, 60).with("FAST_SYNC_UNLOGGED", true).with("RPC_CONCURRENCY", 1).start();
    let workers = [start(), start()];
    let joined = || workers.iter().any(|running| running.output().all().contains("joining"));
    eventually("both are loading", async || joined() && db.stored().await.len() > 10).await;
    db.server.restart(Signal::SIGQUIT).await;
    node.behave();
    for running in workers {
        running.exits_with(0).await;
    }
    db.assert_clean().await;
}
