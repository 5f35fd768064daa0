//! Many keys at once: a mass expiry, a cold start, and the loss of Redis or of the database.

use std::time::Duration;

use seawall::{BreakerState, cached};
use tokio::time::advance;

use super::Probe;
use super::breakdown::{self, plain};
use crate::error::Result;
use crate::model::Shop;

const SECOND: Duration = Duration::from_secs(1);

/// On a simulated clock, 10,000 keys with a `ttl` of 30 minutes are written together. From a
/// second before jitter can end the first, each is read once a second.
pub async fn mass_expiry(probe: &Probe, defended: bool, keys: i64) -> Result<()> {
    #[cached(ttl = "30m", skip(probe))]
    async fn jittered(probe: &Probe, id: i64) -> Result<Option<Shop>> {
        probe.shop(id).await
    }
    #[cached(ttl = "30m", jitter = "0s", skip(probe))]
    async fn even(probe: &Probe, id: i64) -> Result<Option<Shop>> {
        probe.shop(id).await
    }
    let read_all = async || {
        for id in 1..=keys {
            match defended {
                true => probe.call(jittered(probe, id)).await,
                false => probe.call(even(probe, id)).await,
            };
        }
    };
    read_all().await;
    probe.reset();
    advance(SECOND * (27 * 60 - 1)).await;
    for _ in 0..=3 * 60 + 1 {
        read_all().await;
        advance(SECOND).await;
    }
    Ok(())
}

#[cached(
    name = "shop.lab.avalanche.jittered",
    ttl = "8s",
    jitter = "4s",
    audit = false,
    skip(probe),
    handle = jittered_cache,
)]
pub async fn jittered(probe: Probe, id: i64) -> Result<Option<Shop>> {
    probe.shop(id).await
}

#[cached(
    name = "shop.lab.avalanche.even",
    ttl = "8s",
    jitter = "0s",
    audit = false,
    skip(probe),
    handle = even_cache,
)]
pub async fn even(probe: Probe, id: i64) -> Result<Option<Shop>> {
    probe.shop(id).await
}

/// As [`mass_expiry`] in real time, small enough to watch: 1,000 keys that live for 8 seconds.
pub async fn short_mass_expiry(probe: &Probe, defended: bool) -> Result<()> {
    let cache = if defended { jittered_cache() } else { even_cache() };
    let ids: Vec<_> = (1..=1_000).collect();
    cache.clear().await?;
    cache.get_many_or_load(&ids, |ids| async move { probe.shops(&ids).await }).await?;
    probe.reset();
    let mut rounds = tokio::time::interval(SECOND / 2);
    for _ in 0..20 {
        rounds.tick().await;
        match defended {
            true => probe.crowd(32, 1_000, |probe, number| jittered(probe, number + 1)).await,
            false => probe.crowd(32, 1_000, |probe, number| even(probe, number + 1)).await,
        }
    }
    Ok(())
}

/// Returns the keys a second.
pub async fn cold_start(probe: &Probe, defended: bool, keys: i64, rate: u32) -> Result<f64> {
    breakdown::cache().clear().await?;
    let started = std::time::Instant::now();
    if defended {
        seawall::warm(1..=keys, |id| probe.call(plain(probe.clone(), id))).rate(rate).await;
    } else {
        probe.crowd(keys as usize, keys, |probe, number| plain(probe, number + 1)).await;
    }
    Ok(keys as f64 / started.elapsed().as_secs_f64())
}

/// 200 callers read 5,000 shops, which Redis has and the local tier has room for a tenth of.
#[cfg(feature = "redis")]
pub async fn redis_dies(
    probe: &Probe,
    defended: bool,
    redis: &super::redis::Redis,
    calls: i64,
) -> Result<()> {
    #[cached(ttl = "1h", capacity = 500, max_loads = 8, skip(probe))]
    async fn limited(probe: Probe, id: i64) -> Result<Option<Shop>> {
        probe.shop(id).await
    }
    #[cached(ttl = "1h", capacity = 500, skip(probe))]
    async fn unlimited(probe: Probe, id: i64) -> Result<Option<Shop>> {
        probe.shop(id).await
    }
    let read = async |calls| match defended {
        true => probe.crowd(200, calls, |probe, number| limited(probe, number % 5_000 + 1)).await,
        false => {
            probe.crowd(200, calls, |probe, number| unlimited(probe, number % 5_000 + 1)).await
        }
    };
    read(calls.min(5_000)).await;
    probe.reset();
    tokio::join!(read(calls), async {
        while probe.measures().calls < 200 {
            tokio::time::sleep(SECOND / 1_000).await;
        }
        redis.proxy.cut();
    });
    redis.proxy.mend();
    Ok(())
}

/// On a simulated clock, 100 shops with a `ttl` of 5 seconds are each read once a second. The
/// database fails from second 60 to second 90. Returns the seconds in which the breaker was open.
pub async fn database_fails(probe: &Probe, defended: bool) -> Vec<u32> {
    #[cached(
        name = "shop.lab.avalanche.guarded",
        ttl = "5s",
        max_stale = "10m",
        breaker,
        fallback = |refusal| Err(refusal.into()),
        skip(probe),
        handle = cache,
    )]
    async fn guarded(probe: &Probe, id: i64) -> Result<Option<Shop>> {
        probe.shop(id).await
    }
    #[cached(ttl = "5s", skip(probe))]
    async fn exposed(probe: &Probe, id: i64) -> Result<Option<Shop>> {
        probe.shop(id).await
    }
    let mut open_seconds = Vec::new();
    for second in 0..130 {
        probe.break_database((60..90).contains(&second));
        for id in 1..=100 {
            match defended {
                true => probe.call(guarded(probe, id)).await,
                false => probe.call(exposed(probe, id)).await,
            };
        }
        if cache().stats().breaker == BreakerState::Open {
            open_seconds.push(second);
        }
        advance(SECOND).await;
    }
    open_seconds
}
