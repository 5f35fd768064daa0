//! Guarantees 1 and 2 among processes, and the lock.

use futures_util::future::join_all;
use seawall::cached;
use tokio::time::sleep;

use crate::support::{Db, Row, begin, crowd, ms, row, until};
use crate::world::World;

suite! { shared:
    processes_share_one_load_that_outlasts_its_lease,
    processes_share_the_load_that_follows_a_tags_invalidation,
    pass_through_waits_for_no_other_process,
    a_cancelled_loader_hands_over_to_another_process,
    a_lease_that_keeps_changing_hands_starves_nobody,
    the_fleet_reloads_a_stale_value_once,
    the_fleet_refreshes_a_key_once,
    a_steady_reader_does_not_keep_the_reload_out,
    a_nested_call_that_must_not_wait_still_reads_the_backend,
    a_copy_never_outlives_its_entry,
    local_only_values_stay_in_their_process,
    a_lock_has_one_holder_among_processes,
}

suite! { everywhere:
    a_lock_makes_a_group_load_one_at_a_time,
}

#[cached(name = "fleet.get", ttl = "1h", skip(db), handle = cache)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn processes_share_one_load_that_outlasts_its_lease(world: &World, db: &Db) {
    let peers = join_all((0..4).map(|_| world.peer())).await;
    let gate = db.gate();
    let callers = crowd(400, |index| peers[index as usize % 4].run(get(db.clone(), 1))).await;
    sleep(ms(1_800)).await;
    drop(gate);
    assert_eq!((callers.await.unwrap(), db.queries()), (vec![row("old"); 400], 1));
}

/// The old record stays in the cell under the loader's token, and so does the new one.
async fn processes_share_the_load_that_follows_a_tags_invalidation(world: &World, db: &Db) {
    #[cached(ttl = "1h", tags = ["all"], skip(db))]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let peer = world.peer().await;
    get(db.clone(), 1).await.unwrap();
    db.set(1, "new");
    seawall::invalidate_tag("all").await.unwrap();
    let gate = db.gate();
    let loader = begin(get(db.clone(), 1)).await;
    db.reaches(2).await;
    let waiter = begin(peer.run(get(db.clone(), 1))).await;
    sleep(ms(200)).await;
    drop(gate);
    assert_eq!([loader.await.unwrap(), waiter.await.unwrap()], [row("new"), row("new")]);
    assert_eq!(db.queries(), 2);
}

async fn pass_through_waits_for_no_other_process(world: &World, db: &Db) {
    #[cached(strategy = "pass_through", ttl = "1h", skip(db))]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let (first, third) = (world.peer().await, world.peer().await);
    let gate = db.gate();
    let slow = begin(first.run(get(db.clone(), 1))).await;
    db.reaches(1).await;
    gate.pass_later_ones();
    assert_eq!(get(db.clone(), 1).await, row("old"));
    assert_eq!(third.run(get(db.clone(), 1)).await, row("old"));
    assert_eq!(db.queries(), 2, "the second load stored under the first one's token");
    assert!(!slow.is_finished());
}

async fn a_cancelled_loader_hands_over_to_another_process(world: &World, db: &Db) {
    let peer = world.peer().await;
    let gate = db.gate();
    let loader = begin(peer.run(get(db.clone(), 1))).await;
    db.reaches(1).await;
    gate.pass_later_ones();
    let waiters = crowd(10, |_| get(db.clone(), 1)).await;
    loader.abort();
    assert_eq!((waiters.await.unwrap(), db.queries()), (vec![row("old"); 10], 2));
}

async fn a_lease_that_keeps_changing_hands_starves_nobody(world: &World, db: &Db) {
    let peer = world.peer().await;
    let gate = db.gate();
    let mut loaders = vec![begin(peer.run(get(db.clone(), 1))).await];
    db.reaches(1).await;
    // Polled by hand, so that it never finds the lease free.
    let own_db = Db::new();
    let mut waiter = Box::pin(get(own_db.clone(), 1));
    for queries in 2..=3 {
        tokio::time::timeout(ms(220), &mut waiter).await.expect_err("it waits for the lease");
        peer.run(cache().invalidate(&1)).await.unwrap();
        loaders.push(begin(peer.run(get(db.clone(), 1))).await);
        db.reaches(queries).await;
    }
    assert_eq!((waiter.await, own_db.queries()), (row("old"), 1));
    assert!(loaders.iter().all(|loader| !loader.is_finished()));
    drop(gate);
}

