//! Nodes that limit, fail and prune.

use std::{
    io::Write,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use blockhaul::synthetic::SyntheticChain;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

fn bare_error(code: i64, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": message}})
}

/// With a buffer that allows the largest batches.
async fn assert_syncs_cleanly(db: &Db, rpc_url: &str) -> Finished {
    db.drop_schema().await;
    let run = db.fast_sync(rpc_url, TIP).with("BLOCK_BUFFER_MB", 64).with("PARTITION_BLOCKS", "").succeeds().await;
    db.assert_clean().await;
    run
}

type Fault = fn(&Request) -> Reply;

#[tokio::test]
async fn every_way_of_capping_batches_is_learned() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let caps: [(usize, Fault); 7] = [
        (20, |request| Reply::Json(json!([error_for(&request.calls[0], -32600, "batch too large")]))),
        (10, |_| Reply::Json(bare_error(-32005, "Number of requests exceeds max batch size"))),
        (3, |_| Reply::status(500, bare_error(31, "Batch of more than 3 requests are not allowed"))),
        (0, |_| Reply::Json(bare_error(-32600, "Invalid Request"))),
        (0, |_| Reply::status(403, "Forbidden")),
        (16, |_| Reply::CutOff),
        (8, |_| Reply::status(413, "")),
    ];
    for (cap, refusal) in caps {
        let refusals = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&refusals);
        node.on_request(move |request| {
            if !request.is_batch || request.calls.len() <= cap {
                return Reply::Honest;
            }
            count.fetch_add(1, Relaxed);
            refusal(request)
        });
        assert_syncs_cleanly(&db, &node.url).await;
        assert!((1..60).contains(&refusals.load(Relaxed)), "{refusals:?} refusals at a cap of {cap}");
    }
}

#[tokio::test]
async fn reply_size_caps_are_learned_and_what_fitted_is_kept() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.on_request(|request| {
        let mut size = 0;
        request.answer_each(|call, answer| {
            let is_over = size > 100_000;
            size += answer.to_string().len();
            if is_over { error_for(call, -32003, "response too large") } else { answer }
        })
    });
    assert_syncs_cleanly(&db, &node.url).await;
    assert_eq!(node.take_fetched_blocks().iter().filter(|&&block| block == 50).count(), 1, "the first of its batch");

    // So low that some blocks' receipts fit only one by one.
    node.on_request(|request| {
        match request.honest_text().len() > 16_000 && (request.is_batch || request.calls[0].is_receipts()) {
            true => Reply::Json(bare_error(-32008, "Response is too big")),
            false => Reply::Honest,
        }
    });
    assert_syncs_cleanly(&db, &node.url).await;
    assert!(node.take_calls().iter().any(|call| call.method == "eth_getTransactionReceipt"));
}

#[tokio::test]
async fn passing_faults_of_every_kind_are_retried() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let faults: [Fault; 11] = [
        |_| Reply::status(429, "slow down"),
        |request| request.answer_each(|call, _| error_for(call, -32005, "project ID request rate exceeded")),
        |request| {
            request.answer_each(|call, answer| {
                if call.block.is_some_and(|n| n % 3 == 0) { error_for(call, -32603, "oops") } else { answer }
            })
        },
        |request| request.answer_each(|call, answer| if call.is_receipts() { Value::Null } else { answer }),
        |request| request.answer_each(|call, _| error_for(call, -32002, "request timed out")),
        |_| Reply::Json(bare_error(-32603, "internal error")),
        |_| Reply::status(502, "<html><body>Bad Gateway</body></html>"),
        |_| Reply::status(200, "<!DOCTYPE html>"),
        |_| Reply::status(200, ""),
        |request| Reply::status(200, &request.honest_text()[..500]),
        |_| Reply::CutOff,
    ];
    for fault in faults {
        let injected = node.sometimes(3, 3, fault);
        assert_syncs_cleanly(&db, &node.url).await;
        assert!(injected.load(Relaxed) > 0);
    }
}

#[tokio::test]
async fn replies_in_any_order_are_matched_by_id() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.on_request(|request| match request.answer_each(|_, answer| answer) {
        Reply::Json(Value::Array(mut answers)) => {
            fastrand::Rng::with_seed(5).shuffle(&mut answers);
            Reply::Json(answers.into())
        }
        reply => reply,
    });
    assert_syncs_cleanly(&db, &node.url).await;
    assert!(node.take_fetched_blocks().len() <= 206, "nothing had to be asked again");
}

