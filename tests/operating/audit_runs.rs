//! When the audit runs a body, and how it keeps out of its callers' way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::FutureExt;
use seawall::{Cache, cached};
use tokio::time::{Instant, advance, sleep};

use crate::audit::{auditing, cache, counts, get, keep_calling};
use crate::support::{Db, DbError, Row, begin, ms, row, secs};

#[tokio::test(start_paused = true)]
async fn it_runs_the_body_for_its_share_of_hits() {
    for (share, expected) in [(0.0, 0..1), (0.01, 160..240), (0.25, 4_700..5_300)] {
        let (_guard, db) = auditing(share).await;
        cache().profile();
        for id in 0..20_000 {
            get(&db, id % 3).await.unwrap();
        }
        assert!(expected.contains(&cache().stats().audited), "{share}: {:?}", cache().stats());
        assert_eq!(db.queries() as u64, 3 + cache().stats().audited);
        assert_eq!(cache().stats().local_hits, 19_997);
    }
}

#[tokio::test(start_paused = true)]
async fn an_exempt_body_is_not_run_from_another_functions_audit_either() {
    #[cached(name = "paid", ttl = "1h", audit = false, skip(db))]
    async fn paid(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(name = "calls.paid", ttl = "1h", skip(db))]
    async fn calls_paid(db: &Db) -> Row {
        paid(db).await
    }
    let (_guard, db) = auditing(1.0).await;
    let built = Cache::local().ttl(secs(60)).audit(false).build().unwrap();
    keep_calling(async || {
        (paid(&db).await, calls_paid(&db).await, built.get_or_load_scoped(&(), || db.read(2)).await)
    })
    .await;
    assert_eq!((db.queries(), counts("paid"), counts("calls.paid")), (2, (false, 0), (false, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fails_panics_or_hangs_changes_nothing_for_its_caller() {
    #[cached(name = "moody", ttl = "1h", breaker(min_calls = 1), fallback = |_| Ok(0), skip(mood))]
    async fn moody(mood: &str) -> Result<u8, ()> {
        match mood {
            "fails" => Err(()),
            "panics" => panic!("on purpose"),
            "hangs" => std::future::pending().await,
            _ => Ok(1),
        }
    }
    let (_guard, began) = (auditing(1.0).await, Instant::now());
    for mood in ["works", "fails", "fails", "panics", "hangs", "works"] {
        assert_eq!(moody(mood).await, Ok(1), "{mood}");
    }
    assert_eq!(began.elapsed(), secs(1));
    let stats = seawall::cache("moody").unwrap().stats();
    assert_eq!(
        (stats.audited, stats.load_failures, stats.breaker),
        (1, 0, seawall::BreakerState::Closed)
    );
}

#[tokio::test(start_paused = true)]
async fn one_body_runs_at_a_time_and_gives_its_permit_to_a_caller() {
    #[cached(name = "limited", ttl = "1h", max_loads = 1, skip(db))]
    async fn limited(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let (_guard, db) = auditing(1.0).await;
    limited(db.clone(), 1).await.unwrap();
    get(&db, 1).await.unwrap();
    let (began, gate) = (Instant::now(), db.gate());
    let audited = begin(limited(db.clone(), 1)).await;
    let load = begin(limited(db.clone(), 2)).await;
    assert_eq!((audited.await.unwrap(), began.elapsed()), (row("old"), secs(0)));
    db.reaches(4).await;
    assert_eq!(limited(db.clone(), 1).now_or_never(), Some(row("old")), "no permit is free");
    assert_eq!((db.peak(), db.queries()), (1, 4));

    let own = db.clone();
    let _audited = begin(async move { get(&own, 1).await }).await;
    assert_eq!((get(&db, 1).now_or_never(), db.queries()), (Some(row("old")), 5));
    drop(gate);
    load.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn where_callers_never_wait_it_runs_in_a_task_and_needs_no_later_hit() {
    #[cached(name = "background", strategy = "logical_expire", ttl = "1h", skip(version))]
    async fn slow(version: Arc<AtomicU64>) -> u64 {
        sleep(secs(2)).await;
        version.load(Relaxed)
    }
    let (_guard, version) = (auditing(1.0).await, Arc::new(AtomicU64::new(1)));
    slow(Arc::clone(&version)).await;
    version.store(2, Relaxed);
    assert_eq!(slow(Arc::clone(&version)).now_or_never(), Some(1));
    sleep(secs(60)).await;
    assert_eq!((counts("background"), slow(version).await), ((true, 1), 2));
}

#[tokio::test(start_paused = true)]
async fn a_recursion_is_given_up_before_it_takes_for_ever() {
    #[cached(name = "paths", ttl = "1h")]
    async fn paths(steps: u64) -> u64 {
        if steps < 2 {
            1
        } else {
            Box::pin(paths(steps - 1)).await ^ Box::pin(paths(steps - 2)).await
        }
    }
    let _guard = auditing(1.0).await;
    for steps in (0..12).chain([30]).chain((32..3_000).step_by(2)) {
        paths(steps).await;
    }
    assert_eq!((paths(2_998).await, counts("paths")), (1, (true, 0)));
}

#[tokio::test(start_paused = true)]
async fn the_limits_of_inner_caches_hold() {
    #[cached(ttl = "1h", max_loads = 2, skip(db))]
    async fn inner(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(ttl = "1h", skip(db))]
    async fn all(db: &Db) -> Result<Vec<Option<String>>, DbError> {
        futures_util::future::try_join_all((0..20).map(|id| inner(db, id))).await
    }
    let (_guard, db) = auditing(1.0).await;
    let loaded = all(&db).await;
    let _gate = db.gate();
    assert_eq!((all(&db).await, db.peak()), (loaded, 2));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_puts_or_peeks_is_given_up() {
    #[cached(name = "puts", ttl = "1h")]
    async fn puts() {
        cache().put(&1, Some("first".into())).await.unwrap();
    }
    #[cached(name = "peeks", ttl = "1h")]
    async fn peeks() -> bool {
        cache().peek(&2).await.is_some()
    }
    let (_guard, db) = auditing(1.0).await;
    let _ = (get(&db, 2).await, puts().await, peeks().await);
    cache().put(&1, Some("second".into())).await.unwrap();
    keep_calling(async || (puts().await, peeks().await)).await;
    assert_eq!((get(&db, 1).await, counts("peeks")), (row("second"), (false, 0)));
}

#[tokio::test(start_paused = true)]
async fn the_first_hit_of_a_cache_is_no_likelier_to_be_audited() {
    let (_guard, db) = auditing(0.001).await;
    for _ in 0..50 {
        let cache = Cache::local().ttl(secs(60)).build().unwrap();
        for _ in 0..2 {
            cache.get_or_load_scoped(&(), || db.read(1)).await.unwrap();
            cache
                .get_or_load(&(), {
                    let db = db.clone();
                    async move || db.read(1).await
                })
                .await
                .unwrap();
        }
    }
    assert!(db.queries() <= 52, "{}", db.queries());
}

#[tokio::test(start_paused = true)]
async fn a_value_is_not_held_up_past_its_own_deadline() {
    #[cached(ttl = "1h", ttl_from = |_| secs(10))]
    async fn token() -> u64 {
        sleep(ms(900)).await;
        7
    }
    let _guard = auditing(1.0).await;
    token().await;
    advance(ms(9_500)).await;
    assert_eq!(token().now_or_never(), Some(7));
}

#[tokio::test(start_paused = true)]
async fn a_body_with_a_connection_is_not_cancelled() {
    struct Connection {
        is_mid_statement: bool,
    }
    #[cached(ttl = "1h", skip(conn, time))]
    async fn query(conn: &mut Connection, time: u64) {
        conn.is_mid_statement = true;
        sleep(secs(time)).await;
        conn.is_mid_statement = false;
    }
    let (_guard, began) = (auditing(1.0).await, Instant::now());
    let mut conn = Connection { is_mid_statement: false };
    query(&mut conn, 0).await;
    query(&mut conn, 5).await;
    assert_eq!((conn.is_mid_statement, began.elapsed()), (false, secs(5)));
}

#[tokio::test(start_paused = true)]
async fn an_origin_whose_breaker_is_open_is_left_alone() {
    #[cached(ttl = "1h", breaker(min_calls = 1), fallback = |_| Ok(None), skip(db))]
    async fn guarded(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let (_guard, db) = auditing(1.0).await;
    guarded(&db, 1).await.unwrap();
    db.fail(Some(DbError::Down));
    guarded(&db, 2).await.unwrap_err();
    assert_eq!((guarded(&db, 1).await, db.queries()), (row("old"), 2));
}

#[tokio::test(start_paused = true)]
async fn audits_in_tasks_take_turns_and_only_some_wait() {
    #[cached(name = "turns", strategy = "logical_expire", ttl = "1h", skip(db))]
    async fn in_task(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let (_guard, db) = auditing(1.0).await;
    for id in 0..100 {
        in_task(&db, id).await.unwrap();
    }
    let gate = db.gate();
    for id in 0..100 {
        assert_eq!(in_task(&db, id).now_or_never(), Some(row("old")));
    }
    sleep(secs(1)).await;
    drop(gate);
    sleep(secs(1)).await;
    assert_eq!((db.peak(), seawall::cache("turns").unwrap().stats().audited), (1, 33));
}
