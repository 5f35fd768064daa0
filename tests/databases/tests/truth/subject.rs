//! What a trial needs of either database.

use std::sync::atomic::AtomicU64;

use seawall::postgres::DatabaseStats;
use sqlx::Database;
use sqlx::pool::PoolOptions;

use crate::dice::Dice;

/// Each with the query's number and the key.
pub type Answers = Vec<((usize, usize), String)>;

/// A followed database with a random schema, and random queries, which are known by their numbers.
pub trait Subject {
    type Server;

    /// Unless `TRUTH_WRITES` says otherwise. There is a migration among the last twenty.
    const QUICK_WRITES: usize;

    /// A query that follows a whole table is loaded again so often that it gets only so many keys.
    const KEYS_FOR_TABLES: usize;
    /// Whether some of its queries are beyond the analysis, and so are never stored.
    const HAS_PRIVATE_QUERIES: bool;

    /// `turn` is the seed, for what the seeds take turns at.
    async fn create(server: &Self::Server, dice: &Dice, turn: usize) -> Self;
    async fn remove(self, server: &Self::Server);
    /// Everything that has made it, with its first rows.
    fn schema_sql(&self) -> &str;
    fn query_count(&self) -> usize;

    /// A write that mostly touches one row or two. It may break a constraint.
    fn statement(&self, dice: &Dice) -> String;
    /// Changes one row of each table. With every `step` below `VALUES`, no row is left out.
    fn sweep(&self, step: usize) -> String;
    /// A change after which every statement may have to be analysed again.
    fn migration(&self, dice: &Dice, turn: usize) -> String;

    /// On a connection that Seawall knows nothing of, and that is always the same.
    async fn run(&self, sql: &str) -> sqlx::Result<()>;
    /// Whether a random write may fail like this.
    fn is_expected(error: &sqlx::Error) -> bool;
    async fn sync(&self);
    fn stats(&self) -> DatabaseStats;

    /// The query's rows, sorted. A miss adds to `loads`.
    async fn cached(&self, loads: &AtomicU64, number: usize, key: usize) -> sqlx::Result<String>;
    /// The same, straight from the database. `keys` is how many each query is asked with.
    async fn truths(&self, keys: &[usize]) -> sqlx::Result<Answers>;
    async fn describe(&self, number: usize, key: usize) -> String;
}

/// With one connection, a seed meets the same plans in every run.
pub fn one_connection<D: Database>() -> PoolOptions<D> {
    PoolOptions::new().max_connections(1).test_before_acquire(false)
}

pub fn breaks_constraint(error: &sqlx::Error) -> bool {
    let state = error.as_database_error().and_then(|it| it.code());
    state.is_some_and(|state| state.starts_with("23"))
}
