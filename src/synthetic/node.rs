//! Answers JSON-RPC from a synthetic chain.

use std::{collections::BTreeSet, io, net::Ipv4Addr, str::FromStr, sync::Arc};

use alloy_primitives::B256;
use axum::{Router, body::Bytes, http::header, routing::post, serve::ListenerExt};
use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use super::{CHAIN_ID, SyntheticChain, json, traces};
use crate::chain::{Block, LogFilter};

/// How far `finalized` is below the tip.
const FINALITY: u64 = 8;

pub struct Node {
    chain: RwLock<SyntheticChain>,
}

impl Node {
    pub fn new(chain: SyntheticChain) -> Self {
        Self { chain: RwLock::new(chain) }
    }

    pub fn chain(&self) -> SyntheticChain {
        self.chain.read().clone()
    }

    /// Grows, shortens or reorganises the chain.
    pub fn set_chain(&self, chain: SyntheticChain) {
        *self.chain.write() = chain;
    }

    /// The reply to a request's body: one call, or a batch.
    pub fn respond(&self, request: &Value) -> String {
        let mut out = String::new();
        match request.as_array() {
            None => self.answer(request, &mut out),
            Some(calls) => {
                for call in calls {
                    out.push(if out.is_empty() { '[' } else { ',' });
                    self.answer(call, &mut out);
                }
                out.push_str(if calls.is_empty() { "[]" } else { "]" });
            }
        }
        out
    }

    fn answer(&self, call: &Value, out: &mut String) {
        let (id, params) = (&call["id"], &call["params"]);
        let start = out.len();
        let refuse = |out: &mut String, code: i64, message: &str| {
            out.truncate(start);
            out.push_str(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}).to_string());
        };
        out.push_str(&opening(id));
        let found = match call["method"].as_str().unwrap_or_default() {
            "eth_chainId" => {
                out.push_str(&format!(r#""{CHAIN_ID:#x}""#));
                Some(())
            }
            "eth_getBlockByNumber" => self.block(&params[0]).map(|block| json::block(&block, params[1] == true, out)),
            "eth_getBlockReceipts" => self.block(&params[0]).map(|block| json::receipts(&block, out)),
            "eth_getTransactionReceipt" => self.receipt(&params[0], out),
            "eth_getLogs" => self.logs(&params[0], out),
            "debug_traceBlockByNumber" if params[0] == "0x0" => return refuse(out, -32000, "genesis is not traceable"),
            "debug_traceBlockByNumber" | "debug_traceBlockByHash" => {
                self.block(&params[0]).map(|block| *out += &traces::nested(&block).to_string())
            }
            "trace_block" => self.block(&params[0]).map(|block| *out += &traces::flat(&block).to_string()),
            method => return refuse(out, -32601, &format!("the method {method} does not exist/is not available")),
        };
        out.push_str(if found.is_some() { "}" } else { "null}" });
    }

    pub(super) fn block(&self, id: &Value) -> Option<Arc<Block>> {
        let chain = self.chain.read();
        let tip = chain.length().checked_sub(1)?;
        let number = match id.as_str()? {
            "latest" => tip,
            "finalized" => tip.saturating_sub(FINALITY),
            hash if hash.len() == 66 => {
                let hash: B256 = hash.parse().ok()?;
                chain.blocks().rfind(|block| block.hash == hash)?.header.number
            }
            quantity => u64::from_str_radix(quantity.strip_prefix("0x")?, 16).ok()?,
        };
        chain.block(number).cloned()
    }

    /// Like many nodes, it answers for blocks beyond its tip with nothing.
    fn logs(&self, filter: &Value, out: &mut String) -> Option<()> {
        fn sorted<T: FromStr + Ord>(list: &Value) -> Vec<T> {
            let items = list.as_array().into_iter().flatten().filter_map(|item| item.as_str()?.parse().ok());
            items.collect::<BTreeSet<_>>().into_iter().collect()
        }
        let (chain, number) =
            (self.chain(), |key| u64::from_str_radix(filter[key].as_str()?.strip_prefix("0x")?, 16).ok());
        let numbers = match filter.get("blockHash") {
            Some(hash) => self.block(hash).map(|block| block.header.number..=block.header.number)?,
            None => number("fromBlock")?..=number("toBlock")?,
        };
        let filter = LogFilter { addresses: sorted(&filter["address"]), topics: sorted(&filter["topics"][0]) };
        json::logs(numbers.map_while(|number| chain.block(number).map(AsRef::as_ref)), |log| filter.matches(log), out);
        Some(())
    }

    fn receipt(&self, hash: &Value, out: &mut String) -> Option<()> {
        let hash: B256 = hash.as_str()?.parse().ok()?;
        self.chain.read().blocks().find_map(|block| {
            let index = block.transactions.iter().position(|tx| tx.hash == hash)?;
            json::receipt(block, index, out);
            Some(())
        })
    }

    pub fn router(self: Arc<Self>) -> Router {
        Router::new().fallback(post(|body: Bytes| async move {
            let request = serde_json::from_slice(&body).unwrap_or(Value::Null);
            ([(header::CONTENT_TYPE, "application/json")], self.respond(&request))
        }))
    }
}

/// An answer, up to its result.
pub(super) fn opening(id: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#)
}

/// Serves on a free loopback port until the returned tasks are dropped. Returns the URL too.
pub async fn serve(router: Router) -> io::Result<(String, JoinSet<io::Result<()>>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let mut server = JoinSet::new();
    server.spawn(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).into_future());
    Ok((url, server))
}
