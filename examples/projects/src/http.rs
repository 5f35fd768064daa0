//! The routes.

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use seawall::Status;
use serde::Deserialize;

use crate::database::Db;
use crate::reads::{self, Dashboard, Page, Project};
use crate::writes;

pub fn routes(db: Db) -> Router {
    Router::new()
        .route("/tenants/{tenant}/dashboard", get(dashboard))
        .route("/tenants/{tenant}/projects", get(list).post(create))
        .layer(from_fn(tell_of_hits))
        .with_state(db)
}

/// Gives the caller's login, if they may do this.
///
/// The header is a stand-in for real authentication: anyone can send any name in it.
async fn authorize<'a>(
    db: &Db,
    headers: &'a HeaderMap,
    tenant: i64,
    action: &str,
) -> Result<&'a str, Error> {
    let login = headers.get("x-user").and_then(|login| login.to_str().ok());
    let login = login.filter(|login| !login.is_empty()).ok_or(Error::NoUser)?;
    match reads::may(db, tenant, login, action).await? {
        true => Ok(login),
        false => Err(Error::Forbidden(format!("{login} may not {action} in tenant {tenant}"))),
    }
}

async fn dashboard(
    State(db): State<Db>,
    Path(tenant): Path<i64>,
    headers: HeaderMap,
) -> Result<Json<Dashboard>, Error> {
    authorize(&db, &headers, tenant, "read").await?;
    reads::dashboard(&db, tenant).await?.map(Json).ok_or(Error::NoTenant)
}

#[derive(Deserialize)]
struct Paging {
    #[serde(default)]
    after: i64,
}

async fn list(
    State(db): State<Db>,
    Path(tenant): Path<i64>,
    Query(Paging { after }): Query<Paging>,
    headers: HeaderMap,
) -> Result<Json<Page>, Error> {
    authorize(&db, &headers, tenant, "read").await?;
    Ok(Json(reads::page(&db, tenant, after).await?))
}

#[derive(Deserialize)]
struct NewProject {
    name: String,
}

async fn create(
    State(db): State<Db>,
    Path(tenant): Path<i64>,
    headers: HeaderMap,
    Json(NewProject { name }): Json<NewProject>,
) -> Result<(StatusCode, Json<Project>), Error> {
    // A read may go by a permission that was revoked within the last poll. A write doesn't.
    db.sync().await.map_err(sqlx::Error::from)?;
    let login = authorize(&db, &headers, tenant, "write").await?;
    let name = name.trim();
    if !(1..=100).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(Error::BadName);
    }
    Ok((StatusCode::CREATED, Json(writes::create_project(&db, tenant, login, name).await?)))
}

/// Adds `X-Cache: hit` if every cached call of the request was one, and otherwise `miss`.
async fn tell_of_hits(request: Request, next: Next) -> Response {
    let (mut response, calls) = seawall::observe(next.run(request)).await;
    if !calls.is_empty() {
        let is_hit = calls.iter().all(|call| call.status == Status::Hit);
        let value = HeaderValue::from_static(if is_hit { "hit" } else { "miss" });
        response.headers_mut().insert("x-cache", value);
    }
    response
}

enum Error {
    NoUser,
    Forbidden(String),
    NoTenant,
    BadName,
    Database(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, message) = match &self {
            Self::NoUser => (StatusCode::UNAUTHORIZED, "say who you are in the header X-User"),
            Self::Forbidden(message) => (StatusCode::FORBIDDEN, message.as_str()),
            Self::NoTenant => (StatusCode::NOT_FOUND, "there is no such tenant"),
            Self::BadName => (StatusCode::BAD_REQUEST, "a name is one line of 1 to 100 characters"),
            Self::Database(error) => {
                tracing::error!(%error, "a request failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "the database failed")
            }
        };
        (status, format!("{message}\n")).into_response()
    }
}
