//! Misses in a full cache: every key is new.

use std::hint::black_box;
use std::time::Instant;

use moka::policy::EvictionPolicy;

use super::HOUR;

const CAPACITY: u64 = 10_000;
const CALLS: u64 = 50_000;

#[seawall::cached(ttl = "1h", capacity = CAPACITY)]
async fn ours(id: u64) -> u64 {
    id
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 10_000)]
async fn theirs(id: u64) -> u64 {
    id
}

async fn time(call: impl AsyncFn(u64) -> u64) -> f64 {
    for _ in 0..2 * CAPACITY {
        call(fastrand::u64(..)).await;
    }
    let started = Instant::now();
    for _ in 0..CALLS {
        black_box(call(fastrand::u64(..)).await);
    }
    started.elapsed().as_nanos() as f64 / CALLS as f64
}

pub async fn nanoseconds(contender: &str) -> f64 {
    let policy = match contender {
        "Seawall" => return time(ours).await,
        "cached" => return time(theirs).await,
        "moka-lru" => EvictionPolicy::lru(),
        _ => EvictionPolicy::tiny_lfu(),
    };
    let builder = moka::future::Cache::builder().eviction_policy(policy);
    let cache = builder.max_capacity(CAPACITY).time_to_live(HOUR).build();
    time(async |id| cache.get_with(id, async { id }).await).await
}
