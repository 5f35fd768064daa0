//! PostgreSQL for [Seawall](https://docs.rs/seawall). Depend on `seawall`, with the feature `postgres`.
//!
//! Each group of modules below uses only those above it. `ARCHITECTURE.md` is the map.

// SQL as text, and what can go wrong.
mod doubts;
mod error;
mod lexer;
mod session;
mod statement;

// What is kept in the database.
mod install;

// What a statement reads.
mod analysis;

// What has changed.
mod definitions;
mod follower;

// One followed database, as `cache-sql` asks for it.
mod replica;

mod database;

mod declared;
mod dialect;

pub use cache_sql::{DatabaseStats, StatementExplanation};

#[doc(hidden)]
pub use self::database::Postgres;
pub use self::error::Error;
pub use self::install::{unwatch, watch, watch_sql};

/// A PostgreSQL database whose changes end the cached values that were read from it.
pub type Db = cache_sql::Db<Postgres>;
/// The options of a [`Db`].
pub type DbBuilder = cache_sql::DbBuilder<Postgres>;
/// A transaction on a [`Db`].
pub type Transaction = cache_sql::Transaction<Postgres>;
/// What a [`Transaction`] derefs to.
pub type Connection = cache_sql::Connection<Postgres>;
