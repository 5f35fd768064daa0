//! The routes that need the admin token.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use seawall::{NamedCache, Profile};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;

use super::input::{Body, Path, Query, bearer_token};
use super::{App, Service};
use crate::audit::{self, Refresh};
use crate::error::{Error, Result};
use crate::lab::{self, Drill, Outcome, Probe};
use crate::model::Shop;
use crate::reads::Shops;

pub async fn require_token(State(app): App, request: Request) -> Result<Request> {
    match bearer_token(request.headers()) {
        Some(token) if app.admin_token.matches(token) => Ok(request),
        _ => Err(Error::Unauthorized),
    }
}

#[derive(Deserialize)]
pub struct Reason {
    reason: String,
}

pub async fn refresh(
    State(app): App,
    Path(id): Path<i64>,
    Body(body): Body<Reason>,
) -> Result<Json<Shop>> {
    audit::admit_refresh(&app.shops.db, id, &body.reason).await?;
    seawall::refresh(app.shops.get(id)).await?.map(Json).ok_or(Error::NotFound("shop"))
}

pub async fn audit(State(app): App) -> Result<Json<Vec<Refresh>>> {
    audit::latest(&app.shops.db).await.map(Json)
}

/// A drill whose cache is changed under it would show a false result.
fn between_drills<'a>(app: &'a Service, cache: &NamedCache) -> Result<Option<SemaphorePermit<'a>>> {
    let guard = lab::owns(cache).then(|| app.drill.try_acquire()).transpose();
    guard.map_err(|_| Error::Conflict("a drill is running; try again when it has ended"))
}

pub async fn clear(State(app): App, Path(name): Path<String>) -> Result<StatusCode> {
    let cache = seawall::cache(&name)?;
    let _no_drill = between_drills(&app, &cache)?;
    let queued = "Redis is not answering, so it is cleared here now, and there later";
    cache.clear().await.map_err(|_| Error::Unavailable(queued))?;
    if cache.name() == Shops::details().name() {
        // A clear leaves the filter unbuilt.
        app.shops.rebuild_filter().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// `?key=7`, with one `key` for each of the function's arguments.
pub async fn explain(
    Path(name): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Json<Value>> {
    if let Some((other, _)) = query.iter().find(|(parameter, _)| parameter != "key") {
        return Err(Error::BadRequest(format!("{other:?} is no parameter; write `?key=…`")));
    }
    let parts: Vec<_> = query.iter().map(|(_, part)| part).collect();
    let explanation = seawall::cache(&name)?.explain_parts(&parts).await;
    Ok(Json(json!({ "text": explanation.to_string(), "explanation": explanation })))
}

/// Not in `/status`, which anyone may read: hot keys are what other people have asked for.
pub async fn profile(Path(name): Path<String>) -> Result<Json<Profile>> {
    Ok(Json(seawall::cache(&name)?.profile()))
}

pub async fn set_enabled(
    State(app): App,
    Path(name): Path<String>,
    Body(enabled): Body<bool>,
) -> Result<StatusCode> {
    let cache = seawall::cache(&name)?;
    let _no_drill = between_drills(&app, &cache)?;
    cache.set_enabled(enabled);
    if enabled && !cache.is_enabled() {
        return Err(Error::Conflict("no cache can be on; restart without SEAWALL_BACKEND=off"));
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Order {
    drill: Drill,
    defended: Option<bool>,
}

pub async fn drill(State(app): App, Body(order): Body<Order>) -> Result<Json<Outcome>> {
    let _alone = app
        .drill
        .try_acquire()
        .map_err(|_| Error::Conflict("another drill is running; try again when it has ended"))?;
    order.drill.check_ready(app.audit_share)?;
    let probe = Probe::new(&app.shops.db, app.drill_calls.clone());
    let outcome = app.lifecycle.unless_stopping(order.drill.run(&probe, order.defended)).await;
    outcome.map_err(|_| Error::Spoiled("the shop is stopping"))?.map(Json)
}
