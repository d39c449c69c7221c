use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::support::*;

const NOBODY: u32 = 65_534;

fn is_running(data_dir: &Path) -> bool {
    data_dir.join("postgres/data/postmaster.pid").exists()
}

async fn count_blocks(psql: Blockhaul) -> String {
    psql.succeeds().await.stdout
}

const COUNT: &[&str] = &["psql", "-Atc", "SELECT count(*) FROM blocks"];

#[tokio::test]
async fn the_demo_needs_nothing_and_leaves_its_data_and_no_server() {
    let folder = TempDir::new().unwrap();
    // Too long for a socket's address, and with what URLs and lists give a meaning.
    let data_dir = folder.path().join(format!("my data, 100% & {}", "deep/".repeat(20)));
    let in_folder = |arguments: &[&str]| Blockhaul::new(arguments).with("DATA_DIR", data_dir.display());
    for (blocks, count) in [(&["demo", "--blocks", "6"], "6\n"), (&["demo", "--blocks", "4"], "4\n")] {
        let demo = in_folder(blocks)
            .with_file(".env", "MAINNET_RPC_URL=http://127.0.0.1:1\nSTART_BLOCK=99\nDATABASE_SCHEMA=real");
        demo.succeeds().await.says(&[
            "demo: synced in",
            "verified: roots",
            "schema demo of the embedded server",
            "SELECT address",
        ]);
        assert!(!is_running(&data_dir));
        assert_eq!(count_blocks(in_folder(COUNT)).await, count);
    }

    // Beside a real chain, the demo is meant only where it is named. Deleting takes no guess.
    let node = TestNode::new().await;
    in_folder(&["sync", "--end-block=1"]).with("RPC_URL", &node.url).succeeds().await;
    in_folder(&["verify"]).succeeds().await.says(&[CHAIN]);
    in_folder(&["verify", "--database-schema=dmeo"]).exits_with(1).await.says(&[&format!("schemas {CHAIN}, demo")]);
    in_folder(&["rollback", "--block=0", "--yes"]).exits_with(2).await.says(&["choose one"]);
    assert!(!is_running(&data_dir));
}

#[tokio::test]
async fn the_server_is_shared_outlives_a_kill_and_stops_with_its_last_user() {
    let (folder, node) = (TempDir::new().unwrap(), TestNode::new().await);
    let in_folder =
        |arguments| Blockhaul::new(arguments).with("DATA_DIR", folder.path().display()).with("RPC_URL", &node.url);
    in_folder(&["status"]).exits_with(2).await.says(&["there is no embedded database in"]);

    let sync = in_folder(&["sync"]).start();
    sync.wait_until_it_says("at the tip").await;
    assert_eq!(count_blocks(in_folder(COUNT)).await, "200\n");
    assert!(is_running(folder.path()), "psql leaves it to the sync");
    sync.kill().await;
    assert!(is_running(folder.path()));

    let db = in_folder(&["db"]).start();
    db.wait_until_it_says("runs until Ctrl-C").await;
    in_folder(&["sync", "--end-block", "199"]).succeeds().await;
    assert_eq!(count_blocks(Blockhaul::new(COUNT).with("DATABASE_URL", db.output().stdout.trim())).await, "200\n");
    db.stop().await;
    assert!(!is_running(folder.path()));
}

/// As root this runs blockhaul as another user too; an ordinary user has the other tests for that.
#[tokio::test]
async fn it_runs_as_any_user_and_no_other_user_can_connect() {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    let program = folder.path().join("blockhaul");
    fs::hard_link(env!("CARGO_BIN_EXE_blockhaul"), &program)
        .or_else(|_| fs::copy(env!("CARGO_BIN_EXE_blockhaul"), &program).map(drop))
        .unwrap();
    let as_user = |user: u32, arguments| {
        let mut blockhaul = Blockhaul::of(&program, arguments).with("HOME", folder.path().display());
        blockhaul.command.current_dir(&folder).env_remove("DATA_DIR").uid(user);
        blockhaul
    };
    let owner = if geteuid().is_root() { NOBODY } else { geteuid().as_raw() };
    let db = as_user(owner, &["db"]).start();
    db.wait_until_it_says("runs until Ctrl-C").await;
    let url = db.output().stdout.trim().to_owned();

    let listening = as_user(owner, &["psql", "-Atc", "SHOW listen_addresses"]).succeeds().await;
    assert_eq!(listening.stdout, "\n");
    let home =
        Path::new(url.split(['=', '&']).nth(1).unwrap()).canonicalize().unwrap().parent().unwrap().metadata().unwrap();
    assert_eq!((home.uid(), home.mode() & 0o777), (owner, 0o700));
    if geteuid().is_root() {
        as_user(NOBODY - 1, &["status"]).with("DATABASE_URL", &url).exits_with(1).await.says(&["Permission denied"]);
    }
    db.stop().await;
}

#[tokio::test]
async fn a_server_that_dies_under_a_sync_is_started_again() {
    let (folder, node) = (TempDir::new().unwrap(), TestNode::of(chain().truncated(100)).await);
    let in_folder =
        |arguments| Blockhaul::new(arguments).with("DATA_DIR", folder.path().display()).with("RPC_URL", &node.url);
    let sync = in_folder(&["sync", "--end-block", "199"]).start();
    sync.wait_until_it_says("at the tip").await;

    let pid = fs::read_to_string(folder.path().join("postgres/data/postmaster.pid"))
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL).unwrap();
    node.set_chain(&chain());
    sync.exits_with(0).await.says(&["reconnecting", "blocks 0 to 199"]);
    assert!(!is_running(folder.path()));
}
