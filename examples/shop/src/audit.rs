//! Forced refreshes: each has a reason, and they are few.

use serde::Serialize;

use crate::db::Db;
use crate::error::{Error, Result};

const MOST_REFRESHES: u32 = 3;
const WINDOW_MINUTES: u32 = 10;
const LONGEST_REASON: usize = 500;

#[derive(Serialize, sqlx::FromRow)]
pub struct Refresh {
    /// Seconds since 1970.
    at: i64,
    shop_id: i64,
    reason: String,
}

/// The table is also the limiter, so the limit holds across processes and restarts.
pub async fn admit_refresh(db: &Db, shop_id: i64, reason: &str) -> Result<()> {
    let reason = reason.trim();
    if !(1..=LONGEST_REASON).contains(&reason.chars().count()) {
        return Err(Error::BadRequest(format!("`reason` needs 1 to {LONGEST_REASON} characters")));
    }
    let insert = sqlx::query(
        "INSERT INTO audit (shop_id, reason) SELECT ?1, ?2
         WHERE (SELECT count(*) FROM audit WHERE shop_id = ?1 AND at > unixepoch() - 60 * ?3) < ?4",
    );
    let insert = insert.bind(shop_id).bind(reason).bind(WINDOW_MINUTES).bind(MOST_REFRESHES);
    match insert.execute(&db.pool).await?.rows_affected() {
        0 => Err(Error::TooOften(MOST_REFRESHES, WINDOW_MINUTES)),
        _ => Ok(()),
    }
}

pub async fn latest(db: &Db) -> Result<Vec<Refresh>> {
    let query = sqlx::query_as("SELECT * FROM audit ORDER BY id DESC LIMIT 100");
    Ok(query.fetch_all(&db.pool).await?)
}