#[tokio::test]
async fn a_connection_that_hangs_is_given_up_and_reported() {
    let (db, node, turn) = (Db::new().await, TestNode::new().await, AtomicUsize::new(0));
    node.sometimes(4, 2, move |_| if turn.fetch_add(1, Relaxed) == 0 { Reply::Hang } else { Reply::Stall });
    assert_syncs_cleanly(&db, &node.url).await.says(&["no answer within"]);
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let (db, node, times) = (Db::new().await, TestNode::new().await, Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&times);
    node.on_request(move |_| {
        let mut seen = seen.lock();
        seen.push(Instant::now());
        if seen.len() > 1 {
            Reply::Honest
        } else {
            Reply::Http { status: 429, header: Some(("retry-after", "3".into())), body: vec![] }
        }
    });
    assert_syncs_cleanly(&db, &node.url).await.says(&["it is rate-limiting"]);
    let times = times.lock();
    assert!(times[1] - times[0] >= Duration::from_secs(3));
}

#[tokio::test]
async fn the_configured_rate_is_never_exceeded() {
    let (db, node, calls) = (Db::new().await, TestNode::new().await, Arc::new(AtomicUsize::new(0)));
    let (count, began) = (Arc::clone(&calls), Instant::now());
    node.on_request(move |request| {
        let so_far = count.fetch_add(request.calls.len(), Relaxed) + request.calls.len();
        let allowed = 10.0 + 200.0 * began.elapsed().as_secs_f64();
        if so_far as f64 > allowed { Reply::status(402, "over the plan") } else { Reply::Honest }
    });
    db.fast_sync(&node.url, TIP)
        .with("RPC_RATE_LIMIT", 200)
        .with("LOG_LEVEL", "debug")
        .succeeds()
        .await
        .never_says("over the plan");
    db.assert_clean().await;
}

#[tokio::test]
async fn a_bad_key_and_a_spent_quota_are_reported_as_such() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.on_request(|_| Reply::status(401, "invalid project id"));
    db.fast_sync(&node.url, TIP).exits_with(1).await.says(&["it rejects the key", &node.url]);

    node.on_request(|request| match request.calls.iter().any(|call| call.is_block() && call.block == Some(120)) {
        true => Reply::status(429, bare_error(429, "Monthly capacity limit exceeded")),
        false => Reply::Honest,
    });
    db.fast_sync(&node.url, TIP).exits_with(1).await.says(&["quota is exhausted"]);
    node.behave();
    db.fast_sync(&node.url, TIP).succeeds().await;
    db.assert_clean().await;
}

#[tokio::test]
async fn without_block_receipts_they_are_fetched_by_hash() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let refusals: [Fault; 3] = [
        |_| Reply::status(403, "upgrade for this"),
        |request| {
            request.answer_each(
                |call, answer| if call.is_receipts() { error_for(call, -32601, "Method not found") } else { answer },
            )
        },
        |_| Reply::status(405, "no"),
    ];
    for refusal in refusals {
        node.on_request(
            move |request| if request.calls.iter().any(Call::is_receipts) { refusal(request) } else { Reply::Honest },
        );
        assert_syncs_cleanly(&db, &node.url).await.says(&["has no eth_getBlockReceipts"]);
        assert!(node.take_calls().iter().filter(|call| call.is_receipts()).count() < 40, "it stops asking");
    }
}

#[tokio::test]
async fn endpoints_share_the_load_by_speed_and_fail_over() {
    let (db, fast, slow) = (Db::new().await, TestNode::new().await, TestNode::new().await);
    slow.on_request(|_| Reply::Delayed(Duration::from_millis(400)));
    db.fast_sync(&format!("{}, {}", slow.url, fast.url), TIP).with("RPC_CONCURRENCY", 1).succeeds().await;
    db.assert_clean().await;
    let (by_fast, by_slow) = (fast.take_fetched_blocks().len(), slow.take_fetched_blocks().len());
    assert!(by_fast > 2 * by_slow, "{by_fast} against {by_slow}");

    let failures: [Fault; 3] = [
        |_| Reply::status(503, ""),
        |_| Reply::status(402, ""),
        |request| request.answer_each(|call, _| error_for(call, -1, "no")),
    ];
    for failure in failures {
        slow.on_request(|_| Reply::Delayed(Duration::from_millis(20)));
        fast.on_request(move |request| {
            if request.calls.iter().any(|call| call.block > Some(60)) { failure(request) } else { Reply::Honest }
        });
        assert_syncs_cleanly(&db, &format!("{},{}", fast.url, slow.url)).await;
    }
    let with_a_dead_one = format!("http://127.0.0.1:{},{}", free_port(), slow.url);
    assert_syncs_cleanly(&db, &with_a_dead_one).await.says(&["starting without one node"]);
}

