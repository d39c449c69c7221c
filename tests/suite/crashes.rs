//! Whatever is killed, and whenever, the finished schema is that of a clean run.

use std::time::{Duration, Instant};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::support::*;

/// What blockhaul sends at each step of a fast sync, and at which occurrence to strike.
const MOMENTS: [(&str, usize); 13] = [
    ("CREATE TABLE blocks", 1),
    ("ATTACH PARTITION", 2),
    ("PGCOPY", 14),
    ("COMMIT", 4),
    ("WITH old AS", 1),
    ("VACUUM", 6),
    ("CREATE  INDEX \"logs_50_address\"", 1),
    ("ADD PRIMARY KEY USING INDEX", 5),
    ("UPDATE blockhaul_partitions SET state", 4),
    ("ADD CONSTRAINT \"blocks_pkey\"", 1),
    ("CREATE  INDEX \"logs_topic1\"", 1),
    ("ADD CONSTRAINT \"logs_block_number_fkey\"", 1),
    ("RESET (autovacuum_enabled)", 4),
];

async fn kill_at(db: &Db, sync: Blockhaul, statement: &'static str, nth: usize) -> Tripped {
    let proxy = Proxy::to(&db.server).await;
    let tripped = proxy.trip_at(statement, nth);
    let running = sync.with("DATABASE_URL", &proxy.url).start();
    let connection = tripped.await;
    running.kill().await;
    connection
}

#[tokio::test]
async fn a_kill_at_any_step_loses_nothing_and_refetches_only_what_was_not_committed() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    for (statement, nth) in MOMENTS {
        db.drop_schema().await;
        drop(kill_at(&db, db.fast_sync(&node.url, TIP), statement, nth).await);
        let stored = db.stored().await;
        node.take_calls();

        db.fast_sync(&node.url, TIP).succeeds().await.never_says("into the indexed tables");
        let again = node.take_fetched_blocks().into_iter().filter(|block| stored.contains(block)).count();
        assert!(again <= 3, "{statement}: only the sample that sizes partitions may repeat, not {again} blocks");
        db.assert_clean().await;
    }
}

#[tokio::test]
async fn a_connection_lost_at_any_step_is_made_good_without_the_operator() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let proxy = Proxy::to(&db.server).await;
    for (statement, nth) in MOMENTS {
        db.drop_schema().await;
        let tripped = proxy.trip_at(statement, nth);
        let running = db.fast_sync(&node.url, TIP).with("DATABASE_URL", &proxy.url).start();
        let connection = tripped.await;
        proxy.refuse(1);
        drop(connection);
        running.exits_with(0).await.says(&["reconnecting to the database"]);
        db.assert_clean().await;
    }
}

#[tokio::test]
async fn a_dead_writers_open_transaction_does_not_block_its_successor() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    // The server never learns that this connection's client has gone.
    let _frozen = kill_at(&db, db.fast_sync(&node.url, TIP), "PGCOPY", 14).await;
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_writer_that_has_been_superseded_commits_nothing_more() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(100)).await);
    let running = db.sync(&node.url).with("END_BLOCK", TIP).start();
    db.wait_for_tip(&node.chain()).await;
    db.run("UPDATE blockhaul_chain SET epoch = -1").await;
    node.set_chain(&chain());
    running.exits_with(0).await.says(&["the stored state changed under this session"]);
    db.assert_clean().await;
}

#[tokio::test]
async fn after_a_kill_disabling_fast_sync_builds_the_indexes_first() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    drop(kill_at(&db, db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", true), "COMMIT", 4).await);
    let run = db.sync(&node.url).with("ENABLE_FAST_SYNC", false).with("END_BLOCK", TIP).succeeds().await;
    run.says(&["Maintenance"]).never_says("Fast sync");
    assert!(run.stderr.find("have their keys").unwrap() < run.stderr.find("maintenance mode from").unwrap());
    db.assert_clean().await;
}

/// Leaves 0 to 99 sealed, and part of the next partition committed.
async fn stall_in_third_partition(db: &Db, node: &TestNode, sync: Blockhaul) -> Running {
    node.hang_from(130);
    let running = sync.start();
    let ready = "SELECT count(*) FILTER (WHERE state = 'sealed') = 2 AND EXISTS (SELECT FROM blocks WHERE number = 110) FROM blockhaul_partitions";
    eventually("it is in the third partition", async || db.try_rows(ready).await.is_ok_and(|rows| rows == ["t"])).await;
    running
}

#[tokio::test]
async fn a_server_restart_or_crash_is_waited_out() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    for (signal, is_unlogged) in [(Signal::SIGINT, false), (Signal::SIGQUIT, false), (Signal::SIGINT, true)] {
        db.drop_schema().await;
        let running =
            stall_in_third_partition(&db, &node, db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", is_unlogged))
                .await;
        node.behave();
        db.server.restart(signal).await;
        running.exits_with(0).await.says(&["reconnecting"]).never_says("emptied");
        db.assert_clean().await;
    }
}

#[tokio::test]
async fn a_crash_that_empties_unlogged_partitions_has_exactly_those_reloaded() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    let sync = || db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", true);
    for is_running in [true, false] {
        db.drop_schema().await;
        let mut running = stall_in_third_partition(&db, &node, sync()).await;
        assert_eq!(db.value("SELECT relpersistence FROM pg_class WHERE oid = 'logs_100'::regclass").await, "u");
        db.run("CHECKPOINT").await;
        running.signal(if is_running { Signal::SIGSTOP } else { Signal::SIGKILL });
        db.server.restart(Signal::SIGQUIT).await;
        assert!(db.stored().await.contains(&110), "the ledger outlives the rows");
        assert_eq!(db.value("SELECT max(number) FROM blocks").await, "99");

        node.behave();
        node.take_calls();
        match is_running {
            true => running.signal(Signal::SIGCONT),
            false => running = sync().start(),
        }
        running.exits_with(0).await.says(&["emptied the UNLOGGED partition for blocks 100 to 149"]);
        assert_eq!(node.take_fetched_blocks().into_iter().min(), Some(100));
        db.assert_clean().await;
    }
}

