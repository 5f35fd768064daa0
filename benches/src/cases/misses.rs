//! Misses in a full cache: every key is new.

use std::hint::black_box;
use std::time::Instant;

use moka::policy::EvictionPolicy;

use super::HOUR;

#[seawall::cached(ttl = "1h", capacity = 10_000)]
async fn ours(id: u64) -> u64 {
    id
}

#[seawall::cached(ttl = "1h", capacity = 100_000)]
async fn ours_tenfold(id: u64) -> u64 {
    id
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 10_000)]
async fn theirs(id: u64) -> u64 {
    id
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 100_000)]
async fn theirs_tenfold(id: u64) -> u64 {
    id
}

async fn time(capacity: u64, call: impl AsyncFn(u64) -> u64) -> f64 {
    for _ in 0..2 * capacity {
        call(fastrand::u64(..)).await;
    }
    let calls = capacity.max(50_000);
    let started = Instant::now();
    for _ in 0..calls {
        black_box(call(fastrand::u64(..)).await);
    }
    started.elapsed().as_nanos() as f64 / calls as f64
}

pub async fn nanoseconds(contender: &str, capacity: u64) -> f64 {
    if contender == "Seawall-logged" {
        // Its level is info. After the first round it is installed already, which is an error.
        let _ = tracing_subscriber::fmt().with_writer(std::io::sink).try_init();
    }
    let policy = match (contender, capacity) {
        ("Seawall" | "Seawall-logged", 10_000) => return time(capacity, ours).await,
        ("Seawall" | "Seawall-logged", 100_000) => return time(capacity, ours_tenfold).await,
        ("cached", 10_000) => return time(capacity, theirs).await,
        ("cached", 100_000) => return time(capacity, theirs_tenfold).await,
        ("moka", _) => EvictionPolicy::tiny_lfu(),
        ("moka-lru", _) => EvictionPolicy::lru(),
        _ => unreachable!("{contender} has no cache of {capacity} entries"),
    };
    let builder = moka::future::Cache::builder().eviction_policy(policy);
    let cache = builder.max_capacity(capacity).time_to_live(HOUR).build();
    time(capacity, async |id| cache.get_with(id, async { id }).await).await
}
