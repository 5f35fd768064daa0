//! Caches by name, for code that knows none of their types.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use serde::ser::{Serialize, SerializeTuple, Serializer};

use crate::drive::write::{self, KeyAction};
use crate::engine::Engine;
use crate::error::Error;
use crate::inspect::{self, Asked, Explanation, Profile};
use crate::key::{Given, Key, KeyError};
use crate::registry::{Definition, definitions};
use crate::scope::{Action, Target};
use crate::stats::Stats;
use cache_policy::Policy;

/// Every cache, by name. One with a `name` is listed from start-up, and others from first use.
pub fn caches() -> Vec<NamedCache> {
    definitions().into_iter().map(NamedCache).collect()
}

/// The cache with this name, or [`Error::UnknownCache`].
pub fn cache(name: &str) -> Result<NamedCache, Error> {
    let found = caches().into_iter().find(|cache| cache.name() == name.trim());
    found.ok_or_else(|| Error::UnknownCache(name.to_owned()))
}

/// A cache without its types, from [`cache`] or [`caches`].
#[derive(Clone)]
pub struct NamedCache(pub(crate) Arc<Definition>);

impl NamedCache {
    /// Its name in the backend, logs and metrics.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Its options, with the defaults filled in and the `ttl` that is in force.
    pub fn policy(&self) -> Policy {
        let mut policy = self.0.blueprint.policy.clone();
        policy.ttl = self.0.engine_if_started().map_or(policy.ttl, |engine| engine.lifetimes.ttl());
        policy
    }

    /// Its counts in this process.
    pub fn stats(&self) -> Stats {
        self.0.engine_if_started().map_or_else(Stats::default, |engine| engine.stats())
    }

    /// As [`Cache::profile`](crate::Cache::profile).
    pub fn profile(&self) -> Profile {
        inspect::profile(&self.0.engine())
    }

    /// As [`Cache::invalidate`](crate::Cache::invalidate), for a key of any type. A number and its
    /// digits are the same key, so `"7"` does for `7`, and a variant's name does for the variant.
    ///
    /// A key that can't be one of this cache's gives [`Error::KeyMismatch`].
    pub async fn invalidate(&self, key: &(impl Serialize + Hash + ?Sized)) -> Result<(), Error> {
        self.invalidate_spellings(key, Given::of(key)).await
    }

    async fn invalidate_spellings(
        &self,
        key: &(impl Serialize + Hash + ?Sized),
        given: Given,
    ) -> Result<(), Error> {
        let engine = self.0.engine();
        let (spellings, mismatch) = self.spellings(&engine, key, given)?;
        let targets = spellings
            .into_iter()
            .map(|key| Target::new(&engine.scope, Action::Remove(engine.public_key(&key))));
        write::invalidate(&engine.process, targets.collect()).await?;
        mismatch.map_or(Ok(()), Err)
    }

    /// The keys that `key` may stand for, and why it may stand for none.
    fn spellings(
        &self,
        engine: &Engine,
        key: &(impl Serialize + Hash + ?Sized),
        given: Given,
    ) -> Result<(Vec<Key>, Option<Error>), Error> {
        let (spellings, doubt) = match engine.keys.encode_unhashed(key) {
            Ok(key) => self.0.key_shape.spellings(&key, given),
            Err(KeyError::TooLong) => return Ok((vec![Key::UNUSABLE], None)),
            Err(_) => return Err(Error::UnserializableKey),
        };
        let mismatch = |problem| Error::KeyMismatch { cache: self.name().into(), problem };
        Ok((spellings.into_iter().map(|it| engine.keys.finish(it)).collect(), doubt.map(mismatch)))
    }

    /// Invalidates the key of a function with several arguments, given one text for each. Parts
    /// that are too few, too many or already joined give [`Error::KeyMismatch`].
    pub async fn invalidate_parts(&self, parts: &[impl AsRef<str>]) -> Result<(), Error> {
        self.invalidate_spellings(&Parts::new(parts), Given::StandardTypes).await
    }

