//! The JSON-RPC calls that blockhaul makes.

use std::fmt::{self, Write};

use alloy_primitives::B256;

use crate::chain::{Head, LogFilter};

/// Left to itself, geth gives up on a transaction after five seconds.
const CALL_TRACER: &str = r#"{"tracer":"callTracer","timeout":"300s"}"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockId {
    Number(u64),
    Latest,
    Finalized,
}

/// Which blocks `eth_getLogs` is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Range {
        first: u64,
        last: u64,
    },
    /// A node that lacks the block must say so, where it might answer for a range with nothing.
    Block(Head),
}

/// The ways to ask for a block's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tracer {
    Nested,
    Flat,
    /// Nested traces name no block, so only this way rules out a sibling with the same transactions.
    NestedByHash(B256),
}

impl Tracer {
    /// The one that more nodes have comes first.
    pub(super) const BY_NUMBER: [Self; 2] = [Self::Nested, Self::Flat];

    pub(super) fn method(self) -> &'static str {
        match self {
            Self::Nested => "debug_traceBlockByNumber",
            Self::Flat => "trace_block",
            Self::NestedByHash(_) => "debug_traceBlockByHash",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call<'a> {
    ChainId,
    Header(BlockId),
    Block(u64),
    BlockReceipts(u64),
    Receipt(B256),
    Logs(Scope, &'a LogFilter),
    /// By another tracer, at an endpoint that lacks this one.
    Traces(u64, Tracer),
}

impl Call<'_> {
    pub(super) fn method(self) -> &'static str {
        match self {
            Self::ChainId => "eth_chainId",
            Self::Header(_) | Self::Block(_) => "eth_getBlockByNumber",
            Self::BlockReceipts(_) => "eth_getBlockReceipts",
            Self::Receipt(_) => "eth_getTransactionReceipt",
            Self::Logs(..) => "eth_getLogs",
            Self::Traces(_, tracer) => tracer.method(),
        }
    }

    /// How many times longer than others it may take. A tracer executes the block, and says nothing until it is done.
    pub(super) fn slowness(self) -> u32 {
        if matches!(self, Self::Traces(..)) { 12 } else { 1 }
    }

    /// Nodes work through a batch in turn and under one deadline, and some providers take no batch of traces.
    pub(super) fn largest_batch(self) -> usize {
        if matches!(self, Self::Traces(..)) { 1 } else { usize::MAX }
    }

    pub(super) fn block(self) -> Option<u64> {
        match self {
            Self::Header(BlockId::Number(number)) | Self::Block(number) | Self::BlockReceipts(number) => Some(number),
            Self::Logs(Scope::Range { first: number, .. } | Scope::Block(Head { number, .. }), _) => Some(number),
            Self::Traces(number, _) => Some(number),
            Self::ChainId | Self::Header(_) | Self::Receipt(_) => None,
        }
    }

    fn write(self, id: usize, out: &mut String) -> fmt::Result {
        write!(out, r#"{{"jsonrpc":"2.0","id":{id},"method":"{}","params":["#, self.method())?;
        match self {
            Self::ChainId => Ok(()),
            Self::Header(BlockId::Number(number)) => write!(out, r#""{number:#x}",false"#),
            Self::Header(BlockId::Latest) => write!(out, r#""latest",false"#),
            Self::Header(BlockId::Finalized) => write!(out, r#""finalized",false"#),
            Self::Block(number) => write!(out, r#""{number:#x}",true"#),
            Self::BlockReceipts(number) | Self::Traces(number, Tracer::Flat) => write!(out, r#""{number:#x}""#),
            Self::Traces(number, Tracer::Nested) => write!(out, r#""{number:#x}",{CALL_TRACER}"#),
            Self::Traces(_, Tracer::NestedByHash(hash)) => write!(out, r#""{hash:#x}",{CALL_TRACER}"#),
            Self::Receipt(hash) => write!(out, r#""{hash:#x}""#),
            Self::Logs(scope, LogFilter { addresses, topics }) => {
                match scope {
                    Scope::Range { first, last } => write!(out, r#"{{"fromBlock":"{first:#x}","toBlock":"{last:#x}""#),
                    Scope::Block(Head { hash, .. }) => write!(out, r#"{{"blockHash":"{hash:#x}""#),
                }?;
                if !addresses.is_empty() {
                    write!(out, r#","address":{}"#, list(addresses))?;
                }
                write!(out, r#","topics":[{}]}}"#, list(topics))
            }
        }?;
        out.write_str("]}")
    }
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.method())?;
        match (self, self.block()) {
            (Self::Receipt(hash), _) => write!(f, " for {hash}"),
            (_, Some(number)) => write!(f, " for block {number}"),
            (_, None) => Ok(()),
        }
    }
}

fn list(items: &[impl fmt::LowerHex]) -> String {
    format!("[{}]", items.iter().map(|item| format!(r#""{item:#x}""#)).collect::<Vec<_>>().join(","))
}

/// Each call's id is its position. A lone call goes bare, for the nodes that take no batches.
pub(super) fn request_body(calls: &[Call<'_>]) -> String {
    let mut body = String::with_capacity(100 * calls.len());
    for (id, call) in calls.iter().enumerate() {
        body.push_str(if id > 0 { "," } else { "" });
        call.write(id, &mut body).expect("a String takes any text");
    }
    if calls.len() > 1 { format!("[{body}]") } else { body }
}
