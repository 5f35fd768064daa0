//! Hits and misses together, in a large cache that stays warm from one round to the next.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Instant;

use quick_cache::sync::Cache as QuickCache;
use tokio::runtime::Runtime;

use super::threads::slowest;
use super::{get_or_insert, skewed};

const KEYS_PER_ENTRY: u64 = 10;
const CALLS: usize = 500_000;

#[seawall::cached(ttl = "1h", capacity = 100_000)]
async fn ours(id: u64) -> u64 {
    id
}

#[seawall::cached(ttl = "1h", capacity = 1_000_000)]
async fn ours_tenfold(id: u64) -> u64 {
    id
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 100_000)]
async fn theirs(id: u64) -> u64 {
    id
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 1_000_000)]
async fn theirs_tenfold(id: u64) -> u64 {
    id
}

/// The mean time of a call on the slowest thread.
fn time(runtime: &Runtime, keys: u64, threads: u64, call: impl AsyncFn(u64) -> u64 + Sync) -> f64 {
    slowest(runtime, threads, async |_, start| {
        // Drawn anew, since a repeated sequence would make its rare keys look popular.
        let sequence = skewed(keys, CALLS, fastrand::u64(..));
        start.wait();
        let started = Instant::now();
        for key in &sequence {
            black_box(call(black_box(*key)).await);
        }
        started.elapsed().as_nanos() as f64 / CALLS as f64
    })
}

pub fn nanoseconds(runtime: &Runtime, contender: &str, capacity: u64, threads: u64) -> f64 {
    static QUICK: LazyLock<[QuickCache<u64, u64>; 2]> =
        LazyLock::new(|| [100_000, 1_000_000].map(QuickCache::new));
    let keys = KEYS_PER_ENTRY * capacity;
    match (contender, capacity) {
        ("Seawall", 100_000) => time(runtime, keys, threads, ours),
        ("Seawall", 1_000_000) => time(runtime, keys, threads, ours_tenfold),
        ("cached", 100_000) => time(runtime, keys, threads, theirs),
        ("cached", 1_000_000) => time(runtime, keys, threads, theirs_tenfold),
        ("quick_cache", 100_000 | 1_000_000) => {
            let cache = &QUICK[usize::from(capacity == 1_000_000)];
            time(runtime, keys, threads, async |id| get_or_insert(cache, id))
        }
        _ => unreachable!("{contender} has no cache of {capacity} entries"),
    }
}
