//! A slow origin: `soft_timeout`, and loads that nobody polls.

use std::collections::HashMap;
use std::rc::Rc;

use futures_util::future::{join_all, select};
use seawall::{Breaker, BreakerState, Cache, Refusal, Status, cached, cached_batch};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Db, DbError, Logs, Row, begin, crowd, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    callers_get_the_stale_value_and_the_load_goes_on,
    a_load_is_stored_though_every_caller_has_left,
    without_a_stale_value_callers_get_the_fallback,
    with_neither_a_caller_waits_on_for_the_value_or_the_error,
    load_timeout_cancels_the_load_as_a_failure,
    a_caller_with_nothing_else_outlasts_load_timeout,
    an_invalidation_fences_a_load_that_its_caller_has_left,
    a_load_that_waits_for_a_permit_still_runs,
    what_is_computed_from_it_follows_it,
    warm_waits_for_each_load,
    it_recurses_inside_its_own_permit,
    loads_that_outlast_an_outer_load_keep_to_max_loads,
    a_panic_reaches_the_caller,
    an_error_need_not_be_send,
    a_key_that_reads_a_task_local_loads_in_its_caller,
    the_builder_has_it_too,
    a_batch_has_it_too,
    an_unpolled_load_gives_up_its_permit,
    an_unpolled_probe_counts_as_failed,
}

suite! { shared:
    a_waiter_in_another_process_gets_the_stale_value,
}

#[cached(name = "soft_timeout.get", ttl = "1h", max_stale = "1h", soft_timeout = "100ms", skip(db), handle = cache)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn make_stale(db: &Db, id: u64) {
    get(db.clone(), id).await.unwrap();
    db.set(id, "new");
    cache().expire(&id).await.unwrap();
}

async fn is_stored(cache: &Cache<u64, Option<String>>, id: u64, text: &str) {
    until(async || cache.peek(&id).await == Some(Some(text.to_owned()))).await;
}

/// Polls `call` until its query has begun, and then no more.
async fn stall<F: Future>(db: &Db, call: F) -> std::pin::Pin<Box<F>> {
    let (mut call, began) = (Box::pin(call), Box::pin(db.reaches(db.queries() + 1)));
    select(&mut call, began).await;
    call
}

async fn callers_get_the_stale_value_and_the_load_goes_on(world: &World, db: &Db) {
    make_stale(db, 1).await;
    let (gate, began) = (db.gate(), Instant::now());
    let callers = crowd(100, |_| get(db.clone(), 1)).await;
    assert_eq!(callers.await.unwrap(), vec![row("old"); 100]);
    assert!(began.elapsed() >= ms(100) && (!world.is_paused || began.elapsed() < ms(110)));
    db.reaches(2).await;
    drop(gate);
    is_stored(cache(), 1, "new").await;
    assert_eq!((db.queries(), cache().stats().stale_hits), (2, 100));
}

async fn a_load_is_stored_though_every_caller_has_left(_: &World, db: &Db) {
    let gate = db.gate();
    drop(stall(db, get(db.clone(), 1)).await);
    for _ in 0..30 {
        assert!(timeout(ms(10), get(db.clone(), 1)).await.is_err());
    }
    drop(gate);
    is_stored(cache(), 1, "old").await;
    assert_eq!(db.queries(), 1);

    let gate = db.gate();
    let _unpolled = stall(db, get(db.clone(), 2)).await;
    drop(gate);
    is_stored(cache(), 2, "old").await;
}

async fn without_a_stale_value_callers_get_the_fallback(_: &World, db: &Db) {
    #[cached(ttl = "1h", soft_timeout = "100ms", skip(db), fallback = |why| Ok(Some(format!("{name} {why:?}"))))]
    async fn get(db: &Db, name: String) -> Row {
        db.read(name.len() as u64).await
    }
    let gate = db.gate();
    let (results, seen) = seawall::observe(join_all([0, 1].map(|_| get(db, "a".into())))).await;
    assert_eq!(results, [row("a WaitedTooLong"), row("a WaitedTooLong")]);
    assert_eq!(seen.iter().map(|it| it.status).collect::<Vec<_>>(), [Status::Refused; 2]);
    drop(gate);
    until(async || get(db, "a".into()).await == row("old")).await;
    assert_eq!(db.queries(), 1);
}

