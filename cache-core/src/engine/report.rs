//! One cache's counts and log lines.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::{AtomicTime, Clock};
use crate::deps::MOST_DEPENDENCIES;
use crate::key::{Key, KeyError, KeyFormat, KeyRef};
use crate::scope::{Cause, Scope};
use crate::secrets;
use crate::stats::Counts;

/// Troubles that can come with every call, and so are logged once a minute.
#[derive(Clone, Copy)]
pub(crate) enum Trouble {
    UnusableKey,
    UnstorableValue,
    UnreadableEntry,
    OtherErrorType,
    UnusableFallback,
    KeyClash,
    TooManyDependencies,
    ReloadLeftToCaller,
    NewTagsAgain,
    LostFilter,
    FailedInBackground,
    IgnoredOption,
    ComputedFromUnnamedCache,
}

pub(crate) struct Reporter {
    pub name: Arc<str>,
    pub function: Arc<str>,
    scope: Arc<Scope>,
    clock: Clock,
    next_warning: [AtomicTime; 13],
}

impl Reporter {
    pub fn new(name: &Arc<str>, function: &Arc<str>, scope: &Arc<Scope>, clock: Clock) -> Self {
        Self {
            name: Arc::clone(name),
            function: Arc::clone(function),
            scope: Arc::clone(scope),
            clock,
            next_warning: Default::default(),
        }
    }

    /// This thread's counts. Don't hold them across an await.
    #[inline]
    pub fn counts(&self) -> &Counts {
        self.scope.counters.own()
    }

    /// Logs how a call was answered, at debug level.
    #[inline]
    pub fn trace(&self, key: KeyRef<'_>, what: &str) {
        if tracing::level_enabled!(tracing::Level::DEBUG) {
            self.log_trace(key, what);
        }
    }

    #[cold]
    fn log_trace(&self, key: KeyRef<'_>, what: &str) {
        let key = secrets::shown(&self.scope.prefix, key);
        tracing::debug!(cache = &*self.name, %key, "{what}");
    }

    /// If the error is not about the `key`, it is about a tag.
    pub fn unusable_key(&self, error: &KeyError, key: &Key, format: KeyFormat) {
        let (problem, fix) = match error {
            KeyError::Misuse(message) => return self.misuse(message),
            KeyError::Unserializable => (error.to_string(), ""),
            _ if *key != Key::UNUSABLE => ("a tag is too long".into(), "; raise `max_key_bytes`"),
            _ if format.is_hashed => (error.to_string(), "; with `hash_key` the limit is 1 MiB"),
            _ => (error.to_string(), "; add `hash_key`, which allows keys of up to 1 MiB"),
        };
        self.warn(Trouble::UnusableKey, &format!("{problem}, so the call bypasses the cache{fix}"));
    }

    /// A mistake in an annotated function that the compiler could not see.
    pub fn misuse(&self, message: &str) {
        self.counts().unusable_keys.increment();
        if self.may_log(Trouble::UnusableKey) {
            tracing::error!(cache = &*self.name, "{message}. Until then, its loads are not stored");
        }
    }

    pub fn put_in_transaction(&self) {
        let message = "a `put` inside `seawall::transaction` or `bypass` only invalidates its key; put a \
                       value that lives only in the cache, such as a session, after the commit";
        self.warn(Trouble::IgnoredOption, message);
    }

    pub fn key_clash(&self) {
        let message = "two calls that differ have one key, so each misses the other's entry. If serde \
                       hides part of an argument, as `skip` and `untagged` do, write `key = …` with \
                       all that decides the result. If implementors or instantiations share a `name` or a \
                       `handle`, give each a function of its own. If two functions share a \
                       `cache = …`, give each a cache of its own";
        self.warn(Trouble::KeyClash, message);
    }

    pub fn too_many_dependencies(&self) {
        let message = format!(
            "a load has more than {MOST_DEPENDENCIES} dependencies, which can't all be followed, so its \
             value is fresh for a second; call them inside `seawall::untracked`, and give the entry a tag instead"
        );
        self.warn(Trouble::TooManyDependencies, &message);
    }

