//! While the backend is down, `local_ttl` still holds.

use std::collections::HashMap;

use seawall::{Mode, cached, cached_batch};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::support::{Db, DbError, Process, Row, crowd, ms, row, secs, start, until, with_outages};
use crate::world::World;

suite! { shared:
    a_copy_past_local_ttl_is_loaded_again_once_a_second,
    the_old_copy_answers_a_reload_that_fails,
    only_ten_reloads_run_at_once,
    a_value_that_was_put_outlasts_the_outage,
    a_derived_value_is_no_newer_than_its_inputs,
}

#[cached(name = "outage", ttl = "1h", local_ttl = "100ms", skip(db), handle = cache)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cached_batch(cache, keys = ids, skip(db))]
async fn get_many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
    db.read_many(ids).await
}

/// A process with copies of `ids`, all past `local_ttl`, whose backend is down.
async fn cut_off(world: &World, db: &Db, ids: &[u64]) -> (Process, watch::Sender<bool>) {
    let (config, cut) = with_outages(world.config().mode(Mode::Tiered));
    let process = start(config).await;
    process.run(get_many(db, ids)).await.unwrap();
    process.run(cache().put(&500, Some("put".into()))).await.unwrap();
    process.run(get(db.clone(), 500)).await.unwrap();
    cut.send(true).unwrap();
    ids.iter().for_each(|id| db.set(*id, "new"));
    sleep(ms(110)).await;
    (process, cut)
}

async fn a_copy_past_local_ttl_is_loaded_again_once_a_second(world: &World, db: &Db) {
    let (process, _cut) = cut_off(world, db, &[1]).await;
    assert_eq!(process.run(cache().peek(&1)).await, None);
    let gate = db.gate();
    let callers = crowd(20, |_| process.run(get(db.clone(), 1))).await;
    db.reaches(2).await;
    drop(gate);
    assert_eq!(callers.await.unwrap(), vec![row("new"); 20]);

    db.set(1, "newer");
    let began = tokio::time::Instant::now();
    until(async || process.run(get(db.clone(), 1)).await == row("newer")).await;
    assert_eq!(db.queries(), 3);
    assert!(!world.is_paused || (ms(990)..ms(1010)).contains(&began.elapsed()));
}

async fn the_old_copy_answers_a_reload_that_fails(world: &World, db: &Db) {
    let (process, _cut) = cut_off(world, db, &[1, 2, 3]).await;
    db.fail(Some(DbError::Down));
    let began = tokio::time::Instant::now();
    for _ in 0..5 {
        assert_eq!(process.run(get(db.clone(), 1)).await, row("old"));
        assert_eq!(process.run(get_many(db, &[2, 3])).await.unwrap()[&3], "old");
    }
    assert!((3..=3 + 2 * began.elapsed().as_secs() as usize).contains(&db.queries()));
    db.fail(None);
    until(async || {
        process.run(get_many(db, &[1, 2, 3])).await.unwrap().values().all(|it| it == "new")
    })
    .await;
}

async fn only_ten_reloads_run_at_once(world: &World, db: &Db) {
    let ids: Vec<_> = (0..30).collect();
    let (process, _cut) = cut_off(world, db, &ids).await;
    let gate = db.gate();
    let callers = crowd(30, |id| process.run(get(db.clone(), id))).await;
    until(async || process.enter(|| cache().stats().refused_overloaded) == 20).await;
    drop(gate);
    let new = callers.await.unwrap().into_iter().filter(|it| *it == row("new"));
    assert_eq!((new.count(), db.peak()), (10, 10));
}

async fn a_value_that_was_put_outlasts_the_outage(world: &World, db: &Db) {
    let (process, _cut) = cut_off(world, db, &[1]).await;
    for _ in 0..5 {
        assert_eq!(process.run(get(db.clone(), 500)).await, row("put"));
        assert_eq!(process.run(cache().peek(&500)).await, Some(Some("put".into())));
    }
}

async fn a_derived_value_is_no_newer_than_its_inputs(world: &World, db: &Db) {
    #[cached(ttl = "1h", local_ttl = "50m", skip(db))]
    async fn derived(db: &Db) -> Row {
        get(db.clone(), 1).await
    }
    let (process, _cut) = cut_off(world, db, &[1]).await;
    process.run(get(db.clone(), 1)).await.unwrap();
    db.set(1, "newer");
    process.run(derived(db)).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(process.run(derived(db)).await, row("newer"));
}
