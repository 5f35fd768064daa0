//! One budget for all local tiers, with each eviction order.

use std::sync::{Arc, OnceLock};

use seawall::testing::{Isolation, isolate};
use seawall::{Cache, Config, cached};
use serde::Serialize;

use crate::support::{secs, start};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

async fn with_budget(bytes: u64) -> Isolation {
    start(Config::new().mode(seawall::Mode::Memory).max_bytes(bytes)).await.isolate()
}

fn roomy() -> Cache<u64, String> {
    Cache::local().ttl(secs(3600)).capacity(100_000).build().unwrap()
}

/// True for a hit.
async fn call(cache: &Cache<u64, String>, key: u64, bytes: u64) -> bool {
    let mut is_hit = true;
    let load = || {
        is_hit = false;
        async move { Ok::<_, ()>("x".repeat(bytes as usize)) }
    };
    cache.get_or_load_scoped(&key, load).await.unwrap();
    is_hit
}

#[tokio::test(start_paused = true)]
async fn caches_at_their_default_capacity_stay_within_it_together() {
    #[cached(ttl = "1h", name = "budget.page", handle = pages)]
    async fn page(id: u64) -> String {
        id.to_string().repeat(30_000)
    }
    #[cached(ttl = "1h", name = "budget.lines", local_only, handle = lists)]
    async fn lines(id: u64) -> Arc<Vec<String>> {
        Arc::new(vec![id.to_string().repeat(300); 100])
    }
    let _guard = with_budget(5 * MIB).await;
    for id in 100..500 {
        page(id).await;
        lines(id).await;
        assert!(pages().stats().bytes + lists().stats().bytes <= 4 * MIB);
    }
    let (pages, lists) = (pages().stats(), lists().stats());
    assert!((40..=46).contains(&(pages.entries + lists.entries)), "{pages:?} {lists:?}");
    assert!(pages.entries.abs_diff(lists.entries) <= 3, "with no hits, they share it evenly");
    assert_eq!(pages.evictions, 400 - pages.entries);
    let budget = seawall::budget();
    assert_eq!(budget.max_bytes, 5 * MIB);
    assert!(((pages.bytes + lists.bytes) * 5 / 4..=5 * MIB).contains(&budget.bytes), "{budget:?}");
}

#[tokio::test(start_paused = true)]
async fn a_large_cold_cache_does_not_push_out_a_small_hot_one() {
    let _guard = with_budget(5 * MIB).await;
    let (hot, cold) = (roomy(), roomy());
    for key in (0..5).flat_map(|_| 0..2_000) {
        call(&hot, key, KIB).await;
    }
    cold.put(&u64::MAX, String::new()).await.unwrap();
    for key in 0..2_000 {
        call(&cold, key, 20 * KIB).await;
        call(&cold, key / 2, 20 * KIB).await;
    }
    assert_eq!((hot.stats().entries, hot.stats().evictions), (2_000, 0));
    assert!(cold.stats().bytes > MIB, "the rest is its own");
}

#[tokio::test(start_paused = true)]
async fn room_moves_to_a_new_cache_once_the_old_one_has_cooled() {
    let _guard = with_budget(2_560 * KIB).await;
    let (old, new) = (roomy(), roomy());
    for key in (0..20).flat_map(|_| 0..200) {
        call(&old, key, 10 * KIB).await;
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        tokio::time::advance(secs(20)).await;
        for _ in 0..100 {
            call(&new, random.u64(..150), 10 * KIB).await;
        }
    }
    assert!(new.stats().entries >= 145, "{:?}", new.stats());
}

#[tokio::test(start_paused = true)]
async fn a_cache_under_pressure_keeps_its_own_hot_keys() {
    let _guard = with_budget(2 * MIB).await;
    let cache = roomy();
    let mut hits = 0;
    for key in 1_000..5_000 {
        call(&cache, key, 2 * KIB).await;
        hits += u32::from(call(&cache, key % 100, 2 * KIB).await);
    }
    assert!(hits >= 3_800, "{hits}");
}

#[tokio::test(start_paused = true)]
async fn a_caches_own_bounds_hold_within_it() {
    let _guard = with_budget(64 * MIB).await;
    let by_count = Cache::local().ttl(secs(60)).capacity(10).build().unwrap();
    let by_bytes = Cache::local().ttl(secs(60)).max_bytes(100 * KIB).build().unwrap();
    for key in 0..100 {
        call(&by_count, key, 10 * KIB).await;
        call(&by_bytes, key, 10 * KIB).await;
    }
    assert_eq!((by_count.stats().entries, by_count.stats().evictions), (10, 90));
    assert!((100 * KIB..110 * KIB).contains(&by_count.stats().bytes));
    assert!((80 * KIB..=100 * KIB).contains(&by_bytes.stats().bytes));
}

