//! `profile()`, with each eviction order.

use seawall::testing::isolate;
use seawall::{Cache, Config, Mode, Profile, cached};
use serde_json::json;
use tokio::time::{advance, sleep};

use crate::support::{Db, Row, ms, secs, start};
use crate::world::World;

suite! { everywhere:
    it_names_the_hottest_keys_from_when_it_is_first_asked,
}

#[cached(name = "profile.get", ttl = "1h", skip(db), handle = cache)]
async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

async fn it_names_the_hottest_keys_from_when_it_is_first_asked(world: &World, db: &Db) {
    for _ in 0..50 {
        get(db, 9).await.unwrap();
    }
    let first = cache().profile();
    assert_eq!((first.calls, first.hot_keys.len()), (0, 0));
    for id in (0..20).flat_map(|round| [7, 7, 7, 3, 20 + round]) {
        get(db, id).await.unwrap();
    }
    let profile = seawall::cache("profile.get").unwrap().profile();
    let hot: Vec<_> = profile.hot_keys.iter().map(|it| (&*it.key, it.share)).collect();
    assert_eq!((&hot[..2], hot.len()), (&[("7", 0.6), ("3", 0.2)][..], 10));
    assert_eq!((profile.calls, profile.hit_ratio), (100, 0.78));
    assert_eq!(profile.curve.len(), if world.has_copies { 4 } else { 0 });
}

async fn replay(cache: &Cache<u64, u64>, trace: &[u64]) -> Profile {
    cache.profile();
    for (step, key) in trace.iter().enumerate() {
        cache.get_or_load_scoped(key, async || Ok::<_, ()>(*key)).await.unwrap();
        if step % 500 == 0 {
            advance(secs(1)).await;
        }
    }
    cache.profile()
}

fn skewed(keys: f64, length: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| keys.powf(random.f64()) as u64).collect()
}

async fn assert_predicts(trace: &[u64], capacity: u64, ttl: u64) {
    let with_room = |room: f64| {
        Cache::local().ttl(secs(ttl)).capacity((capacity as f64 * room) as u64).build().unwrap()
    };
    let curve = replay(&with_room(1.0), trace).await.curve;
    assert_eq!(curve.iter().map(|it| it.room).collect::<Vec<_>>(), [0.5, 1.0, 2.0, 10.0]);
    for point in curve.iter().filter(|point| point.room != 1.0) {
        let real = replay(&with_room(point.room), trace).await.hit_ratio;
        assert!((point.hit_ratio - real).abs() < 0.02, "{point:?}, but really {real}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_curve_predicts_real_runs() {
    let _guard = isolate();
    assert_predicts(&skewed(20_000.0, 12_000), 200, 3600).await;
}

#[tokio::test(start_paused = true)]
async fn also_where_the_capacity_is_a_large_weight() {
    let (_guard, trace) = (isolate(), skewed(20_000.0, 16_000));
    let weighing =
        |capacity| Cache::local().ttl(secs(3600)).capacity(capacity).weigher(|_| 1 << 16);
    let predicted = replay(&weighing(64 << 20).build().unwrap(), &trace).await.curve[2].hit_ratio;
    let real = replay(&weighing(128 << 20).build().unwrap(), &trace).await.hit_ratio;
    assert!((predicted - real).abs() < 0.02, "{predicted}, but really {real}");
}

#[tokio::test(start_paused = true)]
async fn more_room_promises_nothing_for_entries_that_expire() {
    let _guard = isolate();
    assert_predicts(&skewed(5_000.0, 12_000), 200, 2).await;
}

#[tokio::test(start_paused = true)]
async fn nor_for_those_that_are_invalidated() {
    let _guard = isolate();
    let cache = Cache::local().ttl(secs(60)).capacity(100).tags(|key: &u64| [key % 2]);
    let cache: Cache<u64, u64> = cache.build().unwrap();
    for round in 0..6 {
        replay(&cache, &(0..150).collect::<Vec<_>>()).await;
        seawall::invalidate_tag(0).await.unwrap();
        match round % 2 {
            0 => cache.invalidate_many((1..150_u64).step_by(2)).await.unwrap(),
            _ => cache.clear().await.unwrap(),
        }
    }
    assert!(
        cache.profile().curve.iter().all(|point| point.hit_ratio == 0.0),
        "{}",
        cache.profile()
    );
}

#[tokio::test(start_paused = true)]
async fn under_the_budget_the_room_is_what_that_leaves() {
    let hit_ratios = async |budget: u64| {
        let _guard = start(Config::new().mode(Mode::Memory).max_bytes(budget)).await.isolate();
        let cache = Cache::<u64, String>::local().ttl(secs(60)).build().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..8_000 {
            (step == 1_000).then(|| cache.profile());
            let load = async || Ok::<_, ()>("x".repeat(4_000));
            cache.get_or_load_scoped(&random.u64(..500), load).await.unwrap();
        }
        cache.profile()
    };
    let (half, whole) = (hit_ratios(512 << 10).await, hit_ratios(1 << 20).await);
    assert!((half.curve[2].hit_ratio - whole.hit_ratio).abs() < 0.05, "{half}\n{whole}");
    assert!((whole.curve[0].hit_ratio - half.hit_ratio).abs() < 0.05, "{half}\n{whole}");
    assert_eq!((half.endings.evicted, half.endings.over_budget > 4_000), (0, true));
}

#[tokio::test(start_paused = true)]
async fn it_tells_the_time_saved_and_why_entries_end_as_text_and_json() {
    #[cached(name = "profile.slow", ttl = "10s", capacity = 4, tags = [id], handle = slow_cache)]
    async fn slow(id: u64) -> u64 {
        sleep(ms(100)).await;
        id
    }
    let _guard = isolate();
    slow_cache().profile();
    for id in [1, 1, 1, 2, 3, 4] {
        slow(id).await;
    }
    slow_cache().invalidate(&1).await.unwrap();
    seawall::invalidate_tag(2).await.unwrap();
    slow_cache().put(&3, 3).await.unwrap();
    slow(2).await;
    advance(secs(11)).await;
    for id in [2, 3, 4, 5, 6] {
        slow(id).await;
    }
    let profile = slow_cache().profile();
    let found = serde_json::to_value(&profile).unwrap();
    let endings = json!({
        "evicted": 1, "over_budget": 0, "expired": 3, "invalidated": 1, "dependency_changed": 1, "replaced": 1,
    });
    assert_eq!((&found["endings"], &found["load_time_saved_ms"]), (&endings, &json!(200)));
    assert_eq!((&found["period_ms"], &found["curve"][1]["room"]), (&json!(12_000), &json!(1.0)));
    let text = profile.to_string();
    assert!(
        text.starts_with("profile.slow: 12 calls in 12s, 16.7% hits, 200ms of loads saved\n"),
        "{text}"
    );
    assert!(text.contains("1 evicted, 3 expired, 1 invalidated"), "{text}");
}

#[tokio::test]
async fn a_hashed_key_is_shown_as_its_digest() {
    #[cached(name = "profile.user", ttl = "1h", hash_key, handle = users)]
    async fn user(token: &str) -> usize {
        token.len()
    }
    let _guard = isolate();
    users().profile();
    for _ in 0..3 {
        user("hunter2").await;
    }
    let profile = users().profile();
    assert_eq!((profile.hot_keys.len(), profile.hot_keys[0].share), (1, 1.0));
    assert!(!format!("{profile} {profile:?}").contains("hunter2"));
}
