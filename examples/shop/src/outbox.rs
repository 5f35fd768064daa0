//! Delivers the invalidations that the triggers in `schema.sql` record with each write. A row is
//! deleted only once the cache has confirmed it, so a crash or an outage loses none.

use std::time::Duration;

use futures_util::future::try_join_all;
use sqlx::QueryBuilder;

use crate::db::Db;
use crate::error::Result;
use crate::reads::shop_tag;

const INTERVAL: Duration = Duration::from_millis(500);

/// Sends all that is there. Several processes may send the same row, which does no harm.
pub async fn drain(db: &Db) -> Result<()> {
    loop {
        let oldest = sqlx::query_as("SELECT id, cache, key FROM outbox ORDER BY id LIMIT 100");
        let rows: Vec<(i64, Option<String>, String)> = oldest.fetch_all(&db.pool).await?;
        if rows.is_empty() {
            return Ok(());
        }
        try_join_all(rows.iter().map(|(_, cache, key)| send(cache.as_deref(), key))).await?;
        // Not a range: with concurrent writers, a lower id can commit after the read.
        let mut delete = QueryBuilder::new("DELETE FROM outbox WHERE id IN (");
        let mut ids = delete.separated(", ");
        for (id, ..) in &rows {
            ids.push_bind(id);
        }
        delete.push(")").build().execute(&db.pool).await?;
    }
}

async fn send(cache: Option<&str>, key: &str) -> std::result::Result<(), seawall::Error> {
    if cache == Some("shop") {
        seawall::invalidate_tag(shop_tag(key)).await?;
    }
    match cache {
        Some(name) => seawall::cache(name)?.invalidate(key).await,
        None => seawall::invalidate_tag(key).await,
    }
}

pub async fn keep_draining(db: Db) {
    let mut is_stuck = false;
    loop {
        let outcome = drain(&db).await;
        if let (Err(error), false) = (&outcome, is_stuck) {
            tracing::warn!(%error, "the outbox can't be delivered yet");
        }
        is_stuck = outcome.is_err();
        tokio::time::sleep(INTERVAL).await;
    }
}
