//! A node whose answers are rendered ahead. Rendering costs more than decoding, and would show in every measurement.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::{Body, Bytes},
    http::header,
    routing::post,
};
use futures::stream;
use rayon::prelude::*;
use serde_json::Value;

use super::{
    Node, SyntheticChain,
    blocks::{draft, link},
    json, node, traces,
};
use crate::chain::{Block, Header};

/// Only this many whole blocks are in memory beside the JSON.
const AT_ONCE: u64 = 64;

/// Pieces of an answer that are smaller than this are cheaper to copy than to send one by one.
const WORTH_A_WRITE: usize = 4096;

/// Serves what a sync asks of a node that has `eth_getBlockReceipts`.
pub struct Recording {
    /// Knows only the headers, and answers the calls that need no more.
    headers: Node,
    rendered: Vec<Rendered>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Compressed,
    Traced,
}

struct Rendered {
    block: Bytes,
    receipts: Bytes,
    traces: Option<Bytes>,
}

impl Recording {
    /// Of the chain that [`SyntheticChain::generate`] gives.
    pub fn generate(length: u64, transactions: usize) -> Self {
        Self::record(length, Form::Plain, |number| draft(number, transactions, 0))
    }

    /// The same, and it answers `debug_traceBlockByNumber`.
    pub fn traced(length: u64, transactions: usize) -> Self {
        Self::record(length, Form::Traced, |number| draft(number, transactions, 0))
    }

    /// The same in a fraction of the memory, for which the node pays with each answer.
    pub fn compressed(length: u64, transactions: usize) -> Self {
        Self::record(length, Form::Compressed, |number| draft(number, transactions, 0))
    }

    pub fn of(chain: &SyntheticChain) -> Self {
        Self::record(chain.length(), Form::Plain, |number| Block::clone(&chain.blocks[number as usize]))
    }

    fn record(length: u64, form: Form, draft: impl Fn(u64) -> Block + Sync) -> Self {
        let (mut headers, mut rendered) = (SyntheticChain::default(), Vec::new());
        while headers.length() < length {
            let numbers = headers.length()..length.min(headers.length() + AT_ONCE);
            let mut blocks: Vec<Block> = numbers.into_par_iter().map(&draft).collect();
            for block in &mut blocks {
                link(block, headers.blocks.last());
                let header = Block { hash: block.hash, header: block.header.clone(), ..Block::default() };
                headers.blocks.push(Arc::new(header));
            }
            rendered.par_extend(blocks.into_par_iter().map(|block| Rendered {
                block: render(form, |out| json::block(&block, true, out)),
                receipts: render(form, |out| json::receipts(&block, out)),
                traces: (form == Form::Traced).then(|| render(form, |out| *out = traces::nested(&block).to_string())),
            }));
        }
        Self { headers: Node::new(headers), rendered, form }
    }

    pub fn length(&self) -> u64 {
        self.rendered.len() as u64
    }

    pub fn header(&self, number: usize) -> Header {
        self.headers.chain().blocks[number].header.clone()
    }

    pub fn router(self: Arc<Self>) -> Router {
        Router::new().fallback(post(|body: Bytes| async move {
            let mut pieces = self.respond(&serde_json::from_slice(&body).unwrap_or(Value::Null));
            let length = pieces.iter().map(Bytes::len).sum::<usize>();
            if length < WORTH_A_WRITE * pieces.len() {
                pieces = vec![pieces.concat().into()];
            }
            let length = length.to_string();
            let body = Body::from_stream(stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)));
            ([(header::CONTENT_TYPE, "application/json".into()), (header::CONTENT_LENGTH, length)], body)
        }))
    }

    /// In pieces, so that nothing is copied on the way to the socket.
    pub fn respond(&self, request: &Value) -> Vec<Bytes> {
        let Some(calls) = request.as_array() else { return self.answer(request) };
        let answers: Vec<_> = calls.iter().map(|call| self.answer(call)).collect();
        [vec!["[".into()], answers.join(&Bytes::from(",")), vec!["]".into()]].concat()
    }

    fn answer(&self, call: &Value) -> Vec<Bytes> {
        let params = &call["params"];
        let rendered = self.headers.block(&params[0]).map(|block| &self.rendered[block.header.number as usize]);
        let result = match (call["method"].as_str(), rendered) {
            (Some("eth_getBlockByNumber"), Some(rendered)) if params[1] == true => &rendered.block,
            (Some("eth_getBlockReceipts"), Some(rendered)) => &rendered.receipts,
            (
                Some("debug_traceBlockByNumber" | "debug_traceBlockByHash"),
                Some(Rendered { traces: Some(traces), .. }),
            ) => traces,
            _ => return vec![self.headers.respond(call).into()],
        };
        let result = match self.form == Form::Compressed {
            true => snap::raw::Decoder::new().decompress_vec(result).expect("it was compressed here").into(),
            false => result.clone(),
        };
        vec![node::opening(&call["id"]).into(), result, "}".into()]
    }
}

fn render(form: Form, write: impl FnOnce(&mut String)) -> Bytes {
    let mut text = String::new();
    write(&mut text);
    let bytes = match form == Form::Compressed {
        true => snap::raw::Encoder::new().compress_vec(text.as_bytes()).expect("a block is far below 4 GiB"),
        false => text.into_bytes(),
    };
    // A buffer that has grown holds up to twice its length.
    Bytes::copy_from_slice(&bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_recording_gives_the_blocks_and_receipts_that_the_node_gives() {
        let length = AT_ONCE + 2;
        let node = Node::new(SyntheticChain::generate(length, 1));
        let recordings =
            [Recording::generate(length, 1), Recording::compressed(length, 1), Recording::of(&node.chain())];
        let calls = |number: u64| {
            ["eth_getBlockByNumber", "eth_getBlockReceipts", "eth_chainId"]
                .map(|method| json!({"id": number, "method": method, "params": [format!("{number:#x}"), true]}))
        };
        for request in [(0..=length).flat_map(calls).collect(), calls(1)[0].clone(), json!([])] {
            for recording in &recordings {
                assert_eq!(recording.respond(&request).concat(), node.respond(&request).as_bytes());
            }
        }
        let tracing = json!({"id": 1, "method": "debug_traceBlockByNumber", "params": ["0x1"]});
        assert_eq!(Recording::traced(2, 1).respond(&tracing).concat(), node.respond(&tracing).as_bytes());
    }
}
