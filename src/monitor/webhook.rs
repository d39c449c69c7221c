//! Posts alerts one at a time, in a body that Discord, Slack and a generic hook can all read.

use std::time::Duration;

use reqwest::{Client, StatusCode, header::CONTENT_TYPE};
use serde::Serialize;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    runtime::with_causes,
    source::rpc::{NodeUrl, http_client, retry_after},
};

/// Slack's limit.
const SPACING: Duration = Duration::from_secs(1);
const QUEUE: usize = 64;
const ATTEMPTS: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Discord takes 2,000 UTF-16 units.
const LONGEST_TEXT: usize = 900;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Event {
    Failed,
    Stalled,
    Resumed,
    Completed,
}

/// Each service ignores the others' fields.
#[derive(Serialize)]
struct Body {
    event: Event,
    chain: Option<String>,
    message: String,
    /// Discord's.
    content: String,
    allowed_mentions: NoMentions,
    /// Slack's.
    text: String,
    mrkdwn: bool,
    unfurl_links: bool,
}

#[derive(Serialize)]
struct NoMentions {
    parse: [(); 0],
}

impl Body {
    /// The message may quote a node, which must not be able to ping anyone or to dress up a link.
    fn new(event: Event, chain: Option<&str>, message: String) -> Self {
        let line = format!("blockhaul{}: {message}", chain.map_or(String::new(), |chain| format!(" {chain}")));
        // Slack's imitators expand mentions and markup whatever the flags say.
        let inert = line.chars().take(LONGEST_TEXT).collect::<String>().replace('@', "@\u{200b}").replace("](", "] (");
        Self {
            event,
            chain: chain.map(str::to_owned),
            message,
            content: format!("```\n{}\n```", inert.replace('`', "'")),
            allowed_mentions: NoMentions { parse: [] },
            text: inert.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
            mrkdwn: false,
            unfurl_links: false,
        }
    }
}

pub(super) struct Webhook {
    queue: mpsc::Sender<Body>,
    sender: JoinHandle<()>,
}

impl Webhook {
    pub(super) fn new(url: NodeUrl) -> Self {
        let (queue, bodies) = mpsc::channel(QUEUE);
        Self { queue, sender: tokio::spawn(send_all(url, bodies)) }
    }

    pub(super) fn post(&self, event: Event, chain: Option<&str>, message: String) {
        if self.queue.try_send(Body::new(event, chain, message)).is_err() {
            tracing::warn!("an alert was dropped, since ALERT_WEBHOOK_URL is not taking them");
        }
    }

    pub(super) async fn flush(self) {
        drop(self.queue);
        if timeout(PATIENCE, self.sender).await.is_err() {
            tracing::warn!("exiting before ALERT_WEBHOOK_URL has taken every alert");
        }
    }
}

async fn send_all(url: NodeUrl, mut bodies: mpsc::Receiver<Body>) {
    let client = match http_client(std::slice::from_ref(&url)) {
        Ok(client) => client,
        Err(fault) => return tracing::warn!("cannot post alerts to {url}: {fault}"),
    };
    let mut next_turn = Instant::now();
    while let Some(body) = bodies.recv().await {
        for attempt in 1..=ATTEMPTS {
            sleep_until(next_turn).await;
            let outcome = send(&client, &url, &body).await;
            let wait = outcome.as_ref().err().and_then(|refusal| refusal.retry_in);
            next_turn = Instant::now() + wait.unwrap_or_default().clamp(SPACING, LONGEST_WAIT);
            let Err(Refusal { reason, .. }) = outcome else { break };
            if attempt == ATTEMPTS || wait.is_none() {
                tracing::warn!("could not post an alert to {url}: {reason}");
                break;
            }
        }
    }
}

struct Refusal {
    reason: String,
    /// `None` where another attempt would end the same way.
    retry_in: Option<Duration>,
}

async fn send(client: &Client, url: &NodeUrl, body: &Body) -> Result<(), Refusal> {
    let json = serde_json::to_string(body).expect("the body has only text keys");
    let request = client.post(url.expose().clone()).header(CONTENT_TYPE, "application/json").body(json);
    let response = request.timeout(PATIENCE).send().await;
    let response =
        response.map_err(|error| Refusal { reason: with_causes(&error.without_url()), retry_in: Some(SPACING) })?;
    let status = response.status();
    let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    let retry_in = may_pass.then(|| retry_after(response.headers()).unwrap_or(SPACING));
    if status.is_success() { Ok(()) } else { Err(Refusal { reason: format!("HTTP {status}"), retry_in }) }
}