#[tokio::test]
async fn endpoints_must_agree_on_the_chain() {
    let (db, one, other) = (Db::new().await, TestNode::new().await, TestNode::new().await);
    other.on_result(|_, result| *result = "0x1".into());
    db.sync(&format!("{},{}", one.url, other.url)).exits_with(2).await.says(&[
        "different chains",
        &one.url,
        &other.url,
    ]);
    assert!(!db.exists().await);
}

#[tokio::test]
async fn https_basic_auth_and_compression_work_together() {
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
    let (db, node, certificates) = (Db::new().await, TestNode::new().await, tls::certificates());
    node.on_request(|request| {
        let has = |name: &str, text: &str| {
            request.headers.get(name).is_some_and(|value| value.to_str().unwrap().contains(text))
        };
        if !has("authorization", "Basic bWU6cEBzcw==") || !has("accept-encoding", "gzip") {
            return Reply::status(401, "");
        }
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(request.honest_text().as_bytes()).unwrap();
        Reply::Http { status: 200, header: Some(("content-encoding", "gzip".into())), body: gzip.finish().unwrap() }
    });
    let certificate = CertificateDer::from_pem_slice(certificates.server.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(certificates.server_key.as_bytes()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let (listener, plain) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), node.url.replace("http://", ""));
    let url = format!("https://me:p%40ss@localhost:{}", listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (acceptor, plain) = (acceptor.clone(), plain.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut acceptor.accept(client).await?,
                    &mut tokio::net::TcpStream::connect(plain).await?,
                )
                .await
            });
        }
    });

    db.fast_sync(&url, TIP).exits_with(1).await.says(&["invalid peer certificate"]);
    db.fast_sync(&url, TIP)
        .with("SSL_CERT_FILE", "ca.pem")
        .with_file("ca.pem", &certificates.authority)
        .succeeds()
        .await;
    db.assert_clean().await;
}

/// Without bodies from 1 to `bodies`, and without receipts up to `receipts`.
fn prune(node: &TestNode, bodies: u64, receipts: u64, no_receipts: Value) {
    node.on_request(move |request| {
        request.answer_each(|call, mut answer| match call.block {
            Some(block) if (1..bodies).contains(&block) => error_for(call, 4444, "pruned history unavailable"),
            Some(block) if call.is_receipts() && block < receipts => {
                answer["result"] = no_receipts.clone();
                answer
            }
            _ => answer,
        })
    });
}

#[tokio::test]
async fn a_pruned_node_is_synced_from_its_oldest_whole_block_and_that_is_said() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    for (bodies, receipts, no_receipts, oldest) in
        [(40, 137, Value::Null, 137), (0, 61, json!([]), 61), (2, 0, Value::Null, 2)]
    {
        db.drop_schema().await;
        prune(&node, bodies, receipts, no_receipts);
        let notice = format!("the data starts at block {oldest}");
        let run = db.fast_sync(&node.url, TIP).succeeds().await;
        assert!(run.stderr.contains(&notice) && run.stdout.contains(&notice), "{}", run.all());
        db.blockhaul(&["status"]).succeeds().await.says(&[&notice]);
        assert_eq!(db.stored().await, Vec::from_iter(oldest..=TIP));
    }

    // An archive node beside it fills in the rest.
    let both = format!("{},{}", node.url, TestNode::new().await.leave_running());
    prune(&node, 150, 150, Value::Null);
    db.fast_sync(&both, TIP).with("START_BLOCK", 0).succeeds().await.never_says("pruned: the data");
    db.assert_clean().await;
    assert_syncs_cleanly(&db, &both).await;
}

#[tokio::test]
async fn a_passing_fault_is_not_taken_for_the_horizon() {
    let (db, node, faults) = (Db::new().await, TestNode::new().await, AtomicUsize::new(0));
    node.on_result(move |call, result| {
        if call.is_block() && call.block != Some(0) && faults.fetch_add(1, Relaxed) < 4 {
            *result = Value::Null;
        }
    });
    assert_syncs_cleanly(&db, &node.url).await.never_says("pruned");
}

