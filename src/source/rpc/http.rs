//! One HTTP request, within bounds of time and memory.

use std::time::{Duration, SystemTime};

use reqwest::{Client, StatusCode, header};
use tokio::time::{Instant, timeout};

use super::{
    NodeUrl,
    fault::{Fault, FaultKind},
};
use crate::runtime::Reservation;

/// The most that reth will send, and several times the largest known block.
const LARGEST_REPLY: usize = 160 << 20;
/// Below this a reply counts as hanging, however steadily it drips.
const SLOWEST_BYTES_PER_SECOND: f64 = 8192.0;
const SMALLEST_PIECE: usize = 64 << 10;
const LARGEST_PIECE: usize = 8 << 20;

/// The size past which work on so many blocks is split, so that a jump in weight cannot overrun the buffer.
pub fn split_above(blocks: usize) -> usize {
    if blocks > 1 { 32 << 20 } else { usize::MAX }
}

/// The memory that a piece of work may fill with replies.
pub(super) struct Allowance<'a> {
    room: Room<'a>,
    /// Past this total, the work should be split rather than read on.
    split_above: usize,
}

enum Room<'a> {
    InBuffer(&'a Reservation),
    Apart(Reservation),
}

impl<'a> Allowance<'a> {
    pub(super) fn for_blocks(count: usize, reservation: &'a Reservation) -> Self {
        Self { room: Room::InBuffer(reservation), split_above: split_above(count) }
    }

    /// For one-off requests outside the pipeline.
    pub(super) fn unbounded() -> Self {
        Self { room: Room::Apart(Reservation::unbounded(0)), split_above: usize::MAX }
    }

    pub(super) fn reservation(&self) -> &Reservation {
        match &self.room {
            Room::InBuffer(reservation) => reservation,
            Room::Apart(reservation) => reservation,
        }
    }
}

pub(super) enum Interrupted {
    Fault(Fault),
    Heavy,
}

impl From<Fault> for Interrupted {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub(super) struct Response {
    pub(super) status: StatusCode,
    pub(super) retry_after: Option<Duration>,
    pub(super) body: Body,
}

/// Held in pieces when its length is not known ahead, because a growing buffer would briefly need twice the room.
#[derive(Default)]
pub(super) struct Body {
    pieces: Vec<Vec<u8>>,
    length: usize,
}

impl Body {
    pub(super) fn len(&self) -> usize {
        self.length
    }

    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        if self.pieces.len() == 1 { self.pieces.remove(0) } else { self.pieces.concat() }
    }

    fn push(&mut self, chunk: &[u8], expected: usize) {
        if self.pieces.last().is_none_or(|piece| piece.capacity() - piece.len() < chunk.len()) {
            let rest = expected
                .checked_sub(self.length)
                .filter(|&rest| rest > 0)
                .unwrap_or(self.length.clamp(SMALLEST_PIECE, LARGEST_PIECE));
            self.pieces.push(Vec::with_capacity(rest.max(chunk.len())));
        }
        self.pieces.last_mut().expect("one was just added").extend_from_slice(chunk);
        self.length += chunk.len();
    }
}

pub(crate) fn client(urls: &[NodeUrl]) -> Result<Client, Fault> {
    let mut builder = Client::builder()
        .user_agent(concat!("blockhaul/", env!("CARGO_PKG_VERSION")))
        // A redirect would hand the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .pool_idle_timeout(Duration::from_secs(30));
    if urls.iter().all(|url| url.expose().scheme() == "http") {
        // Spares reading the system's certificates, which a small container may not have.
        builder = builder.tls_certs_only([]);
    }
    if urls.iter().all(is_loopback) {
        builder = builder.no_proxy();
    }
    builder.build().map_err(unavailable)
}

fn is_loopback(url: &NodeUrl) -> bool {
    match url.expose().host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    }
}

/// Calls `on_wait` before it waits for room in the buffer. On success the body's length is filled in the reservation.
pub(super) async fn post(
    client: &Client,
    url: &NodeUrl,
    request: String,
    silence: Duration,
    allowance: &Allowance<'_>,
    on_wait: impl Fn(),
) -> Result<Response, Interrupted> {
    let timed_out = || Fault::new(FaultKind::TimedOut, format_args!("no answer within {silence:.0?}"));
    let mut sending = client.post(url.expose().clone()).header(header::CONTENT_TYPE, "application/json").body(request);
    if url.expose().scheme() == "http" && is_loopback(url) {
        // Compressing costs a node on this machine far more than copying does.
        sending = sending.header(header::ACCEPT_ENCODING, "identity");
    }
    let mut response = timeout(silence, sending.send()).await.map_err(|_| timed_out())?.map_err(unavailable)?;
    let (status, retry_after) = (response.status(), retry_after(response.headers()));
    let expected = response.content_length().map_or(0, |length| usize::try_from(length).unwrap_or(usize::MAX));

    let mut body = Body::default();
    let mut filled = 0;
    let read = async {
        let mut deadline = Instant::now() + silence;
        loop {
            let next = timeout(silence.min(deadline - Instant::now()), response.chunk());
            let Some(chunk) = next.await.map_err(|_| timed_out())?.map_err(unavailable)? else { return Ok(()) };
            let needed = expected.max(body.len() + chunk.len());
            if allowance.reservation().filled().saturating_add(needed - filled) > allowance.split_above {
                return Err(Interrupted::Heavy);
            }
            if needed > LARGEST_REPLY {
                return Err(Fault::new(FaultKind::Malformed, "it exceeds the limit of 160 MiB").into());
            }
            if !allowance.reservation().try_fill(needed - filled) {
                on_wait();
                allowance.reservation().fill(needed - filled).await;
                deadline = Instant::now() + silence;
            }
            filled = needed;
            body.push(&chunk, expected);
            deadline += Duration::from_secs_f64(chunk.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        }
    };
    if let Err(interrupted) = read.await {
        allowance.reservation().discard(filled);
        return Err(interrupted);
    }
    Ok(Response { status, retry_after, body })
}

fn unavailable(error: reqwest::Error) -> Fault {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
    Fault::new(FaultKind::Unavailable, root.unwrap_or(&error))
}

pub(crate) fn retry_after(headers: &header::HeaderMap) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