async fn with_neither_a_caller_waits_on_for_the_value_or_the_error(_: &World, db: &Db) {
    let logs = Logs::capture(tracing::Level::WARN);
    for (id, error) in [(1, None), (2, Some(DbError::Down))] {
        db.fail(error);
        let gate = db.gate();
        let callers = crowd(10, |_| get(db.clone(), id)).await;
        db.reaches(id as usize).await;
        sleep(ms(250)).await;
        drop(gate);
        assert_eq!(callers.await.unwrap(), vec![error.map_or(row("old"), Err); 10]);
    }
    assert_eq!((db.queries(), logs.text()), (2, String::new()));
}

async fn load_timeout_cancels_the_load_as_a_failure(_: &World, db: &Db) {
    #[cached(
        name = "soft_timeout.get.2",
        ttl = "1h", soft_timeout = "50ms", load_timeout = "400ms", skip(db), handle = cache,
        breaker(min_calls = 1), fallback = |why| Err(DbError::Refused(why)),
    )]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let (logs, _gate) = (Logs::capture(tracing::Level::WARN), db.gate());
    assert_eq!(get(db, 1).await, Err(DbError::Refused(Refusal::WaitedTooLong)));
    db.reaches(1).await;
    until(async || db.running() == 0).await;
    assert_eq!((cache().stats().load_failures, logs.count("a background reload failed")), (1, 1));
    assert_eq!(get(db, 2).await, Err(DbError::Refused(Refusal::BreakerOpen)));
}

async fn a_caller_with_nothing_else_outlasts_load_timeout(_: &World, db: &Db) {
    #[cached(ttl = "1h", soft_timeout = "50ms", load_timeout = "300ms", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        let row = db.read(id).await;
        sleep(ms(600)).await;
        row
    }
    assert_eq!((get(db, 1).await, db.queries()), (row("old"), 2));
}

async fn an_invalidation_fences_a_load_that_its_caller_has_left(_: &World, db: &Db) {
    make_stale(db, 1).await;
    let gate = db.gate();
    assert_eq!(get(db.clone(), 1).await, row("old"));
    db.reaches(2).await;
    db.set(1, "newest");
    cache().invalidate(&1).await.unwrap();
    drop(gate);
    until(async || cache().stats().fenced_stores == 1).await;
    assert_eq!(get(db.clone(), 1).await, row("newest"));
}

async fn a_load_that_waits_for_a_permit_still_runs(_: &World, db: &Db) {
    #[cached(name = "soft_timeout.get.3", ttl = "1h", soft_timeout = "50ms", max_loads = 1, skip(db), handle = cache, fallback = |_| Ok(None))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    assert_eq!(join_all((0..5).map(|id| get(db, id))).await, vec![Ok(None); 5]);
    drop(gate);
    join_all((0..5).map(|id| is_stored(cache(), id, "old"))).await;
    assert_eq!((db.queries(), db.peak()), (5, 1));
}

async fn what_is_computed_from_it_follows_it(_: &World, db: &Db) {
    #[cached(ttl = "1h", soft_timeout = "10s", max_loads = 1, tags = ["pages"], skip(db))]
    async fn page(db: &Db, id: u64) -> Row {
        get(db.clone(), id).await
    }
    assert_eq!(page(db, 1).await, row("old"));
    db.set(1, "new");
    cache().invalidate(&1).await.unwrap();
    assert_eq!(page(db, 1).await, row("new"));

    make_stale(db, 2).await;
    let gate = db.gate();
    assert_eq!([page(db, 2).await, get(db.clone(), 2).await], [row("old"), row("old")]);
    seawall::invalidate_tag("pages").await.unwrap();
    assert_eq!(page(db, 2).await, row("old"), "a load with a permit waits for the running one");
    assert_eq!(db.queries(), 4);
    drop(gate);
    let began = Instant::now();
    until(async || page(db, 2).await == row("new")).await;
    assert!(began.elapsed() < secs(10), "what was computed from a stale value is provisional");
}