async fn the_fleet_reloads_a_stale_value_once(world: &World, db: &Db) {
    #[cached(name = "fleet.get.2", strategy = "logical_expire", ttl = "1h", skip(db), handle = cache)]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let peers = join_all((0..4).map(|_| world.peer())).await;
    get(db.clone(), 1).await.unwrap();
    db.set(1, "new");
    cache().expire(&1).await.unwrap();
    let gate = db.gate();
    let callers = crowd(400, |index| peers[index as usize % 4].run(get(db.clone(), 1))).await;
    assert_eq!(callers.await.unwrap(), vec![row("old"); 400]);
    db.reaches(2).await;
    drop(gate);
    for peer in &peers {
        until(async || peer.run(get(db.clone(), 1)).await == row("new")).await;
    }
    assert_eq!(db.queries(), 2);
}

async fn the_fleet_refreshes_a_key_once(world: &World, db: &Db) {
    #[cached(strategy = "refresh_ahead", ttl = "1s", jitter = "0s", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let peers = join_all((0..4).map(|_| world.peer())).await;
    for peer in &peers {
        peer.run(get(db, 1)).await.unwrap();
    }
    db.set(1, "new");
    db.reaches(2).await;
    sleep(ms(300)).await;
    for peer in &peers {
        assert_eq!(peer.run(get(db, 1)).await, row("new"));
    }
    assert_eq!(db.queries(), 2);
}

async fn a_steady_reader_does_not_keep_the_reload_out(_: &World, db: &Db) {
    #[cached(name = "fleet.get.3", strategy = "logical_expire", ttl = "1h", local_ttl = "0s", skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    db.set(1, "new");
    cache().expire(&1).await.unwrap();
    while get(db, 1).await != row("new") {
        tokio::task::coop::consume_budget().await;
    }
    assert_eq!(db.queries(), 2);
}

async fn a_nested_call_that_must_not_wait_still_reads_the_backend(world: &World, db: &Db) {
    #[cached(ttl = "1h", max_loads = 1, skip(db))]
    async fn outer(db: Db) -> Row {
        get(db, 1).await
    }
    world.peer().await.run(get(db.clone(), 1)).await.unwrap();
    let mut reading = Box::pin(get(db.clone(), 1));
    futures_util::FutureExt::now_or_never(&mut reading);
    assert_eq!((outer(db.clone()).await, db.queries()), (row("old"), 1));
}

async fn a_copy_never_outlives_its_entry(world: &World, db: &Db) {
    #[cached(name = "fleet.get.4", ttl = "600ms", jitter = "0s", local_ttl = "1h", skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let peer = world.peer().await;
    peer.run(get(db, 1)).await.unwrap();
    db.set(1, "new");
    sleep(ms(250)).await;
    assert_eq!([get(db, 1).await, get(db, 1).await], [row("old"), row("old")]);
    assert_eq!(cache().stats().local_hits, u64::from(world.has_copies));
    sleep(ms(360)).await;
    assert_eq!(get(db, 1).await, row("new"));
}

async fn local_only_values_stay_in_their_process(world: &World, db: &Db) {
    #[derive(Clone)]
    struct NoSerde;

    #[cached(ttl = "1h", local_only, skip(db))]
    async fn get(db: &Db) -> NoSerde {
        db.read(1).await.map(|_| NoSerde).unwrap()
    }
    let peer = world.peer().await;
    for _ in 0..2 {
        get(db).await;
        peer.run(get(db)).await;
    }
    assert_eq!(db.queries(), 2);
}

async fn a_lock_has_one_holder_among_processes(world: &World, _: &Db) {
    let peer = world.peer().await;
    let held = seawall::lock("brand:7").await.unwrap();
    let waiting = begin(peer.run(seawall::lock("brand:7"))).await;
    peer.run(seawall::lock("brand:8")).await.unwrap().release().await.unwrap();
    sleep(ms(1_700)).await;
    assert!(!waiting.is_finished() && !held.is_lost(), "it is renewed past its lease");
    drop(held);
    assert!(!waiting.await.unwrap().unwrap().is_lost());
}

async fn a_lock_makes_a_group_load_one_at_a_time(_: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db))]
    async fn branch(db: Db, id: u64) -> Row {
        let _brand = seawall::lock("brand").await.unwrap();
        db.read(id).await
    }
    let gate = db.gate();
    let callers = crowd(5, |id| branch(db.clone(), id)).await;
    for started in 1..=5 {
        db.reaches(started).await;
        gate.let_through(1);
    }
    assert_eq!((callers.await.unwrap(), db.peak()), (vec![row("old"); 5], 1));
}
