//! `idle`, and a `ttl` of forever.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use seawall::{Cache, cached, cached_batch};
use tokio::time::{advance, sleep};

use crate::support::{Db, DbError, Row, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    reads_keep_an_entry_and_then_it_ends,
    ttl_ends_an_entry_that_is_read,
    looking_is_no_read,
    a_reload_is_no_read,
    an_idle_entry_is_not_served_stale,
    reads_keep_a_stale_entry_until_max_stale,
    batches_tags_and_dependencies_slide_too,
    a_logout_always_wins,
    a_slow_batch_revives_no_entry_that_ended_while_it_was_idle,
    a_value_that_lasts_forever_can_still_be_expired,
}

suite! { shared:
    local_hits_in_one_process_keep_the_entry_for_all,
    a_session_that_cannot_be_stored_is_an_error,
    the_list_that_a_batch_shares_slides_with_its_records,
}

const IDLE: Duration = ms(1000);
/// Past `idle` and its quarter.
const GONE: Duration = ms(1300);

#[cached(name = "idle.get", ttl = "forever", idle = IDLE, skip(db), handle = cache)]
async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

/// Reads for three times `idle`. Where the clock is paused, the gaps are as long as they may be.
async fn keep_reading(world: &World, read: impl AsyncFn()) {
    let gaps = if world.is_paused { vec![190, 990, 10, 990, 210, 990] } else { vec![250; 12] };
    for gap in gaps {
        sleep(ms(gap)).await;
        read().await;
    }
}

async fn reads_keep_an_entry_and_then_it_ends(world: &World, db: &Db) {
    join_all([1, 2, 404].map(|id| get(db, id))).await;
    keep_reading(world, async || {
        assert_eq!(join(get(db, 1), get(db, 404)).await, (row("old"), Ok(None)))
    })
    .await;
    assert_eq!((db.queries(), cache().peek(&2).await), (3, None));
    sleep(GONE).await;
    assert_eq!([cache().peek(&1).await, cache().peek(&404).await], [None, None]);
    until(async || cache().stats().entries == 0).await;
}

async fn ttl_ends_an_entry_that_is_read(_: &World, db: &Db) {
    #[cached(ttl = "2500ms", jitter = "0s", idle = IDLE, skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let began = tokio::time::Instant::now();
    get(db, 1).await.unwrap();
    let loaded = began.elapsed();
    db.set(1, "new");
    loop {
        sleep(ms(50)).await;
        let asked = began.elapsed();
        if get(db, 1).await == row("new") {
            break assert!(began.elapsed() > ms(2400));
        }
        assert!(asked < loaded + ms(2600));
    }
}

async fn looking_is_no_read(_: &World, _: &Db) {
    cache().put(&1, Some("session".into())).await.unwrap();
    assert_eq!(cache().peek(&1).await, Some(Some("session".into())));
    for _ in 0..5 {
        sleep(GONE / 5).await;
        join(cache().peek(&1), cache().explain(&1)).await;
    }
    assert_eq!(cache().peek(&1).await, None);
}

