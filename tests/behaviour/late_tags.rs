//! `depends_on`: a tag that a body names once it knows its row.

use std::collections::HashMap;

use seawall::{cached, cached_batch, depends_on, invalidate_tag, untracked};
use tokio::time::sleep;

use crate::support::{Db, Logs, Row, begin, ms, row, until};
use crate::world::World;

suite! { everywhere:
    a_lookup_by_a_second_key_follows_its_row,
    an_invalidation_before_the_tag_is_named_still_counts,
    a_late_tag_reaches_the_load_around_it,
    a_tag_that_is_too_long_is_followed_too,
}

suite! { shared:
    an_invalidation_whose_notice_is_on_its_way_keeps_the_value_out_of_the_backend,
    only_a_tags_first_use_costs_a_load,
    a_load_that_always_has_a_new_tag_is_logged,
    inputs_that_keep_changing_are_not_logged_as_new_tags,
    a_batch_that_always_has_a_new_tag_still_stores_its_other_keys,
}

/// Every address is user 7's.
#[cached(name = "late_tags.user", ttl = "1h", local_ttl = "1h", skip(db), handle = by_email)]
async fn user(db: Db, _email: &str) -> Row {
    let user = db.read(7).await;
    depends_on("user:7").await;
    user
}

async fn rename(db: &Db, name: &str) {
    db.set(7, name);
    invalidate_tag("user:7").await.unwrap();
}

async fn a_lookup_by_a_second_key_follows_its_row(world: &World, db: &Db) {
    depends_on("outside a load it does nothing").await;
    for _ in 0..5 {
        assert_eq!(user(db.clone(), "a").await, row("old"));
    }
    let first_use = db.queries();
    assert_eq!(first_use, if world.has_copies { 1 } else { 2 });
    for (name, renames) in ["new", "newer"].into_iter().zip(1..) {
        rename(db, name).await;
        assert_eq!(
            [user(db.clone(), "a").await, user(db.clone(), "a").await],
            [row(name), row(name)]
        );
        assert_eq!(db.queries(), first_use + renames);
    }
}

async fn an_invalidation_before_the_tag_is_named_still_counts(_: &World, db: &Db) {
    for (before, after) in [("old", "new"), ("new", "newer")] {
        let (gate, queries) = (db.gate(), db.queries());
        let early = begin(user(db.clone(), before)).await;
        db.reaches(queries + 1).await;
        rename(db, after).await;
        // It joins the flight, since nothing shows yet that the tag is this key's.
        let late = begin(user(db.clone(), before)).await;
        drop(gate);
        assert_eq!([early.await.unwrap(), late.await.unwrap()], [row(before), row(after)]);
        assert_eq!(user(db.clone(), before).await, row(after));
    }
}

async fn a_late_tag_reaches_the_load_around_it(_: &World, db: &Db) {
    #[cached(name = "late_tags.greeting", ttl = "1h", skip(db), handle = greetings)]
    async fn greeting(db: &Db) -> Row {
        untracked(depends_on("hidden")).await;
        user(db.clone(), "a").await
    }
    for _ in 0..4 {
        assert_eq!(greeting(db).await, row("old"));
    }
    assert!(greetings().stats().loads <= 2 && db.queries() <= 2);
    invalidate_tag("hidden").await.unwrap();
    assert!(greetings().peek(&()).await.is_some());
    rename(db, "new").await;
    assert_eq!(greeting(db).await, row("new"));
}

async fn a_tag_that_is_too_long_is_followed_too(_: &World, db: &Db) {
    #[cached(name = "late_tags.get", ttl = "1h", skip(db), handle = cache)]
    async fn get(db: &Db) -> Row {
        depends_on("x".repeat(2_000)).await;
        db.read(1).await
    }
    until(async || get(db).await.is_ok() && cache().peek(&()).await.is_some()).await;
    invalidate_tag("x".repeat(2_000)).await.unwrap();
    assert_eq!(cache().peek(&()).await, None);
}