    /// As [`Cache::explain`](crate::Cache::explain), for a key as [`invalidate`](Self::invalidate)
    /// takes it. One that can't be this cache's is explained as that.
    ///
    /// Only the handle knows a key's tags and the value's type. So this doesn't try to decode the
    /// backend's entry, checks its tags only if there is a local copy, and says so.
    pub async fn explain(&self, key: &(impl Serialize + Hash + ?Sized)) -> Explanation {
        self.explain_spellings(key, Given::of(key)).await
    }

    /// As [`explain`](Self::explain), given one text for each of the function's arguments.
    pub async fn explain_parts(&self, parts: &[impl AsRef<str>]) -> Explanation {
        self.explain_spellings(&Parts::new(parts), Given::StandardTypes).await
    }

    async fn explain_spellings(
        &self,
        key: &(impl Serialize + Hash + ?Sized),
        given: Given,
    ) -> Explanation {
        let engine = &self.0.engine();
        let no_entry = |reason| Explanation::of_no_entry(self.name(), reason);
        let spellings = match self.spellings(engine, key, given) {
            Ok((spellings, None)) => spellings,
            Ok((_, Some(error))) | Err(error) => return no_entry(error.to_string()),
        };
        let mut first = None;
        for key in spellings.iter().filter(|key| **key != Key::UNUSABLE) {
            let Ok(key) = &engine.task_locals.partition(key.clone()) else { continue };
            let has_secret_tags = self.0.keys.has_secret_tags;
            let asked =
                Asked { engine, key, digest: None, has_secret_tags, tags: None, values: None };
            let explanation = asked.explain().await;
            if explanation.has_found_anything() {
                return explanation;
            }
            first.get_or_insert(explanation);
        }
        first.unwrap_or_else(|| no_entry("a call runs the body, since the key is too long".into()))
    }

    /// As [`Cache::clear`](crate::Cache::clear).
    pub async fn clear(&self) -> Result<(), Error> {
        let engine = self.0.engine();
        write::invalidate(&engine.process, vec![Target::new(&engine.scope, Action::Clear)]).await
    }

    /// Whether calls use the cache.
    pub fn is_enabled(&self) -> bool {
        self.0.engine_if_started().is_none_or(|engine| engine.is_enabled())
    }

    /// Switches the cache on or off in this process. While it is off every call runs the function,
    /// with no limit or breaker, and invalidations still reach other processes.
    pub fn set_enabled(&self, enabled: bool) {
        self.0.engine().set_enabled(enabled);
    }

    /// Changes the lifetime of the values that this process stores from now on. Jitter keeps its
    /// proportion.
    pub fn set_ttl(&self, ttl: Duration) -> Result<(), Error> {
        if ttl.is_zero() {
            return Err(Error::ZeroTtl);
        }
        self.0.engine().lifetimes.set_ttl(ttl);
        Ok(())
    }

    /// Encodes the keys at once, so that the future holds none of them.
    pub(super) fn apply_to_keys<I: IntoIterator<Item: Serialize + Hash>>(
        self,
        keys: I,
        action: KeyAction,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        let engine = self.0.engine();
        let targets = keys.into_iter().map(|key| write::target(&engine, &key, action));
        let targets: Result<Vec<_>, _> = targets.collect();
        async move { write::invalidate(&engine.process, targets?).await }
    }
}

impl fmt::Debug for NamedCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("NamedCache").field(&self.name()).finish()
    }
}

/// Encodes as a function's arguments do: one alone, and any other number as a tuple.
#[derive(Hash)]
struct Parts<'a>(Vec<&'a str>);

impl<'a> Parts<'a> {
    fn new(parts: &'a [impl AsRef<str>]) -> Self {
        Self(parts.iter().map(AsRef::as_ref).collect())
    }
}

impl Serialize for Parts<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let [only] = self.0[..] {
            return serializer.serialize_str(only);
        }
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|part| tuple.serialize_element(part))?;
        tuple.end()
    }
}
