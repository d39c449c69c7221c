//! The configured nodes, and which of them takes the next request.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    NodeUrl, RpcError,
    call::Tracer,
    fault::{Fault, FaultKind},
    limits::{Ceilings, Limits},
};

/// A load balancer may have had one old backend, so a missing method is asked for again.
const RECHECK_METHOD: Duration = Duration::from_secs(300);
/// A gateway can deny by mistake, so one denial is no proof; nor are a few seconds of them, once the key has worked.
const DENIALS_TO_SHUT: u32 = 3;
const DENIED_TOO_LONG: Duration = Duration::from_secs(30);
/// Quotas renew and keys get fixed.
const SHUT_FOR: Duration = Duration::from_secs(600);

/// A position in `RPC_URL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EndpointId(usize);

#[derive(Clone)]
pub(super) enum Route {
    /// Any endpoint on the right chain, and not one of these unless the others are down.
    Avoiding(BTreeSet<EndpointId>),
    Only(EndpointId),
}

impl Route {
    pub(super) const ANY: Self = Self::Avoiding(BTreeSet::new());

    pub(super) fn avoid(&mut self, id: EndpointId, among: &Endpoints) {
        if let Self::Avoiding(suspects) = self {
            among.suspect(suspects, [id].into());
        }
    }
}

pub(super) struct Endpoints {
    urls: Vec<NodeUrl>,
    names: Vec<String>,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    each: Vec<Endpoint>,
    /// Requests that wait for a slot, by lowest block, so that the blocks others wait for go first.
    waiting: BTreeSet<(u64, u64)>,
    next_ticket: u64,
}

struct Endpoint {
    limits: Limits,
    is_on_chain: bool,
    /// How many in a row, and since when.
    denials: Option<(u32, Instant)>,
    shut: Option<(Fault, Instant)>,
    lacks_block_receipts_until: Instant,
    /// By method.
    lacks_tracer_until: BTreeMap<&'static str, Instant>,
}

impl Endpoint {
    /// The `preferred` one, unless it has only others.
    fn tracer(&self, preferred: Tracer) -> Option<Tracer> {
        [preferred].into_iter().chain(Tracer::BY_NUMBER).find(|&tracer| self.has(tracer))
    }

    fn has(&self, tracer: Tracer) -> bool {
        let has_api = !matches!(tracer, Tracer::NestedByHash(_)) || self.has(Tracer::Nested);
        has_api && self.lacks_tracer_until.get(tracer.method()).is_none_or(|&until| until <= Instant::now())
    }

    fn is_usable(&self) -> bool {
        self.is_on_chain && self.is_open()
    }

    fn is_open(&self) -> bool {
        self.shut.as_ref().is_none_or(|(_, since)| since.elapsed() > SHUT_FOR)
    }
}

