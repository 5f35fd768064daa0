//! The handle of one cache.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::Stream;
use serde::Serialize;

use super::named::NamedCache;
use crate::drive::write;
use crate::engine::CallKey;
use crate::engine::CallingFunction;
use crate::engine::Engine;
use crate::engine::{Outcome, Query};
use crate::error::Error;
use crate::hooks::{Cacheable, Hooks};
use crate::inspect::{Asked, Explanation, Profile};
use crate::key::AsKey;
use crate::read::{self, Caller};
use crate::records::bloom;
use crate::registry::Function;
use crate::scope::Action;
use crate::stats::Stats;
use cache_policy::Policy;

/// A cache from keys `K` to values `V`: the `handle` of a `#[cached]` function, or the product of
/// [`Cache::builder`]. Clones share it.
///
/// Keys are passed by reference, owned or borrowed part by part: `&("a", 7)` for `(String, u64)`.
pub struct Cache<K, V> {
    pub(crate) function: Function,
    pub(crate) hooks: Arc<Hooks<K, V>>,
}

impl<K, V: Cacheable> Cache<K, V> {
    /// Its name in the backend, logs and metrics. Every cache from [`Cache::local`] has `#local`.
    pub fn name(&self) -> &str {
        self.function.definition.name()
    }

    /// Its options, with the defaults filled in.
    pub fn policy(&self) -> Policy {
        self.untyped().policy()
    }

    /// Its counts in this process.
    pub fn stats(&self) -> Stats {
        self.untyped().stats()
    }

    /// Its hottest keys, the hit ratio that other amounts of room would give, the load time that it has
    /// saved, and why its entries end. The first call starts the sampling, and so has little to show.
    pub fn profile(&self) -> Profile {
        self.untyped().profile()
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
        self.untyped().apply_to_keys([key], Action::Remove).await
    }

    /// Removes several keys, as [`invalidate`](Self::invalidate) does, in few round trips.
    pub async fn invalidate_many<How>(
        &self,
        keys: impl IntoIterator<Item = impl AsKey<K, How>>,
    ) -> Result<(), Error> {
        self.untyped().apply_to_keys(keys, Action::Remove).await
    }

    /// Fences loads as [`invalidate`](Self::invalidate) does, but keeps the value as a stale one.
    pub async fn expire<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Result<(), Error> {
        self.untyped().apply_to_keys([key], Action::Expire).await
    }

    /// Removes every key of this version and the neighbouring ones, and marks the Bloom filter unbuilt. On Redis it takes a
    /// few round trips, and a scan of all keys there follows in the background.
    pub async fn clear(&self) -> Result<(), Error> {
        self.untyped().clear().await
    }

    /// Stores a value, and fences the loads that began before.
    ///
    /// It does not order writers: if two may write one key at once, both should
    /// [`invalidate`](Self::invalidate). A `put` that fails is retried as an invalidation, and a
    /// value that the options would not store invalidates the key. So does a panic while the value
    /// is weighed or encoded. Under `idle`, where the value may be the only copy, one that is too large
    /// for the backend or would come back unequal is an error too.
    pub async fn put<How>(&self, key: &(impl AsKey<K, How> + ?Sized), value: V) -> Result<(), Error>
    where
        K: Clone,
    {
        let engine = self.function.definition.engine();
        let target = write::target(&engine, key, Action::Remove)?;
        let call_key = || self.call_key(&engine, key);
        write::put(&engine, &self.function.values, target, call_key, value).await
    }

    /// The value that a call would get now without a load or a wait. That includes a stale one
    /// under the background strategies. It stores nothing, and counts as no hit, miss or read.
    pub async fn peek<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Option<V>
    where
        K: Clone,
    {
        let engine = self.function.definition.engine();
        let call_key = self.call_key(&engine, key)?;
        let query = Query { engine: &engine, values: &self.function.values, call_key: &call_key };
        let mut caller = Caller::for_peek(query);
        let outcome = read::peek(&mut caller).await?;
        let entry = outcome.entry()?;
        caller.track(entry, matches!(outcome, Outcome::Fresh(_)));
        entry.cloned()
    }

    /// What each tier holds for the key, and what a call would get and why. It changes nothing, and
    /// counts as no hit, miss or read.
    pub async fn explain<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Explanation
    where
        K: Clone,
    {
        let engine = &self.function.definition.engine();
        let Some(call_key) = self.call_key(engine, key) else {
            let reason = match self.hooks.is_valid(&key.to_key()) {
                true => {
                    "a call runs the body, since the key or a tag is too long or can't be serialized"
                }
                false => "a call gets `None`, since `valid_if` rejects the key",
            };
            return Explanation::of_no_entry(self.name(), reason.into());
        };
        let digest = call_key.digest();
        let tags = Some(call_key.tags().to_vec());
        let values = Some(&*self.function.values);
        let has_secret_tags = self.function.definition.keys.has_secret_tags;
        Asked { engine, key: &call_key.key, digest, has_secret_tags, tags, values }.explain().await
    }

    /// `None` for a key that is never cached.
    fn call_key<How>(&self, engine: &Engine, key: &(impl AsKey<K, How> + ?Sized)) -> Option<CallKey>
    where
        K: Clone,
    {
        let owned = Some(key.to_key()).filter(|key| self.hooks.is_valid(key))?;
        let mut call_key = self.function.call_key(engine, key, None, CallingFunction::default());
        call_key.set_tags(&self.hooks.tags_of(&owned), engine.keys);
        call_key.error().is_none().then_some(call_key)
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
        bloom::rebuild(&self.function.definition.engine(), keys).await
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), hooks: Arc::clone(&self.hooks) }
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Cache").field(self.function.definition.name()).finish()
    }
}
