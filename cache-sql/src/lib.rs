//! What [Seawall](https://docs.rs/seawall) does alike for every SQL database. Depend on `seawall`, with
//! the feature `postgres` or `mysql`.
//!
//! Each group of modules below uses only those above it. `ARCHITECTURE.md` is the map.

// A statement, and what is known of it.
#[doc(hidden)]
pub mod bounds;
mod doubt;
mod explanation;
mod memo;
mod statement;

// The task that hears of changes.
#[doc(hidden)]
pub mod polling;

// What each database does in its own way.
#[doc(hidden)]
pub mod dialect;

// One followed database, and a statement's way through it.
mod warnings;

mod shared;

mod reading;

// What users call.
mod db;
mod executor;
mod transaction;

pub use cache_core::database::DatabaseStats;

pub use self::db::{Db, DbBuilder};
pub use self::explanation::StatementExplanation;
pub use self::transaction::{Connection, Transaction};
#[doc(hidden)]
pub use self::{
    doubt::Doubt,
    memo::Memo,
    statement::{Changes, Kind, SessionChange, Statement},
};