#[tokio::test]
async fn a_crash_between_logging_two_tables_of_a_partition_loses_nothing() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    let sync = || db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", true).with("DATABASE_WRITERS", 1);
    drop(kill_at(&db, sync(), "SET LOGGED", 2).await);
    db.run("CHECKPOINT").await;
    db.server.restart(Signal::SIGQUIT).await;
    assert_eq!(db.value("SELECT EXISTS (TABLE blocks), EXISTS (TABLE logs)").await, "t|f");
    sync().succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_signal_ends_the_sync_within_seconds_even_inside_an_index_build() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let running = stall_in_third_partition(&db, &node, db.fast_sync(&node.url, TIP)).await;
    running.signal(Signal::SIGINT);
    running.exits_with(1).await.says(&["stopped after", "interrupted"]);

    node.behave();
    db.run("CREATE FUNCTION slow(n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN n; END'").await;
    let slow_index = db
        .fast_sync(&node.url, TIP)
        .with("INDEX_DDL_DIR", ".")
        .with_file("a.sql", "CREATE INDEX ON blocks (slow(number))");
    let running = slow_index.start();
    let building = format!(
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND application_name LIKE '% {} %'",
        running.pid()
    );
    eventually("the index is being built", async || db.value(&building).await == "t").await;
    let signalled = Instant::now();
    running.signal(Signal::SIGTERM);
    running.exits_with(1).await;
    assert!(signalled.elapsed() < Duration::from_secs(10));
    assert_eq!(db.value(&building).await, "f", "the server stops building too");

    db.fast_sync(&node.url, TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn a_second_instance_is_refused_by_name_until_the_first_dies() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let first = stall_in_third_partition(&db, &node, db.fast_sync(&node.url, TIP)).await;
    let holder = format!("is in use by blockhaul pid {} on", first.pid());
    for second in [db.sync(&node.url), db.blockhaul(&["migrate"]), db.blockhaul(&["rollback", "--block=1", "--yes"])] {
        second.exits_with(1).await.says(&[&holder]);
    }
    db.blockhaul(&["status"]).succeeds().await.says(&["Head", "blocks 0 to"]);
    first.kill().await;
    node.behave();
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs the right to mount a small file system"]
async fn a_full_disk_stops_the_sync_with_the_reason_and_it_resumes_later() {
    struct Mount(tempfile::TempDir);
    impl Mount {
        fn resize(&self, options: &str) {
            let mount = std::process::Command::new("mount")
                .args(["-t", "tmpfs", "-o", options, "tmpfs"])
                .arg(self.0.path())
                .status();
            assert!(mount.unwrap().success());
        }
    }
    impl Drop for Mount {
        fn drop(&mut self) {
            let _unmounted = std::process::Command::new("umount").arg("--lazy").arg(self.0.path()).status();
        }
    }

    let (disk, node) = (
        Mount(tempfile::tempdir().unwrap()),
        TestNode::of(blockhaul::synthetic::SyntheticChain::generate(100, 150)).await,
    );
    disk.resize("size=400m");
    let on_disk =
        |arguments| Blockhaul::new(arguments).with("DATA_DIR", disk.0.path().display()).with("RPC_URL", &node.url);
    on_disk(&["migrate"]).succeeds().await;
    let used = || {
        let disk = nix::sys::statvfs::statvfs(disk.0.path()).unwrap();
        (disk.blocks() - disk.blocks_free()) * disk.fragment_size()
    };
    let when_empty = used();
    // So little that a table cannot grow; then enough for that, but not for another WAL segment.
    for spare in [3 << 20, 14 << 20, 22 << 20] {
        disk.resize(&format!("remount,size={}", when_empty + spare));
        on_disk(&["sync", "--end-block=99"]).exits_with(1).await.says(&["disk is full"]);
    }
    disk.resize("remount,size=400m");
    on_disk(&["sync", "--end-block=99"]).succeeds().await;
    let db = Db { server: Server::in_folder(disk.0.path()).await, schema: "chain_7357001".into() };
    db.assert_holds(&node.chain()).await;

    // Where the server crashes without a word, and is then told to stop while it restarts.
    let running = on_disk(&["sync"]).start();
    eventually("it follows the tip", async || db.value("SELECT count(*) FROM blockhaul_heartbeat").await == "1").await;
    let backend = db.value("SELECT process FROM blockhaul_heartbeat").await;
    drop(db);
    disk.resize(&format!("remount,size={}", used() + (8 << 20)));
    kill(Pid::from_raw(backend.parse().unwrap()), Signal::SIGKILL).unwrap();
    running.exits_with(1).await.says(&["disk is full"]);
    assert!(!disk.0.path().join("postgres/data/postmaster.pid").exists());
}
