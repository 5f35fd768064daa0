//! The cache's Bloom filter: in the backend if there is one, else in memory.

use std::hash::Hash;
use std::pin::pin;

use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::Engine;
use crate::backend::{self, BackendError, Filter, FilterHash, FilterShape, FilterStore};
use crate::client::{BULK_TIMEOUT, Client};
use crate::error::{BoxError, Error};
use crate::key::{Key, with_key};
use crate::scope::Action;

impl Engine {
    pub(super) fn local_filter_rejects(&self, key: &Key) -> bool {
        self.client.is_none()
            && self
                .scope
                .filter_entry(key)
                .is_some_and(|(filter_key, hash)| !self.local_filter.passes(filter_key, hash))
    }

    pub(super) async fn shared_filter_passes(
        &self,
        client: &Client,
        key: &Key,
    ) -> backend::Result<bool> {
        match (client.link.backend.filters(), self.scope.filter_entry(key)) {
            (Some(filters), Some((filter_key, hash))) => {
                client.link.call(filters.may_contain(filter_key, hash)).await
            }
            _ => Ok(true),
        }
    }

    pub(super) fn announce_locally(&self, action: &Action) {
        let Some(filter_key) = &self.scope.filter_key else {
            return;
        };
        match action.key().and_then(|key| self.scope.filter_entry(key)) {
            Some((_, hash)) => self.local_filter.insert(filter_key, hash),
            None => self.local_filter.forget(filter_key),
        }
    }

    /// Returns the number of keys that the stream gave.
    pub async fn rebuild_filter<K, E, S>(&self, keys: impl FnOnce() -> S) -> Result<u64, Error>
    where
        K: Serialize + Hash,
        E: Into<BoxError>,
        S: Stream<Item = Result<K, E>>,
    {
        let shape = self.policy.bloom.and_then(FilterShape::fitting);
        let (Some(filter_key), Some(shape)) = (&self.scope.filter_key, shape) else {
            return Err(Error::NoBloomFilter(self.name.to_string()));
        };
        let store: &dyn FilterStore =
            match &self.client {
                None => &self.local_filter,
                Some(client) => client.link.backend.filters().ok_or_else(|| {
                    BackendError::Refused("it does not keep Bloom filters".into())
                })?,
            };
        // Registered first: a row that the stream misses is then announced into the new filter.
        let token = self.in_bulk(store.begin_rebuild(filter_key, shape)).await?;
        let (mut built, mut count) = (Filter::new(shape), 0);
        let mut keys = pin!(keys());
        loop {
            let hash = match keys.next().await {
                Some(Ok(key)) => {
                    with_key(&key, self.max_key_bytes, |key| key.with_text(FilterHash::of))
                }
                Some(Err(error)) => return Err(Error::BloomSource(error.into())),
                None => break,
            };
            // A key that can't be encoded bypasses the cache, and so the filter too.
            if let Ok(hash) = hash {
                built.add(hash);
            }
            count += 1;
            tokio::task::coop::consume_budget().await;
        }
        if self.policy.bloom.is_some_and(|bloom| count > bloom.capacity) {
            tracing::warn!(cache = &*self.name, count, "the Bloom filter is over its capacity");
        }
        match self.in_bulk(store.finish_rebuild(filter_key, token, &built)).await? {
            true => Ok(count),
            false => Err(Error::BloomInterrupted),
        }
    }

    async fn in_bulk<T>(
        &self,
        operation: impl Future<Output = backend::Result<T>>,
    ) -> backend::Result<T> {
        let Some(client) = &self.client else {
            return operation.await;
        };
        client.link.call(client.link.backend.check()).await?;
        client.link.call_within(BULK_TIMEOUT, operation).await
    }
}
