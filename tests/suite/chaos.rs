//! Kills, server crashes and node faults in a seeded mix. `CHAOS_FAULTS` and `CHAOS_SEED` make a longer or another run.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use blockhaul::synthetic::{Node, SyntheticChain};
use fastrand::Rng;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

const LAST: u64 = 599;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn node_fault(rng: &mut Rng, request: &Request, fork: &Node) -> Reply {
    let to_results = |only_receipts: bool, change: fn(&mut Value)| {
        request.answer_each(|call, mut answer| {
            if call.is_receipts() || !only_receipts {
                change(&mut answer["result"]);
            }
            answer
        })
    };
    match rng.u8(..9) {
        0 => Reply::status(429, "too many requests"),
        1 => Reply::status(502, "<html></html>"),
        2 => Reply::CutOff,
        3 => request.answer_each(|call, _| error_for(call, -32603, "oops")),
        4 => to_results(false, |result| *result = Value::Null),
        5 => to_results(true, |receipts| *receipts = json!([])),
        6 => to_results(true, |receipts| receipts.get_mut(0).into_iter().for_each(|first| first["logs"] = json!([]))),
        7 => request.answer_each(|call, _| serde_json::from_str(&fork.respond(&call.json)).unwrap()),
        _ => Reply::Delayed(Duration::from_millis(300)),
    }
}

#[tokio::test]
async fn any_mix_of_faults_ends_in_the_schema_of_a_clean_run() {
    let (wanted, seed) = (variable("CHAOS_FAULTS", 12), variable("CHAOS_SEED", 1));
    let chain = SyntheticChain::generate(LAST + 1, TRANSACTIONS);
    let (db, node, mut rng) = (Db::private().await, TestNode::of(chain.clone()).await, Rng::with_seed(seed));
    let fork = Node::new(chain.truncated(1).extended(LAST + 1, TRANSACTIONS, 1));
    let (node_faults, node_rng) = (Arc::new(AtomicUsize::new(0)), Mutex::new(rng.fork()));
    let count = Arc::clone(&node_faults);
    node.on_request(move |request| {
        let rng = &mut node_rng.lock();
        if rng.u8(..30) > 0 || !request.calls.iter().any(Call::is_block) {
            return Reply::Honest;
        }
        count.fetch_add(1, Relaxed);
        node_fault(rng, request, &fork)
    });

    let (mut faults, mut syncs) = (0, 0);
    while faults < wanted {
        db.drop_schema().await;
        let start = |rng: &mut Rng| {
            db.fast_sync(&node.url, LAST).with("PARTITION_BLOCKS", 100).with("FAST_SYNC_UNLOGGED", rng.bool()).start()
        };
        let mut running = start(&mut rng);
        loop {
            // Until it has connected once, a server that is down is taken for a wrong address.
            running.wait_until_it_says("into schema").await;
            tokio::time::sleep(Duration::from_millis(rng.u64(..900))).await;
            if faults == wanted || running.has_exited() {
                break;
            }
            match rng.u8(..5) {
                0 | 1 => {
                    running.kill().await;
                    running = start(&mut rng);
                }
                2 => db.server.restart(Signal::SIGQUIT).await,
                3 => db.server.restart(Signal::SIGINT).await,
                _ => db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'").await,
            }
            faults += 1;
        }
        running.exits_with(0).await;
        db.assert_holds(&chain).await;
        syncs += 1;
    }
    println!(
        "seed {seed}: {syncs} syncs came out clean through {faults} process and server faults and {node_faults:?} node faults"
    );
    assert!(node_faults.load(Relaxed) > 0);
}
