//! Async memoization that keeps a database safe from cache penetration, breakdown and avalanche.
//!
//! ```
//! use seawall::{cached, invalidates};
//!
//! #[cached(name = "shop", strategy = "logical_expire", ttl = "20s", handle = names)]
//! async fn shop_name(id: u64) -> std::io::Result<Option<String>> {
//!     Ok((id < 100).then(|| format!("Shop {id}"))) // your query
//! }
//!
//! #[invalidates(names, key = id)]
//! async fn rename(id: u64, name: &str) -> std::io::Result<()> {
//!     Ok(()) // your update
//! }
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! # let _guard = seawall::testing::isolate();
//! assert_eq!(shop_name(7).await?.as_deref(), Some("Shop 7"));
//! rename(7, "Tea House").await?;
//! assert_eq!(names().peek(&7).await, None);
//! # Ok(()) }
//! ```
//!
//! Start with [`macro@cached`]. [`Cache`] is a function's handle, and [`Cache::builder`] makes one
//! without a macro. [`refresh`], [`bypass`] and [`observe`] control one call. Call [`init`] once, before any cached call.
//!
//! | Feature | Adds |
//! |---|---|
//! | `memory` (default) | The local tier. Alone, it caches in memory. |
//! | `moka` | The local tier with moka's LRU eviction. It wins where both are on. |
//! | `redis` | Redis. With `memory` or `moka` there are two tiers. |
//! | `redis-tls` | `rediss://` and `valkeys://` URLs. |
//! | `postgres` | The `postgres` module: cached queries follow their rows, with no invalidation to write. |
//! | `mysql` | The `mysql` module: the same for MySQL and MariaDB. |
//! | `bincode`, `zstd` | `codec = "bincode"`, and `compress`. |
//! | `metrics` | The `seawall_*` metrics. |
//! | `testing` | The `testing` module. |

mod config;
#[cfg(feature = "redis")]
mod redis_variables;

#[doc(hidden)]
pub use cache_core::glue as __private;
#[cfg(feature = "metrics")]
pub use cache_core::publish_metrics;
#[cfg(feature = "testing")]
pub use cache_core::testing;
pub use cache_core::{
    AsKey, Bloom, Breaker, BreakerState, Budget, BuildError, Builder, Cache, Codec, CodecError,
    CurvePoint, Endings, Error, Explanation, HotKey, InitError, LockGuard, Mode, NamedCache,
    Observation, Policy, Profile, Refusal, Stats, Status, Strategy, Unnamed, Warm, WarmReport,
    backend, budget, bypass, cache, caches, carry, depends_on, invalidate_tag, lock, observe,
    refresh, shutdown, transaction, untracked, warm,
};
/// Puts an async function behind a cache.
///
#[doc = include_str!("../docs/options.md")]
pub use cache_macros::cached;
/// Loads many keys of a [`macro@cached`] function in one query.
///
/// See [its example and options](macro@cached#cached_batch).
pub use cache_macros::cached_batch;
/// Invalidates after a write, however the write ends.
///
/// See [its example and options](macro@cached#invalidates).
pub use cache_macros::invalidates;
#[cfg(feature = "redis")]
pub use cache_redis::Credentials;

pub use self::config::Config;

/// Lets PostgreSQL invalidate the cache: a cached query follows its rows, whoever writes them.
#[cfg(feature = "postgres")]
pub mod postgres {
    pub use cache_postgres::{
        Connection, DatabaseStats, Db, DbBuilder, Error, StatementExplanation, Transaction,
        unwatch, watch, watch_sql,
    };
}

/// Lets MySQL or MariaDB invalidate the cache: a cached query follows its rows, whoever writes them.
#[cfg(feature = "mysql")]
pub mod mysql {
    pub use cache_mysql::{
        Connection, DatabaseStats, Db, DbBuilder, Error, StatementExplanation, Transaction,
        unwatch, watch, watch_sql,
    };
}

/// Sets up caching for the process. Call it once, before any cached call. A program that caches
/// only in memory may leave it out, and then reads only `SEAWALL_MAX_BYTES` and the audit's variables. In a test that
/// has called `testing::isolate`, it only checks the caches' names and registers the task-locals.
///
/// With the feature `redis`, nothing is stored until it is called, and invalidations wait for it.
///
/// A state that will pass, such as a Redis that is down, loading or busy, is a warning: the program
/// starts, and caching recovers by itself. A mistake that will never heal, such as a malformed URL, a
/// refused password or certificate, or a missing permission, is an error that names its fix.
pub async fn init(config: Config) -> Result<(), InitError> {
    cache_core::init(config.task_locals(), config.into_settings()).await
}

/// Compiles and runs the manual's snippets. `tests/recipes` and `tests/databases` have those that need a database.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/guide.md"), include_str!("../docs/watching.md"))]
struct Manual;

#[cfg(all(doctest, feature = "redis"))]
#[doc = include_str!("../docs/redis.md")]
struct RedisManual;
