//! The backend's plain operations, as the rest of the engine calls them.

use std::time::Duration;

use super::link::{BULK_TIMEOUT, Link};
use crate::backend::{BackendError, FilterStore, Found, Presence, Result, TagState};
use crate::key::Key;
use crate::scope::{Scope, Target};

fn one_for_each<T>(keys: &[String], answers: Vec<T>) -> Result<Vec<T>> {
    let miscounted = || BackendError::Refused("it gave the wrong number of tags".into());
    (answers.len() == keys.len()).then_some(answers).ok_or_else(miscounted)
}

impl Link {
    pub fn read<'a>(&'a self, key: &'a str) -> impl Future<Output = Result<Option<Found>>> {
        self.call(self.backend.read(key))
    }

    pub async fn lease_left(&self, key: &str) -> Result<Duration> {
        self.call(self.backend.lease_left(key)).await
    }

    /// The state of each token, or `None` where there is none.
    pub async fn read_tokens(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        one_for_each(keys, self.call(self.backend.read_tags(keys)).await?)
    }

    /// The same, but it makes any that is missing, and keeps each for `life` at least.
    pub async fn take_tokens(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        one_for_each(keys, self.call(self.backend.tags(keys, life)).await?)
    }

    /// Acts on the target's own cell alone, and on nothing that depends on it.
    pub async fn fence_cell(&self, target: &Target) -> Result<()> {
        self.call(self.backend.invalidate(&self.notice(target))).await
    }

    /// What the cache's Bloom filter says of the key. `None` if the cache or the backend has no such thing.
    pub async fn filter_presence(&self, scope: &Scope, key: &Key) -> Result<Option<Presence>> {
        let Some((filters, (filter, hash))) = self.backend.filters().zip(scope.filter_entry(key))
        else {
            return Ok(None);
        };
        self.call(filters.look_up(filter, hash)).await.map(Some)
    }

    /// For a rebuild, whose calls go through [`Link::call_in_bulk`].
    pub fn filters(&self) -> Result<&dyn FilterStore> {
        let refusal = || BackendError::Refused("it does not keep Bloom filters".into());
        self.backend.filters().ok_or_else(refusal)
    }

    /// A dead backend fails it at once, and not at its long deadline.
    pub async fn call_in_bulk<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.call(self.backend.check()).await?;
        self.call_within(BULK_TIMEOUT, operation).await
    }
}
