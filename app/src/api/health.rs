//! `/healthz`, `/readyz` and `/metrics`, which every role serves.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use metrics_exporter_prometheus::PrometheusHandle;
use serde_json::json;
use stablepipe_pipeline::{
    ports::wall_clock,
    runtime::{ChainStatus, Problem, StatusBoard},
};
use tokio::sync::Mutex;

use super::Api;

const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// Anyone may call `/readyz`, and a ping writes to the log, so its result is used for this long.
const PING_LIFE: Duration = Duration::from_millis(500);

struct Health {
    api: Option<Arc<Api>>,
    problems: Box<dyn Fn() -> BTreeMap<String, Problem> + Send + Sync>,
    chains: StatusBoard,
    last_ping: Mutex<Option<(Instant, bool)>>,
}

pub fn routes(
    api: Option<Arc<Api>>,
    problems: impl Fn() -> BTreeMap<String, Problem> + Send + Sync + 'static,
    chains: StatusBoard,
    metrics: PrometheusHandle,
) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(Arc::new(Health { api, problems: Box::new(problems), chains, last_ping: Mutex::default() }))
}

/// Ready means that orders can be created and read. A node that is down only delays events, so it is just listed.
async fn readiness(health: State<Arc<Health>>) -> impl IntoResponse {
    let answers = health.engine_answers().await;
    let problems = (health.problems)();
    let is_ready = answers.unwrap_or_else(|| !problems.values().any(|problem| problem.is_halted));
    let mut problems: BTreeMap<_, _> = problems.into_iter().map(|(job, problem)| (job, problem.message)).collect();
    if answers == Some(false) {
        problems.entry("engine".into()).or_insert_with(|| "a shard does not answer".into());
    }
    let status = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let lag = |ChainStatus { published_block, published_time, blocks_behind, node }: &ChainStatus| {
        let lag_seconds = wall_clock().since(*published_time).as_secs();
        json!({ "published_block": published_block, "blocks_behind": blocks_behind, "lag_seconds": lag_seconds, "node": node })
    };
    let chains: BTreeMap<_, _> =
        health.chains.lock().iter().map(|(name, status)| (name.clone(), lag(status))).collect();
    (status, Json(json!({ "ready": is_ready, "problems": problems, "chains": chains })))
}

impl Health {
    async fn engine_answers(&self) -> Option<bool> {
        let (client, mut last) = (&self.api.as_ref()?.client, self.last_ping.lock().await);
        if last.is_none_or(|(at, _)| at.elapsed() > PING_LIFE) {
            let answers = matches!(tokio::time::timeout(PING_TIMEOUT, client.ping()).await, Ok(Ok(())));
            *last = Some((Instant::now(), answers));
        }
        last.map(|(_, answers)| answers)
    }
}
