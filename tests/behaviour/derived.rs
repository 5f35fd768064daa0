//! Guarantee 11: a value follows the cached calls that it was computed from.

use std::collections::HashMap;
use std::convert::Infallible;

use futures_util::stream;
use seawall::{cached, cached_batch, invalidate_tag, untracked};
use tokio::time::sleep;

use crate::support::{Db, DbError, Logs, Row, begin, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    every_kind_of_invalidation_reaches_every_depth,
    hits_and_waits_are_dependencies_too,
    batches_are_followed_from_both_sides,
    an_error_and_a_filtered_key_are_dependencies_too,
    expire_leaves_the_outer_value_stale,
    an_inner_entry_that_merely_expires_ends_nothing,
    a_load_that_its_input_overtakes_is_not_served_later,
    untracked_hides_a_call,
    a_call_with_a_key_that_is_too_long_is_followed,
    a_body_may_peek_at_the_value_that_it_replaces,
    a_local_only_entry_follows_a_shared_one,
    past_the_bound_a_value_is_provisional_and_says_so,
}

suite! { shared:
    every_kind_of_invalidation_reaches_other_processes,
    a_copy_whose_notice_is_on_its_way_is_not_vouched_for,
    a_copy_that_is_still_current_is_vouched_for,
    a_value_that_stays_out_of_the_backend_is_still_kept_locally,
    a_process_that_never_called_the_inner_function_follows_it,
}

#[cached(name = "derived.role", ttl = "1h", local_ttl = "1h", tags = [format!("role:{id}")], skip(db), handle = roles)]
async fn role(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "derived.permission", ttl = "1h", local_ttl = "1h", skip(db), handle = permissions)]
async fn permission(db: &Db, id: u64) -> Row {
    role(db, id).await
}

#[cached(name = "derived.can", ttl = "1h", local_ttl = "1h", skip(db), handle = answers)]
async fn can(db: &Db, id: u64) -> Row {
    permission(db, id).await
}

const WAYS: [&str; 5] = ["key", "put", "expire", "tag", "clear"];

/// Changes row 1 to the name of the way, and invalidates it so.
async fn revoke(db: &Db, way: &str) {
    db.set(1, way);
    match way {
        "key" => roles().invalidate(&1).await,
        "put" => roles().put(&1, Some(way.into())).await,
        "expire" => roles().expire(&1).await,
        "tag" => invalidate_tag("role:1").await,
        _ => roles().clear().await,
    }
    .unwrap();
}

async fn every_kind_of_invalidation_reaches_every_depth(_: &World, db: &Db) {
    assert_eq!([can(db, 1).await, can(db, 2).await], [row("old"), row("old")]);
    for (way, loads) in WAYS.into_iter().zip(3..) {
        revoke(db, way).await;
        assert_eq!([can(db, 1).await, can(db, 1).await], [row(way), row(way)]);
        assert_eq!(answers().stats().loads, loads, "{way}");
        assert_eq!(answers().peek(&2).await.is_some(), way != "clear", "{way}");
    }
}

async fn every_kind_of_invalidation_reaches_other_processes(world: &World, db: &Db) {
    let (peer, backend) = (world.peer().await, world.peer_without_copies().await);
    peer.run(can(db, 1)).await.unwrap();
    for way in WAYS {
        assert!(backend.run(answers().peek(&1)).await.is_some(), "{way}");
        revoke(db, way).await;
        assert_eq!(backend.run(answers().peek(&1)).await, None, "{way}");
        until(async || peer.run(can(db, 1)).await == row(way)).await;
        // A second notice may have overtaken that load.
        backend.run(can(db, 1)).await.unwrap();
    }
}

