//! The page, its data, and the metrics.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use seawall::NamedCache;
use serde_json::{Value, json};

use super::App;

pub async fn page() -> impl IntoResponse {
    let policy = "default-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'";
    ([(CONTENT_SECURITY_POLICY, policy)], Html(include_str!("page.html")))
}

pub async fn script() -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/javascript; charset=utf-8")], include_str!("page.js"))
}

pub async fn status(State(app): App) -> Json<Value> {
    Json(json!({
        "requests": app.requests.load(Relaxed),
        "queries": app.shops.db.queries(),
        "caches": seawall::caches().iter().map(describe).collect::<Vec<_>>(),
    }))
}

fn describe(cache: &NamedCache) -> Value {
    let (policy, stats) = (cache.policy(), cache.stats());
    let defences = [
        (policy.jitter > Duration::ZERO, "jitter"),
        (policy.bloom.is_some(), "Bloom filter"),
        (policy.max_loads.is_some(), "max_loads"),
        (policy.breaker.is_some(), "breaker"),
    ];
    json!({
        "name": cache.name(),
        "enabled": cache.is_enabled(),
        "strategy": policy.strategy.as_str(),
        "ttl_seconds": policy.ttl.as_secs_f64(),
        "defences": defences.iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>(),
        "hit_ratio": stats.hit_ratio(),
        "loads": stats.loads,
        "entries": stats.entries,
    })
}

pub async fn metrics(State(app): App) -> impl IntoResponse {
    seawall::publish_metrics();
    metrics::describe_counter!("shop_requests_total", "Requests for data.");
    metrics::counter!("shop_requests_total").absolute(app.requests.load(Relaxed));
    metrics::describe_counter!("shop_queries_total", "Reads that reached the database.");
    metrics::counter!("shop_queries_total").absolute(app.shops.db.queries());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], app.metrics.render())
}
