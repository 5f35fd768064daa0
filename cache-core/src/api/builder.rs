//! A cache without a macro.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use cache_policy::{Bloom, Breaker, Options, Strategy, is_valid_name};

use super::cache::Cache;
use crate::codec::{Codec, Comparable, Storable, none_of};
use crate::error::{BuildError, Refusal};
use crate::hooks::{Cacheable, ErrorHooks, Fallback, Hooks, ValueHooks};
use crate::registry::{Definition, Function, KeyDescription, define_built, define_unnamed};

/// Makes a [`Cache`]. Each method is the option of `#[cached]` with the same name and default.
///
/// End with [`build`](Self::build) for JSON, or with another `build_…` method for another codec or
/// for `local_only`. The builder from [`Cache::local`] has only `build`.
#[must_use]
pub struct Builder<K, V, Name = String> {
    name: Name,
    options: Options,
    values: ValueHooks<V>,
    hooks: Hooks<K, V>,
}

/// Marks the [`Builder`] that [`Cache::local`] starts.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unnamed;

macro_rules! setters {
    ($($(#[$doc:meta])* $option:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $option(mut self, $option: $type) -> Self {
            self.options.$option = $option.into();
            self
        }
    )*};
}

macro_rules! value_hooks {
    ($($(#[$doc:meta])* $option:ident -> $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $option(mut self, hook: impl Fn(&V) -> $type + Send + Sync + 'static) -> Self {
            self.values = self.values.$option(hook);
            self
        }
    )*};
}

impl<K, V: Cacheable> Cache<K, V> {
    /// Starts a cache that has no annotated function.
    pub fn builder(name: impl Into<String>) -> Builder<K, V> {
        let (options, values, hooks) = Default::default();
        Builder { name: name.into(), options, values, hooks }
    }

    /// Starts a cache with no name, for an instance to own. There may be any number of them.
    ///
    /// Its values need no serde. Neither they nor its invalidations leave the process, though
    /// `invalidate_tag` reaches it from anywhere. It is freed with its last handle, and
    /// [`caches`](crate::caches) doesn't list it.
    ///
    /// ```
    /// # use {cache_core::Cache, std::time::Duration};
    /// let patterns: Cache<String, std::sync::Arc<[u8]>> =
    ///     Cache::local().ttl(Duration::from_secs(60)).capacity(100).build()?;
    /// # Ok::<(), cache_core::BuildError>(())
    /// ```
    pub fn local() -> Builder<K, V, Unnamed> {
        let (options, values, hooks) = Default::default();
        Builder { name: Unnamed, options, values, hooks }
    }
}

impl<K, V: Cacheable, Name> Builder<K, V, Name> {
    setters! {
        /// What happens on a miss and past `ttl`.
        strategy: Strategy,
        /// How long a value is fresh. It is required, and `Duration::MAX` is forever.
        ttl: Duration,
        /// Ends an entry that nobody in any process has read for this long.
        idle: Duration,
        /// The most that is taken off `ttl` at random, up to half of it.
        jitter: Duration,
        /// How long an absence is remembered.
        null_ttl: Duration,
        /// How long past `ttl` a value is kept. `Duration::MAX` is forever.
        max_stale: Duration,
        /// How long after its last read `refresh_ahead` still reloads a key.
        keep_warm: Duration,
        /// With two tiers, the longest that a copy is used without asking the backend.
        local_ttl: Duration,
        /// The number of values in the local tier, or with a weigher their total weight.
        capacity: u64,
        /// The most memory that the local tier uses, in place of `capacity`. A value's size is its
        /// weigher's, or else what serde sees of it, so `build_local` and `build_with` need a weigher
        /// or [`sizable`](Self::sizable).
        max_bytes: u64,
        /// A number in the key. Raise it when the value's shape changes.
        version: u32,
        /// The most loads at once in this process.
        max_loads: usize,
        /// The age at which a load stops holding others back.
        load_timeout: Duration,
        /// How long a caller waits for a load before it takes a stale value or the fallback. The
        /// load goes on without it. That needs [`Cache::get_or_load`], whose loader owns what it uses.
        soft_timeout: Duration,
        /// The longest wait for another's load or for a permit. It needs a fallback.
        max_wait: Duration,
        /// Refuses loads while they keep failing. It needs a fallback.
        breaker: Breaker,
        /// With `false`, the audit never runs its loaders. That is for one that costs money or has effects.
        audit: bool,
    }

