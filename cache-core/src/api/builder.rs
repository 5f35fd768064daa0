//! A cache without a macro.

use std::any::Any;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use super::cache::{Cache, Fallback, Hooks};
use crate::call::rules::Rules;
use crate::call::shape::Errors;
use crate::call::{Cacheable, Function};
use crate::catalog::define_built;
use crate::codec::{Codec, Storable, none_of};
use crate::error::{BuildError, Refusal};
use cache_policy::is_valid_name;
use cache_policy::{Bloom, Breaker, Options, Strategy};

/// Makes a [`Cache`]. Each method is the option of `#[cached]` with the same name and default.
///
/// End with [`build`](Self::build) for JSON, or with another `build_…` method for another codec or
/// for `local_only`.
#[must_use]
pub struct Builder<K, V> {
    name: String,
    options: Options,
    rules: Rules<V>,
    hooks: Hooks<K, V>,
}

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
            self.rules = self.rules.$option(hook);
            self
        }
    )*};
}

impl<K, V: Cacheable> Builder<K, V> {
    pub(super) fn new(name: String) -> Self {
        Self { name, options: Options::default(), rules: Rules::default(), hooks: Hooks::default() }
    }

    setters! {
        /// What happens on a miss and past `ttl`.
        strategy: Strategy,
        /// How long a value is fresh. It is required.
        ttl: Duration,
        /// The most that is added to `ttl` at random.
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
        /// A number in the key. Raise it when the value's shape changes.
        version: u32,
        /// The most loads at once in this process.
        max_loads: usize,
        /// The age at which a load stops holding others back.
        load_timeout: Duration,
        /// The longest wait for another's load or for a slot. It needs a fallback.
        max_wait: Duration,
        /// Refuses loads while they keep failing. It needs a fallback.
        breaker: Breaker,
    }

    value_hooks! {
        /// Counts a value, such as an empty list, as an absence.
        null_if -> bool,
        /// Stores only these values.
        cache_if -> bool,
        /// Lets a value decide its lifetime: at most `ttl`, with no jitter, and never stale.
        ttl_from -> Duration,
    }

    /// Makes `capacity` a total weight.
    pub fn weigher(mut self, weigh: impl Fn(&V) -> u32 + Send + Sync + 'static) -> Self {
        self.rules = self.rules.weigher(weigh);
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
        self.hooks.fallback = Some(Arc::new(value));
        self
    }

    /// The error that a refused call returns when there is no stale value and no
    /// [`fallback`](Self::fallback). `E` must be the loaders' error type.
    pub fn fallback_error<E: 'static>(
        mut self,
        error: impl Fn(&K, Refusal) -> E + Send + Sync + 'static,
    ) -> Self
    where
        K: 'static,
    {
        let error: Fallback<K, E> = Arc::new(error);
        self.hooks.fallback_error = Some(Arc::new(error));
        self
    }

    /// Which errors are failures. The others are answers: they remove the entry, get no stale
    /// value and don't count for the breaker. `E` must be the loaders' error type.
    pub fn failure_if<E: 'static>(self, is_failure: fn(&E) -> bool) -> Self {
        self.change_errors(|errors| errors.failure_if(is_failure))
    }

    /// Gives waiters a clone of their loader's error, as the macro does for any error that is
    /// `Clone`. `E` must be the loaders' error type.
    pub fn clone_errors<E: Clone + Send + 'static>(self) -> Self {
        self.change_errors(Errors::<E>::cloned)
    }

    fn change_errors<E: 'static>(mut self, change: impl FnOnce(Errors<E>) -> Errors<E>) -> Self {
        let earlier = self.hooks.errors.as_deref().and_then(<dyn Any + Send + Sync>::downcast_ref);
        self.hooks.errors = Some(Arc::new(change(earlier.copied().unwrap_or_default())));
        self
    }

    /// Builds a cache that stores JSON.
    pub fn build(mut self) -> Result<Cache<K, V>, BuildError>
    where
        V: Storable,
    {
        self.rules = self.rules.with_none(none_of).json();
        self.finish()
    }

    /// Builds a cache that stores bincode. That has no field names, so it needs a `version`.
    #[cfg(feature = "bincode")]
    pub fn build_bincode(mut self) -> Result<Cache<K, V>, BuildError>
    where
        V: Storable,
    {
        self.options.codec = Some(cache_policy::CodecKind::Bincode);
        self.rules = self.rules.with_none(none_of).bincode();
        self.finish()
    }

    /// Builds a cache that stores values with your codec. For a `None` to count as an absence,
    /// add `null_if(Option::is_none)`.
    pub fn build_with<C: Codec<V>>(mut self) -> Result<Cache<K, V>, BuildError> {
        self.rules = self.rules.custom::<C>();
        self.finish()
    }

    /// Builds a cache whose values never leave the process, and so need no serde. For a `None` to
    /// count as an absence, add `null_if(Option::is_none)`.
    pub fn build_local(mut self) -> Result<Cache<K, V>, BuildError> {
        self.options.local_only = true;
        self.finish()
    }

    fn finish(self) -> Result<Cache<K, V>, BuildError> {
        let Self { name, mut options, rules, mut hooks } = self;
        if !is_valid_name(&name) {
            return Err(BuildError::InvalidName(name));
        }
        options.has_weigher = rules.weigher.is_some();
        options.has_ttl_from = rules.ttl_from.is_some();
        options.has_fallback = hooks.fallback.is_some() || hooks.fallback_error.is_some();
        options.is_never_absent = rules.none.is_none() && rules.null_if.is_none();
        options.validate().map_err(|problem| BuildError::Option(problem.message))?;
        hooks.none = rules.none;
        super::start_exporting();
        let function =
            Function { definition: define_built(&name, options)?, rules: Arc::new(rules) };
        let hooks = Arc::new(hooks);
        Ok(Cache { function, hooks })
    }
}

impl<K, T: Cacheable> Builder<K, Option<T>> {
    /// Answers `None`, and touches nothing, for a key that fails this test.
    pub fn valid_if(mut self, is_valid: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.valid_if = Some(Arc::new(is_valid));
        self.rules = self.rules.with_none(|| Some(None));
        self
    }

    /// Answers `None` for keys that a Bloom filter has never seen, once
    /// [`rebuild_bloom`](Cache::rebuild_bloom) has filled it.
    pub fn bloom(mut self, bloom: Bloom) -> Self {
        self.options.bloom = Some(bloom);
        self.rules = self.rules.with_none(|| Some(None));
        self
    }
}

impl<K, V> fmt::Debug for Builder<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Builder").field(&self.name).field(&self.options).finish()
    }
}
