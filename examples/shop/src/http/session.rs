//! Logging in and out. The shop has no accounts, so any name will do.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::App;
use super::input::{Body, bearer_token};
use crate::error::{Error, Result};
use crate::model::checked_name;
use crate::sessions::Session;

pub async fn log_in(
    State(app): App,
    Body(given): Body<Session>,
) -> Result<(StatusCode, Json<Value>)> {
    let token = app.sessions.log_in(Session { name: checked_name(&given.name)? }).await?;
    Ok((StatusCode::CREATED, Json(json!({ "token": token }))))
}

pub async fn get(State(app): App, headers: HeaderMap) -> Result<Json<Session>> {
    app.sessions.find(token(&headers)?).await.map(Json).ok_or(Error::NoSession)
}

pub async fn log_out(State(app): App, headers: HeaderMap) -> Result<StatusCode> {
    app.sessions.log_out(token(&headers)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn token(headers: &HeaderMap) -> Result<&str> {
    bearer_token(headers).and_then(|token| str::from_utf8(token).ok()).ok_or(Error::NoSession)
}
