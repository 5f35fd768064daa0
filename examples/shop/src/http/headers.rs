//! `X-Cache` and `Cache-Control`, from the cached calls that a request has made.

use std::time::Duration;

use axum::extract::Request;
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use seawall::Status;

/// No invalidation reaches a browser's cache, so this is how long it may show an old value.
const LONGEST_MAX_AGE: Duration = Duration::from_secs(5);

/// From the best answer to the worst. A request with several calls gets its worst.
const NAMES: [(Status, &str); 6] = [
    (Status::Hit, "HIT"),
    (Status::Coalesced, "COALESCED"),
    (Status::Loaded, "MISS"),
    (Status::Bypassed, "BYPASS"),
    (Status::Stale, "STALE"),
    (Status::Refused, "REFUSED"),
];

pub async fn describe_cache(request: Request, next: Next) -> Response {
    if !request.method().is_safe() {
        return next.run(request).await;
    }
    let (mut response, calls) = seawall::observe(next.run(request)).await;
    let worst = NAMES.iter().rfind(|(status, _)| calls.iter().any(|call| call.status == *status));
    let fresh_for = calls.iter().map(|call| call.fresh_for).min().unwrap_or_default();
    let control = match fresh_for.min(LONGEST_MAX_AGE).as_secs() {
        seconds @ 1.. if response.status() == StatusCode::OK => format!("max-age={seconds}"),
        _ => "no-store".to_owned(),
    };
    let headers = response.headers_mut();
    if let Some((_, name)) = worst {
        headers.insert("x-cache", HeaderValue::from_static(name));
    }
    if let Ok(control) = HeaderValue::try_from(control) {
        headers.entry(CACHE_CONTROL).or_insert(control);
    }
    response
}

/// For a route whose answer no browser or proxy may keep.
pub async fn no_store(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
