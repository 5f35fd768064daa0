//! Keys that exist nowhere.

use std::time::Instant;

use seawall::cached;
use sqlx::query_scalar;

use super::breakdown::{self, plain};
use super::{Probe, resident_megabytes};
use crate::error::Result;
use crate::model::Shop;

pub const ABSENT: i64 = 1_000_000_000;

/// Sized for 1.2 times the 25,000 rows.
#[cached(
    name = "shop.lab.penetration.filtered",
    ttl = "1h",
    capacity = 30_000,
    bloom(capacity = 30_000, error_rate = 0.01),
    audit = false,
    skip(probe),
    handle = cache,
)]
pub async fn filtered(probe: Probe, id: i64) -> Result<Option<Shop>> {
    probe.shop(id).await
}

pub async fn prepare_scan(probe: &Probe) -> Result<()> {
    breakdown::cache().clear().await?;
    cache().clear().await?;
    cache().rebuild_bloom(|| query_scalar("SELECT id FROM shops").fetch(&probe.db.pool)).await?;
    Ok(())
}

pub async fn scan(probe: &Probe, defended: bool, ids: i64) {
    match defended {
        true => probe.crowd(64, ids, |probe, number| filtered(probe, ABSENT + number)).await,
        false => probe.crowd(64, ids, |probe, number| plain(probe, ABSENT + number)).await,
    }
}

/// Reads the first `most` real rows through the filter, and counts those hidden and those loaded.
pub async fn read_real_rows(probe: &Probe, most: i64) -> Result<(u64, u64)> {
    let ids = query_scalar("SELECT id FROM shops LIMIT ?").bind(most).fetch_all(&probe.db.pool);
    let (before, mut hidden) = (cache().stats().loads, 0);
    for id in ids.await? {
        hidden += u64::from(filtered(probe.clone(), id).await?.is_none());
    }
    Ok((hidden, cache().stats().loads - before))
}

#[cached(
    name = "shop.lab.penetration.in_large_table",
    ttl = "1h",
    bloom(capacity = 5_000_000, error_rate = 0.01),
    handle = large,
)]
pub async fn in_large_table(id: i64) -> Option<i64> {
    Some(id)
}

/// Streams `ids` ids from the database into a filter for 5,000,000. Returns the seconds it took.
pub async fn rebuild_large_filter(probe: &Probe, ids: i64) -> Result<f64> {
    let numbers =
        "WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
                   SELECT id FROM ids";
    let started = Instant::now();
    large().rebuild_bloom(|| query_scalar(numbers).bind(ids).fetch(&probe.db.pool)).await?;
    let seconds = started.elapsed().as_secs_f64();
    assert!(in_large_table(ids).await.is_some(), "the filter hides its last id");
    Ok(seconds)
}

/// The process's megabytes after a tenth of `keys` distinct keys, and after all.
pub async fn flood(keys: i64) -> [f64; 2] {
    #[cached(ttl = "1h", local_only)]
    async fn half_absent(id: i64) -> Option<i64> {
        (id % 2 == 0).then_some(id)
    }
    let mut sizes = [0.0; 2];
    for (size, ids) in sizes.iter_mut().zip([0..keys / 10, keys / 10..keys]) {
        for id in ids {
            half_absent(id).await;
            tokio::task::coop::consume_budget().await;
        }
        *size = resident_megabytes();
    }
    sizes
}
