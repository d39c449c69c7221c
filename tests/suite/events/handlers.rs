use std::path::Path;

use super::*;

const APPLY: &str = include_str!("../../../examples/balances-sql/apply.sql");
const UNWIND: &str = include_str!("../../../examples/balances-sql/unwind.sql");

fn in_sql(command: Blockhaul, apply: &str, unwind: &str) -> Blockhaul {
    let toml = include_str!("../../../examples/balances-sql/blockhaul.toml").replace("mainnet", CHAIN);
    command.configured(&toml).with_file("apply.sql", apply).with_file("unwind.sql", unwind)
}

fn in_rust(db: &Db, arguments: &[&str]) -> Blockhaul {
    let example = Path::new(env!("CARGO_BIN_EXE_blockhaul")).with_file_name("examples").join("balances");
    assert!(
        example.exists(),
        "`cargo test` builds the example; for one test alone, run `cargo build --examples` first"
    );
    let command = Blockhaul::of(&example, arguments).with("DATABASE_URL", db.server.url());
    command.with("DATABASE_SCHEMA", &db.schema).with("DATASETS", "logs,token_transfers")
}

/// Adds up the chain's own logs.
async fn assert_balances(db: &Db, chain: &SyntheticChain) {
    let mut expected = std::collections::BTreeMap::<String, i128>::new();
    for transfer in
        chain.blocks().flat_map(|block| block.logs()).flat_map(|(_, log)| blockhaul::chain::transfer::decode(log))
    {
        for (holder, sign) in [(transfer.from, -1), (transfer.to, 1)] {
            *expected.entry(format!("\\x{:x}|\\x{holder:x}", transfer.token_address)).or_default() +=
                sign * transfer.amount.to::<i128>();
        }
    }
    let expected: Vec<_> = expected
        .iter()
        .filter(|(_, balance)| **balance != 0)
        .map(|(key, balance)| format!("{key}|{balance}"))
        .collect();
    assert!(expected.len() > 50);
    assert_eq!(db.rows("SELECT * FROM balances WHERE balance <> 0 ORDER BY 1, 2").await, expected);
}

#[tokio::test]
async fn both_examples_keep_balances_through_a_reorg_a_kill_and_a_rollback() {
    for is_rust in [false, true] {
        let (db, node) = (Db::new().await, TestNode::new().await);
        let blockhaul = |arguments: &[&str]| if is_rust { in_rust(&db, arguments) } else { db.blockhaul(arguments) };
        let sync = || {
            if is_rust { blockhaul(&["sync"]) } else { in_sql(blockhaul(&["sync"]), APPLY, UNWIND) }
                .with("RPC_URL", &node.url)
        };
        let (running, served) = Served::start(sync()).await;
        served.wait_for("/readyz", 200, "").await;
        assert_balances(&db, &chain()).await;

        node.set_chain(&fork(&chain(), 195, 206));
        wait_until_derived(&db, &node.chain()).await;
        assert_balances(&db, &node.chain()).await;
        node.set_chain(&node.chain().extended(230, TRANSACTIONS, 7));
        running.kill().await;
        sync().with("END_BLOCK", 229).succeeds().await;
        assert_balances(&db, &node.chain()).await;

        blockhaul(&["rollback", "--block=120", "-y"]).succeeds().await;
        assert_balances(&db, &chain().truncated(121)).await;
        db.blockhaul(&["verify"]).succeeds().await;
    }
}

#[tokio::test]
async fn a_handler_that_a_rollback_does_not_have_is_unwound_when_it_next_runs() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let sync = || in_rust(&db, &["sync", "--end-block=199"]).with("RPC_URL", &node.url);
    sync().succeeds().await;
    db.blockhaul(&["rollback", "--block=120", "-y"]).succeeds().await;
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["block 121 (stray)", "a sync that has the handler"]);
    node.set_chain(&fork(&chain(), 121, 200));
    sync().succeeds().await;
    assert_balances(&db, &node.chain()).await;
    sync().with("DATASETS", "logs").exits_with(2).await.says(&["handler balances reads token_transfers"]);
}

