//! Runs that are cut short, repeated, or never end.

use axum::{Router, body::Bytes};
use blockhaul::synthetic;
use nix::sys::signal::Signal;
use tokio::sync::mpsc;

use super::*;

#[tokio::test]
async fn a_kill_or_a_deadline_leaves_whole_files_and_the_next_run_adds_the_rest() {
    let it = Fixture::loaded().await;
    let proxy = Proxy::to(&it.db.server).await;
    let export = |more: &str| it.jsonl(&format!("--tables logs --writers 1 {more}")).with("DATABASE_URL", &proxy.url);

    let (tripped, running) = (proxy.trip_at("COPY (SELECT", 2), export("").start());
    let _hung = tripped.await;
    it.jsonl("").exits_with(1).await.says(&["another export is writing to"]);
    it.wait_for_a_file("logs").await;
    running.kill().await;
    assert_eq!(it.files("logs"), DAYS[..1]);
    fs::write(it.path("_blockhaul/staging/0123#1"), "{\"half a ro").unwrap();

    let (tripped, running) = (proxy.trip_at("COPY (SELECT", 2), export("--deadline 6s").start());
    let _hung = tripped.await;
    let said = running.exits_with(0).await;
    said.says(&["blocks 20 to 39 (2024-02-28)", "resumes at block 40", "Stopped before the end"]);
    it.assert_has("logs", "block_number < 40").await;

    it.jsonl("").succeeds().await.says(&["blocks 40 to 79 (2024-02-29 to 2024-03-01)", "resumes at block 80"]);
    it.assert_has("logs", "true").await;
    assert_eq!(it.files("blocks")[..2], ["1970-01-01 0-0", "2024-02-27 1-19"]);
    assert!(files_in(&it.path("_blockhaul/staging")).is_empty());

    // What the folder holds decides: a lost file comes back, a second copy of some rows goes, a stranger's file stays.
    let files: Vec<_> = files_in(&it.path("logs")).into_values().collect();
    fs::remove_file(&files[1]).unwrap();
    fs::copy(&files[2], files[2].with_file_name("000000000045-000000000059.jsonl")).unwrap();
    fs::write(it.path("blocks/notes.txt"), "mine").unwrap();
    it.jsonl("").succeeds().await.says(&["1 file removed as stale", "nothing new"]);
    it.assert_has("logs", "true").await;
    assert!(it.path("blocks/notes.txt").exists());
}

#[tokio::test]
async fn dates_choose_whole_days_and_following_merges_a_days_files_once_it_is_over() {
    let it = Fixture::new().await;
    // While a sync runs, confirmations count from its node's tip.
    let sync_to = async |last| {
        it.node.set_chain(&chain().truncated(last + 1));
        it.sync(last).succeeds().await;
    };
    sync_to(50).await;
    it.jsonl("--tables logs --from-date 2024-02-28 --to-date 2024-02-28").succeeds().await;
    assert_eq!(it.files("logs"), DAYS[1..2]);

    let following = it.jsonl("--tables logs --follow --interval 0.05s --confirmations 3").start();
    following.wait_until_it_says("resumes at block 48").await;
    sync_to(58).await;
    following.wait_until_it_says("resumes at block 56").await;
    assert_eq!(it.files("logs")[2], "2024-02-29 40-47");
    sync_to(LAST).await;
    following.wait_until_it_says("resumes at block 77").await;
    following.stop().await.says(&["files merged"]);
    assert_eq!(it.files("logs")[..3], DAYS[..3]);
    it.assert_has("logs", "block_number < 77").await;
}

#[tokio::test]
async fn a_day_whose_merge_failed_is_written_again_whatever_the_dates() {
    let it = Fixture::loaded().await;
    for confirmations in [30, 25] {
        it.jsonl(&format!("--tables logs --confirmations {confirmations}")).succeeds().await;
    }
    let in_the_way = it.path("logs/dt=2024-02-29/000000000040-000000000054.jsonl");
    fs::create_dir(&in_the_way).unwrap();
    let today = || it.jsonl("--tables logs --from-date 2024-03-01");
    today().exits_with(1).await.says(&["cannot write"]);
    assert_eq!(it.files("logs"), [DAYS[0], DAYS[1], DAYS[3]]);

    fs::remove_dir(in_the_way).unwrap();
    today().succeeds().await.says(&["blocks 40 to 54"]);
    it.assert_has("logs", "block_number NOT BETWEEN 55 AND 59").await;
}

#[tokio::test]
async fn a_rewrite_that_is_cut_short_names_the_command_that_goes_on() {
    let it = Fixture::loaded().await;
    it.jsonl("--tables logs").succeeds().await;
    let proxy = Proxy::to(&it.db.server).await;
    let tripped = proxy.trip_at("COPY (SELECT", 2);
    let running = it.jsonl("--tables logs --writers 1 --rewrite").with("DATABASE_URL", &proxy.url).start();
    let _hung = tripped.await;
    it.wait_for_a_file("logs").await;
    running.signal(Signal::SIGTERM);
    let said = running.exits_with(1).await;
    said.says(&["interrupted; the same command without --rewrite goes on"]).never_says("the same command goes on");
    it.jsonl("--tables logs").succeeds().await.says(&["blocks 20 to 79"]);
    it.assert_has("logs", "true").await;
}

#[tokio::test]
async fn a_signal_ends_the_planning_too() {
    let it = Fixture::loaded().await;
    let proxy = Proxy::to(&it.db.server).await;
    let (tripped, running) =
        (proxy.trip_at("blockhaul_unwinds", 1), it.jsonl("").with("DATABASE_URL", &proxy.url).start());
    let _hung = tripped.await;
    running.signal(Signal::SIGTERM);
    running.exits_with(1).await.says(&["stopped before the export could begin"]);
}

#[tokio::test]
async fn a_failure_is_posted_to_the_webhook_and_bad_input_is_named_without_its_secrets() {
    let (it, (sender, mut posts)) = (Fixture::new().await, mpsc::unbounded_channel::<Value>());
    it.sync(1).succeeds().await;
    let hook =
        Router::new().fallback(async move |body: Bytes| sender.send(serde_json::from_slice(&body).unwrap()).unwrap());
    let (hook, _server) = synthetic::serve(hook).await.unwrap();
    fs::write(it.path("").parent().unwrap().join(CHAIN), "a file in the way").unwrap();
    it.export("").with("ALERT_WEBHOOK_URL", hook).exits_with(1).await.says(&["cannot write to"]);
    let post = posts.try_recv().unwrap();
    assert_eq!((post["event"].as_str(), post["chain"].as_str()), (Some("failed"), Some(CHAIN)));
    assert!(post["message"].as_str().unwrap().starts_with("export stopped: cannot write to"), "{post}");

    for (arguments, message) in [
        ("--to s3://key:SECRET@bucket/x", "takes no credentials"),
        ("--to https://example.invalid/SECRET", "expected a folder, s3://"),
        ("--to s3:/bucket", "expected a folder, s3://"),
        ("--from-date 01-02-03", "a date such as 2024-01-31"),
        ("--from-date 2024-02-02 --to-date 2024-02-01", "is after --to-date"),
        ("--deadline 55", "a time such as 90s"),
        ("--interval 1m", "--follow"),
        ("--export-types logs.data=float", "one of the types"),
    ] {
        it.export(arguments).exits_with(2).await.says(&[message]).never_says("SECRET");
    }
}
