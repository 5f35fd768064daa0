//! Lifetimes, absences and the background strategies.

use std::time::Duration;

use seawall::cached;
use tokio::time::sleep;

use crate::support::{Db, Row, crowd, ms, row, until};
use crate::world::World;

suite! { everywhere:
    a_value_is_loaded_again_past_its_ttl,
    an_absence_is_loaded_once_for_its_null_ttl,
    options_decide_what_is_kept,
    logical_expire_never_waits_and_reloads_once,
    a_deleted_row_becomes_an_absence,
    nothing_is_served_past_max_stale,
    refresh_ahead_reloads_keys_in_use_and_then_stops,
}

async fn a_value_is_loaded_again_past_its_ttl(_: &World, db: &Db) {
    #[cached(ttl = "500ms", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    db.set(1, "new");
    assert_eq!(get(db, 1).await, row("old"));
    sleep(ms(560)).await;
    assert_eq!((get(db, 1).await, db.queries()), (row("new"), 2));
}

async fn an_absence_is_loaded_once_for_its_null_ttl(world: &World, db: &Db) {
    #[cached(name = "expiry.get", strategy = "logical_expire", ttl = "1h", null_ttl = "700ms", skip(db), handle = cache)]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    // On a real clock, all must have their answer well within `null_ttl`.
    let count = if world.is_paused { 10_000 } else { 100 };
    let callers = crowd(count, |_| get(db.clone(), 404)).await;
    drop(gate);
    assert!(callers.await.unwrap().iter().all(|result| *result == Ok(None)));
    assert_eq!((get(db.clone(), 404).await, db.queries()), (Ok(None), 1));
    assert_eq!(cache().stats().absence_hits, 1);
    db.set(404, "new");
    sleep(ms(780)).await;
    assert_eq!(get(db.clone(), 404).await, row("new"), "an absence is never served stale");
}

async fn options_decide_what_is_kept(_: &World, db: &Db) {
    #[cached(
        ttl = "1h",
        skip(db),
        null_ttl = "0s",
        null_if = |list| list.is_empty(),
        cache_if = |list| list.len() != 1,
        ttl_from = |list| if list.len() == 2 { ms(300) } else { Duration::MAX },
    )]
    async fn list(db: &Db, length: usize) -> Vec<u8> {
        db.read(length as u64).await.unwrap();
        vec![7; length]
    }
    for length in [0, 0, 1, 1, 2, 2, 3, 3] {
        assert_eq!(list(db, length).await, vec![7; length]);
    }
    sleep(ms(310)).await;
    list(db, 2).await;
    list(db, 3).await;
    assert_eq!(db.log().concat(), [0, 0, 1, 1, 2, 3, 2]);
}

#[cached(name = "expiry.get_logical", strategy = "logical_expire", ttl = "400ms", skip(db), handle = logical)]
async fn get_logical(db: &Db, id: u64) -> Row {
    db.read(id).await
}

async fn logical_expire_never_waits_and_reloads_once(_: &World, db: &Db) {
    get_logical(db, 1).await.unwrap();
    db.set(1, "new");
    sleep(ms(450)).await;
    let gate = db.gate();
    for _ in 0..2 {
        let call = |db: Db| async move { get_logical(&db, 1).await };
        let callers = crowd(500, |_| call(db.clone())).await;
        assert_eq!(callers.await.unwrap(), vec![row("old"); 500]);
        db.reaches(2).await;
    }
    drop(gate);
    until(async || logical().peek(&1).await == Some(Some("new".into()))).await;
    assert_eq!((db.queries(), logical().stats().stale_hits), (2, 1_000));
}

async fn a_deleted_row_becomes_an_absence(_: &World, db: &Db) {
    get_logical(db, 1).await.unwrap();
    db.delete(1);
    sleep(ms(450)).await;
    assert_eq!(get_logical(db, 1).await, row("old"));
    until(async || get_logical(db, 1).await == Ok(None)).await;
    assert_eq!(db.queries(), 2);
}

async fn nothing_is_served_past_max_stale(_: &World, db: &Db) {
    #[cached(strategy = "logical_expire", ttl = "100ms", max_stale = "100ms", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    db.set(1, "new");
    sleep(ms(220)).await;
    assert_eq!(get(db, 1).await, row("new"));
}

async fn refresh_ahead_reloads_keys_in_use_and_then_stops(_: &World, db: &Db) {
    #[cached(strategy = "refresh_ahead", ttl = "500ms", keep_warm = "700ms", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    db.set(1, "new");
    db.reaches(2).await;
    until(async || get(db, 1).await == row("new")).await;
    // That read keeps it warm for one more reload, and nobody asks again.
    db.reaches(3).await;
    sleep(ms(1_100)).await;
    assert_eq!(db.queries(), 3);
}
