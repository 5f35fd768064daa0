//! The handle of one cache.

use std::any::Any;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::Stream;
use serde::Serialize;

use super::builder::Builder;
use super::registry::NamedCache;
use crate::call::{Cacheable, Function};
use crate::engine::Engine;
use crate::engine::turn::{Request, Want};
use crate::entry::Entry;
use crate::error::{Error, Refusal};
use crate::key::{AsKey, encode};
use crate::stats::Stats;
use cache_policy::Policy;

type KeyHook<K, R> = Option<Arc<dyn Fn(&K) -> R + Send + Sync>>;
pub(crate) type Fallback<K, R> = Arc<dyn Fn(&K, Refusal) -> R + Send + Sync>;
type Erased = Option<Arc<dyn Any + Send + Sync>>;

/// The options that the engine leaves to its caller, because they see the key or the error.
pub(crate) struct Hooks<K, V> {
    pub tags: KeyHook<K, Vec<String>>,
    pub valid_if: KeyHook<K, bool>,
    pub none: Option<fn() -> Option<V>>,
    pub fallback: Option<Fallback<K, V>>,
    /// A `Fallback<K, E>`.
    pub fallback_error: Erased,
    /// An `Errors<E>`.
    pub errors: Erased,
}

impl<K, V> Default for Hooks<K, V> {
    fn default() -> Self {
        Self {
            tags: None,
            valid_if: None,
            none: None,
            fallback: None,
            fallback_error: None,
            errors: None,
        }
    }
}

impl<K, V> Hooks<K, V> {
    pub fn tags_of(&self, key: &K) -> Vec<String> {
        self.tags.as_ref().map_or_else(Vec::new, |tags| tags(key))
    }

    pub fn is_valid(&self, key: &K) -> bool {
        self.valid_if.as_ref().is_none_or(|is_valid| is_valid(key))
    }
}

/// A cache from keys `K` to values `V`: the `handle` of a `#[cached]` function, or the product of
/// [`Cache::builder`]. Clones share it.
///
/// Keys are passed by reference, owned or borrowed part by part: `&("a", 7)` for `(String, u64)`.
pub struct Cache<K, V> {
    pub(crate) function: Function,
    pub(crate) hooks: Arc<Hooks<K, V>>,
}

impl<K, V: Cacheable> Cache<K, V> {
    /// Starts a cache that has no annotated function.
    pub fn builder(name: impl Into<String>) -> Builder<K, V> {
        Builder::new(name.into())
    }

    /// Its name in the backend, logs and metrics.
    pub fn name(&self) -> &str {
        &self.function.definition.name
    }

    /// Its options, with the defaults filled in.
    pub fn policy(&self) -> Policy {
        self.untyped().policy()
    }

    /// Its counts in this process.
    pub fn stats(&self) -> Stats {
        self.untyped().stats()
    }

    fn untyped(&self) -> NamedCache {
        NamedCache(Arc::clone(&self.function.definition))
    }

    /// Removes a key. Call it after the write has committed.
    ///
    /// Once it returns `Ok`, no value whose load began before the call is served by the backend or
    /// given to a later call in this process. If the backend fails, or the future is dropped, the
    /// invalidation holds in this process and is retried in the background.
    pub async fn invalidate<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Result<(), Error> {
        self.untyped().act_on([key], false).await
    }

    /// Removes several keys, as [`invalidate`](Self::invalidate) does, in few round trips.
    pub async fn invalidate_many<How>(
        &self,
        keys: impl IntoIterator<Item = impl AsKey<K, How>>,
    ) -> Result<(), Error> {
        self.untyped().act_on(keys, false).await
    }

    /// Fences loads as [`invalidate`](Self::invalidate) does, but keeps the value as a stale one.
    pub async fn expire<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Result<(), Error> {
        self.untyped().act_on([key], true).await
    }

    /// Removes every key of this version, and marks the Bloom filter unbuilt. It scans the
    /// backend, so it takes time in proportion to all keys there.
    pub async fn clear(&self) -> Result<(), Error> {
        self.untyped().clear().await
    }

    /// Stores a value, and fences the loads that began before.
    ///
    /// It does not order writers: if two may write one key at once, both should
    /// [`invalidate`](Self::invalidate). A `put` that fails is retried as an invalidation, and a
    /// value that the options would not store invalidates the key.
    pub async fn put<How>(&self, key: &(impl AsKey<K, How> + ?Sized), value: V) -> Result<(), Error>
    where
        K: Clone,
    {
        let engine = self.function.definition.engine();
        let Some(request) = self.request(&engine, key) else {
            return self.invalidate(key).await;
        };
        let entry = Entry::new(request.key.clone(), engine.describe_put(&request, &value), value);
        engine.put(&request, entry).await
    }

    /// The value that a call would get now without a load or a wait. That includes a stale one
    /// under the background strategies. It stores nothing, and counts as no hit or miss.
    pub async fn peek<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Option<V>
    where
        K: Clone,
    {
        let engine = self.function.definition.engine();
        let mut request = self.request(&engine, key).filter(|_| engine.is_enabled())?;
        if engine.policy.strategy.plan().reloads_in_background {
            request.want = Want::Kept;
        }
        engine.peek(&request).await?.0.cloned()
    }

    /// `None` for a key that is never cached.
    fn request<How>(&self, engine: &Engine, key: &(impl AsKey<K, How> + ?Sized)) -> Option<Request>
    where
        K: Clone,
    {
        let owned = Some(key.to_key()).filter(|key| self.hooks.is_valid(key))?;
        let key = encode(key, engine.max_key_bytes).ok()?;
        engine.request(key, &self.hooks.tags_of(&owned), &self.function.rules, false).ok()
    }

    /// Builds the Bloom filter from every key that exists, and returns how many there were.
    ///
    /// `keys` is called once the rebuild is registered, so that a row written meanwhile is either
    /// in its stream or announced by its invalidation. The old filter answers until the new one is
    /// complete, and stays if the stream fails or the future is dropped.
    pub async fn rebuild_bloom<E, S>(&self, keys: impl FnOnce() -> S) -> Result<u64, Error>
    where
        K: Serialize + Hash,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
        S: Stream<Item = Result<K, E>>,
    {
        self.function.definition.engine().rebuild_filter(keys).await
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), hooks: Arc::clone(&self.hooks) }
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Cache").field(&self.function.definition.name).finish()
    }
}