async fn it_recurses_inside_its_own_permit(_: &World, _: &Db) {
    #[cached(ttl = "1h", soft_timeout = "10ms", load_timeout = "10m", max_loads = 1)]
    async fn sum(up_to: u64) -> u64 {
        if up_to == 0 { 0 } else { up_to + boxed(up_to - 1).await }
    }
    /// It has no limit, so each of its loads is in a task.
    #[cached(ttl = "1h", soft_timeout = "10ms", load_timeout = "10m")]
    async fn through_a_task(up_to: u64) -> u64 {
        sum(up_to).await
    }
    fn boxed(up_to: u64) -> futures_util::future::BoxFuture<'static, u64> {
        Box::pin(through_a_task(up_to))
    }
    assert_eq!(timeout(secs(30), sum(20)).await, Ok(210));
}

async fn a_panic_reaches_the_caller(_: &World, _: &Db) {
    #[cached(ttl = "1h", soft_timeout = "10ms")]
    async fn get() -> u8 {
        std::panic::resume_unwind(Box::new("in the body"))
    }
    let panic = tokio::spawn(get()).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"in the body"));
}

async fn an_error_need_not_be_send(_: &World, db: &Db) {
    #[cached(name = "soft_timeout.get.4", ttl = "1h", soft_timeout = "10ms", skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Result<Option<String>, Rc<DbError>> {
        db.read(id).await.map_err(Rc::new)
    }
    let gate = db.gate();
    drop(stall(db, get(db, 1)).await);
    drop(gate);
    is_stored(cache(), 1, "old").await;
    db.fail(Some(DbError::Down));
    let own = db.clone();
    assert!(tokio::spawn(async move { get(&own, 2).await.is_err() }).await.unwrap());
    assert_eq!(db.queries(), 2);
}

async fn a_key_that_reads_a_task_local_loads_in_its_caller(_: &World, db: &Db) {
    tokio::task_local!(static TENANT: u64);
    fn tenant() -> u64 {
        TENANT.try_with(|tenant| *tenant).unwrap_or(0)
    }
    #[cached(ttl = "1h", soft_timeout = "10ms", key = tenant())]
    async fn get(db: &Db) -> Row {
        db.read(tenant()).await
    }
    db.set(7, "seven");
    for _ in 0..2 {
        assert_eq!(TENANT.scope(7, get(db)).await, row("seven"));
    }
    assert_eq!(db.log(), [[7]]);
}

async fn the_builder_has_it_too(_: &World, db: &Db) {
    let cache = Cache::builder("built").ttl(secs(3600)).max_stale(secs(3600)).soft_timeout(ms(50));
    let cache: Cache<u64, Option<String>> = cache.build().unwrap();
    let get = |id| {
        let (cache, db) = (cache.clone(), db.clone());
        async move { cache.get_or_load(&id, async move || db.read(id).await).await }
    };
    cache.put(&1, Some("stale".into())).await.unwrap();
    cache.expire(&1).await.unwrap();
    let gate = db.gate();
    assert_eq!(begin(get(1)).await.await.unwrap(), row("stale"));
    db.reaches(1).await;
    drop(stall(db, get(2)).await);
    drop(gate);
    join_all([1, 2].map(|id| is_stored(&cache, id, "old"))).await;
    db.fail(Some(DbError::Down));
    assert_eq!((get(3).await, db.queries()), (Err(DbError::Down), 3));
}

async fn a_batch_has_it_too(_: &World, db: &Db) {
    #[cached_batch(cache, keys = ids, skip(db), soft_timeout = "50ms")]
    async fn many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
        db.read_many(ids).await
    }
    #[cached_batch(cache, keys = ids, skip(db))]
    async fn borrowing(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
        db.read_many(ids).await
    }
    join_all([1, 2].map(|id| make_stale(db, id))).await;
    let (logs, gate) = (Logs::capture(tracing::Level::WARN), db.gate());
    let stale = HashMap::from([1, 2].map(|id| (id, "old".to_owned())));
    assert_eq!(many(db, &[1, 2]).await, Ok(stale.clone()));
    assert_eq!(borrowing(db, &[1, 2]).await, Ok(stale), "it need not wait for another's load");
    drop(gate);
    join_all([1, 2].map(|id| is_stored(cache(), id, "new"))).await;
    assert_eq!(db.log()[2..], [[1, 2]]);

    let gate = db.gate();
    let release = async {
        db.reaches(5).await;
        sleep(ms(150)).await;
        drop(gate);
    };
    let (waited, borrowed, ()) = tokio::join!(many(db, &[3, 404]), borrowing(db, &[4]), release);
    assert_eq!((waited.unwrap().len(), borrowed.unwrap().len()), (1, 1));
    assert_eq!(logs.count("give `#[cached_batch]` a `soft_timeout` too"), 1);
}

