//! What can go wrong outside a cached call. A cached call itself has only its function's errors.

use std::fmt;

use crate::backend::BackendError;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The failure of an operation on a cache, a tag or a lock.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The backend did not take an invalidation, or `init` has yet to be called. It is in force in this
    /// process, and is retried in the background until the backend has it.
    #[error("the invalidation is applied locally and queued for the backend: {0}")]
    Queued(#[source] BackendError),
    /// The backend failed, and nothing is retried.
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// No cache has this name.
    #[error("no cache is named {0:?}")]
    UnknownCache(String),
    /// A lifetime of zero was given.
    #[error("`ttl` must be longer than zero")]
    ZeroTtl,
    /// The key's `Serialize` failed.
    #[error("the key could not be serialized")]
    UnserializableKey,
    /// A key that was given by name can't be one of the cache's.
    #[error("that names no entry of cache {cache:?}: {problem}")]
    KeyMismatch {
        /// The cache's name.
        cache: String,
        /// How the key differs, without its text.
        problem: String,
    },
    /// A lock's name is over the limit for keys.
    #[error("the name is longer than the limit of {limit} bytes")]
    NameTooLong {
        /// The limit, in bytes.
        limit: usize,
    },
    /// `rebuild_bloom` was called on a cache without the `bloom` option.
    #[error("cache {0:?} has no Bloom filter; give it `bloom(capacity = …)`")]
    NoBloomFilter(String),
    /// The stream given to `rebuild_bloom` failed. The previous filter stays.
    #[error("the keys for the Bloom filter could not be read: {0}")]
    BloomSource(#[source] BoxError),
    /// The filter was cleared or evicted during its rebuild.
    #[error("the Bloom filter was cleared or evicted during its rebuild; rebuild it again")]
    BloomInterrupted,
}

/// Why `init` failed. No variant holds a password.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum InitError {
    /// A setting is missing or malformed.
    #[error("{setting}: {problem}")]
    Setting {
        /// The variable or method that sets it.
        setting: &'static str,
        /// What is wrong, and the fix.
        problem: String,
    },
    /// The backend answered, and refused the credentials or a needed operation.
    #[error(transparent)]
    Backend(BackendError),
    /// Two functions have one `name`.
    #[error("the cache name {name:?} is on both {first} and {second}; rename one")]
    DuplicateName {
        /// The name.
        name: String,
        /// One function, with its file and line.
        first: String,
        /// The other.
        second: String,
    },
    /// Without the feature `redis`, a cache was used before `init`, and runs in memory.
    #[error("`{used}` was used before `seawall::init`; call `init` first in `main`")]
    TooLate {
        /// The function or cache that was used.
        used: String,
    },
    /// `init` has already succeeded.
    #[error("`seawall::init` was called twice")]
    Repeated,
}

/// The message, since that is what a `main` that returns it should print.
impl fmt::Debug for InitError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Why [`Builder::build`](crate::Builder::build) failed.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuildError {
    /// The name is empty or has a character that keys reserve.
    #[error("{0:?} can't name a cache: it must not be empty or hold `:`, `#`, braces or spaces")]
    InvalidName(String),
    /// Another living cache has the name.
    #[error("another cache is already named {0:?}")]
    NameTaken(String),
    /// An option is missing or out of range, or contradicts another.
    #[error("{0}")]
    Option(&'static str),
}

/// Why a call got its `fallback` in place of a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The function's `breaker` is open.
    #[error("the breaker is open")]
    BreakerOpen,
    /// Another caller's load took longer than `max_wait`, or any load longer than `soft_timeout`.
    #[error("a load took longer than max_wait or soft_timeout")]
    WaitedTooLong,
    /// None of the `max_loads` permits came free within `max_wait`, or under `soft_timeout` within
    /// `load_timeout`.
    #[error("no permit to load came free within max_wait")]
    Overloaded,
    /// The load that this call waited for failed with an error that can't be cloned, or was
    /// cancelled at `load_timeout`.
    #[error("the load that this call waited for failed")]
    LoadFailed,
}
