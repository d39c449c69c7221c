//! Which blocks are fit to export, and what happens when the database changes under the files.

use super::*;

fn fork_at(first: u64) -> SyntheticChain {
    chain().truncated(first).extended(LAST + 1, TRANSACTIONS, 7)
}

/// Starts `export`, and commits an unwind of block 30 while it is reading `logs`.
async fn overtaken(it: &Fixture, export: Blockhaul) -> Running {
    let unwinder = it.db.connect().await;
    unwinder
        .batch_execute("BEGIN; LOCK logs; INSERT INTO blockhaul_unwinds (blocks) VALUES ('[30,31)')")
        .await
        .unwrap();
    let (running, waiting) = (export.start(), "SELECT FROM pg_locks WHERE relation = 'logs'::regclass AND NOT granted");
    eventually("the export waits", async || !it.db.rows(waiting).await.is_empty()).await;
    unwinder.batch_execute("COMMIT").await.unwrap();
    running
}

#[tokio::test]
async fn the_days_that_a_rollback_or_a_repair_touched_are_rewritten_and_no_others() {
    let it = Fixture::loaded().await;
    let export = |more: &str| it.jsonl(&format!("--tables logs {more}"));
    it.db.run("DELETE FROM logs WHERE block_number = 25").await;

    overtaken(&it, export("")).await.exits_with(1).await.says(&["removed or replaced while they were read"]);
    assert_eq!(it.files("logs"), DAYS[..1]);

    export("").succeeds().await;
    let written =
        |day: usize| files_in(&it.path("logs")).values().nth(day).unwrap().metadata().unwrap().modified().unwrap();
    let first_day = written(0);

    it.db.blockhaul(&["rollback", "--block", "49", "--yes"]).succeeds().await;
    export("").succeeds().await.says(&["2 files removed as stale", "resumes at block 50"]);
    it.assert_has("logs", "true").await;
    it.node.set_chain(&fork_at(50));
    it.sync(LAST).succeeds().await;
    export("").succeeds().await;
    it.assert_has("logs", "true").await;

    it.db.run("DELETE FROM transactions WHERE block_number = 25").await;
    let repair = it.db.blockhaul(&["verify", "--repair"]).with("RPC_URL", &it.node.url).with("VERIFY", "structure");
    repair.succeeds().await;
    // The day is owed, though it is not among those asked for.
    export("--from-date 2024-03-01").succeeds().await.says(&["blocks 20 to 39"]);
    it.assert_has("logs", "true").await;
    assert!(it.rows("logs").iter().any(|row| row["block_number"] == 25));
    assert_eq!(written(0), first_day);
}

#[tokio::test]
async fn a_schema_that_was_loaded_again_is_continued_only_if_its_chain_is_the_same() {
    let it = Fixture::new().await;
    let export = |more: &str| it.jsonl(&format!("--tables logs {more}"));
    let reload = async |last| {
        it.db.drop_schema().await;
        it.sync(last).succeeds().await;
    };
    reload(19).await;
    export("").succeeds().await;
    reload(39).await;
    export("").succeeds().await.says(&["blocks 20 to 39"]).never_says("stale");

    it.node.set_chain(&fork_at(10));
    reload(30).await;
    export("").exits_with(2).await.says(&["another schema", "lacks the hash of block 39"]);
    it.sync(45).succeeds().await;
    export("").exits_with(2).await.says(&["another block 39", "--rewrite"]);
    export("--rewrite --to-date 2024-02-27").exits_with(2).await;
    export("--rewrite").succeeds().await;
    it.assert_has("logs", "true").await;
}

#[tokio::test]
async fn blocks_wait_until_they_are_final_derived_and_without_a_gap_below() {
    let it = Fixture::new().await;
    it.sync(LAST).configured(&contract("erc20", TRANSFER, "")).succeeds().await;
    // As if the chain had been loaded while it was young, when 256 blocks are needed above a final one.
    it.db.run("UPDATE blockhaul_migrations SET applied_at = '2024-03-02'").await;
    it.jsonl("").succeeds().await.says(&["The last 80 blocks may not be final"]);
    assert!(it.files("logs").is_empty());

    it.db
        .run(
            "DELETE FROM blockhaul_ledger WHERE lower(blocks) >= 50;
             INSERT INTO blockhaul_ledger VALUES ('[50,55)', '', '', 'structure'), ('[56,80)', '', '', 'structure');
             UPDATE blockhaul_tables SET loaded = '{[0,30), [31,80)}'",
        )
        .await;
    it.jsonl("--confirmations 0").succeeds().await.says(&["24 stored blocks of logs wait"]);
    it.assert_has("logs", "block_number < 55").await;
    it.assert_has("erc20_transfer", "block_number < 30").await;
}

