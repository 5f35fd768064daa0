//! Hits in memory.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use cached::macros::concurrent_cached;
use tokio::runtime::Runtime;

use super::threads::slowest;
use super::{HOUR, Shop, skewed};

const CALLS: usize = 500_000;
/// Short enough for the sequence of keys to stay in the processor's cache. More than 10,000 keys
/// need a longer one, or most of them would never be read.
const SHORTEST_SEQUENCE: usize = 50_000;
/// Twice the keys, so that no sharded cache evicts.
const CAPACITY: u64 = 20_000;

#[seawall::cached(ttl = "1h", capacity = CAPACITY)]
async fn ours(id: u64) -> u64 {
    id
}

#[concurrent_cached(ttl_secs = 3600, max_size = 20_000)]
async fn theirs(id: u64) -> u64 {
    id
}

#[seawall::cached(ttl = "1h", capacity = 10 * CAPACITY)]
async fn ours_tenfold(id: u64) -> u64 {
    id
}

#[concurrent_cached(ttl_secs = 3600, max_size = 200_000)]
async fn theirs_tenfold(id: u64) -> u64 {
    id
}

#[seawall::cached(ttl = "1h", capacity = CAPACITY)]
async fn ours_by_name(name: &str) -> Arc<Shop> {
    shop(name)
}

#[concurrent_cached(
    ttl_secs = 3600,
    max_size = 20_000,
    key = "String",
    convert = "{ name.to_owned() }"
)]
async fn theirs_by_name(name: &str) -> Arc<Shop> {
    shop(name)
}

#[seawall::cached(ttl = "1h", capacity = CAPACITY)]
async fn our_string(id: u64) -> String {
    string(id)
}

#[concurrent_cached(ttl_secs = 3600, max_size = 20_000)]
async fn their_string(id: u64) -> String {
    string(id)
}

fn string(id: u64) -> String {
    format!("{id:032}")
}

fn shop(name: &str) -> Arc<Shop> {
    Arc::new(Shop::new(name.len() as u64))
}

pub fn future_sizes() -> Vec<f64> {
    async fn bare(id: u64) -> u64 {
        id
    }
    [size_of_val(&ours(0)), size_of_val(&theirs(0)), size_of_val(&bare(0))]
        .map(|it| it as f64)
        .into()
}

/// The mean time of a call on the slowest thread, after every key has been loaded and then read.
fn time<T>(runtime: &Runtime, threads: u64, keys: u64, call: impl AsyncFn(u64) -> T + Sync) -> f64 {
    slowest(runtime, threads, async |thread, start| {
        let sequence = skewed(keys, SHORTEST_SEQUENCE.max(5 * keys as usize), thread);
        for key in (0..keys).chain(0..keys) {
            call(key).await;
        }
        start.wait();
        let started = Instant::now();
        for _ in 0..CALLS / sequence.len() {
            for key in &sequence {
                black_box(call(black_box(*key)).await);
            }
        }
        started.elapsed().as_nanos() as f64 / CALLS as f64
    })
}

pub fn nanoseconds(runtime: &Runtime, contender: &str, kind: &str, threads: u64, keys: u64) -> f64 {
    macro_rules! time {
        ($call:expr) => {
            time(runtime, threads, keys, $call)
        };
    }
    let names: Vec<_> = (0..keys).map(|id| format!("shop-{id}-eu")).collect();
    let name = |id: u64| names[id as usize].as_str();
    let shops = || names.iter().map(|name| (name.clone(), shop(name)));
    let capacity = CAPACITY.max(2 * keys);
    match (contender, kind) {
        ("Seawall", "number") if capacity > CAPACITY => time!(async |id| ours_tenfold(id).await),
        ("cached", "number") if capacity > CAPACITY => time!(async |id| theirs_tenfold(id).await),
        ("Seawall", "number") => time!(async |id| ours(id).await),
        ("Seawall", "text") => time!(async |id| ours_by_name(name(id)).await),
        ("Seawall", "string") => time!(async |id| our_string(id).await),
        ("cached", "number") => time!(async |id| theirs(id).await),
        ("cached", "text") => time!(async |id| theirs_by_name(name(id)).await),
        ("cached", "string") => time!(async |id| their_string(id).await),
        ("moka", "number") => {
            let cache =
                moka::future::Cache::builder().max_capacity(capacity).time_to_live(HOUR).build();
            time!(async |id| cache.get_with(id, async { id }).await)
        }
        ("moka", "text") => {
            let cache: moka::future::Cache<String, _> =
                moka::future::Cache::builder().max_capacity(capacity).time_to_live(HOUR).build();
            time!(async |id| cache.get_with_by_ref(name(id), async { shop(name(id)) }).await)
        }
        ("moka", "string") => {
            let cache =
                moka::future::Cache::builder().max_capacity(capacity).time_to_live(HOUR).build();
            time!(async |id| cache.get_with(id, async { string(id) }).await)
        }
        ("quick_cache", "number") => {
            let cache = quick_cache::sync::Cache::new(capacity as usize);
            (0..keys).for_each(|id| cache.insert(id, id));
            time!(async |id| cache.get(&id).unwrap())
        }
        ("quick_cache", "text") => {
            let cache = quick_cache::sync::Cache::new(capacity as usize);
            shops().for_each(|(name, shop)| cache.insert(name, shop));
            time!(async |id| cache.get(name(id)).unwrap())
        }
        ("quick_cache", "string") => {
            let cache = quick_cache::sync::Cache::new(capacity as usize);
            (0..keys).for_each(|id| cache.insert(id, string(id)));
            time!(async |id| cache.get(&id).unwrap())
        }
        ("HashMap", "number") => {
            let map: HashMap<_, _> = (0..keys).map(|id| (id, id)).collect();
            time!(async |id| map[&id])
        }
        ("HashMap", "text") => {
            let map: HashMap<_, _> = shops().collect();
            time!(async |id| map[name(id)].clone())
        }
        ("HashMap", "string") => {
            let map: HashMap<_, _> = (0..keys).map(|id| (id, string(id))).collect();
            time!(async |id| map[&id].clone())
        }
        _ => unreachable!("{contender} has no hits of the kind {kind}"),
    }
}
