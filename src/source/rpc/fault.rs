//! The one place that decides what a node's failure means.

use std::{fmt, time::Duration};

use reqwest::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// No usable reply: a refused or broken connection, a gateway's error page, a cut-off body.
    Unavailable,
    TimedOut,
    Throttled,
    /// The batch or its reply exceeds a limit of the node's.
    TooLarge,
    /// The key is wrong, or does not allow this.
    Denied,
    QuotaSpent,
    Unsupported,
    /// The node does not have the data: not yet, or not any more.
    Missing,
    /// JSON that is not what the call returns, or that exceeds a limit of ours.
    Malformed,
    /// Any other error.
    Refused,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// May quote the node, so it goes through [`super::NodeUrl::scrub`] before anyone sees it.
    pub detail: String,
    pub retry_after: Option<Duration>,
}

/// Codes collide between providers, so the message decides first. The first match wins.
const PHRASES: &[(FaultKind, &[&str])] = &[
    (
        FaultKind::QuotaSpent,
        &[
            "monthly capacity",
            "reached the free tier",
            "daily request",
            "daily quota",
            "monthly quota",
            "out of credits",
            "payment required",
        ],
    ),
    (
        FaultKind::Throttled,
        &[
            "too many requests",
            "rate limit",
            "rate-limit",
            "ratelimit",
            "rate exceeded",
            "requests limited to",
            "request limit reached",
            "under too much load",
            "per second",
            "throughput",
            "credits",
        ],
    ),
    (FaultKind::Missing, &["beyond current head"]),
    (FaultKind::TooLarge, &["batch", "too large", "too big", "response size", "returndatalimit", "exceeding limit"]),
    // Of eth_getLogs.
    (
        FaultKind::TooLarge,
        &[
            "max block range",
            "maximum block range",
            "this block range",
            "range is too",
            "max range",
            "range limit",
            "ranges over",
            "limited to a ",
            "max results",
            "returned more than",
            "too many blocks",
            "too many logs",
            "exceeds limit",
        ],
    ),
    (
        FaultKind::Missing,
        &[
            "pruned",
            "pruning",
            "header not found",
            "unknown block",
            "block not found",
            "receipt not available",
            "unfinalized data",
            "after last accepted block",
            "out of range",
            "history",
        ],
    ),
    // Of tracers.
    (
        FaultKind::Missing,
        &["historical state", "missing trie node", "no state available", "state is not available", "state unavailable"],
    ),
    (
        FaultKind::Unsupported,
        &[
            "does not exist/is not available",
            "method not found",
            "method not enabled",
            "unsupported method",
            "method not supported",
            "method not allowed",
            "not whitelisted",
            "not included in your current plan",
            "not available on the free tier",
        ],
    ),
    (
        FaultKind::Denied,
        &[
            "api key",
            "api-key",
            "apikey",
            "invalid project id",
            "project id required",
            "unauthorized",
            "must be authenticated",
            "invalid token",
        ],
    ),
    (FaultKind::TimedOut, &["timed out", "timeout"]),
];

const LONGEST_DETAIL: usize = 2000;
const NULL: &str = "it answered null";

fn kind_of_message(message: &str) -> Option<FaultKind> {
    let message = message.to_lowercase();
    PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| message.contains(phrase))).map(|(kind, _)| *kind)
}

fn kind_of_code(code: i64) -> Option<FaultKind> {
    Some(match code {
        429 | 1008 | -32005 | -32007 | -32012 | -32016 | -32055 => FaultKind::Throttled,
        402 => FaultKind::QuotaSpent,
        4444 | -39001 => FaultKind::Missing,
        -32601 | -32602 | -32604 | -32004 => FaultKind::Unsupported,
        _ => return None,
    })
}

impl Fault {
    pub fn new(kind: FaultKind, detail: impl fmt::Display) -> Self {
        Self { kind, detail: detail.to_string().chars().take(LONGEST_DETAIL).collect(), retry_after: None }
    }

    pub(super) fn of_null() -> Self {
        Self::new(FaultKind::Missing, NULL)
    }

    /// The node knows of no such thing, as opposed to saying that it has pruned it.
    pub(super) fn is_null(&self) -> bool {
        self.detail == NULL
    }

    pub(super) fn of_error_object(code: Option<i64>, message: &str) -> Self {
        let mut fault = match code {
            Some(code) => Self::new(FaultKind::Refused, format_args!("error {code}: {message}")),
            None => Self::new(FaultKind::Refused, format_args!("error: {message}")),
        };
        fault.kind = kind_of_message(&fault.detail).or_else(|| kind_of_code(code?)).unwrap_or(fault.kind);
        fault
    }

    /// Of one transaction, within an answer. Whatever it says, the block is asked for again, and not the call repeated.
    pub(super) fn of_untraced(transaction: usize, message: &str) -> Self {
        let kind = kind_of_message(message).filter(|&kind| kind == FaultKind::Missing).unwrap_or(FaultKind::Refused);
        Self::new(kind, format_args!("it could not trace transaction {transaction}: {message}"))
    }

    /// Only a short plain text is read for its meaning: a web page or half a block may contain any word.
    pub(super) fn of_non_json(body: &[u8]) -> Self {
        let body = body.trim_ascii();
        match body.first() {
            None => Self::new(FaultKind::Unavailable, "it sent an empty reply"),
            Some(b'<') => Self::new(FaultKind::Unavailable, "it sent a web page, not JSON-RPC"),
            _ if body.len() > LONGEST_DETAIL / 2 => Self::new(FaultKind::Unavailable, "it sent broken JSON"),
            _ => {
                let text = String::from_utf8_lossy(body);
                Self::new(kind_of_message(&text).unwrap_or(FaultKind::Unavailable), format_args!("it sent `{text}`"))
            }
        }
    }