impl Endpoints {
    pub(super) fn new(urls: &[NodeUrl], ceilings: Ceilings) -> Self {
        let name = |(position, url): (usize, &NodeUrl)| {
            let shares_host = urls.iter().filter(|other| other.to_string() == url.to_string()).count() > 1;
            if shares_host { format!("{url} (URL {})", position + 1) } else { url.to_string() }
        };
        let endpoint = |_| Endpoint {
            limits: Limits::new(ceilings),
            is_on_chain: false,
            denials: None,
            shut: None,
            lacks_block_receipts_until: Instant::now(),
            lacks_tracer_until: BTreeMap::new(),
        };
        let state = State { each: urls.iter().map(endpoint).collect(), waiting: BTreeSet::new(), next_ticket: 0 };
        Self {
            urls: urls.to_vec(),
            names: urls.iter().enumerate().map(name).collect(),
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = EndpointId> + use<> {
        (0..self.urls.len()).map(EndpointId)
    }

    pub(super) fn url(&self, id: EndpointId) -> &NodeUrl {
        &self.urls[id.0]
    }

    pub(super) fn name(&self, id: EndpointId) -> &str {
        &self.names[id.0]
    }

    /// Adds those to blame to the suspects. Once every endpoint is one, the others get another turn.
    pub(super) fn suspect(&self, suspects: &mut BTreeSet<EndpointId>, blamed: BTreeSet<EndpointId>) {
        suspects.extend(&blamed);
        if suspects.len() == self.urls.len() {
            *suspects = blamed;
        }
    }

    pub(super) fn usable(&self) -> Vec<EndpointId> {
        let state = self.state.lock();
        self.ids().filter(|id| state.each[id.0].is_usable()).collect()
    }

    /// One that is pausing may yet have what these lack.
    pub(super) fn has_others_than(&self, tried: &BTreeSet<EndpointId>) -> bool {
        self.usable().iter().any(|id| !tried.contains(id))
    }

    pub(super) fn confirm_chain(&self, id: EndpointId) {
        self.state.lock().each[id.0].is_on_chain = true;
        self.changed.notify_waiters();
    }

    pub(super) fn observe_answer(&self, id: EndpointId, is_right: bool) {
        self.state.lock().each[id.0].limits.observe_answer(is_right);
    }

    /// Tells whether that is news.
    pub(super) fn mark_lacking_block_receipts(&self, id: EndpointId) -> bool {
        let endpoint = &mut self.state.lock().each[id.0];
        let is_news = endpoint.lacks_block_receipts_until <= Instant::now();
        if is_news {
            endpoint.lacks_block_receipts_until = Instant::now() + RECHECK_METHOD;
            endpoint.limits.forget_batch_limit();
        }
        is_news
    }

    /// The endpoints without `eth_getBlockReceipts`, or `None` if that is all of them.
    pub(super) fn lacking_block_receipts(&self) -> Option<BTreeSet<EndpointId>> {
        let (state, now) = (self.state.lock(), Instant::now());
        let usable = self.ids().filter(|id| state.each[id.0].is_usable());
        let (lacking, having): (BTreeSet<_>, BTreeSet<_>) =
            usable.partition(|id| state.each[id.0].lacks_block_receipts_until > now);
        (!having.is_empty()).then_some(lacking)
    }

    pub(super) fn mark_lacking_tracer(&self, id: EndpointId, tracer: Tracer) {
        self.state.lock().each[id.0].lacks_tracer_until.insert(tracer.method(), Instant::now() + RECHECK_METHOD);
    }

    /// The one to ask this endpoint for.
    pub(super) fn tracer(&self, id: EndpointId, preferred: Tracer) -> Tracer {
        self.state.lock().each[id.0].tracer(preferred).unwrap_or(preferred)
    }

    pub(super) fn unable_to_trace(&self) -> BTreeSet<EndpointId> {
        let state = self.state.lock();
        self.ids().filter(|id| state.each[id.0].tracer(Tracer::Nested).is_none()).collect()
    }

    /// Waits for an endpoint that can take some of the `calls`.
    pub(super) async fn slot(&self, first_block: u64, calls: usize, route: &Route) -> Result<Slot<'_>, RpcError> {
        // A request for one endpoint must not hold up the rest while that one is down.
        let place = matches!(route, Route::Avoiding(_)).then(|| Place::take(self, first_block));
        loop {
            let changed = self.changed.notified();
            let mut wake_at = None;
            {
                let (mut state, now) = (self.state.lock(), Instant::now());
                let candidates = self.candidates(&state, route, now)?;
                if place.as_ref().is_none_or(|place| state.waiting.first() == Some(&place.key)) {
                    let free_at = |id: &EndpointId| state.each[id.0].limits.free_at();
                    wake_at = candidates.iter().filter_map(free_at).min();
                    let free = candidates.into_iter().filter(|id| free_at(id).is_some_and(|at| at <= now));
                    if let Some(id) = free.min_by_key(|id| state.each[id.0].limits.expected_wait()) {
                        let limits = &mut state.each[id.0].limits;
                        let (calls, silence) = (limits.send(calls, now), limits.silence());
                        let is_held = Mutex::new(true);
                        return Ok(Slot { endpoints: self, id, calls, silence, sent_at: now, is_held });
                    }
                }
            }
            // Pauses end without notice, and change who the candidates are.
            let recheck = Instant::now() + Duration::from_millis(250);
            let _elapsed = tokio::time::timeout_at(wake_at.map_or(recheck, |at| at.min(recheck)), changed).await;
        }
    }

    fn candidates(&self, state: &State, route: &Route, now: Instant) -> Result<Vec<EndpointId>, RpcError> {
        let (usable, avoided): (Vec<_>, _) = match route {
            Route::Only(id) => (state.each[id.0].is_open().then_some(*id).into_iter().collect(), None),
            Route::Avoiding(ids) => (self.ids().filter(|id| state.each[id.0].is_usable()).collect(), Some(ids)),
        };
        if usable.is_empty() {
            let is_routed = |id: &EndpointId| !matches!(route, Route::Only(only) if only != id);
            let shut = self.ids().filter(is_routed).find_map(|id| Some((id, state.each[id.0].shut.clone()?.0)));
            let (id, fault) = shut.expect("an endpoint was confirmed before any other call, and has been shut since");
            return Err(RpcError::Shut { endpoint: self.name(id).into(), fault });
        }
        let rank = |id: &EndpointId| {
            let limits = &state.each[id.0].limits;
            (limits.is_paused(now), avoided.is_some_and(|ids| ids.contains(id)), limits.is_distrusted(now))
        };
        let best = usable.iter().map(rank).min();
        Ok(usable.into_iter().filter(|id| best.is_some_and(|best| best.0 || best == rank(id))).collect())
    }
}

struct Place<'a> {
    endpoints: &'a Endpoints,
    key: (u64, u64),
}

