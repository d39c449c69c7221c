//! Blocks from JSON-RPC nodes.
//!
//! `fetch` pairs blocks with receipts and asks again for what fails verification. Below it `dispatch` batches and
//! retries calls, `endpoints` picks a node within the `limits` it has shown, and `http` and `decode` carry one request.

mod call;
pub mod decode;
mod dispatch;
mod endpoints;
mod error;
mod fault;
mod fetch;
mod heads;
mod horizon;
mod http;
mod limits;
mod logs;
mod node_url;
mod oddities;
mod probe;
mod retries;
mod subscription;
mod traces;

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tracing::Instrument;

pub use call::BlockId;
pub use error::{Rejection, RpcError};
pub use fault::{Fault, FaultKind};
pub use heads::Heads;
pub use http::split_above;
pub(crate) use http::{client as http_client, retry_after};
pub use limits::Ceilings;
pub use logs::FilteredLogs;
pub use node_url::NodeUrl;
pub use traces::Tracing;

use crate::{
    chain::{Head, Level, Probe, Profile, Verifier},
    observe::Metrics,
    runtime::Throttled,
};
use call::Call;
use decode::{Quantity, WireHead};
use dispatch::{Answer, Dispatcher, Patience};
use endpoints::{EndpointId, Route};
use http::Allowance;
use limits::BatchSize;

/// Long enough for a node to restart.
pub const OUTAGE: Duration = Duration::from_secs(600);
const SECOND_OPINION: Duration = Duration::from_secs(1);
/// A wrong address should be reported at once.
const FIRST_CONTACT: Patience = Patience { outage: Duration::from_millis(1500), retries: 3 };

pub struct RpcSource {
    dispatcher: Arc<Dispatcher>,
    verifier: Verifier,
    /// What is known of the rules of a chain that is probed.
    probe: Mutex<Probe>,
    /// Fetched blocks may add to that.
    keeps_probing: AtomicBool,
    lapse_warning: Once,
    ceilings: Ceilings,
    warning: Throttled,
    /// How many blocks one `eth_getLogs` may span.
    log_range: Mutex<BatchSize>,
    histories: logs::Histories,
    highest_head: AtomicU64,
    /// Waits for the endpoints that were down at the start. Ends on drop.
    _latecomers: JoinSet<()>,
}

impl RpcSource {
    /// Needs one of the `urls` to answer, and all that answer to be on the same chain.
    pub async fn connect(urls: &[NodeUrl], ceilings: Ceilings) -> Result<Self, RpcError> {
        let dispatcher = Arc::new(Dispatcher::new(urls, ceilings)?);
        let endpoints = &dispatcher.endpoints;
        let mut chain: Option<(EndpointId, u64)> = None;
        let mut absent = Vec::new();
        let answers = join_all(endpoints.ids().map(|id| chain_id(&dispatcher, id, FIRST_CONTACT))).await;
        for (id, answer) in endpoints.ids().zip(answers) {
            match (answer, chain) {
                (Ok(found), Some((first, expected))) if found != expected => {
                    let [first, other] = [first, id].map(|id| endpoints.name(id).to_owned());
                    return Err(RpcError::ChainsDiffer(first, expected, other, found));
                }
                (Ok(found), _) => {
                    endpoints.confirm_chain(id);
                    chain.get_or_insert((id, found));
                }
                (Err(error), _) => absent.push((id, error)),
            }
        }
        let Some((_, chain)) = chain else { return Err(absent.swap_remove(0).1) };

        let mut latecomers = JoinSet::new();
        for (id, error) in absent {
            tracing::warn!("starting without one node: {error}");
            latecomers.spawn(admit_when_up(Arc::clone(&dispatcher), id, chain).in_current_span());
        }
        let verifier = Verifier { profile: Profile::of(chain), level: Level::Roots };
        Ok(Self {
            dispatcher,
            verifier,
            probe: Mutex::default(),
            keeps_probing: AtomicBool::new(false),
            lapse_warning: Once::new(),
            ceilings,
            warning: Throttled::default(),
            log_range: BatchSize::new(logs::LONGEST_RANGE).into(),
            histories: logs::Histories::default(),
            highest_head: AtomicU64::new(0),
            _latecomers: latecomers,
        })
    }

    pub fn verifying(mut self, level: Level) -> Self {
        self.verifier.level = level;
        self
    }

    pub fn report_to(&self, metrics: &Metrics) {
        self.dispatcher.report_to(metrics);
    }

    /// For a caller that has better things to do than wait out a whole [`OUTAGE`].
    pub fn report_outages_after(&self, patience: Duration) {
        self.dispatcher.longest_outage.get_or_init(|| patience);
    }

    /// Refuses a socket on another chain. One that is down is checked once it is up.
    pub async fn check_subscription(&self, url: &NodeUrl) -> Result<(), RpcError> {
        match tokio::time::timeout(SECOND_OPINION, subscription::open(url)).await {
            Ok(Ok((_, id))) if id != self.profile().id => Err(self.other_chain(url.to_string(), id)),
            _ => Ok(()),
        }
    }

    fn other_chain(&self, endpoint: String, id: u64) -> RpcError {
        RpcError::ChainsDiffer(self.name(), self.profile().id, endpoint, id)
    }

    pub fn metrics(&self) -> Metrics {
        self.dispatcher.metrics()
    }

    pub fn profile(&self) -> &Profile {
        &self.verifier.profile
    }

    /// The endpoints, without their keys.
    pub fn name(&self) -> String {
        let endpoints = &self.dispatcher.endpoints;
        endpoints.ids().map(|id| endpoints.name(id)).collect::<Vec<_>>().join(", ")
    }