#[tokio::test]
async fn blocks_below_the_horizon_are_an_error_and_never_a_hole() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    prune(&node, 0, 100, Value::Null);
    db.fast_sync(&node.url, TIP)
        .with("START_BLOCK", 0)
        .exits_with(2)
        .await
        .says(&["START_BLOCK is 0", "with receipts is 100"]);
    db.fast_sync(&node.url, 50).exits_with(2).await.says(&["is 100, which is past the end, 50"]);
    assert!(!db.exists().await);

    db.fast_sync(&node.url, 120).succeeds().await;
    prune(&node, 0, 150, Value::Null);
    db.sync(&node.url).exits_with(1).await.says(&["lacks blocks 121 to 149", "would leave a hole"]);
    assert_eq!(db.stored().await, Vec::from_iter(100..=120));
}

#[tokio::test]
async fn an_endless_reply_is_refused_within_the_memory_bound() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.on_request(|request| match request.calls.iter().any(|call| call.is_receipts() && call.block == Some(7)) {
        true => Reply::Endless,
        false => Reply::Honest,
    });
    let (mut running, mut peak) = (db.fast_sync(&node.url, 9).with("BLOCK_BUFFER_MB", 200).start(), 0);
    eventually("it gives up", async || {
        peak = peak.max(running.peak_memory().unwrap_or_default());
        running.has_exited()
    })
    .await;
    running.exits_with(1).await.says(&["block 7", "exceeds the limit of 160 MiB"]);
    assert!(peak < 200_000 + 250_000, "{peak} kB");
}

#[tokio::test]
async fn blocks_larger_than_the_buffer_load_even_straight_after_empty_ones() {
    let chain = SyntheticChain::generate(1000, 0).extended(1008, 1200, 0);
    let (db, node) = (Db::new().await, TestNode::of(chain.clone()).await);
    for mode in ["true", "false"] {
        db.drop_schema().await;
        let sync = db.sync(&node.url).with("BLOCK_BUFFER_MB", 1).with("ENABLE_FAST_SYNC", mode).with("END_BLOCK", 1007);
        sync.with("FAST_SYNC_ONLY", mode).succeeds().await;
        db.assert_holds(&chain).await;
    }
}

#[tokio::test]
async fn some_seconds_of_denials_or_errors_are_waited_out() {
    let spells: [(&str, u64, Fault); 2] = [
        ("a", 2, |_| Reply::status(403, "blocked by the firewall")),
        ("b", 9, |request| request.answer_each(|call, _| error_for(call, -32603, "internal error"))),
    ];
    let parent = &Db::new().await;
    futures::future::join_all(spells.map(|(name, seconds, fault)| async move {
        let (db, node, began) = (parent.sibling(name).await, TestNode::new().await, OnceLock::new());
        node.on_request(move |request| {
            if request.calls.iter().any(|call| call.block == Some(120)) {
                began.get_or_init(Instant::now);
            }
            if began.get().is_some_and(|began| began.elapsed().as_secs() < seconds) {
                fault(request)
            } else {
                Reply::Honest
            }
        });
        assert_syncs_cleanly(&db, &node.url).await;
    }))
    .await;
}

#[tokio::test]
async fn an_archive_node_that_asks_for_a_pause_is_waited_for_beside_a_pruned_one() {
    let (db, pruned, archive) = (Db::new().await, TestNode::new().await, TestNode::new().await);
    prune(&pruned, 150, 150, Value::Null);
    archive.sometimes(1, 1, |_| Reply::Http { status: 429, header: Some(("retry-after", "3".into())), body: vec![] });
    assert_syncs_cleanly(&db, &format!("{},{}", pruned.url, archive.url)).await.never_says("is pruned");
}

#[tokio::test]
async fn a_long_run_of_empty_blocks_does_not_hide_pruned_ones_above_it() {
    let chain = SyntheticChain::generate(140, 0).extended(200, 2, 0);
    let (db, node) = (Db::new().await, TestNode::of(chain).await);
    prune(&node, 0, 190, json!([]));
    db.fast_sync(&node.url, TIP).succeeds().await.says(&["the data starts at block 190"]);
}