#[tokio::test]
async fn a_failing_handler_names_its_block_skips_nothing_and_can_be_replayed_alone() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let sync = |arguments: &[&str], apply: &str| {
        in_sql(db.blockhaul(&[&["sync", "--end-block=199"], arguments].concat()), apply, UNWIND)
            .with("RPC_URL", &node.url)
    };
    let doubling = APPLY.replace("sum(change)\n", "2 * sum(change)\n");
    let failing = format!("{doubling} SELECT 1 / (n - 137) FROM generate_series(:first_block, :last_block) AS n");
    sync(&[], &failing).exits_with(1).await.says(&["handler balances failed at block 137: division by zero"]);
    db.blockhaul(&["status"]).succeeds().await.says(&["balances is at block 136", "division by zero"]);
    sync(&[], &format!("{APPLY} COMMIT;")).exits_with(1).await.says(&["at block 137", "transaction commands"]);
    let unreachable = format!("{APPLY} DO $$ BEGIN RAISE connection_failure; END $$");
    sync(&[], &unreachable).exits_with(1).await.says(&["handler balances failed at block 137"]);
    let without_its_table = format!(
        "{}[[chains.{CHAIN}.handlers]]\nname = 'balances'\napply = 'apply.sql'\nunwind = 'unwind.sql'",
        tokens()
    );
    sync(&[], APPLY)
        .configured(&without_its_table)
        .only_events()
        .exits_with(2)
        .await
        .says(&["reads token_transfers, which is no longer"]);
    assert_eq!(db.value("SELECT max(block_number) FROM balance_changes").await, "136");

    sync(&["--replay=balance"], APPLY).exits_with(2).await.says(&["did you mean balances?"]);
    sync(&[], &doubling).succeeds().await;
    node.take_calls();
    sync(&["--replay=balances"], APPLY).succeeds().await.says(&["replayed from the start"]);
    assert_balances(&db, &chain()).await;
    assert!(node.take_calls().iter().all(|call| call.method != "eth_getLogs"));
}

#[tokio::test]
async fn verify_reports_the_rows_that_a_faulty_unwind_left_even_once_their_blocks_are_replaced() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let apply = "CREATE TABLE IF NOT EXISTS seen (block_number int); INSERT INTO seen SELECT generate_series(:first_block, :last_block)";
    let sync = |argument, comparison: &str| {
        let unwind = format!("DELETE FROM seen WHERE block_number {comparison} :first_block");
        in_sql(db.blockhaul(&["sync", "--end-block=199", argument]), apply, &unwind)
            .with("RPC_URL", &node.url)
            .succeeds()
    };
    sync("--verify=roots", ">").await;
    db.blockhaul(&["rollback", "--block=120", "-y"]).succeeds().await.says(&["has left rows of block 121 in seen"]);
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["block 121 (stray): seen has rows of it"]);
    sync("--verify=roots", ">").await;
    db.blockhaul(&["verify"]).exits_with(1).await.says(&["block 121 (stray): handler balances kept rows"]);
    sync("--replay=balances", ">=").await;
    db.blockhaul(&["verify"]).succeeds().await;
    assert_eq!(db.value("SELECT count(*) FROM seen").await, "200");
}

#[tokio::test]
async fn a_handler_waits_for_a_backfill_and_starts_over_when_its_table_does() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    db.fast_sync(&node.url, TIP).succeeds().await;
    let apply = "CREATE TABLE IF NOT EXISTS copied (LIKE erc20_transfer);
                 INSERT INTO copied SELECT * FROM erc20_transfer WHERE block_number BETWEEN :first_block AND :last_block";
    for more in ["", "start_block = 100"] {
        let handler = format!("[[chains.{CHAIN}.handlers]]\nname = 'copy'\napply = 'a.sql'\nunwind = 'u.sql'");
        let sync =
            db.sync(&node.url).configured(&(contract("erc20", TRANSFER, more) + &handler)).with_file("a.sql", apply);
        let (running, served) =
            Served::start(sync.with_file("u.sql", "DELETE FROM copied WHERE block_number >= :first_block")).await;
        served.wait_for("/readyz", 200, "").await;
        let same = "SELECT count(*) > 0 AND count(*) = (SELECT count(*) FROM erc20_transfer) FROM copied";
        assert_eq!(db.value(same).await, "t");
        running.stop().await;
    }
}
