use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{Router, body::Bytes, http::StatusCode, response::IntoResponse};
use blockhaul::synthetic;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::*;

#[tokio::test]
async fn the_probes_follow_a_sync_from_its_first_call_to_the_tip_and_back() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.on_request(|_| Reply::Delayed(Duration::from_secs(1)));
    let (running, served) =
        Served::start(db.sync(&node.url).with("READY_MAX_LAG_SECONDS", 2).with("BLOCK_BUFFER_MB", 1)).await;
    assert_eq!(served.get("/health").await.0, 200);
    for path in ["/ready", "/readyz", "/status"] {
        assert_eq!(served.get(path).await.0, 503, "{path}");
    }

    node.hang_from(130);
    served.wait_for("/readyz", 503, "fast sync, ").await;
    served.wait_for("/readyz", 503, "the indexes are not built yet").await;
    assert_eq!((served.get("/health").await.0, served.get("/ready").await.0), (200, 503));

    node.behave();
    served.wait_for("/readyz", 200, r#""pending":[]"#).await;
    assert_eq!(db.stored().await.len() as u64, TIP + 1);

    db.run("CREATE INDEX half_built ON ONLY logs (log_index)").await;
    served.wait_for("/readyz", 503, "index half_built is not valid").await;
    db.run("DROP INDEX half_built").await;
    served.wait_for("/readyz", 200, "").await;

    node.hang_from(TIP + 1);
    node.set_chain(&chain().extended(TIP + 71, 1, 0));
    served.wait_for("/readyz", 503, "70 blocks behind").await;
    served.wait_for("/readyz", 503, "above READY_MAX_LAG_SECONDS").await;
    assert_eq!(served.get("/ready").await.0, 200);
    running.stop().await;
}

#[tokio::test]
async fn a_schema_that_is_dropped_under_a_sync_is_not_ready() {
    let (db, node) = (Db::new().await, TestNode::of(chain().truncated(20)).await);
    let (running, served) = Served::start(db.sync(&node.url)).await;
    served.wait_for("/readyz", 200, "").await;
    eventually("it is dropped", async || db.try_rows(&format!("DROP SCHEMA {} CASCADE", db.schema)).await.is_ok())
        .await;
    served.wait_for("/readyz", 503, "no block is stored").await;
    running.kill().await;
}

#[tokio::test]
async fn metrics_agree_with_the_database_and_never_show_a_key() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let requests = AtomicUsize::new(0);
    node.on_request(move |request| {
        let is_load = request.calls.iter().any(|call| call.is_receipts() && call.block == Some(120));
        match is_load.then(|| requests.fetch_add(1, Relaxed)) {
            Some(0) => Reply::status(502, "<html>"),
            Some(1) => request.answer_each(|call, mut answer| {
                if call.is_receipts() && call.block == Some(120) {
                    answer["result"][0]["cumulativeGasUsed"] = json!("0x1");
                }
                answer
            }),
            _ => Reply::Honest,
        }
    });
    let (running, served) = Served::start(db.sync(&format!("{}/v2/SECRETKEY", node.url))).await;
    served.wait_for("/readyz", 200, "").await;

    for table in ["blocks", "transactions", "logs", "withdrawals"] {
        let (rows, label) = (db.value(&format!("SELECT count(*) FROM {table}")).await, format!("table=\"{table}\""));
        assert_eq!(served.metric("rows_total", &[&label]).await.to_string(), rows);
        assert!(served.metric("written_bytes_total", &[&label]).await > 0.0);
    }
    for (name, part, expected) in [
        ("phase", "at_tip", 1),
        ("phase", "", 1),
        ("stored_height", "", TIP),
        ("head_height", "", TIP),
        ("lag_blocks", "", 0),
        ("eta_seconds", "", 0),
        ("blocks_total", "fast_sync", TIP + 1 - 8),
        ("blocks_total", "maintenance", 8),
        ("buffer_used_bytes", "", 0),
        ("buffer_capacity_bytes", "", 512_000_000),
        ("index_build_duration_seconds_count", "", 13),
        ("verification_failures_total", "receipts_root", 1),
        ("verification_failures_total", "", 1),
        ("reorgs_total", "", 0),
    ] {
        assert_eq!(served.metric(name, &[part]).await, expected as f64, "{name} {part}");
    }
    let stages = ["fetch", "cpu", "copy", "index"].map(|stage| ("stage_busy_seconds_total", stage));
    let per_endpoint =
        ["rpc_calls_total", "rpc_retries_total", "rpc_request_duration_seconds_count"].map(|name| (name, &*node.url));
    let others =
        [("rpc_errors_total", "unavailable"), ("copy_duration_seconds_count", ""), ("fetched_bytes_total", "")];
    for (name, part) in [&stages[..], &per_endpoint, &others].concat() {
        assert!(served.metric(name, &[part]).await > 0.0, "{name} {part}");
    }

    node.set_chain(&chain().truncated(TIP - 2).extended(TIP + 2, TRANSACTIONS, 1));
    db.wait_for_tip(&node.chain()).await;
    assert_eq!(served.metric("reorgs_total", &[]).await, 1.0);
    assert_eq!(served.metric("last_reorg_depth_blocks", &[]).await, 3.0);
    let text = served.get("/metrics").await.1;
    assert!(
        text.contains("# TYPE process_cpu_seconds_total counter") && text.contains("\nprocess_resident_memory_bytes ")
    );
    assert!(!text.contains("SECRETKEY"));
    running.stop().await;
}

