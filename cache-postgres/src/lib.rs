//! PostgreSQL for [Seawall](https://docs.rs/seawall). Depend on `seawall`, with the feature `postgres`.
//!
//! Each group of modules below uses only those above it. `ARCHITECTURE.md` is the map.

// SQL as text, and what can go wrong.
mod error;
mod lexer;
mod session;
mod statement;

// What is kept in the database, and the way there.
mod install;
mod pool;

// What a statement reads.
mod analysis;

// What has changed.
mod definitions;
mod follower;

// One followed database, and a statement's way through it.
mod replica;
mod warnings;

mod shared;

mod declared;
mod explain;
mod reading;

// What users call.
mod db;
mod executor;
mod transaction;

pub use cache_core::database::DatabaseStats;

pub use self::db::{Db, DbBuilder};
pub use self::error::Error;
pub use self::explain::StatementExplanation;
pub use self::install::{unwatch, watch, watch_sql};
pub use self::transaction::{Connection, Transaction};
