//! `refresh` and `bypass`: alone, inside each other and a transaction, and for a batch.

use std::collections::HashMap;
use std::convert::Infallible;

use futures_util::stream;
use seawall::{Refusal, bypass, cached, cached_batch, refresh, transaction};
use tokio::time::timeout;

use crate::support::{Db, DbError, Row, begin, crowd, row, secs, until};
use crate::world::World;

suite! { everywhere:
    refresh_replaces_a_fresh_entry_and_ends_what_was_computed_from_it,
    a_failed_refresh_returns_its_error_and_leaves_the_entry,
    a_refresh_that_gives_nothing_to_store_removes_the_entry,
    others_get_the_old_value_during_a_refresh,
    refresh_overtakes_an_older_load,
    writes_fence_a_refresh,
    a_crowd_of_refreshes_shares_loads_that_began_after_them,
    the_calls_in_a_refreshed_body_are_as_usual,
    a_body_may_refresh_what_it_reads,
    a_refresh_that_lost_its_place_still_removes_the_old_value,
    refresh_passes_the_filter_and_tells_it,
    bypass_reads_and_stores_nothing_at_any_depth,
    bypass_wins_over_refresh,
    limits_still_apply,
    in_a_transaction_a_refresh_invalidates,
    a_batch_follows_both,
}

suite! { shared:
    a_refresh_reaches_other_processes,
    a_copy_from_during_a_refresh_vouches_for_nothing,
    refresh_overtakes_an_older_load_in_another_process,
}

#[cached(name = "control.get", ttl = "1h", max_stale = "1h", failure_if = |it| *it == DbError::Down, cache_if = |it| it.as_deref() != Some("secret"), skip(db), handle = cache)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "control.page", ttl = "1h", skip(db), handle = pages)]
async fn page(db: Db, id: u64) -> Row {
    get(db, id).await
}

#[cached_batch(cache, keys = ids, skip(db))]
async fn many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
    db.read_many(ids).await
}

async fn stored(id: u64) -> Option<String> {
    cache().peek(&id).await.flatten()
}

/// Caches the row and its page, and then changes the row behind their backs.
async fn outdate(db: &Db, id: u64) {
    page(db.clone(), id).await.unwrap();
    db.set(id, "new");
}

async fn refresh_replaces_a_fresh_entry_and_ends_what_was_computed_from_it(_: &World, db: &Db) {
    outdate(db, 1).await;
    assert_eq!(refresh(get(db.clone(), 1)).await, row("new"));
    assert_eq!([get(db.clone(), 1).await, page(db.clone(), 1).await], [row("new"), row("new")]);
    assert_eq!((db.queries(), cache().stats().fenced_stores), (2, 0));
}

async fn a_failed_refresh_returns_its_error_and_leaves_the_entry(_: &World, db: &Db) {
    outdate(db, 1).await;
    db.fail(Some(DbError::Down));
    assert_eq!(refresh(get(db.clone(), 1)).await, Err(DbError::Down));
    assert_eq!([get(db.clone(), 1).await, page(db.clone(), 1).await], [row("old"), row("old")]);
    assert_eq!((db.queries(), pages().stats().loads), (2, 1));
}

async fn a_refresh_that_gives_nothing_to_store_removes_the_entry(_: &World, db: &Db) {
    outdate(db, 1).await;
    outdate(db, 2).await;
    db.set(1, "secret");
    assert_eq!(refresh(get(db.clone(), 1)).await, row("secret"));
    db.fail(Some(DbError::NotFound));
    assert_eq!(refresh(get(db.clone(), 2)).await, Err(DbError::NotFound));
    for id in [1, 2] {
        assert_eq!([cache().peek(&id).await, pages().peek(&id).await], [None, None]);
    }
}

async fn others_get_the_old_value_during_a_refresh(_: &World, db: &Db) {
    outdate(db, 1).await;
    let gate = db.gate();
    let refreshing = begin(refresh(get(db.clone(), 1))).await;
    db.reaches(2).await;
    assert_eq!(get(db.clone(), 1).await, row("old"));
    drop(gate);
    assert_eq!([refreshing.await.unwrap(), get(db.clone(), 1).await], [row("new"), row("new")]);
}

/// Starts a load that reads the old row and is held, and then refreshes in this process.
async fn overtake(db: &Db, older: impl Future<Output = Row> + Send + 'static) {
    let gate = db.gate();
    let older = begin(older).await;
    db.reaches(1).await;
    gate.pass_later_ones();
    db.set(1, "new");
    assert_eq!(timeout(secs(20), refresh(get(db.clone(), 1))).await, Ok(row("new")));
    drop(gate);
    assert_eq!([older.await.unwrap(), get(db.clone(), 1).await], [row("old"), row("new")]);
    assert_eq!(db.queries(), 2);
}

async fn refresh_overtakes_an_older_load(_: &World, db: &Db) {
    overtake(db, get(db.clone(), 1)).await;
}

