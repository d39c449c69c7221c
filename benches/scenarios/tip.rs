//! The lag at the tip.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use blockhaul::synthetic::{self, CHAIN_ID, MAINNET_TRANSACTIONS, Node, SyntheticChain};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};
use tokio_postgres::AsyncMessage;
use tokio_tungstenite::tungstenite::Message;

use crate::support::sync;

const BLOCK_TIME: Duration = Duration::from_millis(100);
const FAST_SYNCED: u64 = 1000;
const FOLLOWED: u64 = 600;

/// From the moment a mainnet-sized block exists, and is announced, to the notice of its commit.
pub(crate) async fn follow(database_url: &str, schema: &str, uses_socket: bool) -> String {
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
pub(crate) async fn listen(database_url: &str) -> mpsc::UnboundedReceiver<(u64, Instant)> {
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
pub(crate) async fn socket() -> (mpsc::UnboundedSender<String>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, (sender, mut messages)) =
        (format!("ws://{}", listener.local_addr().unwrap()), mpsc::unbounded_channel::<String>());
    tokio::spawn(async move {
        // A sync's first connection only asks for the chain's id.
        let mut socket = loop {
            let (stream, _) = listener.accept().await.ok()?;
            stream.set_nodelay(true).ok()?;
            let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
            socket.next().await;
            socket.send(Message::text(json!({"id": 0, "result": format!("{CHAIN_ID:#x}")}).to_string())).await.ok()?;
            if let Some(Ok(Message::Text(_subscription))) = socket.next().await {
                break socket;
            }
        };
        while let Some(message) = messages.recv().await {
            socket.send(Message::text(message)).await.ok()?;
        }
        Some(())
    });
    (sender, url)
}
