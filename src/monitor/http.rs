//! The endpoints at `HTTP_ADDR`. All of them only read.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Serialize;
use tokio::{net::TcpListener, sync::Mutex, task::JoinSet};

use super::{Listen, Monitor, probes};
use crate::observe::Exporter;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9464";
const FRESH_FOR: Duration = Duration::from_millis(500);

pub(super) async fn serve(monitor: &Arc<Monitor>) -> io::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    let Some(listener) = bind(&monitor.options.listen).await? else { return Ok(tasks) };
    tracing::info!("metrics and probes at http://{}", listener.local_addr()?);
    let exporter = Arc::new(Exporter::install());
    let router = router(monitor, Arc::clone(&exporter));
    tasks.spawn(async move {
        tokio::select! {
            _never_ends = axum::serve(listener, router).into_future() => {}
            never = exporter.keep_up() => never,
        }
    });
    Ok(tasks)
}

async fn bind(listen: &Listen) -> io::Result<Option<TcpListener>> {
    match listen {
        Listen::Off => Ok(None),
        Listen::Default => Ok(TcpListener::bind(DEFAULT_ADDRESS)
            .await
            .inspect_err(|error| {
                tracing::info!("no metrics or probes, since {DEFAULT_ADDRESS} is not free ({error}); see HTTP_ADDR");
            })
            .ok()),
        Listen::At(address) => TcpListener::bind(address).await.map(Some).map_err(|error| {
            io::Error::other(format!(
                "HTTP_ADDR: cannot listen on {address}: {error}. Choose another address, or `off`."
            ))
        }),
    }
}

fn router(monitor: &Arc<Monitor>, exporter: Arc<Exporter>) -> Router {
    let [for_metrics, for_ready, for_readyz, for_status] = [(); 4].map(|()| Arc::clone(monitor));
    let [readyz, status] = [(); 2].map(|()| Arc::new(Shared::default()));
    let metrics = async move || {
        let text = exporter.render(for_metrics.chains().iter().map(|chain| &chain.progress));
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
    };
    let readyz = async move || readyz.get(async { Answer::readiness(probes::readyz(&for_readyz).await) }).await;
    let status = async move || {
        let reading = async {
            match probes::status(&for_status).await {
                Ok(overview) => Answer::new(StatusCode::OK, &overview),
                Err(error) => Answer::new(StatusCode::SERVICE_UNAVAILABLE, &Problem { error }),
            }
        };
        status.get(reading).await
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(async move || Answer::readiness(probes::ready(&for_ready))))
        .route("/readyz", get(readyz))
        .route("/status", get(status))
        .fallback(async || (StatusCode::NOT_FOUND, "blockhaul serves /metrics, /health, /ready, /readyz and /status\n"))
}

#[derive(Serialize)]
struct Readiness {
    ready: bool,
    pending: Vec<String>,
}

#[derive(Serialize)]
struct Problem {
    error: String,
}

#[derive(Clone)]
struct Answer(StatusCode, String);

impl Answer {
    fn new(status: StatusCode, body: &impl Serialize) -> Self {
        Self(status, serde_json::to_string(body).expect("answers have only text keys") + "\n")
    }

    fn readiness(pending: Vec<String>) -> Self {
        let status = if pending.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        Self::new(status, &Readiness { ready: pending.is_empty(), pending })
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (self.0, [(CONTENT_TYPE, "application/json")], self.1).into_response()
    }
}

/// However many ask, the database sees one connection at a time, and at most two a second.
#[derive(Default)]
struct Shared(Mutex<Option<(Instant, Answer)>>);

impl Shared {
    async fn get(&self, fresh: impl Future<Output = Answer>) -> Answer {
        let mut last = self.0.lock().await;
        match &*last {
            Some((at, answer)) if at.elapsed() < FRESH_FOR => answer.clone(),
            _ => {
                let answer = fresh.await;
                *last = Some((Instant::now(), answer.clone()));
                answer
            }
        }
    }
}