async fn an_unpolled_load_gives_up_its_permit(_: &World, db: &Db) {
    #[cached(ttl = "1h", max_loads = 1, load_timeout = "500ms", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    let loading = stall(db, get(db, 1)).await;
    let mut queued = Box::pin(get(db, 2));
    assert!(timeout(ms(100), &mut queued).await.is_err());
    gate.pass_later_ones();
    assert_eq!(timeout(secs(20), get(db, 3)).await, Ok(row("old")));
    drop(gate);
    assert_eq!([loading.await, queued.await], [row("old"), row("old")]);
}

async fn an_unpolled_probe_counts_as_failed(_: &World, db: &Db) {
    let breaker = Breaker::default().min_calls(1).open_for(ms(100));
    let cache = Cache::builder("probed").ttl(secs(3600)).load_timeout(ms(500)).breaker(breaker);
    let cache: Cache<u64, _> =
        cache.fallback_error(|_, why| DbError::Refused(why)).build().unwrap();
    let get = async |id| cache.get_or_load_scoped(&id, || db.read(id)).await;
    db.fail(Some(DbError::Down));
    assert_eq!(get(1).await, Err(DbError::Down));
    db.fail(None);
    until(async || cache.stats().breaker == BreakerState::HalfOpen).await;
    let gate = db.gate();
    let _probe = stall(db, get(2)).await;
    gate.pass_later_ones();
    until(async || get(3).await == row("old")).await;
    assert_eq!(cache.stats().breaker, BreakerState::Closed);
}

async fn a_waiter_in_another_process_gets_the_stale_value(world: &World, db: &Db) {
    make_stale(db, 1).await;
    let (peer, gate) = (world.peer().await, db.gate());
    assert_eq!(get(db.clone(), 1).await, row("old"));
    db.reaches(2).await;
    // The flight changes hands as its leaders leave, and each waiter must still have the value.
    let callers = (0..60).map(async |index| {
        sleep(ms(index * 3 / 2)).await;
        peer.run(get(db.clone(), 1)).await
    });
    assert_eq!(join_all(callers).await, vec![row("old"); 60]);
    drop(gate);
    until(async || peer.run(get(db.clone(), 1)).await == row("new")).await;
    assert_eq!(db.queries(), 2);
}

async fn loads_that_outlast_an_outer_load_keep_to_max_loads(_: &World, db: &Db) {
    #[cached(ttl = "1h", soft_timeout = "20ms", max_loads = 2, skip(db), fallback = |_| Ok(None))]
    async fn with_fallback(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(ttl = "1h", soft_timeout = "20ms", max_loads = 2, skip(db))]
    async fn without(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached(ttl = "1h", max_loads = 1, skip(db))]
    async fn page(db: &Db, id: u64) -> Row {
        if id < 10 { with_fallback(db, id).await } else { without(db, id).await }
    }
    let _gate = db.gate();
    for id in 0..10 {
        assert_eq!(page(db, id).await, Ok(None));
    }
    db.reaches(2).await;
    assert_eq!(db.running(), 2);
    for id in 10..20 {
        drop(stall(db, page(db, id)).await);
    }
    assert_eq!(db.running(), 4);
}

async fn warm_waits_for_each_load(_: &World, db: &Db) {
    #[cached(ttl = "1h", soft_timeout = "10ms", skip(db), fallback = |_| Ok(None))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let gate = db.gate();
    let release = async {
        sleep(ms(300)).await;
        drop(gate);
    };
    let (report, ()) =
        tokio::join!(seawall::warm(0..20, |id| get(db, id)).concurrency(2).into_future(), release);
    assert_eq!((report.failed, db.queries(), db.peak()), (0, 20, 2));
}