async fn a_reload_is_no_read(world: &World, db: &Db) {
    #[cached(name = "idle.short", strategy = "refresh_ahead", ttl = "1h", ttl_from = |_| ms(400), idle = IDLE, skip(db), handle = cache)]
    async fn short(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(name = "idle.long", strategy = "refresh_ahead", ttl = "1100ms", jitter = "0s", idle = IDLE, skip(db), handle = longer)]
    async fn long(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    join(short(db, 1), long(db, 2)).await.0.unwrap();
    sleep(GONE).await;
    assert_eq!([cache().peek(&1).await, longer().peek(&2).await], [None, None]);
    let queries = db.queries();
    // On a real clock, a busy machine may reach `idle` before a reload.
    if world.is_paused {
        assert_eq!((cache().stats().loads, longer().stats().loads), (4, 2));
    }
    sleep(GONE).await;
    assert_eq!(db.queries(), queries);
}

async fn an_idle_entry_is_not_served_stale(_: &World, db: &Db) {
    #[cached(strategy = "logical_expire", ttl = "1h", idle = IDLE, skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    sleep(GONE).await;
    db.fail(Some(DbError::Down));
    assert_eq!(get(db, 1).await, Err(DbError::Down));
}

async fn batches_tags_and_dependencies_slide_too(world: &World, db: &Db) {
    #[cached(name = "idle.inner", ttl = "1h", skip(db), handle = rows)]
    async fn inner(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(name = "idle.page", ttl = "1h", idle = IDLE, load_timeout = "500ms", tags = [id], skip(db), handle = pages)]
    async fn page(db: &Db, id: u64) -> Row {
        inner(db, id).await
    }
    #[cached_batch(pages, keys = ids)]
    async fn many(ids: &[u64]) -> HashMap<u64, String> {
        panic!("{ids:?} have gone idle")
    }
    join_all([1, 2, 3].map(|id| page(db, id))).await;
    keep_reading(world, async || assert_eq!(many(&[1, 2, 3]).await.len(), 3)).await;
    if world.is_shared {
        assert!(world.peer().await.run(pages().peek(&3)).await.is_some());
    }
    seawall::invalidate_tag(1).await.unwrap();
    rows().invalidate(&2).await.unwrap();
    assert_eq!([pages().peek(&1).await, pages().peek(&2).await], [None, None]);
}

async fn the_list_that_a_batch_shares_slides_with_its_records(world: &World, db: &Db) {
    #[cached(name = "idle.cell", ttl = "1h", skip(db), handle = cells)]
    async fn cell(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let builder = Cache::builder("idle.sheet").ttl(secs(3600)).idle(IDLE).load_timeout(ms(200));
    let sheets: Cache<u64, Option<u64>> = builder.build().unwrap();
    let load = |ids: Vec<u64>| async move {
        join_all((0..10).map(|id| cell(db, id))).await;
        Ok::<HashMap<_, _>, ()>(ids.into_iter().map(|id| (id, id)).collect())
    };
    let read = async || assert_eq!(sheets.get_many_or_load(&[1, 2], load).await.unwrap().len(), 2);
    read().await;
    // Twice, since a list is first kept for twice as long as its records.
    for _ in 0..2 {
        keep_reading(world, read).await;
    }
    let backend = world.peer_without_copies().await;
    assert_eq!((backend.run(sheets.peek(&1)).await, sheets.stats().loads), (Some(Some(1)), 1));
    cells().invalidate(&9).await.unwrap();
    assert_eq!(backend.run(sheets.peek(&1)).await, None);
}

async fn a_logout_always_wins(world: &World, _: &Db) {
    let sessions: Cache<u64, Option<u64>> =
        Cache::builder("sessions").ttl(Duration::MAX).idle(IDLE).build().unwrap();
    let read =
        async |id| sessions.get_or_load_scoped(&id, async || Ok::<_, ()>(None)).await.unwrap();
    let peer = if world.is_shared { Some(world.peer().await) } else { None };
    let session = async |id| {
        sessions.put(&id, Some(id)).await.unwrap();
        // So that the read extends the entry, and the logout meets each step of that.
        sleep(ms(300)).await;
        assert_eq!(read(id).await, Some(id));
        for _ in 0..id % 25 {
            tokio::task::yield_now().await;
        }
        match &peer {
            Some(peer) if id % 2 == 0 => peer.run(sessions.invalidate(&id)).await.unwrap(),
            _ => sessions.invalidate(&id).await.unwrap(),
        }
    };
    join_all((0..100).map(session)).await;
    sleep(ms(300)).await;
    assert_eq!(join_all((0..100).map(read)).await, [None; 100]);
}

fn is_pending(call: &mut (impl Future + Unpin)) -> bool {
    call.now_or_never().is_none()
}

/// A batch that waits for others' loads notes its reads only once it has all of its values.
async fn a_slow_batch_revives_no_entry_that_ended_while_it_was_idle(_: &World, db: &Db) {
    #[cached_batch(cache, keys = ids)]
    async fn many(ids: &[u64]) -> HashMap<u64, String> {
        panic!("{ids:?} are being loaded")
    }
    for (id, only_expires) in [(1, true), (3, false)] {
        let (gate, queries, ids) = (db.gate(), db.queries(), [id, id + 1]);
        let (mut quick, mut slow) = (pin!(get(db, id)), pin!(get(db, id + 1)));
        until(async || is_pending(&mut quick) && db.queries() == queries + 1).await;
        until(async || is_pending(&mut slow) && db.queries() == queries + 2).await;
        let mut batch = pin!(many(&ids));
        assert!(is_pending(&mut batch));
        gate.let_through(1);
        quick.await.unwrap();
        assert!(is_pending(&mut batch));

        sleep(GONE).await;
        db.set(id, "new");
        match only_expires {
            true => cache().expire(&id).await.unwrap(),
            false => cache().invalidate(&id).await.unwrap(),
        }
        drop(gate);
        assert_eq!(join(slow, batch).await.1[&id], "old");
        assert_eq!(get(db, id).await, row("new"));
    }
}

async fn a_value_that_lasts_forever_can_still_be_expired(world: &World, db: &Db) {
    #[cached(name = "idle.get.2", strategy = "logical_expire", ttl = "forever", max_stale = "1s", skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    if world.is_paused {
        advance(secs(500_000)).await;
    }
    db.fail(Some(DbError::Down));
    assert_eq!((get(db, 1).await, db.queries()), (row("old"), 1));
    cache().expire(&1).await.unwrap();
    assert_eq!(get(db, 1).await, row("old"));
    sleep(ms(1100)).await;
    assert_eq!(get(db, 1).await, Err(DbError::Down));
    assert_eq!((cache().policy().ttl, cache().policy().jitter), (Duration::MAX, Duration::ZERO));
}

async fn local_hits_in_one_process_keep_the_entry_for_all(world: &World, db: &Db) {
    let (peer, other) = (world.peer().await, world.peer().await);
    get(db, 1).await.unwrap();
    keep_reading(world, async || assert_eq!(peer.run(get(db, 1)).await, row("old"))).await;
    sleep(if world.is_paused { IDLE - ms(10) } else { ms(250) }).await;
    assert_eq!((get(db, 1).await, db.queries()), (row("old"), 1));
    sleep(GONE).await;
    assert_eq!(other.run(cache().peek(&1)).await, None);
}

async fn reads_keep_a_stale_entry_until_max_stale(world: &World, db: &Db) {
    #[cached(ttl = "1100ms", jitter = "0s", max_stale = "3s", idle = IDLE, skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    db.fail(Some(DbError::Down));
    keep_reading(world, async || assert_eq!(get(db, 1).await, row("old"))).await;
    let began = tokio::time::Instant::now();
    until(async || get(db, 1).await.is_err()).await;
    assert!(began.elapsed() < secs(3));
}

async fn a_session_that_cannot_be_stored_is_an_error(_: &World, _: &Db) {
    let scores: Cache<u64, Vec<Option<Option<u8>>>> =
        Cache::builder("scores").ttl(secs(3600)).idle(secs(600)).build().unwrap();
    scores.put(&1, vec![None]).await.unwrap();
    // JSON gives this back as `None`.
    let error = scores.put(&1, vec![Some(None)]).await.unwrap_err();
    assert!(error.to_string().contains("a nested `Option`"), "{error}");
    assert_eq!(scores.peek(&1).await, None);
}
