//! The synthetic node, with a hook through which a test makes it misbehave.

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Response},
};
use blockhaul::synthetic::{self, Node, SyntheticChain};
use futures::{StreamExt, stream};
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::task::JoinSet;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// The first parameter, if that is a number.
    pub block: Option<u64>,
    pub json: Value,
}

impl Call {
    fn of(json: &Value) -> Self {
        let block = json["params"][0].as_str().and_then(|text| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok());
        Self { method: json["method"].as_str().unwrap().into(), block, json: json.clone() }
    }

    pub fn is_receipts(&self) -> bool {
        self.method == "eth_getBlockReceipts"
    }

    /// Asks for a block with its transactions.
    pub fn is_block(&self) -> bool {
        self.json["params"][1] == true
    }
}

pub fn error_for(call: &Call, code: i64, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": call.json["id"], "error": {"code": code, "message": message}})
}

pub struct Request {
    pub calls: Vec<Call>,
    pub is_batch: bool,
    pub headers: HeaderMap,
    node: Arc<Node>,
    body: Value,
}

impl Request {
    pub fn honest_text(&self) -> String {
        self.node.respond(&self.body)
    }

    /// The honest answer to each call, passed through `change`.
    pub fn answer_each(&self, mut change: impl FnMut(&Call, Value) -> Value) -> Reply {
        let answer = |call: &Call| change(call, serde_json::from_str(&self.node.respond(&call.json)).unwrap());
        let mut answers: Vec<Value> = self.calls.iter().map(answer).collect();
        Reply::Json(if self.is_batch { answers.into() } else { answers.remove(0) })
    }
}

pub enum Reply {
    Honest,
    Json(Value),
    Http {
        status: u16,
        header: Option<(&'static str, String)>,
        body: Vec<u8>,
    },
    Delayed(Duration),
    /// Half the honest body, and then the connection breaks.
    CutOff,
    /// Half the honest body, and then nothing.
    Stall,
    Hang,
    Endless,
}

impl Reply {
    pub fn status(status: u16, body: impl std::fmt::Display) -> Self {
        Self::Http { status, header: None, body: body.to_string().into() }
    }
}

type Hook = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

struct State {
    node: Arc<Node>,
    hook: RwLock<Hook>,
    calls: Mutex<Vec<Call>>,
}

pub struct TestNode {
    pub url: String,
    state: Arc<State>,
    _server: JoinSet<io::Result<()>>,
}

impl TestNode {
    pub async fn new() -> Self {
        Self::of(super::chain()).await
    }

    pub async fn of(chain: SyntheticChain) -> Self {
        let hook: Hook = Arc::new(|_| Reply::Honest);
        let state =
            Arc::new(State { node: Arc::new(Node::new(chain)), hook: RwLock::new(hook), calls: Mutex::default() });
        let shared = Arc::clone(&state);
        let router = Router::new().fallback(move |headers, body| respond(Arc::clone(&shared), headers, body));
        let (url, server) = synthetic::serve(router).await.unwrap();
        Self { url, state, _server: server }
    }

    /// Keeps it up until the test ends, and returns its URL.
    pub fn leave_running(self) -> String {
        let url = self.url.clone();
        tokio::spawn(async move { (std::future::pending::<()>().await, self) });
        url
    }

    pub fn chain(&self) -> SyntheticChain {
        self.state.node.chain()
    }

    pub fn set_chain(&self, chain: &SyntheticChain) {
        self.state.node.set_chain(chain.clone());
    }

    pub fn node(&self) -> Arc<Node> {
        Arc::clone(&self.state.node)
    }

    pub fn on_request(&self, hook: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        *self.state.hook.write() = Arc::new(hook);
    }

    pub fn behave(&self) {
        self.on_request(|_| Reply::Honest);
    }

    /// Lets `change` edit each call's result.
    pub fn on_result(&self, change: impl Fn(&Call, &mut Value) + Send + Sync + 'static) {
        self.on_request(move |request| {
            request.answer_each(|call, mut answer| {
                if let Some(result) = answer.get_mut("result") {
                    change(call, result);
                }
                answer
            })
        });
    }

    /// Answers every `period`th request for blocks with `fault`, at most `times` times. Returns the count so far.
    pub fn sometimes(
        &self,
        period: usize,
        times: usize,
        fault: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Arc<AtomicUsize> {
        let (seen, injected) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&injected);
        self.on_request(move |request| {
            let is_due = request.calls.iter().any(Call::is_block) && seen.fetch_add(1, Relaxed) % period == period - 1;
            if is_due && count.load(Relaxed) < times {
                count.fetch_add(1, Relaxed);
                return fault(request);
            }
            Reply::Honest
        });
        injected
    }

    /// Leaves requests for blocks from `first` on unanswered, except the sample that sizes partitions.
    pub fn hang_from(&self, first: u64) {
        self.on_request(move |request| {
            let blocks: Vec<u64> =
                request.calls.iter().filter(|call| call.is_block()).filter_map(|call| call.block).collect();
            let is_run = blocks.windows(2).all(|pair| pair[1] == pair[0] + 1);
            if is_run && blocks.iter().any(|&block| block >= first) { Reply::Hang } else { Reply::Honest }
        });
    }

    /// The calls since the last time this was asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state.calls.lock())
    }

    pub fn take_fetched_blocks(&self) -> Vec<u64> {
        self.take_calls().iter().filter(|call| call.is_block()).filter_map(|call| call.block).collect()
    }
}

async fn respond(state: Arc<State>, headers: HeaderMap, body: Bytes) -> Response<Body> {
    let body: Value = serde_json::from_slice(&body).unwrap();
    let calls: Vec<Call> =
        body.as_array().map_or_else(|| vec![Call::of(&body)], |calls| calls.iter().map(Call::of).collect());
    state.calls.lock().extend(calls.iter().cloned());
    let request = Request { calls, is_batch: body.is_array(), headers, node: Arc::clone(&state.node), body };
    let hook = Arc::clone(&state.hook.read());
    let half = || {
        let text = request.honest_text();
        stream::iter([Ok::<_, io::Error>(text[..text.len() / 2].to_owned())])
    };
    let body = match hook(&request) {
        Reply::Honest => request.honest_text().into(),
        Reply::Json(json) => json.to_string().into(),
        Reply::Http { status, header, body } => {
            let response =
                header.into_iter().fold(Response::builder(), |response, (name, value)| response.header(name, value));
            return response.status(status).body(body.into()).unwrap();
        }
        Reply::Delayed(delay) => {
            tokio::time::sleep(delay).await;
            request.honest_text().into()
        }
        Reply::CutOff => Body::from_stream(half().chain(stream::once(async {
            tokio::time::sleep(Duration::from_millis(5)).await;
            Err(io::ErrorKind::ConnectionReset.into())
        }))),
        Reply::Stall => Body::from_stream(half().chain(stream::pending())),
        Reply::Hang => std::future::pending().await,
        Reply::Endless => Body::from_stream(stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 20])))),
    };
    Response::new(body)
}
