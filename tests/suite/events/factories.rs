use super::*;

const CREATED: &str = "Created(address indexed token, address pool)";
const PING: &str = "Ping(uint32 mark)";
const MARKS: &str = "SELECT mark FROM pool_ping ORDER BY 1";

/// The children come first, and the factory's event is not among those that it chooses.
fn toml() -> String {
    let factory = |contract| format!("factory = {{ contract = '{contract}', event = 'Created', parameter = 'pool' }}");
    [
        contract("vault", PING, &factory("pool")),
        contract("pool", &format!("{PING}', '{CREATED}"), &factory("maker")),
        contract("maker", CREATED, &format!("address = '{}'", address(1))),
    ]
    .concat()
}

fn created(by: u64, pool: u64) -> Log {
    emit(address(by), CREATED, &[&address(0).to_string(), &address(pool).to_string()])
}

fn ping(by: u64, mark: u32) -> Log {
    emit(address(by), PING, &[&mark.to_string()])
}

/// Marks below 100 are those of children.
fn family() -> SyntheticChain {
    let blocks = [
        vec![ping(10, 100)],
        vec![ping(10, 1), created(1, 10), ping(10, 2), created(2, 11), ping(11, 101)],
        vec![ping(20, 50), created(10, 20), created(11, 21), ping(21, 102), created(1, 10)],
    ];
    chain_of(blocks).emitting((0..20).map(|round| vec![ping(10, 3 + round), ping(12, 103)]), 0)
}

#[tokio::test]
async fn children_count_from_the_block_that_announces_them_however_they_are_loaded() {
    let (db, node) = (Db::new().await, TestNode::of(family()).await);
    for (datasets, is_fast, is_added_later) in [
        ("logs", true, false),
        ("logs", false, false),
        ("logs", true, true),
        ("events", true, false),
        ("events", false, false),
    ] {
        db.drop_schema().await;
        let sync =
            || db.sync(&node.url).with("DATASETS", datasets).with("ENABLE_FAST_SYNC", is_fast).with("END_BLOCK", 23);
        if is_added_later {
            sync().succeeds().await;
        }
        sync().configured(&toml()).succeeds().await;
        assert_eq!(
            db.rows(MARKS).await,
            (1..=22).map(|mark| mark.to_string()).collect::<Vec<_>>(),
            "{datasets} {is_fast}"
        );
        assert_eq!(db.rows("SELECT mark FROM vault_ping").await, ["50"]);
    }
}

#[tokio::test]
async fn a_reorg_forgets_orphaned_children_and_finds_the_new_ones() {
    for datasets in ["logs", "events"] {
        let (db, node) = (Db::new().await, TestNode::of(family()).await);
        let running = db.sync(&node.url).with("DATASETS", datasets).configured(&toml()).start();
        let late = "SELECT mark FROM pool_ping WHERE mark > 22 ORDER BY 1";
        wait_until_derived(&db, &family()).await;
        node.set_chain(&family().emitting([vec![created(1, 30), ping(30, 60)]], 0));
        wait_until_derived(&db, &node.chain()).await;
        assert_eq!(db.rows(late).await, ["60"]);

        let others = [vec![ping(30, 104), ping(31, 61), created(1, 31)], vec![ping(30, 105), ping(31, 62)]];
        node.set_chain(&family().emitting(others, 1));
        wait_until_derived(&db, &node.chain()).await;
        assert_eq!(db.rows(late).await, ["61", "62"]);
        running.stop().await.never_says("reconnecting");
    }
}

#[tokio::test]
async fn an_earlier_start_finds_the_children_that_were_passed_over() {
    let (db, node) = (Db::new().await, TestNode::of(family()).await);
    let sync = |start| db.fast_sync(&node.url, 23).configured(&toml()).with("START_BLOCK", start).succeeds();
    sync(10).await;
    assert!(db.rows(MARKS).await.is_empty());
    sync(0).await;
    assert_eq!(db.rows(MARKS).await.len(), 22);
}

#[tokio::test]
async fn children_beyond_what_a_filter_can_name_are_selected_here() {
    const CHILDREN: u64 = 6000;
    let announcements = (0..CHILDREN).map(|child| created(1, 1000 + child)).collect();
    let pings = vec![ping(1000, 1), ping(999 + CHILDREN, 2), ping(1000 + CHILDREN, 100)];
    let (db, node) = (Db::new().await, TestNode::of(chain_of([announcements, pings]).extended(12, 1, 0)).await);
    db.fast_sync(&node.url, 2).configured(&toml()).only_events().succeeds().await;
    assert_eq!(db.rows(MARKS).await, ["1", "2"]);
    assert!(
        node.take_calls()
            .iter()
            .all(|call| call.json["params"][0]["address"].as_array().is_none_or(|list| list.len() <= 1000))
    );
}

#[tokio::test]
async fn children_are_not_passed_over_beyond_a_hole_or_a_repaired_announcement() {
    let (db, node) = (Db::new().await, TestNode::of(family()).await);
    let sync = |start, last| db.fast_sync(&node.url, last).with("START_BLOCK", start);
    sync(10, 23).configured(&toml()).succeeds().await;
    sync(0, 1).configured(&toml()).succeeds().await;
    sync(0, 23).configured(&toml()).succeeds().await;
    assert_eq!(db.rows(MARKS).await.len(), 22);

    db.drop_schema().await;
    sync(0, 23).succeeds().await;
    db.run("DELETE FROM logs WHERE block_number IN (2, 3)").await;
    sync(0, 23).configured(&toml()).succeeds().await;
    db.blockhaul(&["verify", "--repair"]).with("RPC_URL", &node.url).succeeds().await;
    sync(0, 23).configured(&toml()).succeeds().await;
    assert_eq!(db.rows(MARKS).await.len(), 22);
}