    value_hooks! {
        /// Counts a value, such as an empty list, as an absence.
        null_if -> bool,
        /// Stores only these values.
        cache_if -> bool,
        /// Lets a value decide its lifetime: at most `ttl`, with no jitter, and never stale.
        ttl_from -> Duration,
    }

    /// Makes `capacity` a total weight. Under `max_bytes`, it gives a value's size in bytes.
    pub fn weigher(mut self, weigh: impl Fn(&V) -> u32 + Send + Sync + 'static) -> Self {
        self.values = self.values.weigher(weigh);
        self
    }

    /// Lets the audit compare values by `PartialEq`. Without it, one of `build_local`, `build_with` or
    /// [`Cache::local`] is audited only if it holds numbers, text or bytes, or has a `#[cached]` function.
    pub fn comparable(self) -> Self
    where
        V: PartialEq,
    {
        self.values.abilities.learn(Some(V::eq), None);
        self
    }

    /// Lets the budget of the process and `max_bytes` size values by what serde sees. Without it, such a
    /// cache counts what its weigher gives for any other value, or else only its `size_of`.
    pub fn sizable(mut self) -> Self
    where
        V: serde::Serialize,
    {
        self.values = self.values.sized_by_serde();
        self
    }

    /// Puts a SHA-256 digest in place of each key, which may then be up to 1 MiB long.
    pub fn hash_key(mut self) -> Self {
        self.options.hash_key = true;
        self
    }

    /// Compresses values over 1 KiB in the backend.
    #[cfg(feature = "zstd")]
    pub fn compress(mut self) -> Self {
        self.options.compress = true;
        self
    }

    /// Labels each key for [`invalidate_tag`](crate::invalidate_tag).
    pub fn tags<I>(mut self, tags: impl Fn(&K) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: Display>,
    {
        let texts = move |key: &K| tags(key).into_iter().map(|tag| tag.to_string()).collect();
        self.hooks.tags = Some(Arc::new(texts));
        self
    }

    /// The value that a refused call returns when there is no stale one. It is never stored.
    pub fn fallback(mut self, value: impl Fn(&K, Refusal) -> V + Send + Sync + 'static) -> Self {
        self.hooks.fallback =
            Some(Fallback(Box::new(move |key, refusal| Some(Ok(value(key, refusal))))));
        self
    }

    /// The error that a refused call returns when there is no stale value and no
    /// [`fallback`](Self::fallback). `E` should be the loaders' error type: see
    /// [`Cache::get_or_load`].
    pub fn fallback_error<E: 'static>(
        mut self,
        error: impl Fn(&K, Refusal) -> E + Send + Sync + 'static,
    ) -> Self
    where
        K: 'static,
    {
        self.hooks.fallback_error =
            Some(Fallback(Box::new(move |key, refusal| Some(Err(Box::new(error(key, refusal)))))));
        self
    }

    /// Which errors are failures. The others are answers: they remove the entry, get no stale
    /// value and don't count for the breaker. `E` must be the loaders' error type.
    pub fn failure_if<E: 'static>(mut self, is_failure: fn(&E) -> bool) -> Self {
        self.hooks.errors.add(ErrorHooks::default().failure_if(is_failure));
        self
    }

    /// Gives waiters a clone of their loader's error, as the macro does for any error that is
    /// `Clone`. `E` must be the loaders' error type.
    pub fn clone_errors<E: Clone + Send + 'static>(mut self) -> Self {
        self.hooks.errors.add(ErrorHooks::<E>::default().cloned());
        self.hooks.errors.are_explicit = true;
        self
    }

    fn finish_with(
        self,
        define: impl FnOnce(Name, KeyDescription, Options) -> Result<Arc<Definition>, BuildError>,
    ) -> Result<Cache<K, V>, BuildError> {
        let Self { name, mut options, mut values, mut hooks } = self;
        values.abilities.learn_if_common();
        values.weighs_bytes = options.max_bytes.is_some();
        options.has_weigher = values.weigher.is_some();
        options.has_ttl_from = values.ttl_from.is_some();
        options.has_fallback = hooks.fallback.is_some() || hooks.fallback_error.is_some();
        options.is_never_absent = !values.can_be_absent();
        options.lacks_serde = !values.is_sized_by_serde();
        options.validate().map_err(|problem| BuildError::Option(problem.message))?;
        hooks.none = values.none;
        super::export::keep_publishing();
        let function = Function {
            definition: define(name, KeyDescription::of_type::<K>(), options)?,
            values: Arc::new(values),
            digester: Default::default(),
        };
        Ok(Cache { function, hooks: Arc::new(hooks) })
    }
}

