//! What can go wrong.

use std::path::PathBuf;
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Error>;

/// The failure of a request. It is `Clone`, so that the callers who waited for a failed load share
/// its error and don't repeat its query.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadRequest(String),
    #[error("send the admin token as `Authorization: Bearer <token>`")]
    Unauthorized,
    #[error("log in with `POST /session`, and send its token as `Authorization: Bearer <token>`")]
    NoSession,
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Conflict(&'static str),
    #[error("this drill's cache, {0}, is switched off; switch it on to see the defence")]
    SwitchedOff(String),
    #[error("{0}, so this drill has no result")]
    Spoiled(&'static str),
    #[error("{0}")]
    Unavailable(&'static str),
    #[error("the body is over the limit of {0} bytes")]
    TooLarge(usize),
    #[error("a shop can be refreshed {0} times in {1} minutes")]
    TooOften(u32, u32),
    #[error("the service is shedding load: {0}")]
    Refused(#[from] seawall::Refusal),
    #[error(transparent)]
    Cache(Arc<seawall::Error>),
    #[error(transparent)]
    Database(Arc<sqlx::Error>),
}

impl From<seawall::Error> for Error {
    fn from(error: seawall::Error) -> Self {
        match error {
            seawall::Error::UnknownCache(_) => Self::NotFound("cache"),
            other => Self::Cache(other.into()),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().is_some_and(|it| it.is_foreign_key_violation()) {
            true => Self::BadRequest("`type_id` is none of those in /shop-types".into()),
            false => Self::Database(error.into()),
        }
    }
}

/// Why the program stopped.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("can't open the database {0}: {1}")]
    Database(PathBuf, sqlx::Error),
    #[error("the database {0} has format {1}, which this release doesn't know")]
    Format(PathBuf, i64),
    #[error("can't listen on port {0}: {1}; choose another with --port")]
    Port(u16, std::io::Error),
    #[cfg(feature = "redis")]
    #[error("the lab needs a running server in REDIS_URL, as in redis://127.0.0.1:6379")]
    LabUrl,
    #[error(transparent)]
    Init(#[from] seawall::InitError),
    #[error("--session-idle must be over zero and under 30 days: {0}")]
    SessionIdle(#[from] seawall::BuildError),
    #[error(transparent)]
    Metrics(#[from] metrics_exporter_prometheus::BuildError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Service(#[from] Error),
}
