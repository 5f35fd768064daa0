//! The statements, and the cached functions that several sections measure.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall::cached;
use seawall::postgres::Db;
use sqlx::{PgExecutor, PgPool};

pub const VISITS: &str = "SELECT visits FROM shops WHERE id = $1";
pub const VISIT: &str = "UPDATE shops SET visits = visits + 1 WHERE id = $1 RETURNING visits";
pub const UNWATCHED_VISITS: &str = "SELECT visits FROM unwatched_shops WHERE id = $1";
pub const UNWATCHED_VISIT: &str =
    "UPDATE unwatched_shops SET visits = visits + 1 WHERE id = $1 RETURNING visits";

/// Twice the most keys that a section reads again, so that nothing is evicted.
pub const CAPACITY: u64 = 20_000;

static READS: AtomicU64 = AtomicU64::new(0);

pub async fn read(db: impl PgExecutor<'_>, sql: &'static str, id: i64) -> sqlx::Result<i64> {
    READS.fetch_add(1, Relaxed);
    sqlx::query_scalar(sql).bind(id).fetch_one(db).await
}

/// How many reads of this process have reached the database since the last call.
pub fn take_reads() -> f64 {
    READS.swap(0, Relaxed) as f64
}

/// Gives the row's new value.
pub async fn write(db: impl PgExecutor<'_>, sql: &'static str, id: i64) -> i64 {
    sqlx::query_scalar(sql).bind(id).fetch_one(db).await.unwrap()
}

#[cached(ttl = "1h", capacity = CAPACITY)]
pub async fn following(db: &Db, id: i64) -> sqlx::Result<i64> {
    read(db, VISITS, id).await
}

#[cached(name = "plain", ttl = "1h", capacity = CAPACITY, skip(pool), handle = plain_entries)]
pub async fn plain(pool: &PgPool, id: i64) -> sqlx::Result<i64> {
    read(pool, VISITS, id).await
}
