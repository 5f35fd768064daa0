//! Hits and misses together, in a large cache that stays warm from one round to the next.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Instant;

use quick_cache::sync::Cache as QuickCache;
use tokio::runtime::Runtime;

use super::threads::slowest;
use super::{get_or_insert, skewed};

const KEYS: u64 = 1_000_000;
const CAPACITY: u64 = 100_000;
/// One thread's calls have more distinct keys than the cache has room for.
const CALLS: usize = 500_000;

#[seawall::cached(ttl = "1h", capacity = CAPACITY)]
async fn ours(id: u64) -> u64 {
    id
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 100_000)]
async fn theirs(id: u64) -> u64 {
    id
}

/// The mean time of a call on the slowest thread.
fn time(runtime: &Runtime, threads: u64, call: impl AsyncFn(u64) -> u64 + Sync) -> f64 {
    slowest(runtime, threads, async |_, start| {
        // Drawn anew, since a repeated sequence would make its rare keys look popular.
        let sequence = skewed(KEYS, CALLS, fastrand::u64(..));
        start.wait();
        let started = Instant::now();
        for key in &sequence {
            black_box(call(black_box(*key)).await);
        }
        started.elapsed().as_nanos() as f64 / CALLS as f64
    })
}

pub fn nanoseconds(runtime: &Runtime, contender: &str, threads: u64) -> f64 {
    static QUICK: LazyLock<QuickCache<u64, u64>> =
        LazyLock::new(|| QuickCache::new(CAPACITY as usize));
    match contender {
        "Seawall" => time(runtime, threads, ours),
        "cached" => time(runtime, threads, theirs),
        "quick_cache" => {
            let cache = &*QUICK;
            time(runtime, threads, async |id| get_or_insert(cache, id))
        }
        _ => unreachable!("no contender is called {contender}"),
    }
}
