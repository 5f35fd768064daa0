//! Allocations, on the real clock and the process's own caches, as in production.

use std::alloc::System;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use seawall::cached;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[cached(name = "memory.by_number", ttl = "1h", capacity = 1_000, tags = [id], handle = numbers)]
async fn by_number(id: u64) -> Option<u64> {
    id.is_multiple_of(2).then_some(id)
}

#[cached(strategy = "logical_expire", ttl = "1h")]
async fn by_text(name: &str) -> Arc<String> {
    Arc::new(name.to_owned())
}

async fn a_hit_allocates_nothing() {
    by_number(2).await;
    by_text("Tea House").await;
    // The allocator counts for all threads, so the quietest of a few rounds is this one's.
    let rounds = (0..5).map(|_| {
        let region = Region::new(ALLOCATOR);
        for _ in 0..100 {
            assert_eq!(by_number(2).now_or_never(), Some(Some(2)));
            assert_eq!(by_text("Tea House").now_or_never().unwrap().len(), 9);
        }
        region.change().allocations
    });
    assert_eq!(rounds.min(), Some(0));
}

async fn memory_stays_flat_under_distinct_keys() {
    let mut in_use = Vec::new();
    for id in 1..=60_000 {
        by_number(id).await;
        if id % 20_000 == 0 {
            assert_eq!(numbers().stats().entries, 2_000);
            in_use.push(ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated);
        }
    }
    assert!(in_use[2] < in_use[0] + 40_000 * 8, "under 8 bytes a key: {in_use:?}");
}

/// The bytes in use, with what a typical allocator adds to each allocation.
fn bytes_in_use() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated + (stats.allocations - stats.deallocations) * 16
}

#[derive(Clone, serde::Serialize)]
struct Profile {
    id: u64,
    name: String,
    address: Option<Box<[String; 3]>>,
    scores: Vec<f32>,
    labels: BTreeMap<String, Arc<str>>,
}

/// Stores until the cache has turned over, and checks what it holds then and after a `clear`.
async fn fill<V: Clone + Send + Sync + 'static>(
    cache: &seawall::Cache<u64, V>,
    call: impl AsyncFn(u64) -> V,
) {
    let (before, mut stored) = (bytes_in_use(), 0);
    while stored <= cache.stats().entries * 3 / 2 {
        call(stored).await;
        stored += 1;
    }
    let budget = cache.policy().max_bytes.unwrap() as usize;
    let percent_held = || bytes_in_use().saturating_sub(before) * 100 / budget;
    assert!((75..=115).contains(&percent_held()), "{}: {}%", cache.name(), percent_held());
    cache.clear().await.unwrap();
    assert!(percent_held() <= 5, "{}: {}% after a clear", cache.name(), percent_held());
}

async fn max_bytes_is_what_a_cache_holds() {
    #[cached(name = "memory.fifty_bytes", ttl = "1h", max_bytes = "20MiB", weigher = |it| it.len() as u32, handle = small)]
    async fn fifty_bytes(_id: u64) -> Vec<u8> {
        vec![7; 50]
    }
    #[cached(name = "memory.five_kilobytes", ttl = "1h", max_bytes = "4MiB", handle = medium)]
    async fn five_kilobytes(_id: u64) -> Arc<String> {
        Arc::new("x".repeat(5_000))
    }
    #[cached(name = "memory.four_mebibytes", ttl = "1h", max_bytes = "64MiB", handle = large)]
    async fn four_mebibytes(_id: u64) -> String {
        "x".repeat(4 << 20)
    }
    #[cached(ttl = "1h", max_bytes = "4MiB", local_only, tags = [id], handle = nested)]
    async fn profile(id: u64) -> Profile {
        let text = |length| "x".repeat(length);
        let labels = (1..10).map(|length| (text(length), text(40).into())).collect();
        let address = Some(Box::new([30, 10, 5].map(text)));
        Profile { id, name: text(20), address, scores: vec![0.5; 100], labels }
    }
    fill(small(), fifty_bytes).await;
    fill(medium(), five_kilobytes).await;
    fill(large(), four_mebibytes).await;
    fill(nested(), profile).await;
}

