//! What the local tier holds, and when it lets a value go.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seawall::{Cache, cached};
use tokio::time::{Instant, sleep};

use crate::support::{Db, Row, begin, ms, secs};
use crate::world::World;

suite! { everywhere:
    an_expired_value_is_dropped_with_no_traffic,
    an_invalidated_value_is_dropped_with_no_traffic,
    an_evicted_value_is_dropped_at_once,
    max_bytes_sizes_values_by_serde_or_by_their_weigher,
    a_value_heavier_than_the_cache_costs_no_other_entry,
    a_weigher_that_panics_costs_no_other_entry,
    a_drop_that_panics_fails_no_call_and_loses_no_invalidation,
    the_smallest_max_bytes_still_holds_an_absence,
}

/// Makes values, and counts those that are alive.
#[derive(Clone, Default)]
struct Values(Arc<Mutex<Vec<Weak<u64>>>>);

impl Values {
    fn make(&self, id: u64) -> Arc<u64> {
        let value = Arc::new(id);
        self.0.lock().push(Arc::downgrade(&value));
        value
    }

    fn alive(&self) -> usize {
        self.0.lock().iter().filter(|value| value.strong_count() > 0).count()
    }

    /// Only a paused clock can promise the two seconds.
    async fn drop_to(&self, count: usize, world: &World) {
        let deadline = Instant::now() + secs(if world.is_paused { 2 } else { 30 });
        while self.alive() > count && Instant::now() < deadline {
            sleep(ms(20)).await;
        }
        assert_eq!(self.alive(), count);
    }
}

async fn an_expired_value_is_dropped_with_no_traffic(world: &World, _: &Db) {
    #[cached(ttl = "1h", ttl_from = |id| secs(if **id == 0 { 3600 } else { 1 }), local_only, skip(values))]
    async fn get(values: &Values, id: u64) -> Arc<u64> {
        values.make(id)
    }
    let values = Values::default();
    for id in 0..1_000 {
        get(&values, id).await;
    }
    sleep(secs(1)).await;
    values.drop_to(1, world).await;
}

async fn an_invalidated_value_is_dropped_with_no_traffic(world: &World, _: &Db) {
    #[cached(name = "capacity.get", ttl = "1h", tags = [id % 2], skip(values), handle = cache)]
    async fn get(values: &Values, id: u64) -> Arc<u64> {
        values.make(id)
    }
    let (values, copies) = (Values::default(), |count| if world.has_copies { count } else { 0 });
    for id in 0..20 {
        get(&values, id).await;
    }
    cache().invalidate(&0).await.unwrap();
    assert_eq!(values.alive(), copies(19));
    cache().expire(&2).await.unwrap();
    values.drop_to(copies(18), world).await;
    seawall::invalidate_tag(1).await.unwrap();
    values.drop_to(copies(8), world).await;
    cache().clear().await.unwrap();
    assert_eq!(values.alive(), 0);
}

async fn an_evicted_value_is_dropped_at_once(_: &World, _: &Db) {
    #[cached(ttl = "1h", capacity = 500, local_only, skip(values))]
    async fn get(values: &Values, id: u64) -> Arc<u64> {
        values.make(id)
    }
    let values = Values::default();
    for id in 0..700 {
        get(&values, id).await;
        assert_eq!(values.alive(), (id as usize + 1).min(500));
    }
}

async fn max_bytes_sizes_values_by_serde_or_by_their_weigher(world: &World, _: &Db) {
    #[cached(name = "capacity.lines", ttl = "1h", max_bytes = "100 KB", handle = by_serde)]
    async fn lines(_id: u64) -> Vec<String> {
        vec!["x".repeat(5_000); 2]
    }
    #[cached(name = "capacity.number", ttl = "1h", max_bytes = "100 KB", weigher = |_| 30_000, handle = by_weigher)]
    async fn number(id: u64) -> u64 {
        id
    }
    let built = Cache::<u64, String>::builder("built").ttl(secs(3600)).max_bytes(100_000);
    let built = built.build().unwrap();
    for id in 0..20 {
        lines(id).await;
        number(id).await;
        let loaded = built.get_or_load(&id, || async { Ok::<_, ()>("x".repeat(20_000)) });
        loaded.await.unwrap();
    }
    let entries = [by_serde().stats(), by_weigher().stats(), built.stats()].map(|it| it.entries);
    assert_eq!(entries, if world.has_copies { [9, 3, 4] } else { [0; 3] });
}

async fn a_value_heavier_than_the_cache_costs_no_other_entry(_: &World, _: &Db) {
    #[cached(ttl = "1h", capacity = 100, weigher = |it| it.len() as u32, local_only, handle = by_weight)]
    async fn weighed(length: usize) -> String {
        "x".repeat(length)
    }
    #[cached(ttl = "1h", max_bytes = "64KiB", local_only, handle = by_bytes)]
    async fn sized(length: usize) -> String {
        "x".repeat(length)
    }
    for length in [1, 2, 3, 70_000, 1, 2, 3] {
        assert_eq!((weighed(length).await.len(), sized(length).await.len()), (length, length));
    }
    for stats in [by_weight().stats(), by_bytes().stats()] {
        assert_eq!((stats.entries, stats.loads, stats.unstorable_values), (3, 4, 1));
    }
}

async fn a_weigher_that_panics_costs_no_other_entry(_: &World, db: &Db) {
    #[cached(
        ttl = "1h",
        capacity = 100,
        weigher = |id| if *id == 13 { panic!("a bug in the weigher") } else { 1 },
        skip(db),
    )]
    async fn get(db: Db, id: u64) -> u64 {
        db.read(id).await.unwrap();
        id
    }
    for id in [1, 2, 13, 13, 1, 2, 3, 3] {
        let result = begin(get(db.clone(), id)).await.await;
        assert_eq!(result.ok(), (id != 13).then_some(id));
    }
    assert_eq!(db.log(), [[1], [2], [13], [13], [3]]);
}

async fn a_drop_that_panics_fails_no_call_and_loses_no_invalidation(_: &World, _: &Db) {
    struct Fragile;
    impl Drop for Fragile {
        fn drop(&mut self) {
            panic!("a bug in the value's `Drop`");
        }
    }
    #[cached(ttl = "1h", capacity = 4, local_only, handle = cache)]
    async fn get(_id: u64) -> Arc<Fragile> {
        Arc::new(Fragile)
    }
    for id in 0..6 {
        get(id).await;
    }
    cache().invalidate_many(&[3, 4]).await.unwrap();
    assert_eq!(cache().stats().entries, 2);
    cache().clear().await.unwrap();
    assert_eq!(cache().stats().entries, 0);
}

async fn the_smallest_max_bytes_still_holds_an_absence(_: &World, db: &Db) {
    #[cached(ttl = "1h", max_bytes = "1KiB", local_only, skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    assert_eq!((get(db, 404).await, get(db, 404).await, db.queries()), (Ok(None), Ok(None), 1));
}
