//! Downloads from an HTTP mirror, going on from the byte at which a transfer broke.

use std::{fmt, ops::Range, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{Client, Response, StatusCode, header};
use tokio::time::{Instant, sleep, timeout};

use super::Flaw;
use crate::{
    runtime::{Backoff, Throttled, with_causes},
    source::rpc::{NodeUrl, http_client, retry_after},
};

const SILENCE: Duration = Duration::from_secs(30);
/// Without a byte of progress.
const OUTAGE: Duration = Duration::from_secs(600);
/// Until the mirror has answered at all, since a wrong address should be reported at once.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
const BETWEEN_ATTEMPTS: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(10) };

pub(super) struct Mirror {
    url: NodeUrl,
    client: Client,
    warning: Throttled,
    contact: Mutex<Contact>,
}

/// The most that the mirror has done so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contact {
    None,
    Answered,
    Forbade,
    Served,
}

/// Why one request came to nothing.
enum Setback {
    Passing { reason: String, wait: Option<Duration> },
    Refused(StatusCode),
    Lasting(&'static str),
}

impl Setback {
    fn passing(reason: impl Into<String>) -> Self {
        Self::Passing { reason: reason.into(), wait: None }
    }
}

/// The failures since a download last made progress.
struct Attempts {
    count: u32,
    since: Instant,
}

impl Attempts {
    fn new() -> Self {
        Self { count: 0, since: Instant::now() }
    }
}

impl Mirror {
    pub(super) fn new(url: &NodeUrl) -> Result<Self, Flaw> {
        let client = http_client(std::slice::from_ref(url)).map_err(|fault| Flaw::Unreadable(fault.to_string()))?;
        Ok(Self { url: url.clone(), client, warning: Throttled::default(), contact: Contact::None.into() })
    }

    /// One forbidden page may just not be there, but a mirror that has served none is keeping us out.
    pub(super) fn denial(&self) -> Option<Flaw> {
        (*self.contact.lock() == Contact::Forbade).then(|| refusal(StatusCode::FORBIDDEN))
    }

    /// A listing or checksums, of at most `limit` bytes; `None` if the mirror has no such page.
    pub(super) async fn page(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Flaw> {
        let mut attempts = Attempts::new();
        loop {
            let mut page = Vec::new();
            match async { receive(self.get(name, None).await?, &mut page, limit).await }.await {
                Ok(()) => return Ok(Some(page)),
                // Object stores forbid what they do not have.
                Err(Setback::Refused(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)) => return Ok(None),
                Err(setback) => self.endure(name, setback, &mut attempts).await?,
            }
        }
    }

    pub(super) async fn length(&self, name: &str) -> Result<u64, Flaw> {
        let mut attempts = Attempts::new();
        loop {
            match self.get(name, Some(0..1)).await.and_then(|response| position(&response)) {
                Ok((_, length)) => return Ok(length),
                Err(Setback::Refused(StatusCode::RANGE_NOT_SATISFIABLE)) => return Ok(0),
                Err(setback) => self.endure(name, setback, &mut attempts).await?,
            }
        }
    }

    /// A part of a file that is `length` bytes long.
    pub(super) async fn read(&self, name: &str, range: Range<u64>, length: u64) -> Result<Bytes, Flaw> {
        let size = (range.end - range.start) as usize;
        let (mut bytes, mut most_held, mut attempts) = (Vec::with_capacity(size), 0, Attempts::new());
        while bytes.len() < size {
            let ended = self.resume(name, &range, length, &mut bytes).await;
            let has_advanced = bytes.len() > most_held;
            if has_advanced {
                (most_held, attempts) = (bytes.len(), Attempts::new());
            }
            match ended {
                Ok(()) if has_advanced => {}
                Ok(()) => self.endure(name, Setback::passing("the answer ends early"), &mut attempts).await?,
                Err(setback) => self.endure(name, setback, &mut attempts).await?,
            }
        }
        Ok(bytes.into())
    }

    async fn resume(&self, name: &str, range: &Range<u64>, length: u64, bytes: &mut Vec<u8>) -> Result<(), Setback> {
        let next = range.start + bytes.len() as u64;
        let response = self.get(name, Some(next..range.end)).await?;
        match (response.status(), position(&response)?) {
            (_, (_, now)) if now != length => return Err(Setback::Lasting("it has changed since it was opened")),
            (StatusCode::PARTIAL_CONTENT, (start, _)) if start == next => {}
            (StatusCode::OK, _) if *range == (0..length) => bytes.clear(),
            _ => return Err(Setback::Lasting("the mirror does not honour range requests, which a large file needs")),
        }
        receive(response, bytes, range.end - range.start).await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Response, Setback> {
        let mut url = self.url.expose().clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push(name);
        }
        let mut request = self.client.get(url).header(header::ACCEPT_ENCODING, "identity");
        if let Some(Range { start, end }) = range {
            request = request.header(header::RANGE, format!("bytes={start}-{}", end - 1));
        }
        let response = in_time(request.send()).await?;
        self.note(response.status());
        match response.status() {
            status if status.is_success() => Ok(response),
            status if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Err(Setback::Passing { reason: format!("HTTP {status}"), wait: retry_after(response.headers()) })
            }
            status => Err(Setback::Refused(status)),
        }
    }

