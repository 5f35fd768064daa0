//! Guarantees 4 and 5: a load reads the old row, a write invalidates, and the load finishes.

use seawall::cached;

use crate::support::{Db, Row, begin, row, until};
use crate::world::World;

suite! { everywhere:
    every_write_beats_a_slow_load,
    every_write_beats_a_background_reload,
    expire_keeps_the_value_as_stale,
    a_tag_reaches_only_its_entries_in_every_cache,
    invalidate_many_removes_just_those_keys,
}

suite! { shared:
    every_write_beats_a_slow_load_in_another_process,
    copies_follow_every_write_in_another_process,
}

#[cached(
    name = "invalidation.get",
    strategy = "logical_expire",
    ttl = "1h",
    local_ttl = "1h",
    tags = [format!("row:{id}"), "rows"],
    skip(db),
    handle = cache,
)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

const WRITES: [&str; 5] = ["invalidate", "put", "expire", "clear", "tag"];

async fn write(how: &str, db: &Db, id: u64) {
    db.set(id, "new");
    match how {
        "invalidate" => cache().invalidate(&id).await,
        "put" => cache().put(&id, Some("new".into())).await,
        "expire" => cache().expire(&id).await,
        "clear" => cache().clear().await,
        _ => seawall::invalidate_tag(format!("row:{id}")).await,
    }
    .unwrap();
}

async fn every_write_beats_a_slow_load(world: &World, db: &Db) {
    // Once with a call between the write and the old load's end, and once without.
    let cases = WRITES.into_iter().flat_map(|how| [(how, true), (how, false)]);
    for ((how, calls_between), id) in cases.zip(0..) {
        let (gate, before) = (db.gate(), db.queries());
        let loader = begin(get(db.clone(), id)).await;
        db.reaches(before + 1).await;
        let waiter = begin(get(db.clone(), id)).await;
        gate.pass_later_ones();
        write(how, db, id).await;
        let later = if calls_between { Some(begin(get(db.clone(), id)).await) } else { None };
        drop(gate);
        assert_eq!(loader.await.unwrap(), row("old"));
        assert_eq!(waiter.await.unwrap(), row("old"), "{how}: those who had joined are answered");
        if let Some(later) = later {
            assert_eq!(later.await.unwrap(), row("new"), "{how}");
        }
        assert_eq!(get(db.clone(), id).await, row("new"), "{how}");
        assert_eq!(world.peer().await.run(get(db.clone(), id)).await, row("new"), "{how}");
    }
    assert_eq!(cache().stats().fenced_stores, 10);
}

async fn every_write_beats_a_background_reload(_: &World, db: &Db) {
    for (how, id) in WRITES.into_iter().zip(0..) {
        get(db.clone(), id).await.unwrap();
        cache().expire(&id).await.unwrap();
        db.set(id, "overtaken");
        let (gate, before) = (db.gate(), db.queries());
        assert_eq!(get(db.clone(), id).await, row("old"));
        db.reaches(before + 1).await;
        write(how, db, id).await;
        drop(gate);
        until(async || cache().stats().fenced_stores == id + 1).await;
        until(async || {
            let seen = get(db.clone(), id).await;
            assert!(seen == row("new") || how == "expire" && seen == row("old"), "{how}: {seen:?}");
            seen == row("new")
        })
        .await;
    }
}

async fn expire_keeps_the_value_as_stale(_: &World, db: &Db) {
    get(db.clone(), 1).await.unwrap();
    get(db.clone(), 404).await.unwrap();
    write("expire", db, 1).await;
    write("expire", db, 404).await;
    assert_eq!(get(db.clone(), 1).await, row("old"));
    assert_eq!(get(db.clone(), 404).await, row("new"), "an absence is never stale");
    until(async || get(db.clone(), 1).await == row("new")).await;
}

async fn a_tag_reaches_only_its_entries_in_every_cache(_: &World, db: &Db) {
    #[cached(ttl = "1h", tags = ["row:1"], skip(db))]
    async fn other(db: &Db) -> Row {
        db.read(1).await
    }
    let read_all = async || [get(db.clone(), 1).await, get(db.clone(), 2).await, other(db).await];
    assert_eq!(read_all().await, [row("old"), row("old"), row("old")]);
    db.set(2, "new");
    write("tag", db, 1).await;
    assert_eq!(read_all().await, [row("new"), row("old"), row("new")]);
    cache().put(&3, None).await.unwrap();
    assert_eq!(cache().peek(&3).await, Some(None));
    seawall::invalidate_tag("rows").await.unwrap();
    assert_eq!((cache().peek(&2).await, cache().peek(&3).await), (None, None));
}

async fn invalidate_many_removes_just_those_keys(_: &World, db: &Db) {
    for id in [0, 150, 299, 300] {
        get(db.clone(), id).await.unwrap();
    }
    cache().invalidate_many(0..300).await.unwrap();
    for id in [0, 150, 299, 300] {
        assert_eq!(cache().peek(&id).await.is_some(), id == 300);
    }
}

async fn every_write_beats_a_slow_load_in_another_process(world: &World, db: &Db) {
    let (reader, bystander) = (world.peer().await, world.peer().await);
    for (how, id) in WRITES.into_iter().zip(0..) {
        let (gate, before) = (db.gate(), db.queries());
        let loader = begin(reader.run(get(db.clone(), id))).await;
        db.reaches(before + 1).await;
        write(how, db, id).await;
        drop(gate);
        assert_eq!(loader.await.unwrap(), row("old"));
        assert_eq!(bystander.run(get(db.clone(), id)).await, row("new"), "{how}");
        assert_eq!(get(db.clone(), id).await, row("new"), "{how}");
        // Only a tag leaves the lease alone, and so relies on its notice for the loader's copy.
        if how == "tag" {
            until(async || reader.run(get(db.clone(), id)).await == row("new")).await;
        }
        assert_eq!(reader.run(get(db.clone(), id)).await, row("new"), "{how}");
    }
}

async fn copies_follow_every_write_in_another_process(world: &World, db: &Db) {
    let reader = world.peer().await;
    for (how, id) in WRITES.into_iter().zip(0..) {
        assert_eq!(reader.run(get(db.clone(), id)).await, row("old"));
        write(how, db, id).await;
        until(async || reader.run(get(db.clone(), id)).await == row("new")).await;
    }
}