    pub fn too_many_inherited_dependencies(&self) {
        let message = format!(
            "a load and the values that it read have more than {MOST_DEPENDENCIES} dependencies, which \
             its record can't list, so it is fresh for a second. A value from a batch has those of the \
             whole batch. Load smaller batches, or use `seawall::untracked` and a tag"
        );
        self.warn(Trouble::TooManyDependencies, &message);
    }

    pub fn new_tags_again(&self) {
        let message = "two loads in a row were not stored in the backend, as happens when each gives \
                       `depends_on` a tag that was never used; if that goes on, read those rows \
                       through a cached function instead";
        self.warn(Trouble::NewTagsAgain, message);
    }

    pub fn reload_without_runtime(&self) {
        let message = "a background reload did not run, since its runtime has ended or is resting, so a \
                       caller reloads the value; call from a runtime that keeps running";
        self.warn(Trouble::ReloadLeftToCaller, message);
    }

    pub fn panicked_in_background(&self) {
        let message = "a load has panicked in the background, so its key's next caller loads it; if it \
                       reads a task-local, register that with `Config::task_local`";
        self.warn(Trouble::ReloadLeftToCaller, message);
    }

    pub fn computed_from_unnamed_cache(&self) {
        let message = "a value was computed from a `Cache::local()`, whose invalidations no other process \
                       hears, so it is not stored in the backend; build that cache with \
                       `Cache::builder(name)` and `build_local()`, or read it in `seawall::untracked`";
        self.warn(Trouble::ComputedFromUnnamedCache, message);
    }

    pub fn failed_in_background(&self) {
        let message = "a background reload failed, and callers get the old value while there is one; \
                       `load_failures` counts these, and the function's body can log their errors";
        self.warn(Trouble::FailedInBackground, message);
    }

    /// A read has met an entry that something other than its own key's invalidation has ended.
    #[cold]
    pub fn found_invalidated(&self, key: &Key, cause: Cause) {
        let key = secrets::shown(&self.scope.prefix, key.as_ref());
        tracing::debug!(cache = &*self.name, %key, %cause, "an entry was found invalidated");
    }

    pub fn body_cannot_move(&self, function: &str) {
        let message = format!(
            "`{function}` has an argument that can't be copied for the background, so it waits for its \
             own loads whatever its cache's strategy and `soft_timeout`; take `self: &Arc<Self>`, or \
             make `Self` and each argument `Clone + Send + Sync`, under the bounds of a generic `impl` too"
        );
        self.warn(Trouble::IgnoredOption, &message);
    }

    pub fn batch_outlasted_soft_timeout(&self) {
        let message = "a batch has waited for its own load past `soft_timeout`, since its body borrows; \
                       give `#[cached_batch]` a `soft_timeout` too, or with `cache = …` make its \
                       arguments `Clone + Send + Sync`";
        self.warn(Trouble::IgnoredOption, message);
    }

    pub fn lost_filter(&self) {
        let message = "the Bloom filter is gone from the backend, as after an eviction, a flush or a \
                       clear; every key passes until `rebuild_bloom` is called";
        self.warn(Trouble::LostFilter, message);
    }

    pub fn warn(&self, trouble: Trouble, message: &str) {
        match trouble {
            Trouble::UnusableKey => self.counts().unusable_keys.increment(),
            Trouble::UnstorableValue => self.counts().unstorable_values.increment(),
            Trouble::UnreadableEntry => self.counts().decode_failures.increment(),
            Trouble::KeyClash => self.counts().key_clashes.increment(),
            Trouble::TooManyDependencies => self.counts().dependency_overflows.increment(),
            Trouble::ReloadLeftToCaller => self.counts().reloads_left_to_callers.increment(),
            Trouble::LostFilter => self.counts().lost_filters.increment(),
            Trouble::OtherErrorType
            | Trouble::UnusableFallback
            | Trouble::NewTagsAgain
            | Trouble::FailedInBackground
            | Trouble::IgnoredOption
            | Trouble::ComputedFromUnnamedCache => {}
        }
        if self.may_log(trouble) {
            tracing::warn!(cache = &*self.name, "{message}");
        }
    }

    fn may_log(&self, trouble: Trouble) -> bool {
        self.next_warning[trouble as usize].claim_period(self.clock.now(), Duration::from_secs(60))
    }
}