async fn an_invalidation_whose_notice_is_on_its_way_keeps_the_value_out_of_the_backend(
    world: &World,
    db: &Db,
) {
    let (peer, hold) = world.peer_with_late_notices().await;
    let backend = world.peer_without_copies().await;
    // The tag has no token at first. Then another load makes one while this one runs.
    for (before, after, another_loads) in [("old", "new", false), ("new", "newer", true)] {
        hold.send_replace(true);
        let (gate, queries) = (db.gate(), db.queries());
        let loader = begin(peer.run(user(db.clone(), before))).await;
        db.reaches(queries + 1).await;
        gate.pass_later_ones();
        rename(db, after).await;
        if another_loads {
            user(db.clone(), "another").await.unwrap();
            sleep(ms(5)).await;
        }
        drop(gate);
        assert_eq!(loader.await.unwrap(), row(before));
        assert_eq!(backend.run(by_email().peek(before)).await, None);
        hold.send_replace(false);
        until(async || peer.run(user(db.clone(), before)).await == row(after)).await;
    }
}

async fn only_a_tags_first_use_costs_a_load(world: &World, db: &Db) {
    let mut loads = Vec::new();
    for email in ["a", "b"] {
        let (before, peers) =
            (db.queries(), [world.peer().await, world.peer().await, world.peer().await]);
        // A token vouches for a load that is well younger than it.
        sleep(ms(300)).await;
        for peer in peers {
            peer.run(user(db.clone(), email)).await.unwrap();
        }
        loads.push(db.queries() - before);
    }
    assert_eq!(loads, [2, 1]);
}

async fn a_batch_that_always_has_a_new_tag_still_stores_its_other_keys(world: &World, db: &Db) {
    #[cached(name = "late_tags.post", ttl = "1h", handle = posts)]
    #[allow(dead_code)]
    async fn post(_id: u64) -> Option<String> {
        None
    }
    #[cached_batch(posts, keys = ids, skip(db))]
    async fn many(db: &Db, ids: &[u64]) -> HashMap<u64, String> {
        let rows = db.read_many(ids).await.unwrap();
        for id in ids {
            depends_on(format!("author:{id}")).await;
        }
        rows
    }
    let peer = world.peer_without_copies().await;
    for new_id in 1..=5 {
        assert_eq!(peer.run(many(db, &[0, new_id])).await.len(), 2);
    }
    assert_eq!(db.log().iter().filter(|ids| ids.contains(&0)).count(), 2);
}

async fn a_load_that_always_has_a_new_tag_is_logged(world: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db))]
    async fn featured(db: &Db) -> Row {
        depends_on(format!("product:{}", db.queries())).await;
        db.read(1).await
    }
    let (backend, logs) = (world.peer_without_copies().await, Logs::capture(tracing::Level::WARN));
    for warnings in [0, 1] {
        backend.run(featured(db)).await.unwrap();
        assert_eq!(logs.count("a tag that was never used"), warnings);
    }
}

async fn inputs_that_keep_changing_are_not_logged_as_new_tags(world: &World, db: &Db) {
    #[cached(name = "late_tags.input", ttl = "1h", skip(db), handle = inputs)]
    async fn input(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(name = "late_tags.output", ttl = "1h", local_ttl = "0s", skip(db, id), handle = outputs)]
    async fn output(db: &Db, id: u64) -> Row {
        input(db, id).await
    }
    let (peer, hold) = world.peer_with_late_notices().await;
    let logs = Logs::capture(tracing::Level::WARN);
    hold.send_replace(true);
    for id in [1, 2] {
        peer.run(input(db, id)).await.unwrap();
        inputs().invalidate(&id).await.unwrap();
        peer.run(output(db, id)).await.unwrap();
        assert_eq!(outputs().peek(&()).await.is_none(), world.has_copies);
    }
    assert_eq!(logs.count("a tag that was never used"), 0);
}