impl<K, V: Cacheable> Builder<K, V, Unnamed> {
    /// Builds the cache.
    pub fn build(mut self) -> Result<Cache<K, V>, BuildError> {
        let Options { local_ttl, version, compress, .. } = self.options;
        if local_ttl.is_some() || version.is_some() || compress {
            return Err(BuildError::Option(
                "`local_ttl`, `version` and `compress` are about Redis, which `Cache::local` never \
                 uses; remove them, or start with `Cache::builder(name)`",
            ));
        }
        self.options.local_only = true;
        self.values = self.values.detect_option();
        self.finish_with(|Unnamed, keys, options| Ok(define_unnamed(keys, options)))
    }
}

impl<K, V: Cacheable> Builder<K, V> {
    /// Builds a cache that stores JSON.
    pub fn build(mut self) -> Result<Cache<K, V>, BuildError>
    where
        V: Storable + Comparable,
    {
        self.values = self.values.json();
        self.finish_with_serde()
    }

    /// Builds a cache that stores bincode. That has no field names, so it needs a `version`.
    #[cfg(feature = "bincode")]
    pub fn build_bincode(mut self) -> Result<Cache<K, V>, BuildError>
    where
        V: Storable + Comparable,
    {
        self.options.codec = Some(cache_policy::CodecKind::Bincode);
        self.values = self.values.bincode();
        self.finish_with_serde()
    }

    /// Builds a cache that stores values with your codec.
    pub fn build_with<C: Codec<V>>(mut self) -> Result<Cache<K, V>, BuildError>
    where
        V: Comparable,
    {
        self.values = self.values.detect_option().custom::<C>();
        self.finish()
    }

    /// Builds a cache whose values never leave the process, and so need no serde. It still sends and hears
    /// invalidations, in which its keys are digests.
    pub fn build_local(mut self) -> Result<Cache<K, V>, BuildError> {
        self.options.local_only = true;
        self.values = self.values.detect_option();
        self.finish()
    }

    fn finish_with_serde(mut self) -> Result<Cache<K, V>, BuildError>
    where
        V: Storable,
    {
        self.values = self.values.with_none(none_of);
        self.finish()
    }

    fn finish(self) -> Result<Cache<K, V>, BuildError> {
        if !is_valid_name(&self.name) {
            return Err(BuildError::InvalidName(self.name));
        }
        self.finish_with(|name, keys, options| define_built(&name, keys, options))
    }
}

impl<K, T: Cacheable, Name> Builder<K, Option<T>, Name> {
    /// Answers `None`, and touches nothing, for a key that fails this test.
    pub fn valid_if(mut self, is_valid: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.valid_if = Some(Arc::new(is_valid));
        self.values = self.values.with_none(|| Some(None));
        self
    }

    /// Answers `None` for keys that a Bloom filter has never seen, once
    /// [`rebuild_bloom`](Cache::rebuild_bloom) has filled it.
    pub fn bloom(mut self, bloom: Bloom) -> Self {
        self.options.bloom = Some(bloom);
        self.values = self.values.with_none(|| Some(None));
        self
    }
}

impl<K, V, Name: fmt::Debug> fmt::Debug for Builder<K, V, Name> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Builder").field(&self.name).field(&self.options).finish()
    }
}