    fn note(&self, status: StatusCode) {
        let mut contact = self.contact.lock();
        *contact = (*contact).max(match status {
            _ if status.is_success() => Contact::Served,
            StatusCode::FORBIDDEN => Contact::Forbade,
            _ => Contact::Answered,
        });
    }

    /// Waits for the next attempt, or fails if there should be none.
    async fn endure(&self, name: &str, setback: Setback, attempts: &mut Attempts) -> Result<(), Flaw> {
        let (reason, wait) = match setback {
            Setback::Passing { reason, wait } => (self.url.scrub(&reason), wait.unwrap_or_default()),
            Setback::Refused(status) => return Err(refusal(status)),
            Setback::Lasting(reason) => return Err(Flaw::Unreadable(reason.into())),
        };
        attempts.count += 1;
        let wait = wait.max(BETWEEN_ATTEMPTS.delay(attempts.count));
        let patience = if *self.contact.lock() == Contact::None { FIRST_CONTACT } else { OUTAGE };
        if wait > patience.saturating_sub(attempts.since.elapsed()) {
            return Err(Flaw::Unreadable(reason));
        }
        if (attempts.count > 5 || wait > FIRST_CONTACT) && self.warning.is_due() {
            tracing::warn!("still asking {self} for /{name}: {reason}");
        }
        sleep(wait).await;
        Ok(())
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

fn refusal(status: StatusCode) -> Flaw {
    Flaw::Unreadable(format!("HTTP {status}"))
}

/// Where in the file an answer begins, and how long the file is.
fn position(response: &Response) -> Result<(u64, u64), Setback> {
    let of_part = || {
        let text = response.headers().get(header::CONTENT_RANGE)?.to_str().ok()?;
        let (start, rest) = text.strip_prefix("bytes ")?.split_once('-')?;
        Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()?))
    };
    let found = match response.status() {
        StatusCode::PARTIAL_CONTENT => of_part(),
        _ => response.content_length().map(|length| (0, length)),
    };
    found.ok_or(Setback::Lasting("the mirror does not tell its length"))
}

/// Appends the body to `bytes`, which may grow to `limit`.
async fn receive(mut response: Response, bytes: &mut Vec<u8>, limit: u64) -> Result<(), Setback> {
    while let Some(chunk) = in_time(response.chunk()).await? {
        if (bytes.len() + chunk.len()) as u64 > limit {
            return Err(Setback::Lasting("the mirror's answer is too long"));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(())
}

async fn in_time<T>(step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Setback> {
    let ended = timeout(SILENCE, step).await.map_err(|_| Setback::passing(format!("no answer within {SILENCE:?}")))?;
    ended.map_err(|error| Setback::passing(with_causes(&error.without_url())))
}