impl<'a> Place<'a> {
    fn take(endpoints: &'a Endpoints, first_block: u64) -> Self {
        let mut state = endpoints.state.lock();
        state.next_ticket += 1;
        let key = (first_block, state.next_ticket);
        state.waiting.insert(key);
        Self { endpoints, key }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.endpoints.state.lock().waiting.remove(&self.key);
        self.endpoints.changed.notify_waiters();
    }
}

/// Leave to send one request.
pub(super) struct Slot<'a> {
    endpoints: &'a Endpoints,
    pub(super) id: EndpointId,
    pub(super) calls: usize,
    pub(super) silence: Duration,
    pub(super) sent_at: Instant,
    is_held: Mutex<bool>,
}

impl Slot<'_> {
    pub(super) fn release(&self) {
        if std::mem::take(&mut *self.is_held.lock()) {
            self.endpoints.state.lock().each[self.id.0].limits.in_flight -= 1;
            self.endpoints.changed.notify_waiters();
        }
    }

    pub(super) fn observe(&self, latency: Duration, faults: &[&Fault]) {
        let mut state = self.endpoints.state.lock();
        let others_remain = state.each.iter().filter(|endpoint| endpoint.is_usable()).count() > 1;
        let endpoint = &mut state.each[self.id.0];
        endpoint.limits.observe(self.sent_at, latency, self.calls, faults);
        match faults.iter().find(|fault| matches!(fault.kind, FaultKind::Denied | FaultKind::QuotaSpent)) {
            // A batch may be denied for its size, or for one method in it.
            Some(fault) if self.calls == 1 => {
                let (count, since) = endpoint.denials.get_or_insert((0, Instant::now()));
                *count += 1;
                let may_pass =
                    fault.kind == FaultKind::Denied && endpoint.is_on_chain && since.elapsed() < DENIED_TOO_LONG;
                if *count >= DENIALS_TO_SHUT && !may_pass && endpoint.is_open() {
                    endpoint.shut = Some((Fault::clone(fault), Instant::now()));
                    if others_remain && endpoint.is_on_chain {
                        tracing::warn!("going on without {}: {fault}", self.endpoints.name(self.id));
                    }
                }
            }
            Some(_) => {}
            None => endpoint.denials = None,
        }
        self.endpoints.changed.notify_waiters();
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
