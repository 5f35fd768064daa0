//! The queries and the cached functions that several sections measure.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall::cached;
use sqlx::Executor;

use crate::dialect::{Db, Driver, Pool, VISITS};

/// Twice the most keys that a section reads again, so that nothing is evicted.
pub const CAPACITY: u64 = 20_000;

static READS: AtomicU64 = AtomicU64::new(0);

pub async fn read(
    db: impl Executor<'_, Database = Driver>,
    sql: &'static str,
    id: i64,
) -> sqlx::Result<i64> {
    READS.fetch_add(1, Relaxed);
    sqlx::query_scalar(sql).bind(id).fetch_one(db).await
}

/// How many reads of this process have reached the database since the last call.
pub fn take_reads() -> f64 {
    READS.swap(0, Relaxed) as f64
}

pub async fn write(db: impl Executor<'_, Database = Driver>, sql: &'static str, id: i64) {
    assert!(sqlx::query(sql).bind(id).execute(db).await.unwrap().rows_affected() > 0);
}

#[cached(ttl = "1h", capacity = CAPACITY)]
pub async fn following(db: &Db, id: i64) -> sqlx::Result<i64> {
    read(db, VISITS, id).await
}

#[cached(name = "plain", ttl = "1h", capacity = CAPACITY, skip(pool), handle = plain_entries)]
pub async fn plain(pool: &Pool, id: i64) -> sqlx::Result<i64> {
    read(pool, VISITS, id).await
}
