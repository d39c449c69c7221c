//! New heads over a WebSocket. They are hints only: blocks are always fetched, and verified, over HTTP.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    net::TcpStream,
    sync::{Notify, watch},
    time::timeout,
};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{Message, client::IntoClientRequest, http::header, protocol::WebSocketConfig},
};

use super::{
    NodeUrl,
    call::{self, Call},
    decode::{self, Quantity, WireHead},
};
use crate::{
    chain::Head,
    runtime::{Backoff, with_causes},
};

const HANDSHAKE: Duration = Duration::from_secs(10);
const RECONNECT: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };
const LARGEST_MESSAGE: usize = 16 << 20;
const SUBSCRIBE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"eth_subscribe","params":["newHeads"]}"#;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;
type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy)]
pub(super) enum Feed {
    Down,
    Announced(Head),
    OtherChain(u64),
}

#[derive(Deserialize)]
struct Incoming<'a> {
    params: Option<Announcement>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Announcement {
    result: WireHead,
}

/// Reconnects for ever, also whenever `gone_silent` is notified.
pub(super) async fn follow(url: NodeUrl, chain: u64, feed: watch::Sender<Feed>, gone_silent: Arc<Notify>) {
    let mut failures = 0;
    loop {
        let reason = tokio::select! {
            ended = listen(&url, chain, &feed) => match ended {
                Ok(other_chain) => return feed.send_modify(|feed| *feed = Feed::OtherChain(other_chain)),
                Err(error) => url.scrub(&with_causes(&*error)),
            },
            () = gone_silent.notified() => "it announces nothing while the chain moves on".into(),
        };
        failures = if matches!(feed.send_replace(Feed::Down), Feed::Announced(_)) { 1 } else { failures + 1 };
        if failures == 1 || failures % 10 == 0 {
            tracing::warn!("polling for new blocks while reconnecting to {url}: {reason}");
        }
        RECONNECT.wait(failures).await;
    }
}

/// Also asks for the chain's id.
pub(super) async fn open(url: &NodeUrl) -> Result<(Socket, u64), Error> {
    let mut request = url.expose().as_str().into_client_request().map_err(|_| "the URL is not valid")?;
    if let Some(credentials) = url.credentials() {
        request
            .headers_mut()
            .insert(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(credentials)).parse()?);
    }
    let config = WebSocketConfig::default().max_message_size(Some(LARGEST_MESSAGE));
    let (mut socket, _) =
        timeout(HANDSHAKE, tokio_tungstenite::connect_async_with_config(request, Some(config), true)).await??;

    socket.send(Message::text(call::request_body(&[Call::ChainId]))).await?;
    let answer = decode::reply(&next_text(&mut socket).await?, 1).and_then(|mut outcomes| outcomes.remove(0));
    let Quantity(chain) = answer.map_err(|fault| fault.to_string())?;
    Ok((socket, chain))
}

/// Returns only with an error, or with the id of another chain.
async fn listen(url: &NodeUrl, chain: u64, feed: &watch::Sender<Feed>) -> Result<u64, Error> {
    let (mut socket, found) = open(url).await?;
    if found != chain {
        return Ok(found);
    }
    socket.send(Message::text(SUBSCRIBE)).await?;
    loop {
        match serde_json::from_slice(&next_text(&mut socket).await?)? {
            Incoming { error: Some(error), .. } => return Err(error.get().into()),
            Incoming { params: Some(Announcement { result }), .. } => {
                feed.send_modify(|feed| *feed = Feed::Announced(result.0));
            }
            Incoming { .. } => {}
        }
    }
}

async fn next_text(socket: &mut Socket) -> Result<Bytes, Error> {
    loop {
        let message = socket.next().await.ok_or("it closed the connection")??;
        if message.is_text() || message.is_binary() {
            return Ok(message.into_data());
        }
    }
}