#[tokio::test]
async fn a_taken_address_is_an_error_only_if_it_was_chosen() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sync = db.fast_sync(&node.url, 3).with("HTTP_ADDR", taken.local_addr().unwrap());
    sync.exits_with(2).await.says(&["HTTP_ADDR: cannot listen on", "in use"]);
    db.fast_sync(&node.url, 3).with("HTTP_ADDR", "http://here").exits_with(2).await.says(&["expected a host and port"]);
    assert!(!db.exists().await);

    let _taken_by_us_or_by_another = std::net::TcpListener::bind("127.0.0.1:9464");
    db.fast_sync(&node.url, 3).with("HTTP_ADDR", "").succeeds().await.says(&["127.0.0.1:9464 is not free"]);
}

#[tokio::test]
async fn status_shows_a_running_sync_to_a_read_only_role_and_over_http() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    let (running, served) = Served::start(db.sync(&node.url).with("PARTITION_BLOCKS", 50)).await;
    served.wait_for("/status", 200, r#""phase":"at_tip""#).await;
    eventually("the next partition is there", async || db.value("SELECT to_regclass('logs_200')").await != "NULL")
        .await;
    db.run("CREATE ROLE reader LOGIN; ALTER ROLE reader SET default_transaction_read_only = on").await;
    let status = |arguments: &[&str]| {
        db.blockhaul(arguments).with("DATABASE_URL", db.server.url().replace("//blockhaul@", "//reader@"))
    };
    status(&["status"]).exits_with(1).await.says(&["To read, it needs USAGE"]);
    db.run(&format!(
        "GRANT USAGE ON SCHEMA {0} TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA {0} TO reader",
        db.schema
    ))
    .await;
    status(&["status"]).succeeds().await.says(&[
        "at the tip",
        "block 199, 0 to go",
        "blocks 0 to 199, verified: roots",
        "of indexes",
    ]);

    let printed = status(&["status", "--json"]).succeeds().await.stdout;
    let sizes = serde_json::from_str::<Value>(&printed).unwrap()["chains"][0]["tables"][2]["index_bytes"].to_string();
    served.wait_for("/status", 200, &format!(r#""index_bytes":{sizes}"#)).await;
    for text in [printed, served.get("/status").await.1] {
        let chain = &serde_json::from_str::<Value>(&text).unwrap()["chains"][0];
        assert_eq!(
            (&chain["state"], &chain["stored_height"], &chain["gaps"]),
            (&json!("indexed"), &json!(TIP), &json!([]))
        );
        assert_eq!(chain["ranges"], json!([{"first": 0, "last": TIP, "verified": "roots"}]));
        assert_eq!((&chain["sync"]["head_height"], &chain["sync"]["lag_blocks"]), (&json!(TIP), &json!(0)));
        assert!((192..=200).contains(&chain["tables"][0]["estimated_rows"].as_u64().unwrap()));
        let logs = &chain["tables"][2];
        let size = "SELECT sum(pg_indexes_size(relid)) FROM pg_partition_tree('logs') WHERE isleaf";
        assert_eq!((logs["name"].as_str(), logs["index_bytes"].to_string()), (Some("logs"), db.value(size).await));
    }

    let watching = status(&["status", "--watch"]).start();
    watching.wait_until_it_says("at the tip").await;
    running.stop().await;
    watching.wait_until_it_says("indexed; no sync is running").await;
    watching.stop().await;

    let holder = db.connect().await;
    holder.batch_execute("BEGIN; LOCK logs_50; DELETE FROM blockhaul_ledger").await.unwrap();
    status(&["status"]).succeeds().await.says(&["logs"]);
}

#[tokio::test]
async fn json_logs_are_flat_objects_with_level_chain_and_block() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    node.on_result(|call, result| {
        if call.is_block() && call.block == Some(7) {
            result["gasUsed"] = json!("0x1");
        }
    });
    let run = db.fast_sync(&node.url, 10).with("LOG_FORMAT", "json").exits_with(1).await;
    let lines: Vec<Value> = run.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().all(|line| line["chain"] == CHAIN && line["timestamp"].is_string() && line.get("block").is_some())
    );
    assert!(lines.iter().any(|line| line["level"] == "WARN" && line["block"] == 7));
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}

