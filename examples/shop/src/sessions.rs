//! Sessions, which live only in the cache. Each lasts while it is used, in any process.

use std::time::Duration;

use seawall::{BuildError, Cache, cached};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub const CACHE_NAME: &str = "session";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub name: String,
}

pub struct Sessions {
    by_token: Cache<String, Option<Session>>,
}

impl Sessions {
    /// The policy comes from a setting, so the cache is built, and its methods name it.
    pub fn new(idle: Duration) -> std::result::Result<Self, BuildError> {
        let by_token = Cache::builder(CACHE_NAME)
            .ttl(Duration::from_hours(30 * 24))
            .idle(idle)
            // A token is a secret, so Redis and the log get only its digest.
            .hash_key()
            // Guessed tokens must not fill Redis.
            .null_ttl(Duration::ZERO)
            // There is no other copy to compare with.
            .audit(false)
            .capacity(100_000);
        Ok(Self { by_token: by_token.build()? })
    }

    /// Returns the new session's token.
    pub async fn log_in(&self, session: Session) -> Result<String> {
        let token = uuid::Uuid::new_v4().simple().to_string();
        let unsent = |_| Error::Unavailable("Redis did not take the session, so try again later");
        self.by_token.put(&token, Some(session)).await.map_err(unsent)?;
        // A `put` that stores nothing is no error, since a cache may forget. For a login it is one.
        match self.by_token.peek(&token).await {
            Some(Some(_)) => Ok(token),
            _ => Err(Error::Unavailable(
                "the session was not stored: its cache is switched off, or has no room",
            )),
        }
    }

    /// A hit keeps the session alive, and nothing can be loaded for a miss.
    #[cached(cache = self.by_token)]
    pub async fn find(&self, _token: &str) -> Option<Session> {
        None
    }

    /// An error tells the user that other processes may not know yet.
    pub async fn log_out(&self, token: &str) -> Result<()> {
        Ok(self.by_token.invalidate(token).await?)
    }
}
