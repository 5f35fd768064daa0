//! The engine behind [Seawall](https://docs.rs/seawall). Depend on `seawall`, not on this crate.
//!
//! Each group of modules below uses only those above it. `ARCHITECTURE.md` is the map.

// What everything is made of.
mod awake;
pub mod backend;
mod budget;
mod clock;
mod codec;
mod deps;
mod entry;
mod environment;
mod error;
mod generation;
mod key;
#[cfg_attr(not(feature = "databases"), allow(dead_code))]
mod rows;
mod scope;
mod secrets;
mod settings;
mod stats;
mod sync;
mod task_locals;
mod threads;
mod uptime;
#[doc(hidden)]
pub mod variables;

// The parts of a cache. Each owns its state, and none knows of another.
#[cfg_attr(not(feature = "databases"), allow(dead_code, unused_imports))]
mod follow;
mod hooks;
mod limits;
mod local;
mod reload;
mod remote;
mod suspects;

// What a process's caches share.
mod invalidate;

mod process;

// What surrounds a call, and one cache's parts together.
mod context;
mod engine;

// The steps of a call.
mod records;

mod load;

mod read;

mod inspect;

mod audit;

mod drive;

mod registry;

mod api;

#[doc(hidden)]
pub mod glue;
#[cfg(all(test, shuttle))]
mod schedules;
#[cfg(feature = "testing")]
pub mod testing;

pub use api::builder::{Builder, Unnamed};
pub use api::cache::Cache;
pub use api::context::{bypass, carry, depends_on, observe, refresh, transaction, untracked};
#[cfg(feature = "databases")]
#[doc(hidden)]
pub use api::database;
#[cfg(feature = "metrics")]
pub use api::export::publish_metrics;
pub use api::lock::{LockGuard, lock};
pub use api::named::{NamedCache, cache, caches};
pub use api::process::{budget, invalidate_tag, shutdown};
pub use api::warm::{Warm, WarmReport, warm};
pub use budget::Budget;
pub use cache_policy::{Bloom, Breaker, Policy, Strategy};
pub use codec::{Codec, CodecError};
pub use context::{Observation, Status};
pub use error::{BuildError, Error, InitError, Refusal};
pub use inspect::{CurvePoint, Explanation, HotKey, Profile};
pub use key::AsKey;
pub use local::Endings;
pub use settings::Mode;
pub use stats::{BreakerState, Stats};
#[doc(hidden)]
pub use {
    api::process::init, serde::Serialize, settings::Settings, task_locals::TaskLocals,
    tokio::task::LocalKey,
};
