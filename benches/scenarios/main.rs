//! The release binary against the synthetic node and an embedded server, in situations that throughput does not show.
//! An argument picks the scenarios whose names contain it.

use std::{
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, body::Bytes, http::StatusCode, response::IntoResponse};
use blockhaul::{
    store::embedded::EmbeddedServer,
    synthetic::{self, CHAIN_ID, MAINNET_TRANSACTIONS, Node, Recording, SyntheticChain},
};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command, sync::mpsc};
use tokio_postgres::AsyncMessage;
use tokio_tungstenite::tungstenite::Message;

const BLOCK_TIME: Duration = Duration::from_millis(100);
const FAST_SYNCED: u64 = 1000;
const FOLLOWED: u64 = 600;
const CAP: f64 = 100.0;

#[tokio::main]
async fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let folder = tempfile::tempdir().unwrap();
    let server = EmbeddedServer::open(folder.path()).await.unwrap();
    for (name, uses_socket) in [("tip_subscribed", true), ("tip_polled", false)] {
        if name.contains(&filter) {
            println!("{name}: {}", follow_tip(&server.url(), name, uses_socket).await);
        }
    }
    for (name, is_bucket, tells) in [("cap_bucket", true, false), ("cap_window_retry_after", false, true)] {
        if name.contains(&filter) {
            println!("{name}: {}", sync_under_cap(&server.url(), name, is_bucket, tells).await);
        }
    }
    for (name, transactions) in [("light_empty", 0), ("light_one_transaction", 1)] {
        if name.contains(&filter) {
            println!("{name}: {}", sync_light_blocks(&server.url(), name, transactions).await);
        }
    }
    if "workers".contains(&filter) {
        let [one, three] = [share_sync(&server.url(), 1).await, share_sync(&server.url(), 3).await];
        println!("workers: one in {one:.1} s, three in {three:.1} s: {:.2} times as fast", one / three);
    }
}

/// Each worker is held to the same request rate, as it would be by its own provider. Returns the seconds taken.
async fn share_sync(database_url: &str, workers: usize) -> f64 {
    const BLOCKS: u64 = 6000;
    let (rpc_url, _server) = synthetic::serve(Arc::new(Recording::generate(BLOCKS, 5)).router()).await.unwrap();
    let (schema, began) = (format!("workers_{workers}"), Instant::now());
    let work = async |_| {
        let mut sync = sync(database_url, &schema, &rpc_url, BLOCKS - 1);
        sync.args(["--worker", "--fast-sync-only", "--http-addr", "off", "--rpc-rate-limit", &CAP.to_string()]);
        assert!(sync.status().await.unwrap().success());
    };
    futures::future::join_all((0..workers).map(work)).await;
    began.elapsed().as_secs_f64()
}

fn sync(database_url: &str, schema: &str, rpc_url: &str, last: u64) -> Command {
    let mut sync = Command::new(env!("CARGO_BIN_EXE_blockhaul"));
    sync.args(["sync", "--database-url", database_url, "--database-schema", schema, "--rpc-url", rpc_url]);
    sync.args(["--end-block", &last.to_string(), "--log-level", "error"]).stdout(Stdio::null()).kill_on_drop(true);
    sync
}

/// As in early mainnet and most of an L2's history, where the cost of a block is not that of its contents.
async fn sync_light_blocks(database_url: &str, schema: &str, transactions: usize) -> String {
    const BLOCKS: u64 = 200_000;
    let node = Arc::new(Recording::generate(BLOCKS, transactions));
    let (rpc_url, _server) = synthetic::serve(node.router()).await.unwrap();
    let began = Instant::now();
    assert!(sync(database_url, schema, &rpc_url, BLOCKS - 1).status().await.unwrap().success());
    let seconds = began.elapsed().as_secs_f64();
    format!("{BLOCKS} blocks in {seconds:.1} s: {:.0} blocks/s", BLOCKS as f64 / seconds)
}

