//! Guarantee 3, and the defences against avalanche.

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use seawall::{BreakerState, Refusal, cached};
use tokio::time::sleep;

use crate::support::{Db, DbError, Row, begin, crowd, ms, row, until};
use crate::world::World;

suite! { everywhere:
    waiters_share_an_error_that_is_clone,
    waiters_retry_in_growing_numbers,
    waiters_get_the_fallback_and_the_loader_its_error,
    a_failure_gets_the_stale_value,
    an_answer_removes_the_stale_value,
    failed_reloads_back_off,
    max_loads_bounds_the_queries,
    max_wait_refuses_with_its_reason,
    a_refused_leaders_waiters_get_the_stale_value_too,
    a_loader_that_panics_before_its_future_is_a_failed_load,
    the_breaker_opens_probes_and_closes,
    an_open_breaker_refuses_a_crowd_at_once,
}

const DOWN: Row = Err(DbError::Down);

fn refused(refusal: Refusal) -> Row {
    Err(DbError::Refused(refusal))
}

#[cached(
    name = "failures.get",
    ttl = "1h",
    max_stale = "1h",
    failure_if = |error| *error != DbError::NotFound,
    skip(db),
    handle = cache,
)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn waiters_share_an_error_that_is_clone(_: &World, db: &Db) {
    db.fail(Some(DbError::Down));
    let gate = db.gate();
    let callers = crowd(100, |_| get(db.clone(), 1)).await;
    drop(gate);
    assert_eq!((callers.await.unwrap(), db.queries()), (vec![DOWN; 100], 1));
    db.fail(None);
    assert_eq!(get(db.clone(), 1).await, row("old"), "errors are never cached");
}

#[derive(Debug, PartialEq)]
struct NotClone;

async fn waiters_retry_in_growing_numbers(_: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db))]
    async fn get(db: Db, id: u64) -> Result<Option<String>, NotClone> {
        db.read(id).await.map_err(|_| NotClone)
    }
    db.fail(Some(DbError::Down));
    let mut gate = db.gate();
    let callers = crowd(100, |_| get(db.clone(), 1)).await;
    let mut queries = 0;
    for at_once in [1, 1, 2, 4, 8] {
        queries += at_once;
        db.reaches(queries).await;
        sleep(ms(20)).await;
        assert_eq!((db.queries(), db.running()), (queries, at_once));
        if at_once == 8 {
            db.fail(None);
        }
        drop(std::mem::replace(&mut gate, db.gate()));
    }
    drop(gate);
    let failed = callers.await.unwrap().into_iter().filter(Result::is_err).count();
    assert_eq!(failed, 16);
}

async fn waiters_get_the_fallback_and_the_loader_its_error(_: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db), fallback = |why| Ok(Some(format!("{id}: {why:?}"))))]
    async fn get(db: Db, id: u64) -> Result<Option<String>, NotClone> {
        db.read(id).await.map_err(|_| NotClone)
    }
    db.fail(Some(DbError::Down));
    let gate = db.gate();
    let callers = crowd(2, |_| get(db.clone(), 1)).await;
    drop(gate);
    assert_eq!(callers.await.unwrap(), [Err(NotClone), Ok(Some("1: LoadFailed".into()))]);
    db.fail(None);
    assert_eq!(get(db.clone(), 1).await, Ok(Some("old".into())), "a fallback is never stored");
}

async fn a_failure_gets_the_stale_value(_: &World, db: &Db) {
    get(db.clone(), 1).await.unwrap();
    cache().expire(&1).await.unwrap();
    db.set(1, "new");
    db.fail(Some(DbError::Down));
    let gate = db.gate();
    let callers = crowd(20, |_| get(db.clone(), 1)).await;
    drop(gate);
    assert_eq!((callers.await.unwrap(), db.queries()), (vec![row("old"); 20], 2));
    db.fail(None);
    assert_eq!(get(db.clone(), 1).await, row("new"), "`mutex` serves it only on failure");
}

async fn an_answer_removes_the_stale_value(_: &World, db: &Db) {
    get(db.clone(), 1).await.unwrap();
    cache().expire(&1).await.unwrap();
    db.fail(Some(DbError::NotFound));
    assert_eq!(get(db.clone(), 1).await, Err(DbError::NotFound));
    assert_eq!(cache().stats().load_failures, 0);
    db.fail(Some(DbError::Down));
    assert_eq!(get(db.clone(), 1).await, DOWN);
}

async fn failed_reloads_back_off(_: &World, db: &Db) {
    #[cached(strategy = "logical_expire", ttl = "50ms", max_stale = "1200ms", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db, 1).await.unwrap();
    db.fail(Some(DbError::Down));
    let mut stale_answers = 0;
    while get(db, 1).await == row("old") {
        stale_answers += 1;
        assert!(stale_answers < 260, "failed reloads extended `max_stale`");
        sleep(ms(5)).await;
    }
    // The first load, reloads after 0, 250 and 750 ms, and the call that found nothing.
    assert!((4..=5).contains(&db.queries()), "{} queries", db.queries());
}

