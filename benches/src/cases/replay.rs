//! Hits and misses together, in the order of a trace, from an empty cache.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Instant;

use cached::macros::concurrent_cached;
use quick_cache::sync::Cache as QuickCache;

pub const CAPACITIES: &[u64] = &[625, 1_200, 3_000];
pub const TENFOLD_CAPACITY: u64 = 12_000;

async fn time<K: Copy, V>(keys: &[K], call: impl AsyncFn(K) -> V) -> f64 {
    let started = Instant::now();
    for key in keys {
        black_box(call(black_box(*key)).await);
    }
    started.elapsed().as_nanos() as f64 / keys.len() as f64
}

/// A macro, because `cached` takes its capacity only as a literal. Every contender keeps its cache
/// between rounds and clears it, so that all may reuse their tables.
macro_rules! at_capacities {
    ($($capacity:tt as $name:tt),*) => {
        /// Nanoseconds for each call, with `u64` keys and values.
        pub async fn numbers(contender: &str, capacity: u64, keys: &[u64]) -> f64 {
            match (contender, capacity) {
                $(
                    ("Seawall", $capacity) => {
                        #[seawall::cached(name = $name, ttl = "1h", capacity = $capacity, handle = cache)]
                        async fn ours(id: u64) -> u64 {
                            id
                        }
                        cache().clear().await.unwrap();
                        assert_eq!(cache().stats().entries, 0);
                        time(keys, ours).await
                    }
                    ("cached", $capacity) => {
                        #[concurrent_cached(ttl_secs = 3600, max_size = $capacity)]
                        async fn theirs(id: u64) -> u64 {
                            id
                        }
                        THEIRS.get().inspect(|cache| cache.clear());
                        time(keys, theirs).await
                    }
                    ("quick_cache", $capacity) => {
                        static QUICK: LazyLock<QuickCache<u64, u64>> =
                            LazyLock::new(|| QuickCache::new($capacity));
                        let cache = &*QUICK;
                        cache.clear();
                        time(keys, async |id| super::get_or_insert(cache, id)).await
                    }
                )*
                _ => unreachable!("{contender} has no cache of {capacity} entries"),
            }
        }
    };
}

at_capacities!(625 as "replay.small", 1_200 as "replay.medium", 3_000 as "replay.large", 12_000 as "replay.tenfold");

/// The same for ten interleaved copies of the trace, which keeps its share of misses at ten times
/// the capacity. Each copy has its own keys and starting point, so that they don't miss in step.
pub async fn tenfold(contender: &str, keys: &[u64]) -> f64 {
    let request = |number: usize| {
        let copy = number % 10;
        let key = keys[(number / 10 + copy * keys.len() / 10) % keys.len()];
        key.wrapping_mul(10).wrapping_add(copy as u64)
    };
    let requests: Vec<_> = (0..10 * keys.len()).map(request).collect();
    numbers(contender, TENFOLD_CAPACITY, &requests).await
}

pub const TEXT_CAPACITY: u64 = 3_000;

/// Nanoseconds for each call, with `&str` keys and `String` values.
pub async fn texts(contender: &str, keys: &[u64]) -> f64 {
    #[seawall::cached(name = "replay.texts", ttl = "1h", capacity = TEXT_CAPACITY, handle = cache)]
    async fn ours(name: &str) -> String {
        name.to_owned()
    }
    #[concurrent_cached(
        ttl_secs = 3600,
        max_size = 3_000,
        key = "String",
        convert = "{ name.to_owned() }"
    )]
    async fn theirs(name: &str) -> String {
        name.to_owned()
    }
    static QUICK: LazyLock<QuickCache<String, String>> =
        LazyLock::new(|| QuickCache::new(TEXT_CAPACITY as usize));

    // One buffer, since a `String` for each request would scatter the heap that the caches use.
    let text: String = keys.iter().map(|id| format!("shop-{id}-eu\n")).collect();
    let names: Vec<_> = text.lines().collect();
    match contender {
        "Seawall" => {
            cache().clear().await.unwrap();
            assert_eq!(cache().stats().entries, 0);
            time(&names, ours).await
        }
        "cached" => {
            THEIRS.get().inspect(|cache| cache.clear());
            time(&names, theirs).await
        }
        "quick_cache" => {
            let cache = &*QUICK;
            cache.clear();
            let load = |name: &str| {
                let value = name.to_owned();
                cache.insert(name.to_owned(), value.clone());
                value
            };
            time(&names, async |name| cache.get(name).unwrap_or_else(|| load(name))).await
        }
        _ => unreachable!("no contender is called {contender}"),
    }
}