    /// More fetches than this would only wait for an endpoint.
    pub fn most_fetches(&self) -> usize {
        self.ceilings.requests_in_flight * self.dispatcher.endpoints.ids().len()
    }

    /// The most blocks that one request can carry.
    pub fn blocks_per_request(&self) -> u64 {
        (self.ceilings.calls_per_batch as u64 / 2).max(1)
    }

    /// False once every endpoint has shown that it lacks `eth_getBlockReceipts`.
    pub fn has_block_receipts(&self) -> bool {
        self.dispatcher.endpoints.lacking_block_receipts().is_some()
    }

    pub async fn latest(&self) -> Result<Head, RpcError> {
        let call = Call::Header(BlockId::Latest);
        let Answer { endpoint, outcome } = self.ask_header(call, 8).await?;
        let head = outcome.map_err(|fault| self.call_error(call, endpoint, fault))?;
        self.highest_head.fetch_max(head.number, Relaxed);
        Ok(head)
    }

    /// The blocks below this are too deep for a reorg or a lagging backend, given that those below `final_end` are final.
    /// It only grows.
    pub fn settled_end(&self, final_end: u64) -> u64 {
        const LAG: u64 = 16;
        let head = self.highest_head.load(Relaxed);
        final_end.min(head.saturating_sub(LAG)).max(head.saturating_sub(self.profile().reorg_depth))
    }

    /// Asks every endpoint, since one that has stopped importing blocks still answers fastest. Those that are behind
    /// get no calls for a while.
    pub async fn highest_beside(&self, latest: Head) -> Head {
        let endpoints = &self.dispatcher.endpoints;
        let ask = |id| async move {
            let (route, patience) = (Route::Only(id), Patience { outage: Duration::ZERO, retries: 0 });
            let asking = ask_one::<WireHead>(&self.dispatcher, Call::Header(BlockId::Latest), &route, patience);
            Some((id, tokio::time::timeout(SECOND_OPINION, asking).await.ok()?.ok()?.outcome.ok()?.0))
        };
        let several = Some(endpoints.usable()).filter(|usable| usable.len() > 1).unwrap_or_default();
        let heads: Vec<_> = join_all(several.into_iter().map(ask)).await.into_iter().flatten().collect();
        let highest =
            heads.iter().map(|(_, head)| *head).chain([latest]).max_by_key(|head| head.number).unwrap_or(latest);
        heads.iter().for_each(|(id, head)| endpoints.observe_answer(*id, head.number == highest.number));
        highest
    }

    /// `None` if the node does not know the tag.
    pub async fn finalized(&self) -> Result<Option<Head>, RpcError> {
        Ok(self.ask_header(Call::Header(BlockId::Finalized), 1).await?.outcome.ok())
    }

    /// `None` if the node does not have the block.
    pub async fn header(&self, number: u64) -> Result<Option<Head>, RpcError> {
        let call = Call::Header(BlockId::Number(number));
        match self.ask_header(call, 3).await? {
            Answer { outcome: Ok(head), .. } => Ok(Some(head).filter(|head| head.number == number)),
            Answer { outcome: Err(fault), .. } if fault.kind == FaultKind::Missing => Ok(None),
            Answer { outcome: Err(fault), .. } if self.is_skipped(&fault) => self.skipped_head(number).await,
            Answer { outcome: Err(fault), endpoint } => Err(self.call_error(call, endpoint, fault)),
        }
    }

    async fn ask_header(&self, call: Call<'_>, retries: u32) -> Result<Answer<Head>, RpcError> {
        let patience = Patience { outage: OUTAGE, retries };
        let Answer { endpoint, outcome } = ask_one::<WireHead>(&self.dispatcher, call, &Route::ANY, patience).await?;
        Ok(Answer { endpoint, outcome: outcome.map(|head| head.0) })
    }

    fn call_error(&self, call: Call<'_>, endpoint: EndpointId, fault: Fault) -> RpcError {
        RpcError::Call { call: call.to_string(), endpoint: self.dispatcher.endpoints.name(endpoint).into(), fault }
    }
}

async fn ask_one<T: DeserializeOwned + Send + 'static>(
    dispatcher: &Dispatcher,
    call: Call<'_>,
    route: &Route,
    patience: Patience,
) -> Result<Answer<T>, RpcError> {
    let allowance = Allowance::unbounded();
    Ok(dispatcher.ask(&[call], route, patience, &allowance).await?.remove(0))
}

async fn chain_id(dispatcher: &Dispatcher, id: EndpointId, patience: Patience) -> Result<u64, RpcError> {
    match ask_one(dispatcher, Call::ChainId, &Route::Only(id), patience).await {
        Ok(Answer { outcome: Ok(Quantity(chain)), .. }) => Ok(chain),
        Ok(Answer { outcome: Err(fault), .. }) | Err(RpcError::Outage { fault, .. }) => {
            Err(RpcError::Unusable { endpoint: dispatcher.endpoints.name(id).into(), fault })
        }
        Err(error) => Err(error),
    }
}

async fn admit_when_up(dispatcher: Arc<Dispatcher>, id: EndpointId, expected: u64) {
    let name = dispatcher.endpoints.name(id);
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        match chain_id(&dispatcher, id, Patience { outage: Duration::ZERO, retries: 0 }).await {
            Ok(found) if found == expected => {
                dispatcher.endpoints.confirm_chain(id);
                return tracing::info!("{name} is up, and takes its share");
            }
            Ok(found) => {
                return tracing::error!("{name} is up, but stays unused: its chain id is {found}, not {expected}");
            }
            Err(RpcError::Shut { .. }) => return,
            Err(_) => {}
        }
    }
}