async fn hits_and_waits_are_dependencies_too(_: &World, db: &Db) {
    role(db, 1).await.unwrap();
    assert_eq!(permission(db, 1).await, row("old"));

    let (gate, shared) = (db.gate(), db.clone());
    let leader = begin(async move { role(&shared, 2).await }).await;
    db.reaches(2).await;
    let shared = db.clone();
    let waiter = begin(async move { permission(&shared, 2).await }).await;
    until(async || permissions().stats().loads == 2).await;
    drop(gate);
    assert_eq!([leader.await.unwrap(), waiter.await.unwrap()], [row("old"), row("old")]);

    for id in [1, 2] {
        assert!(permissions().peek(&id).await.is_some());
        roles().invalidate(&id).await.unwrap();
        assert_eq!(permissions().peek(&id).await, None);
    }
    assert_eq!(db.queries(), 2);
}

async fn batches_are_followed_from_both_sides(_: &World, db: &Db) {
    type Rows = Result<HashMap<u64, String>, DbError>;
    #[cached_batch(roles, keys = ids, skip(db))]
    async fn many_roles(db: &Db, ids: &[u64]) -> Rows {
        db.read_many(ids).await
    }
    #[cached_batch(permissions, keys = ids, skip(db))]
    async fn many_permissions(db: &Db, ids: &[u64]) -> Rows {
        many_roles(db, ids).await
    }
    #[cached(name = "derived.list", ttl = "1h", skip(db), handle = lists)]
    async fn list(db: &Db) -> Vec<String> {
        let mut rows: Vec<_> =
            many_permissions(db, &[1, 2, 404]).await.unwrap().into_values().collect();
        rows.sort();
        rows
    }
    role(db, 2).await.unwrap();
    assert_eq!(list(db).await, ["old", "old"]);
    for (id, text, after) in [(2, "a", &["a", "old"][..]), (404, "b", &["a", "b", "old"])] {
        db.set(id, text);
        roles().invalidate(&id).await.unwrap();
        assert_eq!([list(db).await, list(db).await], [after, after]);
    }
    assert_eq!(lists().stats().loads, 3);
}

async fn an_error_and_a_filtered_key_are_dependencies_too(_: &World, db: &Db) {
    #[cached(name = "derived.user", ttl = "1h", bloom(capacity = 100, error_rate = 0.0001), skip(db), handle = users)]
    async fn user(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(name = "derived.label", ttl = "1h", skip(db), handle = labels)]
    async fn label(db: &Db, id: u64) -> String {
        user(db, id).await.ok().flatten().unwrap_or("nobody".into())
    }
    users().rebuild_bloom(|| stream::iter([Ok::<_, Infallible>(1)])).await.unwrap();
    db.fail(Some(DbError::NotFound));
    for _ in 0..2 {
        assert_eq!([label(db, 1).await, label(db, 404).await], ["nobody", "nobody"]);
    }
    assert_eq!((labels().stats().loads, db.queries()), (2, 1));
    db.fail(None);
    for id in [1, 404] {
        db.set(id, "new");
        users().invalidate(&id).await.unwrap();
        assert_eq!(label(db, id).await, "new");
    }
}

async fn expire_leaves_the_outer_value_stale(world: &World, db: &Db) {
    #[cached(name = "derived.page", strategy = "logical_expire", ttl = "1h", skip(db), handle = pages)]
    async fn page(db: &Db, id: u64) -> Row {
        permission(db, id).await
    }
    assert_eq!(page(db, 1).await, row("old"));
    revoke(db, "expire").await;
    if world.is_shared {
        let in_backend = world.peer_without_copies().await.run(pages().peek(&1)).await;
        assert!(in_backend.is_some());
    }
    assert_eq!(page(db, 1).await, row("old"));
    until(async || page(db, 1).await == row("expire")).await;
    assert_eq!(pages().stats().loads, 2);

    revoke(db, "expire").await;
    revoke(db, "key").await;
    assert_eq!(page(db, 1).await, row("key"), "a stale value is still removed");
}

async fn an_inner_entry_that_merely_expires_ends_nothing(_: &World, db: &Db) {
    #[cached(name = "derived.rate", ttl = "300ms", skip(db), handle = rates)]
    async fn rate(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(ttl = "1h", local_ttl = "0s", skip(db))]
    async fn price(db: &Db) -> Row {
        rate(db).await
    }
    price(db).await.unwrap();
    db.set(1, "new");
    until(async || rate(db).await == row("new")).await;
    assert_eq!(price(db).await, row("old"));
    until(async || rates().peek(&()).await.is_none()).await;
    rates().invalidate(&()).await.unwrap();
    assert_eq!(price(db).await, row("new"), "though the inner entry is long gone");
}

