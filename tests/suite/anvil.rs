//! Against a node that we did not write. `ANVIL` names the program.

use alloy_primitives::keccak256;
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{
    events::{Configured, contents, contract},
    support::{rows::quantity, *},
    traces,
};

/// Deploys `CALLDATASIZE 0 0 CALLDATACOPY NUMBER CALLER CALLDATASIZE 0 LOG2 CALLER 0 0 LOG1 STOP`: two logs a call.
const LOGGER: &str = "0x6013600c60003960136000f33660006000374333366000a23360006000a100";

struct Anvil {
    port: u16,
    client: reqwest::Client,
    _process: Child,
}

impl Anvil {
    async fn start() -> Self {
        let (port, mut command) = (free_port(), Command::new(required_variable("ANVIL")));
        command.args([
            "--host",
            "127.0.0.1",
            "--silent",
            "--no-mining",
            "--slots-in-an-epoch",
            "3",
            "--port",
            &port.to_string(),
        ]);
        let process = command.kill_on_drop(true).spawn().unwrap();
        eventually("anvil listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        Self { port, client: reqwest::Client::builder().no_proxy().build().unwrap(), _process: process }
    }

    fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    async fn call(&self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        let response =
            self.client.post(self.url("http")).header("content-type", "application/json").body(request).send().await;
        let mut answer: Value = serde_json::from_slice(&response.unwrap().bytes().await.unwrap()).unwrap();
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    async fn block(&self, id: Value) -> Value {
        self.call("eth_getBlockByNumber", json!([id, true])).await
    }
}

async fn follow_through_random_reorgs(seed: u64, uses_socket: bool) {
    let (db, anvil, mut rng) = (Db::new().await, Anvil::start().await, Rng::with_seed(seed));
    let accounts = anvil.call("eth_accounts", json!([])).await;
    let deployment = anvil.call("eth_sendTransaction", json!([{"from": accounts[0], "data": LOGGER}])).await;
    anvil.call("anvil_mine", json!([12])).await;
    let logger = anvil.call("eth_getTransactionReceipt", json!([deployment])).await["contractAddress"].take();
    let transaction = |rng: &mut Rng, sender: usize| {
        let mut tx = json!({"from": accounts[sender], "to": logger, "gas": "0x20000", "input": format!("{:#034x}", rng.u128(..))});
        if rng.bool() {
            tx["gasPrice"] = "0x77359400".into();
        }
        tx
    };
    let sync = || {
        let sync = db.sync(&anvil.url("http")).with("PARTITION_BLOCKS", 16);
        if uses_socket { sync.with("WS_RPC_URL", anvil.url("ws")) } else { sync }.start()
    };

    let mut running = sync();
    for _ in 0..45 {
        let tip = quantity(&anvil.block("latest".into()).await["number"]);
        let depth = rng.u64(1..=9).min(tip - 2);
        match rng.u8(..10) {
            0 | 1 => drop(anvil.call("anvil_reorg", json!([depth, [[transaction(&mut rng, 8), 0]]])).await),
            2 => drop(anvil.call("anvil_rollback", json!([depth])).await),
            3 => {
                running.kill().await;
                running = sync();
            }
            _ => {}
        }
        for sender in 1..rng.usize(2..7) {
            anvil.call("eth_sendTransaction", json!([transaction(&mut rng, sender)])).await;
        }
        anvil.call("anvil_mine", json!([rng.u8(1..4)])).await;
        if rng.bool() {
            db.wait_for_hash(anvil.block("latest".into()).await["hash"].as_str().unwrap()).await;
        }
    }
    let tip = anvil.block("latest".into()).await;
    db.wait_for_hash(tip["hash"].as_str().unwrap()).await;
    running.wait_until_it_says("at the tip").await;
    running.stop().await.never_says("reconnecting");

    let (fresh, last) = (db.sibling("_fresh").await, quantity(&tip["number"]));
    fresh.fast_sync(&anvil.url("http"), last).succeeds().await;
    assert_eq!(db.fingerprint().await, fresh.fingerprint().await);
    let logs =
        anvil.call("eth_getLogs", json!([{"fromBlock": "0x0", "toBlock": "latest"}])).await.as_array().unwrap().len();
    assert!(logs > 100 && db.value("SELECT count(*) FROM logs").await == logs.to_string(), "{logs} logs");
    assert_eq!(db.value("SELECT count(*) >= 4 FROM blockhaul_reorgs").await, "t");
}

#[tokio::test]
#[ignore = "needs ANVIL"]
async fn polling_through_random_reorgs_and_restarts_equals_a_fresh_sync() {
    follow_through_random_reorgs(1, false).await;
}

#[tokio::test]
#[ignore = "needs ANVIL"]
async fn subscribing_through_random_reorgs_and_restarts_equals_a_fresh_sync() {
    follow_through_random_reorgs(2, true).await;
}

/// Each call deploys a child, and then logs `Created(child)`. A child logs `Ping(block.number)` in its constructor,
/// and so before it is announced, and again whenever it is called.
fn factory_code() -> String {
    let deploy = |first: &str, runtime: &str| {
        let (size, offset) = (runtime.len() / 2, first.len() / 2 + 12);
        format!("{first}60{size:02x}60{offset:02x}60003960{size:02x}6000f3{runtime}")
    };
    let log = |signature| format!("6000527f{:x}60206000a1", keccak256(signature));
    let ping = format!("43{}", log("Ping(uint256)"));
    let child = deploy(&ping, &format!("{ping}00"));
    let (size, announce) = (child.len() / 2, format!("{}00", log("Created(address)")));
    let offset = 14 + announce.len() / 2;
    format!("0x{}", deploy("", &format!("60{size:02x}60{offset:02x}60003960{size:02x}60006000f0{announce}{child}")))
}

#[tokio::test]
#[ignore = "needs ANVIL"]
async fn a_factorys_tables_through_reorgs_and_restarts_equal_a_fresh_syncs() {
    let (db, anvil, mut rng) = (Db::new().await, Anvil::start().await, Rng::with_seed(5));
    let accounts = anvil.call("eth_accounts", json!([])).await;
    let deployment = anvil.call("eth_sendTransaction", json!([{"from": accounts[0], "data": factory_code()}])).await;
    anvil.call("anvil_mine", json!([12])).await;
    let factory = anvil.call("eth_getTransactionReceipt", json!([deployment])).await["contractAddress"].take();
    let toml = [
        contract("maker", "Created(address child)", &format!("address = {factory}")),
        contract(
            "child",
            "Ping(uint256 number)",
            "factory = { contract = 'maker', event = 'Created', parameter = 'child' }",
        ),
    ];
    let toml = format!("[chains.{CHAIN}]\n{}", toml.concat()).replace(CHAIN, "chain_31337");
    let (only_events, fresh) = (db.sibling("_events").await, db.sibling("_fresh").await);
    let sync = |db: &Db| db.sync(&anvil.url("http")).configured(&toml).with("PARTITION_BLOCKS", 16);
    let start = || [sync(&db).start(), sync(&only_events).only_events().start()];
    let call = |sender: usize, to: &Value| json!({"from": accounts[sender], "to": to, "gas": "0x40000"});

    let mut running = start();
    for _ in 0..30 {
        match rng.u8(..8) {
            0 | 1 => drop(anvil.call("anvil_reorg", json!([rng.u64(1..=5), [[call(8, &factory), 0]]])).await),
            2 => {
                futures::future::join_all(running.map(Running::kill)).await;
                running = start();
            }
            _ => {}
        }
        anvil.call("eth_sendTransaction", json!([call(1, &factory)])).await;
        let pings = anvil
            .call("eth_getLogs", json!([{"fromBlock": "0x0", "topics": [keccak256("Ping(uint256)").to_string()]}]))
            .await;
        if let Some(ping) = rng.choice(pings.as_array().unwrap()) {
            anvil.call("eth_sendTransaction", json!([call(2, &ping["address"])])).await;
        }
        anvil.call("anvil_mine", json!([1])).await;
        if rng.bool() {
            db.wait_for_hash(anvil.block("latest".into()).await["hash"].as_str().unwrap()).await;
        }
    }
    futures::future::join_all(running.map(Running::kill)).await;
    let last = quantity(&anvil.block("latest".into()).await["number"]);
    for sync in [sync(&db), sync(&only_events).only_events(), sync(&fresh)] {
        sync.with("END_BLOCK", last).succeeds().await;
    }
    let tables = ["maker_created", "child_ping"];
    let expected = contents(&fresh, &tables).await;
    assert_eq!(expected.len(), fresh.rows("TABLE logs").await.len());
    assert!(expected.len() > 40 && db.value("SELECT count(*) > 0 FROM blockhaul_reorgs").await == "t");
    assert_eq!((contents(&db, &tables).await, contents(&only_events, &tables).await), (expected.clone(), expected));
}

/// Passes calls on to anvil, apart from those of one method.
async fn without_method(anvil: &Anvil, method: &'static str) -> (String, impl Sized + use<>) {
    let (client, url) = (anvil.client.clone(), anvil.url("http"));
    let forward = move |body: String| {
        let request = client.post(&url).header("content-type", "application/json");
        async move { request.body(body.replace(method, "no_such_method")).send().await.unwrap().bytes().await.unwrap() }
    };
    blockhaul::synthetic::serve(axum::Router::new().fallback(forward)).await.unwrap()
}

#[tokio::test]
#[ignore = "needs ANVIL"]
async fn both_of_its_tracers_give_the_same_rows() {
    let (db, anvil) = (Db::new().await, Anvil::start().await);
    let sender = anvil.call("eth_accounts", json!([])).await[0].take();
    let at = |number: u16| format!("{:#042x}", 0x1000 + number);
    // Each pushes empty regions for the output and the input, and passes on 65,535 gas.
    let call = |to: &str, value: u8| format!("600060006000600060{value:02x}61{to}61fffff150");
    let delegate = |to: &str| format!("600060006000600061{to}61fffff450");
    let (create, ecrecover) = ("600060006000f050", "6000600060006000600161fffffa50");
    let contracts = [
        "00".into(),
        format!("{}60206000fd", call("1000", 0)),
        "fe".into(),
        "33ff".into(),
        "5b600056".into(),
        [ecrecover, &call("1001", 0), &call("1002", 0), &call("1003", 5), &call("1004", 0), &delegate("1000"), create]
            .concat(),
    ];
    for (code, number) in contracts.iter().zip(0..) {
        anvil.call("anvil_setCode", json!([at(number), format!("0x{code}")])).await;
    }
    for (to, data) in [(Some(at(5)), "0x12"), (Some(at(1)), "0x"), (None, LOGGER), (None, "0xfe")] {
        let tx = json!({"from": sender, "to": to, "data": data, "value": "0x9", "gas": "0x100000"});
        anvil.call("eth_sendTransaction", json!([tx])).await;
    }
    anvil.call("anvil_mine", json!([3])).await;

    let other = db.sibling("_flat").await;
    for (db, lacking) in [(&db, traces::FLAT), (&other, traces::NESTED)] {
        let (url, _server) = without_method(&anvil, lacking).await;
        db.sync(&url).with("DATASETS", traces::DATASETS).with("END_BLOCK", 3).succeeds().await;
    }
    assert_eq!(db.rows(traces::ROWS).await, other.rows(traces::ROWS).await);
    let outline =
        "SELECT concat_ws(' ', trace_address, type, value, is_reverted, error) FROM traces ORDER BY trace_index";
    let expected = [
        "{} call 9 f",
        "{0} call 0 t execution reverted",
        "{0,0} call 0 t",
        "{1} call 0 t invalid opcode",
        "{2} call 5 f",
        "{2,0} selfdestruct 5 f",
        "{3} call 0 t out of gas",
        "{4} delegatecall 0 f",
        "{5} create 0 f",
        "{} call 9 t execution reverted",
        "{0} call 0 t",
        "{} create 9 f",
        "{} create 9 t invalid opcode",
    ];
    assert_eq!(db.rows(outline).await, expected);
}