/// From the moment a mainnet-sized block exists, and is announced, to the notice of its commit.
async fn follow_tip(database_url: &str, schema: &str, uses_socket: bool) -> String {
    let chain = SyntheticChain::generate(FAST_SYNCED + FOLLOWED, MAINNET_TRANSACTIONS);
    let node = Arc::new(Node::new(chain.truncated(FAST_SYNCED)));
    let (rpc_url, _server) = synthetic::serve(Arc::clone(&node).router()).await.unwrap();
    let mut commits = listen(database_url).await;
    let (announce, socket_url) = socket().await;
    let mut sync = sync(database_url, schema, &rpc_url, chain.length() - 1);
    let mut sync = sync.args(["--ws-rpc-url", if uses_socket { &socket_url } else { "" }]).spawn().unwrap();
    while commits.recv().await.unwrap().0 < FAST_SYNCED - 1 {}

    let mut born = Vec::new();
    let mut clock = tokio::time::interval(BLOCK_TIME);
    for number in FAST_SYNCED..chain.length() {
        let mut header = String::new();
        synthetic::json::block(chain.block(number).unwrap(), false, &mut header);
        clock.tick().await;
        node.set_chain(chain.truncated(number + 1));
        born.push(Instant::now());
        announce.send(format!(r#"{{"params":{{"result":{header}}}}}"#)).unwrap();
    }
    let mut lags = Vec::new();
    while lags.len() < born.len() {
        let (last, committed) = commits.recv().await.unwrap();
        lags.extend(born[lags.len()..=(last - FAST_SYNCED) as usize].iter().map(|&born| committed - born));
    }
    assert!(sync.wait().await.unwrap().success());

    let at = |lags: &[Duration], percent: usize| {
        let mut sorted = lags.to_vec();
        sorted.sort();
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    };
    let (tenth, [p50, p99, worst]) = (lags.len() / 10, [50, 99, 100].map(|percent| at(&lags, percent)));
    let (early, late) = (at(&lags[..tenth], 50), at(&lags[lags.len() - tenth..], 50));
    format!(
        "p50 {p50:.1?}, p99 {p99:.1?}, worst {worst:.1?}; p50 of the first tenth {early:.1?}, of the last {late:.1?}"
    )
}

/// Each commit's last block, and when its notice came.
async fn listen(database_url: &str) -> mpsc::UnboundedReceiver<(u64, Instant)> {
    let (client, mut connection) = tokio_postgres::connect(database_url, tokio_postgres::NoTls).await.unwrap();
    let (sender, receiver) = mpsc::unbounded_channel();
    let client = Arc::new(client);
    let kept_open = Arc::clone(&client);
    tokio::spawn(async move {
        while let Some(Ok(AsyncMessage::Notification(notice))) =
            std::future::poll_fn(|cx| connection.poll_message(cx)).await
        {
            let notice: Value = serde_json::from_str(notice.payload()).unwrap();
            if sender.send((notice["last"].as_u64().unwrap(), Instant::now())).is_err() {
                break;
            }
        }
        drop(kept_open);
    });
    client.batch_execute("LISTEN blockhaul").await.unwrap();
    receiver
}

/// Passes on what it is sent to its one subscriber.
async fn socket() -> (mpsc::UnboundedSender<String>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, (sender, mut messages)) =
        (format!("ws://{}", listener.local_addr().unwrap()), mpsc::unbounded_channel::<String>());
    tokio::spawn(async move {
        let (stream, _) = listener.accept().await.ok()?;
        stream.set_nodelay(true).ok()?;
        let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
        socket.next().await;
        socket.send(Message::text(json!({"id": 0, "result": format!("{CHAIN_ID:#x}")}).to_string())).await.ok()?;
        while let Some(message) = messages.recv().await {
            socket.send(Message::text(message)).await.ok()?;
        }
        Some(())
    });
    (sender, url)
}

/// With default settings, against a node that refuses calls beyond the cap with HTTP 429: by a bucket that holds one
/// second's worth, or by counting within each second.
async fn sync_under_cap(database_url: &str, schema: &str, is_bucket: bool, sends_retry_after: bool) -> String {
    const BLOCKS: u64 = 2000;
    let (node, began) = (Arc::new(Node::new(SyntheticChain::generate(BLOCKS, 5))), Instant::now());
    let state = Arc::new(Mutex::new((CAP, 0.0, 0)));
    let shared = Arc::clone(&state);
    let router = Router::new().fallback(async move |body: Bytes| {
        let request: Value = serde_json::from_slice(&body).unwrap();
        let (calls, now) = (request.as_array().map_or(1, Vec::len), began.elapsed().as_secs_f64());
        let (allowance, last, refused) = &mut *shared.lock();
        let earned = if is_bucket { now - *last } else { now.floor() - f64::floor(*last) };
        (*allowance, *last) = (CAP.min(*allowance + CAP * earned), now);
        if *allowance >= calls as f64 {
            *allowance -= calls as f64;
            return node.respond(&request).into_response();
        }
        *refused += calls;
        (StatusCode::TOO_MANY_REQUESTS, sends_retry_after.then_some([("retry-after", "1")]), "").into_response()
    });
    let (rpc_url, _server) = synthetic::serve(router).await.unwrap();
    assert!(sync(database_url, schema, &rpc_url, BLOCKS - 1).status().await.unwrap().success());
    let (seconds, refused) = (began.elapsed().as_secs_f64(), state.lock().2);
    let share = 2.0 * BLOCKS as f64 / seconds / CAP;
    format!(
        "{BLOCKS} blocks in {seconds:.1} s: {:.0}% of the cap in useful calls, {refused} calls refused",
        100.0 * share
    )
}