async fn a_load_that_its_input_overtakes_is_not_served_later(world: &World, db: &Db) {
    #[cached(name = "derived.report", ttl = "1h", skip(db, slow), handle = reports)]
    async fn report(db: Db, slow: Db) -> Row {
        let role = role(&db, 1).await;
        slow.read(0).await?;
        role
    }
    let mut before = "old";
    for way in WAYS {
        let slow = Db::new();
        let gate = slow.gate();
        reports().invalidate(&()).await.unwrap();
        let early = begin(report(db.clone(), slow.clone())).await;
        slow.reaches(1).await;
        gate.pass_later_ones();
        revoke(db, way).await;
        let late = begin(report(db.clone(), slow.clone())).await;
        if !world.is_shared {
            // With no lease to wait for, it doesn't wait for the old load either.
            slow.reaches(2).await;
        }
        drop(gate);
        assert_eq!([early.await.unwrap(), late.await.unwrap()], [row(before), row(way)]);
        assert_eq!(report(db.clone(), slow).await, row(way));
        before = way;
    }
}

async fn a_copy_whose_notice_is_on_its_way_is_not_vouched_for(world: &World, db: &Db) {
    let backend = world.peer_without_copies().await;
    // The old copy is a role's, or a permission's that was computed from one.
    let round = async |way, has_permission| {
        db.set(1, "old");
        roles().clear().await.unwrap();
        let (peer, hold) = world.peer_with_late_notices().await;
        peer.run(role(db, 1)).await.unwrap();
        if has_permission {
            peer.run(permission(db, 1)).await.unwrap();
        }
        hold.send_replace(true);
        revoke(db, way).await;
        let seen = peer.run(can(db, 1)).await;
        assert_eq!(backend.run(can(db, 1)).await, row(way), "{has_permission}");
        assert_eq!(can(db, 1).await, row(way), "{has_permission}");
        hold.send_replace(false);
        until(async || peer.run(can(db, 1)).await == row(way)).await;
        seen
    };
    for (way, has_permission) in WAYS.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let expected = row(if world.has_copies { "old" } else { way });
        // On a Cluster, the clear's own notice can come late and take the old copy away.
        until(async || round(way, has_permission).await == expected).await;
    }
}

async fn a_copy_that_is_still_current_is_vouched_for(world: &World, db: &Db) {
    role(db, 1).await.unwrap();
    can(db, 1).await.unwrap();
    let peer = world.peer().await;
    assert_eq!(peer.run(can(db, 1)).await, row("old"));
    assert_eq!((peer.enter(|| answers().stats().loads), db.queries()), (0, 1));
}

async fn a_process_that_never_called_the_inner_function_follows_it(world: &World, db: &Db) {
    let peer = world.peer().await;
    for way in WAYS {
        can(db, 1).await.unwrap();
        until(async || peer.run(answers().peek(&1)).await.is_some()).await;
        peer.run(can(db, 1)).await.unwrap();
        revoke(db, way).await;
        until(async || peer.run(answers().peek(&1)).await.is_none()).await;
    }
    assert_eq!(peer.enter(|| answers().stats().loads), 0);
}

async fn untracked_hides_a_call(_: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db))]
    async fn banner(db: &Db) -> Result<[Option<String>; 2], DbError> {
        Ok([untracked(can(db, 1)).await?, role(db, 2).await?])
    }
    let shown = async || banner(db).await.unwrap().map(Option::unwrap);
    shown().await;
    revoke(db, "key").await;
    assert_eq!(shown().await, ["old", "old"]);
    roles().invalidate(&2).await.unwrap();
    assert_eq!(shown().await, ["key", "old"], "the hidden entry follows its own inputs");
}