#[cached(name = "memory.depth", ttl = "1h", capacity = 20_000, handle = depths)]
async fn depth(chain: u8, n: u64) -> u64 {
    if n == 0 { 0 } else { Box::pin(depth(chain, n - 1)).await + 1 }
}

fn a_deep_recursion_is_linear() {
    let allocated_for = |chain, n| {
        let region = Region::new(ALLOCATOR);
        assert_eq!(depth(chain, n).now_or_never(), Some(n));
        region.change().bytes_allocated
    };
    let recurse = move || [allocated_for(0, 500), allocated_for(1, 5_000)];
    let thread = std::thread::Builder::new().stack_size(256 << 20).spawn(recurse);
    let [shallow, deep] = thread.unwrap().join().unwrap();
    assert!(deep < shallow * 15, "{shallow} bytes, and {deep} for ten times the depth");
    assert_eq!(depths().peek(&(1, 5_000)).now_or_never(), Some(Some(5_000)));
    depths().invalidate(&(1, 0)).now_or_never().unwrap().unwrap();
    assert_eq!(depths().peek(&(1, 5_000)).now_or_never(), Some(None));
}

async fn memory_stays_flat_past_the_bound_on_dependencies() {
    #[cached(ttl = "1h", capacity = 10)]
    async fn input(id: u64) -> u64 {
        id
    }
    #[cached(ttl = "1h", capacity = 1)]
    async fn sum(inputs: u64) -> u64 {
        let mut sum = 0;
        for id in 0..inputs {
            sum += input(id).await;
        }
        sum
    }
    sum(10_000).await;
    let before = bytes_in_use();
    sum(50_000).await;
    assert!(bytes_in_use() < before + 1_000_000, "{before}, then {}", bytes_in_use());
}

/// Each cache is used, so that it has a sweeper, a tag, a dependent and a reload on its schedule.
async fn local_caches_leave_nothing_behind() {
    #[cached(cache = cache)]
    async fn get(cache: &seawall::Cache<u64, u64>, id: u64) -> u64 {
        id
    }
    let use_and_drop = async |count| {
        for id in 0..count {
            let cache = seawall::Cache::local().ttl(Duration::from_secs(3600)).tags(|id| [*id]);
            let cache =
                cache.strategy(seawall::Strategy::RefreshAhead).capacity(10).build().unwrap();
            let load = cache.get_or_load(&id, async move || Ok::<_, ()>(id));
            assert_eq!(load.await, Ok(id));
            let outer = seawall::Cache::local().ttl(Duration::MAX).capacity(10).build().unwrap();
            let load =
                outer.get_or_load_scoped(&id, async || Ok::<_, ()>(cache.peek(&id).await.unwrap()));
            assert_eq!((load.await, get(&outer, id).await), (Ok(id), id));
            tokio::task::yield_now().await;
        }
    };
    use_and_drop(100).await;
    let (before, listed) = (bytes_in_use(), seawall::caches().len());
    use_and_drop(10_000).await;
    // The sweepers' own thread frees them.
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    for _ in 0..3000 {
        if bytes_in_use() < before + 100_000 && tasks() == 0 {
            return assert_eq!(seawall::caches().len(), listed);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("{before} bytes, and then {} with {} tasks", bytes_in_use(), tasks());
}

/// One test, since another would allocate meanwhile.
#[tokio::test]
async fn allocations_are_bounded() {
    seawall::init(seawall::Config::new().mode(seawall::Mode::Memory)).await.unwrap();
    a_hit_allocates_nothing().await;
    memory_stays_flat_under_distinct_keys().await;
    max_bytes_is_what_a_cache_holds().await;
    memory_stays_flat_past_the_bound_on_dependencies().await;
    a_deep_recursion_is_linear();
    local_caches_leave_nothing_behind().await;
}
