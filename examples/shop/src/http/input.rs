//! Extractors that refuse bad input as every other error is told: in JSON, with the cause.

use axum::body::Bytes;
use axum::extract::path::ErrorKind;
use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

pub const LARGEST_BODY: usize = 16 * 1024;
const MOST_IDS: usize = 100;

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| Error::BadRequest(in_plain_words(&rejection)))?.0))
    }
}

/// Every part of a path that can fail to parse is an id.
fn in_plain_words(rejection: &PathRejection) -> String {
    use ErrorKind::{ParseError, ParseErrorAtIndex};
    if let PathRejection::FailedToDeserializePathParams(failure) = rejection
        && let ParseError { value, .. } | ParseErrorAtIndex { value, .. } = failure.kind()
    {
        return format!("{value:?} is not an id; an id is a whole number, such as 1");
    }
    rejection.body_text()
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|rejection| Error::BadRequest(rejection.body_text()))?.0))
    }
}

/// JSON, whatever the `Content-Type`, which `curl -d` gets wrong.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await.map_err(|it| match it.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Error::TooLarge(LARGEST_BODY),
            _ => Error::BadRequest(it.body_text()),
        })?;
        let json =
            axum::Json::from_bytes(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        Ok(Self(json.map_err(|rejection| Error::BadRequest(rejection.body_text()))?.0))
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// Reads `1,2,3`, with any spaces and spare commas.
pub fn ids(list: &str) -> Result<Vec<i64>> {
    let words: Vec<_> = list.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
    if words.len() > MOST_IDS {
        return Err(Error::BadRequest(format!("`ids` takes at most {MOST_IDS} ids")));
    }
    let malformed = |word| Error::BadRequest(format!("`ids` has {word:?}, which is no id"));
    words.into_iter().map(|word| word.parse().map_err(|_| malformed(word))).collect()
}
