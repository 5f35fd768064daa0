//! Guarantee 6: `#[invalidates]`.

use seawall::{cached, invalidates};
use serde::{Deserialize, Serialize, Serializer};
use tokio::time::{Instant, sleep_until};

use crate::support::{Db, DbError, Logs, Row, begin, ms, row, until};
use crate::world::World;

suite! { everywhere:
    it_acts_however_the_body_ends,
    a_dropped_write_is_invalidated_again_later,
    each_form_names_its_keys,
    shutdown_waits_for_a_second_invalidation,
    a_put_that_panics_still_removes_the_old_value,
}

#[cached(name = "writes.get", ttl = "1h", max_stale = "1h", tags = [id % 10], skip(db), handle = cache)]
async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

async fn it_acts_however_the_body_ends(world: &World, db: &Db) {
    #[invalidates(cache, key = id)]
    async fn save(db: Db, id: u64, ending: &str) -> Result<u8, DbError> {
        db.set(id, "new");
        match ending {
            "ok" => Ok(7),
            "err" => Err(DbError::Down),
            "panic" => std::panic::resume_unwind(Box::new("the write panics")),
            _ => std::future::pending().await,
        }
    }
    let peer = world.peer().await;
    for (ending, id) in ["ok", "err", "panic", "drop"].into_iter().zip(0..) {
        get(db, id).await.unwrap();
        let write = begin(save(db.clone(), id, ending)).await;
        if ending == "drop" {
            write.abort();
        }
        match (ending, write.await) {
            ("ok", Ok(Ok(7))) | ("err", Ok(Err(DbError::Down))) | ("panic" | "drop", Err(_)) => {}
            other => panic!("the result was changed: {other:?}"),
        }
        assert_eq!(get(db, id).await, row("new"), "{ending}");
        until(async || peer.run(get(db, id)).await == row("new")).await;
    }
}

async fn a_dropped_write_is_invalidated_again_later(_: &World, db: &Db) {
    #[invalidates(cache, key = id, again_after = "400ms")]
    async fn save(id: u64, hangs: bool) {
        if hangs {
            std::future::pending::<()>().await;
        }
    }
    let started = Instant::now();
    save(1, false).await;
    let dropped = begin(save(2, true)).await;
    dropped.abort();
    dropped.await.unwrap_err();
    until(async || cache().stats().pending_invalidations == 0).await;
    // The commits become visible only after readers have cached the old rows again.
    for id in [1, 2] {
        get(db, id).await.unwrap();
        db.set(id, "new");
        assert_eq!(get(db, id).await, row("old"));
    }
    sleep_until(started + ms(400)).await;
    until(async || [get(db, 1).await, get(db, 2).await] == [row("new"), row("new")]).await;
}

async fn each_form_names_its_keys(_: &World, db: &Db) {
    struct Shop {
        id: u64,
        parent: u64,
    }

    #[invalidates(cache, key = shop.id)]
    #[invalidates(cache, key = shop.parent, soft)]
    async fn stacked(shop: Shop) -> Shop {
        shop
    }
    #[invalidates(cache, keys = ids)]
    async fn listed(ids: Vec<u64>) -> Vec<u64> {
        ids
    }
    #[invalidates(cache, keys = shops.iter().map(|shop| shop.id))]
    async fn mapped(shops: &[Shop]) {}
    #[invalidates(cache, key_from = |shop| shop.id)]
    async fn insert(id: u64) -> Result<Shop, DbError> {
        Ok(Shop { id, parent: 0 })
    }
    #[invalidates(tags = [digit])]
    async fn tagged(digit: u64) {}
    #[invalidates(cache, all)]
    async fn everything() {}

    for id in 0..10 {
        get(db, id).await.unwrap();
    }
    stacked(Shop { id: 0, parent: 1 }).await;
    listed(vec![2, 3]).await;
    mapped(&[Shop { id: 4, parent: 9 }]).await;
    insert(5).await.unwrap();
    tagged(6).await;
    for id in 0..10 {
        assert_eq!(cache().peek(&id).await.is_some(), id > 6, "key {id}");
    }
    db.fail(Some(DbError::Down));
    assert_eq!((get(db, 0).await, get(db, 1).await), (Err(DbError::Down), row("old")));
    everything().await;
    assert_eq!(cache().peek(&9).await, None);
}

async fn shutdown_waits_for_a_second_invalidation(world: &World, replica: &Db) {
    #[invalidates(cache, key = id, again_after = "400ms")]
    async fn save(id: u64) {}
    let (began, logs) = (Instant::now(), Logs::capture(tracing::Level::INFO));
    save(1).await;
    let shutdown = begin(seawall::shutdown()).await;
    get(replica, 1).await.unwrap();
    replica.set(1, "new");
    shutdown.await.unwrap().unwrap();
    assert!(began.elapsed() >= ms(400));
    assert_eq!(logs.count("shutdown waits"), 1);
    assert_eq!(
        [world.peer().await.run(get(replica, 1)).await, get(replica, 1).await],
        [row("new"), row("new")]
    );
}

async fn a_put_that_panics_still_removes_the_old_value(world: &World, _: &Db) {
    fn panic_at(place: &str, value: &Fuse) {
        if value.0 == place {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    #[derive(Clone, PartialEq, Deserialize)]
    struct Fuse(String);
    impl Serialize for Fuse {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            panic_at("serde", self);
            serializer.serialize_str(&self.0)
        }
    }
    #[cached(
        name = "writes.fuse",
        ttl = "1h",
        weigher = |value| { panic_at("weigher", value); 1 },
        cache_if = |value| { panic_at("cache_if", value); true },
        handle = fuses,
    )]
    async fn fuse() -> Fuse {
        Fuse("old".into())
    }
    let peer = world.peer().await;
    for place in
        ["weigher", "cache_if", "serde"].into_iter().take(if world.is_shared { 3 } else { 2 })
    {
        fuse().await;
        assert!(tokio::spawn(fuses().put(&(), Fuse(place.into()))).await.is_err());
        assert!(fuses().peek(&()).await.is_none(), "{place}");
        until(async || fuses().stats().pending_invalidations == 0).await;
        assert!(peer.run(fuses().peek(&())).await.is_none(), "{place}");
    }
}
