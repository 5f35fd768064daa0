//! The routes.

mod admin;
mod headers;
mod input;
mod page;
mod session;
mod shops;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{from_fn, map_request_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::admin_token::AdminToken;
use crate::error::{Error, Result};
use crate::lifecycle::Lifecycle;
use crate::reads::Shops;
use crate::sessions::Sessions;

struct Service {
    shops: Shops,
    sessions: Sessions,
    metrics: PrometheusHandle,
    admin_token: AdminToken,
    lifecycle: Arc<Lifecycle>,
    audit_share: f64,
    /// Differs after a restart.
    run: Uuid,
    /// Requests for data. A drill's calls are not among them, nor its queries among the database's.
    requests: AtomicU64,
    drill_calls: Arc<AtomicU64>,
    /// Its one permit is held while a drill runs.
    drill: Semaphore,
}

type App = State<Arc<Service>>;

pub fn router(
    shops: Shops,
    sessions: Sessions,
    metrics: PrometheusHandle,
    admin_token: AdminToken,
    lifecycle: Arc<Lifecycle>,
    audit_share: f64,
) -> Router {
    let service = Arc::new(Service {
        shops,
        sessions,
        metrics,
        admin_token,
        lifecycle,
        audit_share,
        run: Uuid::new_v4(),
        requests: AtomicU64::new(0),
        drill_calls: Arc::default(),
        drill: Semaphore::new(1),
    });
    let no_store = || map_response(headers::no_store);
    let when_warm = || map_request_with_state(service.clone(), wait_for_warm_up);
    let admin = Router::new()
        .route("/audit", get(admin::audit))
        .route("/shops/{id}/refresh", post(admin::refresh))
        .route("/caches/{name}/clear", post(admin::clear))
        .route("/caches/{name}/explain", get(admin::explain))
        .route("/caches/{name}/profile", get(admin::profile))
        .route("/caches/{name}/enabled", put(admin::set_enabled))
        .route("/drills", post(admin::drill))
        .route_layer(when_warm())
        .route("/token", get(StatusCode::NO_CONTENT))
        .route_layer(map_request_with_state(service.clone(), admin::require_token));
    Router::new()
        .route("/shops", get(shops::get_many).post(shops::create))
        .route("/shops/{id}", get(shops::get).put(shops::update).delete(shops::delete))
        .route("/shops/{id}/open", get(shops::is_open).layer(no_store()))
        .route("/shops/{id}/coupons", get(shops::coupons).post(shops::claim_coupon))
        .route("/shops/{id}/delivery-area", get(shops::delivery_area))
        .route("/shops/{id}/overview", get(shops::overview))
        .route("/shops/{id}/rating", get(shops::rating))
        .route("/shop-names/{name}", get(shops::named))
        .route("/coupon-transfers", post(shops::transfer_coupons))
        .route("/shop-types", get(shops::types))
        .route("/regions/{region}/shops", get(shops::in_region))
        .route("/brands/{brand}/branches/{id}", get(shops::branch))
        .route(
            "/session",
            get(session::get).post(session::log_in).delete(session::log_out).layer(no_store()),
        )
        .route_layer(from_fn(headers::describe_cache))
        .route_layer(map_request_with_state(service.clone(), count))
        .route("/metrics", get(watch::metrics))
        .route_layer(when_warm())
        .route("/status", get(watch::status))
        .merge(page::router())
        .nest("/admin", admin)
        .fallback(async || Error::NotFound("route"))
        .layer(DefaultBodyLimit::max(input::LARGEST_BODY))
        .with_state(service)
}

/// Until then the caches may hold rows that the outbox has yet to invalidate.
async fn wait_for_warm_up(State(service): App, request: Request) -> Result<Request> {
    service.lifecycle.warm().await.map(|()| request)
}

async fn count(State(service): App, request: Request) -> Request {
    service.requests.fetch_add(1, Relaxed);
    request
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorized | Self::NoSession => StatusCode::UNAUTHORIZED,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) | Self::SwitchedOff(_) => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooOften(..) => StatusCode::TOO_MANY_REQUESTS,
            Self::Refused(_) | Self::Cache(_) | Self::Unavailable(_) | Self::Spoiled(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Database(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let message = match self {
            Self::Database(error) => {
                tracing::error!(%error, "a query failed");
                "the database failed".to_owned()
            }
            other => other.to_string(),
        };
        (status, Json(serde_json::json!({ "error": message }))).into_response()
    }
}