async fn writes_fence_a_refresh(_: &World, db: &Db) {
    let gate = db.gate();
    let refreshing = crowd(2, |id| refresh(get(db.clone(), id))).await;
    db.reaches(2).await;
    cache().invalidate(&0).await.unwrap();
    cache().put(&1, Some("put".into())).await.unwrap();
    drop(gate);
    assert_eq!(refreshing.await.unwrap(), [row("old"), row("old")]);
    assert_eq!([stored(0).await, stored(1).await], [None, Some("put".into())]);

    let gate = db.gate();
    let refreshing = begin(refresh(get(db.clone(), 1))).await;
    db.reaches(3).await;
    cache().expire(&1).await.unwrap();
    drop(gate);
    refreshing.await.unwrap().unwrap();
    db.fail(Some(DbError::Down));
    assert_eq!(get(db.clone(), 1).await, Err(DbError::Down), "the older value is not even stale");
}

async fn a_crowd_of_refreshes_shares_loads_that_began_after_them(_: &World, db: &Db) {
    let gate = db.gate();
    let first = begin(refresh(get(db.clone(), 1))).await;
    db.reaches(1).await;
    db.set(1, "new");
    let later = crowd(200, |_| refresh(get(db.clone(), 1))).await;
    gate.let_through(1);
    db.reaches(2).await;
    drop(gate);
    assert_eq!((first.await.unwrap(), later.await.unwrap()), (row("old"), vec![row("new"); 200]));
    assert_eq!((db.queries(), stored(1).await), (2, Some("new".into())));
}

async fn the_calls_in_a_refreshed_body_are_as_usual(_: &World, db: &Db) {
    outdate(db, 1).await;
    assert_eq!(refresh(page(db.clone(), 1)).await, row("old"));
    assert_eq!((db.queries(), pages().stats().loads), (1, 2));
    cache().invalidate(&1).await.unwrap();
    assert_eq!(page(db.clone(), 1).await, row("new"), "the new entry has its dependency");
}

async fn refresh_passes_the_filter_and_tells_it(_: &World, db: &Db) {
    #[cached(name = "control.get.2", ttl = "300ms", bloom(capacity = 100, error_rate = 0.0001), skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    cache().rebuild_bloom(|| stream::iter([Ok::<_, Infallible>(0)])).await.unwrap();
    assert_eq!([get(db, 1).await, bypass(get(db, 1)).await], [Ok(None), row("old")]);
    assert_eq!([refresh(get(db, 1)).await, refresh(get(db, 404)).await], [row("old"), Ok(None)]);
    // The filter is asked only after an entry expires, which `peek` may report a millisecond early.
    until(async || {
        assert_eq!(get(db, 1).await, row("old"));
        db.queries() > 3
    })
    .await;
    until(async || cache().peek(&404).await.is_none()).await;
    assert_eq!(get(db, 404).await, Ok(None));
    assert_eq!(db.queries(), 4, "the absent key is still filtered");
}

async fn bypass_reads_and_stores_nothing_at_any_depth(_: &World, db: &Db) {
    outdate(db, 1).await;
    assert_eq!(
        [bypass(page(db.clone(), 1)).await, bypass(page(db.clone(), 2)).await],
        [row("new"), row("old")]
    );
    assert_eq!(
        [stored(1).await, stored(2).await, bypass(stored(1)).await],
        [Some("old".into()), None, None]
    );
    assert_eq!([pages().peek(&1).await, pages().peek(&2).await], [Some(Some("old".into())), None]);
    bypass(cache().put(&1, Some("put".into()))).await.unwrap();
    assert_eq!(stored(1).await, None, "a put only invalidates");
}

async fn bypass_wins_over_refresh(_: &World, db: &Db) {
    outdate(db, 1).await;
    assert_eq!(bypass(refresh(page(db.clone(), 1))).await, row("new"));
    assert_eq!(refresh(bypass(page(db.clone(), 1))).await, row("new"));
    assert_eq!(transaction(bypass(page(db.clone(), 1))).await, row("new"));
    assert_eq!([page(db.clone(), 1).await, get(db.clone(), 1).await], [row("old"), row("old")]);
}

async fn limits_still_apply(_: &World, db: &Db) {
    #[cached(ttl = "1h", max_loads = 2, breaker(min_calls = 1, failure_rate = 0.01), skip(db), fallback = |why| Err(DbError::Refused(why)))]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    let bypassing = crowd(10, |id| bypass(get(db.clone(), id))).await;
    let refreshing = crowd(10, |id| refresh(get(db.clone(), id))).await;
    db.reaches(2).await;
    drop(gate);
    tokio::try_join!(bypassing, refreshing).unwrap();
    assert_eq!((db.queries(), db.peak()), (20, 2));
    db.fail(Some(DbError::Down));
    get(db.clone(), 50).await.unwrap_err();
    let refused = Err(DbError::Refused(Refusal::BreakerOpen));
    assert_eq!(
        [bypass(get(db.clone(), 1)).await, refresh(get(db.clone(), 1)).await],
        [refused.clone(), refused]
    );
    assert_eq!(get(db.clone(), 1).await, row("old"));
}

