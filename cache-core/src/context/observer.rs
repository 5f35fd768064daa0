//! What `seawall::observe` collects.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Time;
use crate::entry::Entry;

/// How one cached call was answered. See [`observe`](crate::observe).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// The cache's name.
    pub cache: String,
    /// Where the answer came from.
    pub status: Status,
    /// How much longer the answer is fresh, unless it is invalidated. It is zero for one that is
    /// stale or is not in the cache, and `Duration::MAX` for one that never expires.
    pub fresh_for: Duration,
    /// How long ago the value was loaded. It is `None` for one that came from Redis, which doesn't
    /// know, and for an answer that is not in the cache.
    pub age: Option<Duration>,
}

/// Where a call's answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// A fresh entry, or the `None` of `valid_if` or the Bloom filter.
    Hit,
    /// An entry past its `ttl`.
    Stale,
    /// The call's own load, whether that gave a value or an error.
    Loaded,
    /// Another caller or process, for which it waited.
    Coalesced,
    /// Its `fallback`.
    Refused,
    /// Its body, with the cache out of use: inside `bypass` or a transaction, while the cache is
    /// switched off, or for a key that is too long or that a write holds.
    Bypassed,
}

/// The state of one `observe`.
pub(crate) struct Observer {
    seen: Mutex<Vec<Observation>>,
    /// The `observe` that it is directly inside.
    outer: Option<Arc<Observer>>,
}

impl Observer {
    pub fn new(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { seen: Mutex::default(), outer })
    }

    pub fn add(&self, observation: &Observation) {
        let observers = std::iter::successors(Some(self), |inner| inner.outer.as_deref());
        observers.for_each(|observer| observer.seen.lock().push(observation.clone()));
    }

    pub fn take_all(&self) -> Vec<Observation> {
        std::mem::take(&mut self.seen.lock())
    }
}

impl Observation {
    /// For an answer that is not in the cache.
    pub(crate) fn new(cache: &str, status: Status) -> Self {
        Self { cache: cache.to_owned(), status, fresh_for: Duration::ZERO, age: None }
    }

    pub(crate) fn of_entry(self, entry: &Entry, now: Time) -> Self {
        let age = entry.meta.loaded_at.get().map(|loaded_at| now - loaded_at);
        Self { fresh_for: entry.fresh_for(now), age, ..self }
    }
}

/// One call's link to its observer. A call may change course, so what it noted last is handed in
/// when it ends.
pub(crate) struct Observed {
    pub observer: Arc<Observer>,
    pub last: Option<Observation>,
}

impl Drop for Observed {
    fn drop(&mut self) {
        if let Some(observation) = &self.last {
            self.observer.add(observation);
        }
    }
}
