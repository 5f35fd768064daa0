//! MySQL and MariaDB for [Seawall](https://docs.rs/seawall). Depend on `seawall`, with the feature `mysql`.
//!
//! Each group of modules below uses only those above it. `ARCHITECTURE.md` is the map.

// SQL as text, values as bytes, and what can go wrong.
mod arguments;
mod bytes;
mod doubts;
mod error;
mod keys;
mod lexer;
mod statement;
mod text;

// The server, its tables, and what is kept in it.
mod catalog;
mod install;
mod server;
mod session;

// What a statement reads.
mod analysis;

// What has changed.
mod binlog;
mod definitions;
mod follower;

// One followed database, as `cache-sql` asks for it.
mod dialect;

pub use cache_sql::{DatabaseStats, StatementExplanation};

#[doc(hidden)]
pub use self::dialect::MySql;
pub use self::error::Error;
pub use self::install::{unwatch, watch, watch_sql};

/// A MySQL or MariaDB database whose changes end the cached values that were read from it.
pub type Db = cache_sql::Db<MySql>;
/// The options of a [`Db`].
pub type DbBuilder = cache_sql::DbBuilder<MySql>;
/// A transaction on a [`Db`].
pub type Transaction = cache_sql::Transaction<MySql>;
/// What a [`Transaction`] derefs to.
pub type Connection = cache_sql::Connection<MySql>;
