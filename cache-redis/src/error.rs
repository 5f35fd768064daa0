//! Sorts Redis's errors into the engine's three kinds, and keeps keys and passwords out of them.

use cache_core::backend::BackendError;
use redis::{ErrorKind, RedisError};

pub(crate) fn unavailable(why: &str) -> BackendError {
    BackendError::Unavailable(why.to_owned())
}

pub(crate) fn unexpected() -> BackendError {
    BackendError::Refused("Redis gave a reply of an unexpected shape".into())
}

/// A server's error, by its code alone, since its text can quote a command's arguments.
pub(crate) fn from_code(code: &str) -> BackendError {
    let misconfigured = |why: &str| BackendError::Misconfigured(why.to_owned());
    match code {
        "NOAUTH" => misconfigured("Redis asks for a password; put it in the URL"),
        "WRONGPASS" => misconfigured("Redis refused the user name or the password"),
        "NOPERM" => misconfigured("the Redis user lacks a permission; `init` names it"),
        "MOVED" => misconfigured("the server is part of a Cluster; use redis+cluster://"),
        "READONLY" => unavailable("Redis is a read-only replica"),
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" => {
            BackendError::Unavailable(format!("Redis answered {code}"))
        }
        _ => BackendError::Refused(format!("Redis answered {code}")),
    }
}

pub(crate) fn from_redis(error: RedisError) -> BackendError {
    let misconfigured = |why: String| BackendError::Misconfigured(why);
    let text = error.to_string();
    match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) => from_code("WRONGPASS"),
        _ if text.contains("switch database") => misconfigured(
            "Redis refused the URL's database number; it may be out of range, or the user may lack \
             a password or the grant +select"
                .into(),
        ),
        (ErrorKind::Io, _) if text.contains("certificate") => misconfigured(text),
        (ErrorKind::Io, _) => BackendError::Unavailable(text),
        (ErrorKind::Parse, _) => unavailable("the server does not speak Redis's protocol"),
        (_, Some(code)) => from_code(code),
        _ => unavailable(error.category()),
    }
}