/// Refuses the first `throttled` posts, and passes on the rest with their times.
async fn receiver(throttled: usize) -> (String, mpsc::UnboundedReceiver<(Value, Instant)>, impl Sized) {
    let ((sender, posts), seen) = (mpsc::unbounded_channel(), Arc::new(AtomicUsize::new(0)));
    let router = Router::new().fallback(async move |body: Bytes| {
        if seen.fetch_add(1, Relaxed) < throttled {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response();
        }
        sender.send((serde_json::from_slice(&body).unwrap(), Instant::now())).unwrap();
        StatusCode::NO_CONTENT.into_response()
    });
    let (url, server) = synthetic::serve(router).await.unwrap();
    (format!("{url}/hooks/HOOKSECRET"), posts, server)
}

#[tokio::test]
async fn a_fatal_error_is_posted_as_text_that_mentions_nobody() {
    let (db, node, (hook, mut posts, _server)) = (Db::new().await, TestNode::new().await, receiver(1).await);
    let words = "``` @everyone <!channel> <@U1> [a](b) NODESECRET";
    node.on_request(move |request| request.answer_each(|call, _| error_for(call, -32000, words)));
    let sync = db.sync(&format!("{}/NODESECRET", node.url)).with("ALERT_WEBHOOK_URL", &hook);
    sync.exits_with(1).await.never_says("HOOKSECRET");

    let (post, _) = posts.try_recv().unwrap();
    let [message, content, text] = ["message", "content", "text"].map(|field| post[field].as_str().unwrap());
    assert!(message.contains("@everyone <!channel>") && !post.to_string().contains("NODESECRET"), "{post}");
    assert!(!content.contains("@everyone") && content.matches("```").count() == 2, "{content}");
    assert!(text.contains("&lt;!channel&gt;") && !text.contains(['<', '>']) && !text.contains("]("), "{text}");
    assert_eq!(
        (&post["event"], &post["allowed_mentions"], &post["mrkdwn"]),
        (&json!("failed"), &json!({"parse": []}), &json!(false))
    );
}

#[tokio::test]
async fn a_stall_is_posted_once_and_then_its_end_and_the_completion() {
    let (db, node, (hook, mut posts, _server)) = (Db::new().await, TestNode::new().await, receiver(0).await);
    node.hang_from(130);
    let running = db.sync(&node.url).with("ALERT_WEBHOOK_URL", &hook).with("ALERT_STALL_SECONDS", 2).start();
    let mut next = async || tokio::time::timeout(PATIENCE, posts.recv()).await.unwrap().unwrap();
    let (stalled, _) = next().await;
    assert_eq!((&stalled["event"], &stalled["chain"]), (&json!("stalled"), &json!(CHAIN)));

    node.behave();
    let [(one, first_at), (other, second_at)] = [next().await, next().await];
    let mut events = [one, other].map(|post| post["event"].as_str().unwrap().to_owned());
    events.sort();
    assert_eq!(events, ["completed", "resumed"]);
    assert!(second_at - first_at >= Duration::from_secs(1));
    // The tip stands still for longer than a stall takes.
    tokio::time::sleep(Duration::from_secs(2)).await;
    running.signal(Signal::SIGINT);
    running.exits_with(0).await;
    assert!(posts.try_recv().is_err());

    db.sync(&node.url).with("ALERT_WEBHOOK_URL", &hook).with("END_BLOCK", TIP).succeeds().await;
    assert_eq!(posts.try_recv().unwrap().0["message"], "synced and indexed up to block 199");
}

#[tokio::test]
async fn a_webhook_that_refuses_costs_only_a_warning() {
    let (db, node, hook) = (Db::new().await, TestNode::new().await, Router::new());
    let (hook, _server) = synthetic::serve(hook).await.unwrap();
    let sync = db.fast_sync(&node.url, 3).with("ALERT_WEBHOOK_URL", format!("{hook}/HOOKSECRET"));
    sync.succeeds().await.says(&["could not post an alert", "404"]).never_says("HOOKSECRET");
}

#[tokio::test]
async fn completions_need_no_settings() {
    let bash = Blockhaul::new(&["completions", "bash"]).with_file("blockhaul.toml", "broken").succeeds().await;
    bash.says(&["--fast-sync-only", "complete -F"]);
    Blockhaul::new(&["--version"]).succeeds().await.says(&[env!("CARGO_PKG_VERSION")]);
}
