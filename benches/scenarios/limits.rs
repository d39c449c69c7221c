//! Syncs that a request rate holds back.

use std::{sync::Arc, time::Instant};

use axum::{Router, body::Bytes, http::StatusCode, response::IntoResponse};
use blockhaul::synthetic::{self, Node, Recording, SyntheticChain};
use parking_lot::Mutex;
use serde_json::Value;

use crate::support::sync;

const CAP: f64 = 100.0;

/// With default settings, against a node that refuses calls beyond the cap with HTTP 429: by a bucket that holds one
/// second's worth, or by counting within each second.
pub(crate) async fn sync_under_cap(
    database_url: &str,
    schema: &str,
    is_bucket: bool,
    sends_retry_after: bool,
) -> String {
    const BLOCKS: u64 = 2000;
    let (node, began) = (Arc::new(Node::new(SyntheticChain::generate(BLOCKS, 5))), Instant::now());
    let state = Arc::new(Mutex::new((CAP, 0.0, 0)));
    let shared = Arc::clone(&state);
    let router = Router::new().fallback(async move |body: Bytes| {
        let request: Value = serde_json::from_slice(&body).unwrap();
        let (calls, now) = (request.as_array().map_or(1, Vec::len), began.elapsed().as_secs_f64());
        let (allowance, last, refused) = &mut *shared.lock();
        let earned = if is_bucket { now - *last } else { now.floor() - f64::floor(*last) };
        (*allowance, *last) = (CAP.min(*allowance + CAP * earned), now);
        if *allowance >= calls as f64 {
            *allowance -= calls as f64;
            return node.respond(&request).into_response();
        }
        *refused += calls;
        (StatusCode::TOO_MANY_REQUESTS, sends_retry_after.then_some([("retry-after", "1")]), "").into_response()
    });
    let (rpc_url, _server) = synthetic::serve(router).await.unwrap();
    assert!(sync(database_url, schema, &rpc_url, BLOCKS - 1).status().await.unwrap().success());
    let (seconds, refused) = (began.elapsed().as_secs_f64(), state.lock().2);
    let share = 2.0 * BLOCKS as f64 / seconds / CAP;
    format!(
        "{BLOCKS} blocks in {seconds:.1} s: {:.0}% of the cap in useful calls, {refused} calls refused",
        100.0 * share
    )
}

/// Each worker is held to the same request rate, as it would be by its own provider. Returns the seconds taken.
pub(crate) async fn share_sync(database_url: &str, workers: usize) -> f64 {
    const BLOCKS: u64 = 6000;
    let (rpc_url, _server) = synthetic::serve(Arc::new(Recording::generate(BLOCKS, 5)).router()).await.unwrap();
    let (schema, began) = (format!("workers_{workers}"), Instant::now());
    let work = async |_| {
        let mut sync = sync(database_url, &schema, &rpc_url, BLOCKS - 1);
        sync.args(["--worker", "--fast-sync-only", "--rpc-rate-limit", &CAP.to_string()]);
        assert!(sync.status().await.unwrap().success());
    };
    futures::future::join_all((0..workers).map(work)).await;
    began.elapsed().as_secs_f64()
}