async fn max_loads_bounds_the_queries(_: &World, db: &Db) {
    #[cached(ttl = "1h", max_loads = 3, skip(db))]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    let callers = crowd(40, |id| get(db.clone(), id)).await;
    for finished in 0..40 {
        db.reaches((finished + 3).min(40)).await;
        gate.let_through(1);
    }
    assert_eq!((callers.await.unwrap(), db.peak()), (vec![row("old"); 40], 3));
}

async fn max_wait_refuses_with_its_reason(_: &World, db: &Db) {
    #[cached(
        name = "failures.get.2",
        ttl = "1h",
        max_stale = "1h",
        max_loads = 1,
        max_wait = "1s",
        fallback = refused,
        skip(db),
        handle = cache,
    )]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db.clone(), 3).await.unwrap();
    cache().expire(&3).await.unwrap();
    let gate = db.gate();
    let loader = begin(get(db.clone(), 1)).await;
    db.reaches(2).await;
    assert_eq!(get(db.clone(), 1).await, refused(Refusal::WaitedTooLong));
    assert_eq!(get(db.clone(), 2).await, refused(Refusal::Overloaded));
    assert_eq!(get(db.clone(), 3).await, row("old"), "a stale value comes before the fallback");
    drop(gate);
    assert_eq!(loader.await.unwrap(), row("old"), "the loader itself is never cut short");
    let stats = cache().stats();
    assert_eq!((stats.refused_waited_too_long, stats.refused_overloaded), (1, 2));
}

async fn a_refused_leaders_waiters_get_the_stale_value_too(_: &World, db: &Db) {
    #[cached(
        name = "failures.get.3",
        ttl = "1h",
        max_stale = "1h",
        max_loads = 1,
        max_wait = "500ms",
        fallback = refused,
        skip(db),
        handle = cache,
    )]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    get(db.clone(), 3).await.unwrap();
    cache().expire(&3).await.unwrap();
    let _gate = db.gate();
    let _has_the_permit = begin(get(db.clone(), 1)).await;
    db.reaches(2).await;
    let burst = futures_util::future::join_all((0..5).map(|_| get(db.clone(), 3)));
    assert_eq!(burst.await, vec![row("old"); 5]);
}

async fn a_loader_that_panics_before_its_future_is_a_failed_load(_: &World, _: &Db) {
    let cache = seawall::Cache::<u64, u64>::builder("panics").ttl(ms(60_000)).build().unwrap();
    let (own, loader) = (cache.clone(), || -> std::future::Ready<Result<u64, ()>> { panic!() });
    assert!(tokio::spawn(async move { own.get_or_load(&1, loader).await }).await.is_err());
    assert_eq!((cache.stats().loads, cache.stats().load_failures), (1, 1));
}

async fn the_breaker_opens_probes_and_closes(_: &World, db: &Db) {
    #[cached(
        name = "failures.get.4",
        ttl = "1h",
        breaker(min_calls = 10, open_for = "500ms"),
        fallback = refused,
        skip(db),
        handle = cache,
    )]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    for id in 0..10 {
        assert_eq!(cache().stats().breaker, BreakerState::Closed);
        db.fail((id >= 7).then_some(DbError::Down));
        assert_eq!(get(db.clone(), id).await.is_err(), id >= 7);
    }
    assert_eq!(get(db.clone(), 20).await, refused(Refusal::BreakerOpen));
    assert_eq!(get(db.clone(), 0).await, row("old"), "hits go on");

    let half_open = async || cache().stats().breaker == BreakerState::HalfOpen;
    until(half_open).await;
    assert_eq!(get(db.clone(), 21).await, DOWN);
    assert_eq!((cache().stats().breaker, db.queries()), (BreakerState::Open, 11));

    until(half_open).await;
    db.fail(None);
    let gate = db.gate();
    let cancelled_probe = begin(get(db.clone(), 22)).await;
    db.reaches(12).await;
    assert_eq!(get(db.clone(), 23).await, refused(Refusal::BreakerOpen), "one probe at a time");
    cancelled_probe.abort();
    cancelled_probe.await.unwrap_err();
    drop(gate);
    assert_eq!(get(db.clone(), 24).await, row("old"));
    assert_eq!(cache().stats().breaker, BreakerState::Closed);
}

async fn an_open_breaker_refuses_a_crowd_at_once(_: &World, db: &Db) {
    #[cached(ttl = "1h", breaker(min_calls = 1), fallback = refused, skip(db))]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    db.fail(Some(DbError::Down));
    assert_eq!(get(db.clone(), 1).await, DOWN);
    let mut callers: Vec<_> = (0..20).map(|_| Box::pin(maybe_done(get(db.clone(), 2)))).collect();
    let mut waiting: Vec<_> = callers.iter_mut().collect();
    waiting.retain_mut(|caller| caller.now_or_never().is_none());
    if let Some(leader) = waiting.first_mut() {
        leader.await;
    }
    for mut caller in callers {
        assert!(caller.as_mut().now_or_never().is_some(), "it asked the backend again");
        assert_eq!(caller.as_mut().take_output(), Some(refused(Refusal::BreakerOpen)));
    }
}