#[tokio::test]
async fn events_without_blocks_are_dated_by_their_own_rows_and_follow_a_changed_definition() {
    let it = Fixture::new().await;
    let sync = |more: &str| it.sync(LAST).only_events().configured(&contract("erc20", TRANSFER, more));
    sync("").succeeds().await;
    it.jsonl("--from-date 2024-02-29").succeeds().await.never_says("withdrawals");
    it.assert_has("erc20_transfer", "block_number >= 40").await;
    it.jsonl("").succeeds().await;
    it.assert_has("erc20_transfer", "true").await;

    sync("start_block = 30").succeeds().await;
    it.jsonl("").succeeds().await.says(&["4 files removed as stale"]);
    it.assert_has("erc20_transfer", "block_number >= 30").await;
}

#[tokio::test]
async fn a_handlers_files_follow_its_replay() {
    let it = Fixture::new().await;
    let sync = |factor: u8| {
        let apply = format!(
            "CREATE TABLE IF NOT EXISTS scaled (block_number bigint PRIMARY KEY, amount bigint);
             INSERT INTO scaled SELECT number, number * {factor} FROM blocks WHERE number BETWEEN :first_block AND :last_block"
        );
        let unwind = "DELETE FROM scaled WHERE block_number >= :first_block";
        let handler = "[[chains.chain_7357001.handlers]]\nname = 'scale'\napply = 'apply.sql'\nunwind = 'unwind.sql'";
        it.sync(9).with_file("apply.sql", apply).with_file("unwind.sql", unwind).with_file("blockhaul.toml", handler)
    };
    for (factor, arguments, amount) in [(2, &[][..], 18), (3, &["--replay", "scale"], 27), (4, &[], 27)] {
        let mut sync = sync(factor);
        sync.command.args(arguments);
        sync.succeeds().await;
        let export = it.jsonl("--tables scaled").succeeds().await;
        assert_eq!((export.all().contains("stale"), &it.rows("scaled")[9]["amount"]), (factor == 3, &amount.into()));
    }
}

#[tokio::test]
async fn a_reader_needs_no_right_to_the_partitions_that_came_after_its_grant() {
    let it = Fixture::new().await;
    it.sync(9).succeeds().await;
    let role = format!("{}_reader", it.db.schema);
    it.db
        .run(&format!(
            "DROP ROLE IF EXISTS {role}; CREATE ROLE {role} LOGIN;
         GRANT USAGE ON SCHEMA {0} TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA {0} TO {role}",
            it.db.schema
        ))
        .await;
    it.sync(LAST).succeeds().await;
    it.jsonl("")
        .with("DATABASE_URL", it.db.server.url().replace("//blockhaul@", &format!("//{role}@")))
        .succeeds()
        .await;
    it.assert_has("logs", "true").await;
}

#[tokio::test]
async fn a_rewrite_deletes_nothing_if_any_of_it_could_not_be_written_again() {
    let it = Fixture::loaded().await;
    it.jsonl("").succeeds().await;
    let before = files_in(it.out.path());
    it.db.drop_schema().await;
    it.sync(69).with("START_BLOCK", 20).succeeds().await;
    let lost = ["blocks 0 to 19, blocks 70 to 79, which could not be written again"];
    it.jsonl("").exits_with(2).await.says(&lost).never_says("--rewrite");
    it.jsonl("--rewrite").exits_with(2).await.says(&lost);

    it.sync(LAST).with("START_BLOCK", 20).succeeds().await;
    it.jsonl("--rewrite").exits_with(2).await.says(&["has blocks 0 to 19, which"]);
    assert_eq!(files_in(it.out.path()), before);

    // One table's refusal spares those before it.
    fs::remove_dir_all(it.path("blocks/dt=1970-01-01")).unwrap();
    fs::remove_dir_all(it.path("blocks/dt=2024-02-27")).unwrap();
    it.jsonl("--rewrite --tables blocks,logs").exits_with(2).await.says(&["logs has blocks 0 to 19"]);
    assert_eq!(it.files("blocks"), DAYS[1..]);

    it.jsonl("--rewrite --from-date 2024-02-28").succeeds().await.says(&["3 files removed"]);
    assert_eq!(it.files("logs"), DAYS);
}

#[tokio::test]
async fn following_rewrites_only_once_though_its_first_pass_is_overtaken() {
    let it = Fixture::loaded().await;
    it.jsonl("--tables logs").succeeds().await;
    let following = overtaken(&it, it.jsonl("--tables logs --rewrite --follow --interval 0.05s")).await;
    following.wait_until_it_says("resumes at block 80").await;
    following.stop().await.says(&["changed while it was read", "blocks 20 to 79"]);
    it.assert_has("logs", "true").await;
}
