//! Many callers for one key, and one caller for many.

use std::collections::HashMap;
use std::time::Duration;

use seawall::{cached, cached_batch};

use super::Probe;
use crate::error::Result;
use crate::model::Shop;

#[cached(
    name = "shop.lab.breakdown.plain",
    ttl = "1h",
    capacity = 30_000,
    // The queries of an audit would count as the failure's. So it is with the other drills' caches.
    audit = false,
    skip(probe),
    handle = cache,
)]
pub async fn plain(probe: Probe, id: i64) -> Result<Option<Shop>> {
    probe.shop(id).await
}

#[cached_batch(cache, keys = ids, skip(probe))]
async fn many(probe: &Probe, ids: &[i64]) -> Result<HashMap<i64, Shop>> {
    probe.shops(ids).await
}

/// What a service does by hand: look in the cache, else query, and store the row if there is one.
async fn by_hand(probe: Probe, id: i64) -> Result<Option<Shop>> {
    if let Some(shop) = cache().peek(&id).await {
        return Ok(shop);
    }
    let shop = probe.shop(id).await?;
    if shop.is_some() {
        // A hand-written cache ignores a store that fails.
        let _ = cache().put(&id, shop.clone()).await;
    }
    Ok(shop)
}

/// `callers` tasks ask for `id`, whose entry has just expired, `calls` times in all.
pub async fn one_key(
    probe: &Probe,
    defended: bool,
    id: i64,
    callers: usize,
    calls: i64,
) -> Result<()> {
    plain(probe.clone(), id).await?;
    cache().expire(&id).await?;
    probe.reset();
    // SQLite alone can answer before the second caller has started.
    probe.delay_queries(Duration::from_millis(20));
    match defended {
        true => probe.crowd(callers, calls, move |probe, _| plain(probe, id)).await,
        false => probe.crowd(callers, calls, move |probe, _| by_hand(probe, id)).await,
    }
    Ok(())
}

/// Leaves 90 of 100 shops in the cache, and returns all the ids.
pub async fn prepare_batch(probe: &Probe) -> Result<Vec<i64>> {
    let ids: Vec<_> = (1..=100).collect();
    cache().clear().await?;
    many(probe, &ids[10..]).await?;
    probe.reset();
    Ok(ids)
}

pub async fn batch(probe: &Probe, defended: bool, ids: &[i64]) {
    if defended {
        probe.call(many(probe, ids)).await;
    } else {
        probe.crowd(1, ids.len() as i64, |probe, number| plain(probe, number + 1)).await;
    }
}