#[tokio::test(start_paused = true)]
async fn values_that_have_no_other_copy_go_last() {
    let _guard = with_budget(2 * MIB).await;
    let (sessions, busy) = (roomy(), roomy());
    for key in 0..600 {
        sessions.put(&key, "x".repeat(1_000)).await.unwrap();
    }
    for key in (0..1_000).flat_map(|key| [key; 5]) {
        call(&busy, key, 10 * KIB).await;
    }
    assert_eq!(sessions.stats().entries, 600);
}

#[tokio::test(start_paused = true)]
async fn a_value_of_over_half_of_it_evicts_nothing() {
    let _guard = with_budget(MIB).await;
    let (small, large) = (roomy(), roomy());
    call(&small, 1, 400 * KIB).await;
    call(&large, 1, 900 * KIB).await;
    assert_eq!((small.stats().entries, large.stats().entries), (1, 0));
    assert_eq!(large.stats().unstorable_values, 1);
}

#[tokio::test(start_paused = true)]
async fn room_comes_back_however_entries_end() {
    let _guard = with_budget(8 * MIB).await;
    let cache = roomy();
    let fill = async || {
        for key in 0..500 {
            call(&cache, key, KIB).await;
        }
        assert!(seawall::budget().bytes > 500 * KIB);
    };
    fill().await;
    cache.invalidate_many(0..500_u64).await.unwrap();
    assert_eq!(seawall::budget().bytes, 0, "invalidated");
    fill().await;
    cache.clear().await.unwrap();
    assert_eq!(seawall::budget().bytes, 0, "cleared");
    fill().await;
    tokio::time::sleep(secs(3602)).await;
    assert_eq!(seawall::budget().bytes, 0, "expired");
    fill().await;
    drop(cache);
    assert_eq!(seawall::budget().bytes, 0, "dropped");
}

#[tokio::test]
async fn it_is_on_by_default() {
    let _guard = isolate();
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let of_machine =
        text.split_whitespace().nth(1).map_or(u64::MAX, |it| it.parse::<u64>().unwrap() * KIB);
    assert!((16 * MIB..=of_machine / 4).contains(&seawall::budget().max_bytes));
}

#[tokio::test]
async fn a_value_is_sized_by_whatever_is_known_of_its_type() {
    #[derive(Clone, Serialize)]
    struct Page(String);
    #[cached(cache = cache, skip(cache))]
    async fn page(cache: &Cache<u64, Page>, id: u64) -> Page {
        Page(id.to_string().repeat(50_000))
    }
    let _guard = isolate();
    let local = || Cache::<u64, Page>::local().ttl(secs(60));
    let by_function = local().build().unwrap();
    page(&by_function, 1).await;
    assert!(by_function.stats().bytes > 50_000);
    let weighed = local().capacity(MIB).weigher(|page| page.0.len() as u32);
    for cache in [local().sizable(), weighed].map(|builder| builder.build().unwrap()) {
        cache.put(&1, Page("x".repeat(50_000))).await.unwrap();
        assert!((50_000..51_000).contains(&cache.stats().bytes));
    }
}

#[tokio::test]
async fn a_value_that_points_to_itself_is_cached() {
    #[derive(Default)]
    struct Node(OnceLock<Vec<Arc<Node>>>);
    impl Serialize for Node {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0.get().serialize(serializer)
        }
    }
    #[cached(ttl = "1h", local_only)]
    async fn graph() -> Arc<Node> {
        let node = Arc::new(Node::default());
        node.0.get_or_init(|| vec![Arc::clone(&node); 2]);
        node
    }
    let _guard = isolate();
    assert!(Arc::ptr_eq(&graph().await, &graph().await));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_store_and_invalidate_leave_the_books_right() {
    let _guard = with_budget(MIB).await;
    let caches = [roomy(), roomy(), roomy()];
    let work = |seed| {
        let caches = caches.clone();
        tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..3_000 {
                let (cache, key) = (&caches[random.usize(..3)], random.u64(..400));
                match random.u8(..100) {
                    0 => cache.clear().await.unwrap(),
                    1..10 => cache.invalidate(&key).await.unwrap(),
                    _ => _ = call(cache, key, random.u64(..30 * KIB)).await,
                }
            }
        })
    };
    futures_util::future::try_join_all((0..4).map(work)).await.unwrap();
    let held: u64 = caches.iter().map(|cache| cache.stats().bytes).sum();
    let with_gaps = held * 5 / 4;
    assert!((with_gaps..=MIB.min(with_gaps + with_gaps / 31)).contains(&seawall::budget().bytes));
    assert!(caches.iter().all(|cache| cache.stats().evictions > 0));
}