async fn a_local_only_entry_follows_a_shared_one(world: &World, db: &Db) {
    #[cached(ttl = "1h", local_only, skip(db))]
    async fn compiled(db: &Db) -> Row {
        can(db, 1).await
    }
    #[cached(ttl = "1h", skip(db))]
    async fn around(db: &Db) -> Row {
        compiled(db).await
    }
    let peer = world.peer().await;
    for way in WAYS {
        compiled(db).await.unwrap();
        around(db).await.unwrap();
        if world.is_shared {
            peer.run(revoke(db, way)).await;
            assert_eq!(peer.run(around(db)).await, row(way));
            until(async || compiled(db).await == row(way)).await;
        } else {
            revoke(db, way).await;
            assert_eq!(around(db).await, row(way));
        }
    }
}

async fn past_the_bound_a_value_is_provisional_and_says_so(world: &World, _: &Db) {
    #[cached(ttl = "1h", local_only, capacity = 10, handle = numbers)]
    async fn number(n: u64) -> u64 {
        n
    }
    #[cached(name = "derived.sum", ttl = "1h", handle = sums)]
    async fn sum(count: u64) -> u64 {
        let mut sum = 0;
        for n in 0..count {
            sum += number(n).await + number(0).await;
            // A debug build takes longer than a lease for all this, so let the renewal run.
            tokio::task::coop::consume_budget().await;
        }
        sum
    }
    let logs = Logs::capture(tracing::Level::WARN);
    // A cache that processes share counts as one more.
    let most = 8_192 - u64::from(world.is_shared);
    let fresh_for = async |count| seawall::observe(sum(count)).await.1[0].fresh_for;
    assert!(fresh_for(most).await > secs(60));
    assert_eq!(sums().stats().dependency_overflows, 0);
    assert!(fresh_for(most + 1).await <= secs(1));
    assert_eq!(sums().stats().dependency_overflows, 1);
    assert_eq!(logs.count("more than 8192 dependencies"), 1);
    numbers().invalidate(&(most - 1)).await.unwrap();
    assert_eq!([sums().peek(&most).await, sums().peek(&(most + 1)).await], [None, None]);
}

async fn a_call_with_a_key_that_is_too_long_is_followed(world: &World, db: &Db) {
    #[cached(name = "derived.search", ttl = "1h", skip(db), handle = searches)]
    async fn search(db: &Db, _text: &str) -> Row {
        db.read(1).await
    }
    #[cached(ttl = "1h", skip(db))]
    async fn report(db: &Db) -> Row {
        search(db, &"x".repeat(2_000)).await
    }
    report(db).await.unwrap();
    if world.is_paused {
        sleep(secs(60)).await;
    }
    db.set(1, "new");
    assert_eq!(report(db).await, row("old"));
    searches().invalidate(&"x".repeat(2_000)).await.unwrap();
    assert_eq!(report(db).await, row("new"));
}

async fn a_body_may_peek_at_the_value_that_it_replaces(world: &World, _: &Db) {
    #[cached(name = "derived.count", strategy = "logical_expire", ttl = "1h", handle = counts)]
    async fn count() -> u32 {
        counts().peek(&()).await.map_or(1, |last| last + 1)
    }
    count().await;
    counts().expire(&()).await.unwrap();
    until(async || count().await == 2).await;
    for _ in 0..if world.is_paused { 10 } else { 1 } {
        sleep(ms(500)).await;
        assert_eq!(count().await, 2);
    }
}

async fn a_value_that_stays_out_of_the_backend_is_still_kept_locally(world: &World, db: &Db) {
    #[cached(ttl = "1h", local_ttl = "0s", skip(db))]
    async fn checked(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(name = "derived.ratio", ttl = "1h", skip(db), handle = ratios)]
    async fn ratio(db: &Db) -> f64 {
        checked(db).await.map_or(0.0, |_| f64::NAN)
    }
    assert!(ratio(db).await.is_nan() && ratio(db).await.is_nan());
    assert_eq!(ratios().stats().loads, if world.has_copies { 1 } else { 2 });
}