async fn in_a_transaction_a_refresh_invalidates(_: &World, db: &Db) {
    outdate(db, 1).await;
    outdate(db, 2).await;
    transaction(async {
        assert_eq!(refresh(get(db.clone(), 1)).await, row("new"));
        assert_eq!(
            tokio::spawn(stored(1)).await.unwrap(),
            Some("old".into()),
            "not before its end"
        );
    })
    .await;
    assert_eq!(refresh(transaction(get(db.clone(), 2))).await, row("new"));
    assert_eq!([stored(1).await, stored(2).await], [None, None]);
}

async fn a_batch_follows_both(_: &World, db: &Db) {
    outdate(db, 1).await;
    db.set(2, "new");
    let new = Ok(HashMap::from([1, 2].map(|id| (id, "new".to_owned()))));
    assert_eq!(bypass(many(db, &[1, 2])).await, new);
    assert_eq!([stored(1).await, stored(2).await], [Some("old".into()), None]);
    db.fail(Some(DbError::Down));
    assert_eq!(refresh(many(db, &[1, 2])).await, Err(DbError::Down));
    assert_eq!(stored(1).await, Some("old".into()));
    db.fail(None);
    assert_eq!(refresh(many(db, &[1, 2])).await, new);
    db.fail(Some(DbError::Down));
    assert_eq!((many(db, &[1, 2]).await, page(db.clone(), 1).await), (new, row("new")));
}

async fn a_refresh_reaches_other_processes(world: &World, db: &Db) {
    let peer = world.peer().await;
    peer.run(outdate(db, 1)).await;
    refresh(get(db.clone(), 1)).await.unwrap();
    assert_eq!(world.peer_without_copies().await.run(pages().peek(&1)).await, None);
    let began = tokio::time::Instant::now();
    until(async || peer.run(page(db.clone(), 1)).await == row("new")).await;
    assert!(began.elapsed() < cache().policy().local_ttl / 2 && db.queries() == 2);
}

async fn refresh_overtakes_an_older_load_in_another_process(world: &World, db: &Db) {
    let peer = world.peer().await;
    overtake(db, peer.run(get(db.clone(), 1))).await;
}

/// The old record is under the refresh's token while that loads, and so is the new one afterwards.
async fn a_copy_from_during_a_refresh_vouches_for_nothing(world: &World, db: &Db) {
    get(db.clone(), 1).await.unwrap();
    db.set(1, "new");
    let ((peer, hold_notices), gate) = (world.peer_with_late_notices().await, db.gate());
    let refreshing = begin(refresh(get(db.clone(), 1))).await;
    db.reaches(2).await;
    hold_notices.send_replace(true);
    assert_eq!(peer.run(get(db.clone(), 1)).await, row("old"));
    drop(gate);
    refreshing.await.unwrap().unwrap();
    peer.run(page(db.clone(), 1)).await.unwrap();
    assert_eq!(world.peer_without_copies().await.run(page(db.clone(), 1)).await, row("new"));
}

async fn a_body_may_refresh_what_it_reads(world: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db))]
    async fn report(db: &Db, id: u64) -> Row {
        refresh(many(db, &[id + 1])).await?;
        refresh(get(db.clone(), id)).await
    }
    outdate(db, 1).await;
    for _ in 0..2 {
        assert_eq!(report(db, 1).await, row("new"));
    }
    assert!(!world.is_shared || world.peer().await.run(report(db, 1)).await == row("new"));
    assert_eq!((db.queries(), page(db.clone(), 1).await), (3, row("new")));
    for (id, text) in [(1, "newer"), (2, "newest")] {
        db.set(1, text);
        cache().invalidate(&id).await.unwrap();
        assert_eq!(report(db, 1).await, row(text));
    }
}

async fn a_refresh_that_lost_its_place_still_removes_the_old_value(_: &World, db: &Db) {
    #[cached(ttl = "1h", load_timeout = "300ms", skip(db))]
    async fn slow(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    tokio::try_join!(slow(db.clone(), 1), get(db.clone(), 1)).unwrap();
    db.set(1, "new");
    let gate = db.gate();
    let (overdue, at_shutdown) =
        (begin(refresh(slow(db.clone(), 1))).await, begin(refresh(get(db.clone(), 1))).await);
    db.reaches(4).await;
    gate.pass_later_ones();
    db.fail(Some(DbError::Down));
    refresh(slow(db.clone(), 1)).await.unwrap_err();
    db.fail(None);
    seawall::shutdown().await.unwrap();
    drop(gate);
    assert_eq!([overdue.await.unwrap(), at_shutdown.await.unwrap()], [row("new"), row("new")]);
    assert_eq!([slow(db.clone(), 1).await, get(db.clone(), 1).await], [row("new"), row("new")]);
}
