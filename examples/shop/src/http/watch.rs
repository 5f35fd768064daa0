//! The page's data, and the metrics.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use seawall::{BreakerState, NamedCache};
use serde_json::{Value, json};

use super::App;
use crate::lab::{self, Drill};
use crate::lifecycle::Lifecycle;
use crate::reads::Shops;
use crate::sessions;

pub async fn status(State(app): App) -> Json<Value> {
    // Only calls open the breaker, so an idle shop would never learn that Redis is gone.
    tokio::spawn(Shops::openings().peek(&0));
    let (warm_up_queries, caches) = (app.lifecycle.warm_up_queries(), seawall::caches());
    let queries = app.shops.db.queries();
    // The lab's caches are many, so each shows only once a drill has used it, or while it is off.
    let is_used = |it: &NamedCache| app.lifecycle.calls_since(it.name(), &it.stats()) != [0, 0];
    let is_any_on = caches.iter().any(NamedCache::is_enabled);
    let needs_switch = |it: &NamedCache| is_any_on && !it.is_enabled();
    let shown = caches.iter().filter(|it| !lab::owns(it) || is_used(it) || needs_switch(it));
    let can_run = |drill: &Drill| {
        app.drill.available_permits() > 0 && drill.check_ready(app.audit_share).is_ok()
    };
    let budget = seawall::budget();
    Json(json!({
        "run": app.run.to_string(),
        "is_warm": warm_up_queries.is_some(),
        "is_redis_down": caches.iter().any(|it| it.stats().backend_breaker != BreakerState::Closed),
        "requests": app.requests.load(Relaxed),
        "drill_calls": app.drill_calls.load(Relaxed),
        "ready_drills": Drill::ALL.into_iter().filter(can_run).collect::<Vec<_>>(),
        "is_token_printed": app.admin_token.printed().is_some(),
        "queries": queries,
        "warm_up_queries": warm_up_queries.unwrap_or(queries),
        "audit_share": app.audit_share,
        "budget": { "bytes": budget.bytes, "max_bytes": budget.max_bytes },
        "caches": shown.map(|cache| describe(cache, &app.lifecycle)).collect::<Vec<_>>(),
    }))
}

fn describe(cache: &NamedCache, lifecycle: &Lifecycle) -> Value {
    let (policy, stats) = (cache.policy(), cache.stats());
    let [hits, misses] = lifecycle.calls_since(cache.name(), &stats);
    let defences = [
        (policy.jitter > Duration::ZERO, "jitter"),
        (policy.bloom.is_some(), "Bloom filter"),
        (policy.max_loads.is_some(), "max_loads"),
        (policy.breaker.is_some(), "breaker"),
        (policy.soft_timeout.is_some(), "soft_timeout"),
    ];
    json!({
        "name": cache.name(),
        "enabled": cache.is_enabled(),
        "is_for_drills": lab::owns(cache),
        "holds_sessions": cache.name() == sessions::CACHE_NAME,
        "is_breaker_open": stats.breaker != BreakerState::Closed,
        "strategy": policy.strategy.as_str(),
        "ttl_seconds": policy.ttl.as_secs_f64(),
        "defences": defences.iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>(),
        "hits": hits,
        "misses": misses,
        "hit_ratio": hits as f64 / (hits + misses).max(1) as f64,
        "loads": stats.loads,
        "entries": stats.entries,
        "bytes": stats.bytes,
        "audited": stats.audited,
        "audit_mismatches": stats.audit_mismatches,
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