    /// Filecoin's word for a height at which no block was made.
    pub(super) fn means_skipped_height(&self) -> bool {
        self.detail.contains("null round")
    }

    /// Some nodes have only this to say of a search that is too wide, though it usually means something else.
    pub(super) fn may_mean_too_wide(&self) -> bool {
        self.detail.starts_with("HTTP 500")
            || self.detail.starts_with("error -32005") && kind_of_message(&self.detail).is_none()
    }

    /// Adds what the HTTP status says, where the body said nothing more exact.
    pub(super) fn with_status(mut self, status: StatusCode, retry_after: Option<Duration>) -> Self {
        use FaultKind::*;
        self.retry_after = retry_after;
        if status.is_success() {
            return self;
        }
        self.kind = match (status.as_u16(), self.kind) {
            (402, _) | (_, QuotaSpent) => QuotaSpent,
            (429, _) => Throttled,
            (_, Throttled | TooLarge | Unsupported | Missing | Denied) => self.kind,
            (401 | 403, _) => Denied,
            (405 | 415, _) => Unsupported,
            (413, _) => TooLarge,
            (408 | 504 | 524, _) | (_, TimedOut) => TimedOut,
            _ if retry_after.is_some() => Throttled,
            (400, Refused) => Refused,
            _ => Unavailable,
        };
        self.detail = format!("HTTP {status}; {}", self.detail);
        self
    }
}

impl FaultKind {
    /// In the order of the variants.
    pub(super) const LABELS: [&str; Self::Refused as usize + 1] = [
        "unavailable",
        "timed_out",
        "throttled",
        "too_large",
        "denied",
        "quota_spent",
        "unsupported",
        "missing",
        "malformed",
        "refused",
    ];

    pub(super) fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }

    /// Tells something about the call itself, so that its caller decides what to do. Other faults are the endpoint's,
    /// and the call is simply sent again.
    pub(super) fn concerns_the_call(self) -> bool {
        matches!(self, Self::Unsupported | Self::Missing | Self::Malformed | Self::Refused | Self::TooLarge)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.kind {
            FaultKind::Throttled => "it is rate-limiting",
            FaultKind::Denied => "it rejects the key or credentials in its URL",
            FaultKind::QuotaSpent => "the plan's quota is exhausted",
            FaultKind::Missing => "it does not have the data",
            FaultKind::Malformed => "its reply is malformed",
            _ => return f.write_str(&self.detail),
        };
        write!(f, "{meaning} ({})", self.detail)
    }
}

#[cfg(test)]
mod tests {
    use super::{FaultKind::*, *};

    #[test]
    fn the_message_settles_codes_that_collide() {
        let cases = [
            (-32600, "batch too large", TooLarge),
            (-32003, "response too large", TooLarge),
            (-32008, "Response is too big", TooLarge),
            (-32011, "The batch response was too large", TooLarge),
            (-32007, "Request is too big", TooLarge),
            (-32000, "batch limit 100 exceeded", TooLarge),
            (-32005, "MaxBatchResponseBodySize of 32768KB exceeded", TooLarge),
            (-32005, "Number of requests exceeds max batch size", TooLarge),
            (31, "Batch of more than 3 requests are not allowed on free tier", TooLarge),
            (-32005, "limit exceeded", Throttled),
            (-32007, "100/second request limit reached", Throttled),
            (-32016, "over rate limit", Throttled),
            (429, "Your app has exceeded its compute units per second capacity", Throttled),
            (-32000, "The node is under too much load", Throttled),
            (429, "Monthly capacity limit exceeded.", QuotaSpent),
            (-32005, "daily request count exceeded, request rate limited", QuotaSpent),
            (-32002, "request timed out", TimedOut),
            (4444, "pruned history unavailable", Missing),
            (-32000, "old data not available due to pruning", Missing),
            (-32000, "header not found", Missing),
            (-32601, "the method eth_getBlockReceipts does not exist/is not available", Unsupported),
            (-32600, "Unsupported method: eth_getBlockReceipts", Unsupported),
            (-32001, "rpc method is not whitelisted", Unsupported),
            (-32600, "Must be authenticated!", Denied),
            (-32000, "historical state 0x12 is not available", Missing),
            (-32000, "required historical state unavailable (reexec=128)", Missing),
            (-32000, "missing trie node 12ab (path )", Missing),
            (-32602, "block range extends beyond current head block", Missing),
            (-32005, "Requested range exceeds maximum RPC range limit", TooLarge),
            (-32005, "query returned more than 10000 results. Try with this block range [0x1, 0x2]", TooLarge),
            (-32614, "eth_getLogs is limited to a 10,000 range", TooLarge),
            (-32602, "query exceeds max results 20000, retry with the range 1-2", TooLarge),
            (-32005, "Too many logs requested. Max logs per response is 20000.", TooLarge),
            (-32603, "internal error", Refused),
        ];
        for (code, message, kind) in cases {
            assert_eq!(Fault::of_error_object(Some(code), message).kind, kind, "{message}");
        }
    }

    #[test]
    fn the_status_speaks_where_the_body_does_not() {
        let kind = |status, body: &str| {
            Fault::of_non_json(body.as_bytes()).with_status(StatusCode::from_u16(status).unwrap(), None).kind
        };
        assert_eq!(kind(502, "<html>rate limit</html>"), Unavailable);
        assert_eq!(kind(429, "<html></html>"), Throttled);
        assert_eq!(kind(401, ""), Denied);
        assert_eq!(kind(403, "rate limit hit"), Throttled);
        assert_eq!(kind(402, "pay up"), QuotaSpent);
        assert_eq!(kind(413, ""), TooLarge);
    }
}
