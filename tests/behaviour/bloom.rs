//! Guarantee 9, and the other defences against penetration.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use seawall::{Error, cached};

use crate::support::{Db, Row, begin, row};
use crate::world::World;

suite! { everywhere:
    an_invalid_key_touches_nothing,
    a_built_filter_rejects_absent_keys_and_hides_no_row,
    every_write_announces_its_key_during_a_rebuild_too,
    a_rebuild_that_does_not_finish_hides_nothing,
}

#[cached(
    name = "bloom.get",
    ttl = "1h",
    valid_if = id < 1_000_000,
    bloom(capacity = 120, error_rate = 0.01),
    skip(db),
    handle = cache,
)]
async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

async fn rebuild(db: &Db) -> Result<u64, Error> {
    cache().rebuild_bloom(|| stream::iter(db.ids()).map(Ok::<_, Infallible>)).await
}

async fn an_invalid_key_touches_nothing(_: &World, db: &Db) {
    db.set(1_000_000, "hidden");
    assert_eq!(get(db, 1_000_000).await, Ok(None));
    assert_eq!((db.queries(), cache().stats()), (0, seawall::Stats::default()));
}

async fn a_built_filter_rejects_absent_keys_and_hides_no_row(world: &World, db: &Db) {
    assert_eq!((get(db, 404).await, db.queries()), (Ok(None), 1), "unbuilt, it passes every key");
    assert_eq!(rebuild(db).await.unwrap(), 100);
    for id in 1_000..2_000 {
        assert_eq!(get(db, id).await, Ok(None));
    }
    assert!(db.queries() <= 11, "{} passed", db.queries());
    assert_eq!(cache().stats().bloom_rejections as usize, 1_001 - db.queries());
    assert_eq!(cache().peek(&1_000).await, None, "a rejection leaves no entry");
    for id in 0..100 {
        assert_eq!(get(db, id).await, row("old"));
    }
    db.set(500, "unannounced");
    let elsewhere = world.peer().await.run(get(db, 500)).await;
    assert_eq!(elsewhere == Ok(None), world.is_shared, "processes share the filter");
    cache().clear().await.unwrap();
    assert_eq!(get(db, 500).await, row("unannounced"), "`clear` marks it unbuilt");
}

async fn every_write_announces_its_key_during_a_rebuild_too(_: &World, db: &Db) {
    let write = async |first: u64| {
        (first..first + 3).for_each(|id| db.set(id, "new"));
        cache().invalidate(&first).await.unwrap();
        cache().expire(&(first + 1)).await.unwrap();
        cache().put(&(first + 2), None).await.unwrap();
        // Drops the entry without announcing its key again.
        seawall::cache(cache().name()).unwrap().set_ttl(crate::support::ms(1)).unwrap();
        cache().put(&(first + 2), Some("new".into())).await.unwrap();
        tokio::time::sleep(crate::support::ms(5)).await;
    };
    rebuild(db).await.unwrap();
    write(200).await;
    assert_eq!(get(db, 200).await, row("new"));
    let rebuilt = cache().rebuild_bloom(|| {
        let snapshot = db.ids();
        stream::once(write(300))
            .flat_map(move |()| stream::iter(snapshot.clone()))
            .map(Ok::<_, Infallible>)
    });
    assert_eq!(rebuilt.await.unwrap(), 103);
    for id in [200, 201, 202, 300, 301, 302] {
        assert_eq!(get(db, id).await, row("new"), "row {id}");
    }
}

async fn a_rebuild_that_does_not_finish_hides_nothing(_: &World, db: &Db) {
    let half = || stream::iter(0..50).map(Ok::<u64, &str>);
    let failed = cache().rebuild_bloom(|| half().chain(stream::iter([Err("no more")]))).await;
    assert!(matches!(failed, Err(Error::BloomSource(_))));
    assert_eq!(get(db, 70).await, row("old"));

    let (reached, has_reached) = tokio::sync::oneshot::channel();
    let abandoned = begin(cache().rebuild_bloom(move || {
        reached.send(()).unwrap();
        half().chain(stream::pending())
    }))
    .await;
    has_reached.await.unwrap();
    assert_eq!(get(db, 71).await, row("old"));
    abandoned.abort();

    let clear = async { cache().clear().await.map(|()| 0).map_err(|_| "not cleared") };
    let interrupted = cache().rebuild_bloom(|| half().chain(stream::once(clear))).await;
    assert!(matches!(interrupted, Err(Error::BloomInterrupted)));
    assert_eq!(get(db, 72).await, row("old"));
}
