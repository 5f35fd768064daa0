//! Ten caches of uneven values, which are given ten times the process's budget, beside a small hot one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall::Cache;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use super::threads::slowest;
use super::{HOUR, Shop, resident_bytes};

pub const BUDGET: u64 = 256 << 20;
/// More entries than any cache is given, so that only the budget binds.
const CAPACITY: u64 = 10_000_000;
const HOT_KEYS: u64 = 1_000;
const BYTES_BETWEEN_HOT_CALLS: u64 = 8 << 10;

#[seawall::cached(name = "budget.hot", ttl = "1h", handle = hot_cache)]
async fn hot(id: u64) -> Shop {
    Shop::new(id)
}

enum Values {
    Texts(Cache<u64, String>),
    Lists(Cache<u64, Vec<Shop>>),
    Maps(Cache<u64, HashMap<u64, String>>),
}

struct Cold {
    values: Values,
    /// In bytes, with each order of magnitude as likely as another.
    sizes: Range<u64>,
}

impl Cold {
    fn all() -> Vec<Self> {
        let texts = [100..200, 2_000..50_000, 500_000..1 << 20, 100..1 << 20];
        let lists = [300..3_000, 10_000..100_000, 300..1 << 20];
        let maps = [100..1_000, 2_000..20_000, 100_000..1 << 20];
        let texts =
            texts.map(|sizes| Self { values: Values::Texts(cache("texts", &sizes)), sizes });
        let lists =
            lists.map(|sizes| Self { values: Values::Lists(cache("lists", &sizes)), sizes });
        let maps = maps.map(|sizes| Self { values: Values::Maps(cache("maps", &sizes)), sizes });
        texts.into_iter().chain(lists).chain(maps).collect()
    }

    /// Loads a new key, and returns about how many bytes its value has.
    async fn load(&self, random: &mut fastrand::Rng) -> u64 {
        let Range { start, end } = self.sizes;
        let size = (start as f64 * (end as f64 / start as f64).powf(random.f64())) as u64;
        let key = random.u64(..);
        let list = move || (0..size / 300).map(Shop::new).collect();
        let map = move || (0..size / 100).map(|id| (id, "x".repeat(68))).collect();
        match &self.values {
            Values::Texts(cache) => load(cache, key, move || "x".repeat(size as usize)).await,
            Values::Lists(cache) => load(cache, key, list).await,
            Values::Maps(cache) => load(cache, key, map).await,
        }
        size
    }
}

fn cache<V>(kind: &str, sizes: &Range<u64>) -> Cache<u64, V>
where
    V: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    Cache::builder(format!("budget.{kind}.{sizes:?}")).ttl(HOUR).capacity(CAPACITY).build().unwrap()
}

async fn load<V: Clone + Send + Sync + 'static>(
    cache: &Cache<u64, V>,
    key: u64,
    make: impl Fn() -> V + Clone + Send + 'static,
) {
    let Ok(_) = cache.get_or_load(&key, move || async move { Ok::<_, Infallible>(make()) }).await;
}

/// The index of a cache that is still owed bytes. In turn, the allocator must reuse one cache's
/// room for values of another size.
fn next_cache(order: &str, owed: &[u64]) -> Option<usize> {
    let mut waiting = (0..owed.len()).filter(|it| owed[*it] > 0);
    match order {
        "together" => waiting.max_by_key(|it| owed[*it]),
        "in-turn" => waiting.next(),
        _ => unreachable!("no order is called {order}"),
    }
}

/// The kernel's own mark. Samples of `resident_bytes` would be far too high, since a mapping that
/// another thread changes meanwhile is listed again and again.
fn peak_resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("the peak needs Linux");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.unwrap().trim().parse::<f64>().unwrap() * 1024.0
}

/// The process's peak and final growth and the most that Seawall counted, as percentages of the
/// budget, and then the percentage of the hot cache's calls that were hits.
pub fn overfill(runtime: &Runtime, order: &str, threads: u64) -> Vec<f64> {
    assert_eq!(seawall::budget().max_bytes, BUDGET);
    let (before, peak_counted) = (resident_bytes(), AtomicU64::new(0));
    let caches = Cold::all();
    (0..HOT_KEYS).for_each(|key| drop(runtime.block_on(hot(key))));
    slowest(runtime, threads, async |thread, _| {
        let mut random = fastrand::Rng::with_seed(thread);
        let (mut owed, mut given) = (vec![BUDGET / threads; caches.len()], 0);
        while let Some(index) = next_cache(order, &owed) {
            let size = caches[index].load(&mut random).await;
            peak_counted.fetch_max(seawall::budget().bytes, Relaxed);
            for _ in 0..(given + size) / BYTES_BETWEEN_HOT_CALLS - given / BYTES_BETWEEN_HOT_CALLS {
                hot(random.u64(..HOT_KEYS)).await;
            }
            owed[index] = owed[index].saturating_sub(size);
            given += size;
        }
        0.0
    });
    let (after, stats) = (resident_bytes(), hot_cache().stats());
    let bytes = [peak_resident_bytes() - before, after - before, peak_counted.into_inner() as f64];
    let hits = stats.local_hits as f64 / (stats.local_hits + stats.misses - HOT_KEYS) as f64;
    bytes.map(|it| it / BUDGET as f64).into_iter().chain([hits]).map(|it| it * 100.0).collect()
}
