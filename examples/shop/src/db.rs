//! The SQLite database, and a count of the reads that reach it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool};

use crate::error::Fatal;

const FORMAT: i64 = 1;

#[derive(Clone)]
pub struct Db {
    pub pool: SqlitePool,
    queries: Arc<AtomicU64>,
}

impl Db {
    /// Opens the database, and tells whether it had to be created.
    pub async fn open(path: &Path) -> Result<(Self, bool), Fatal> {
        let failed = |error| Fatal::Database(path.into(), error);
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let pool = SqlitePool::connect_with(options.journal_mode(SqliteJournalMode::Wal));
        let pool = pool.await.map_err(failed)?;
        match create_if_empty(&pool).await.map_err(failed)? {
            found @ (0 | FORMAT) => Ok((Self { pool, queries: Arc::default() }, found == 0)),
            found => Err(Fatal::Format(path.into(), found)),
        }
    }

    /// The pool, for one read on a cache's behalf.
    pub fn read(&self) -> &SqlitePool {
        self.queries.fetch_add(1, Relaxed);
        &self.pool
    }

    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }
}

/// Returns the format that it found. The write lock lets two processes start at once.
async fn create_if_empty(pool: &SqlitePool) -> sqlx::Result<i64> {
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    let found = sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut *transaction).await?;
    if found == 0 {
        sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(found)
}
