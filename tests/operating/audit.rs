//! The audit of a running service: what is a mismatch, and what is none.

use seawall::testing::Isolation;
use seawall::{Cache, Config, Mode, cached, invalidates};
use tokio::sync::oneshot;
use tokio::time::{Instant, advance, sleep};
use tracing::Level;

use crate::support::{Db, DbError, Logs, Row, begin, ms, row, secs, start};

pub async fn auditing(share: f64) -> (Isolation, Db) {
    (start(Config::new().mode(Mode::Memory).audit(share)).await.isolate(), Db::new())
}

/// Calls for longer than the grace.
pub async fn keep_calling<T>(mut call: impl AsyncFnMut() -> T) {
    for _ in 0..100 {
        call().await;
        sleep(ms(130)).await;
    }
}

pub fn counts(name: &str) -> (bool, u64) {
    let stats = seawall::cache(name).unwrap().stats();
    (stats.audited > 0, stats.audit_mismatches)
}

#[cached(name = "audited", ttl = "1h", tags = [format!("row:{id}")], skip(db), handle = cache)]
pub async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "audited.outer", ttl = "1h", skip(db))]
async fn outer(db: &Db, id: u64) -> Row {
    get(db, id).await
}

#[tokio::test(start_paused = true)]
async fn a_mismatch_is_logged_after_the_grace_and_without_a_value() {
    let ((_guard, db), logs) = (auditing(1.0).await, Logs::capture(Level::TRACE));
    db.set(7, "private one");
    get(&db, 7).await.unwrap();
    advance(secs(60)).await;
    get(&db, 7).await.unwrap();
    db.set(7, "private two");
    assert_eq!(get(&db, 7).await, row("private one"));
    sleep(ms(2_900)).await;
    assert_eq!(counts("audited"), (true, 0));
    sleep(ms(200)).await;
    assert_eq!(
        (counts("audited"), cache().peek(&7).await),
        ((true, 1), None),
        "with no further call"
    );
    let text = logs.text();
    let line = text.lines().find(|line| line.starts_with("ERROR cache_core::audit")).unwrap();
    for part in ["cache=\"audited\"", "get\"", "key=\"7\"", "age_ms=630", "dependencies=\"tag "] {
        assert!(line.contains(part), "{part} is not in {line}");
    }
    assert!(!text.contains("private"), "{text}");
    assert_eq!(
        (cache().stats().loads, cache().stats().local_hits),
        (1, 2),
        "its runs are no loads"
    );
}

#[tokio::test(start_paused = true)]
async fn clocks_and_random_numbers_are_no_mismatch() {
    #[cached(name = "unsteady", ttl = "1h", skip(read))]
    async fn unsteady(kind: usize, read: &(dyn Fn() -> u64 + Sync)) -> u64 {
        let _ = kind;
        read()
    }
    let (began, random) = (Instant::now(), parking_lot::Mutex::new(fastrand::Rng::with_seed(1)));
    let bodies: [&(dyn Fn() -> u64 + Sync); 4] = [
        &|| began.elapsed().as_secs(),
        &|| began.elapsed().as_millis() as u64,
        &|| random.lock().u64(..),
        &|| random.lock().u64(..2),
    ];
    for (kind, read) in bodies.into_iter().enumerate() {
        let _guard = auditing(1.0).await;
        keep_calling(async || {
            for key in 0..20 {
                unsteady(kind * 100 + key, read).await;
            }
        })
        .await;
        sleep(secs(600)).await;
        assert_eq!(counts("unsteady"), (true, 0), "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_of_seconds_is_no_mismatch_for_a_key_that_is_not_called_again() {
    #[cached(name = "stamped", ttl = "1h", skip(began))]
    async fn stamped(began: Instant) -> u64 {
        began.elapsed().as_secs()
    }
    let (_guard, began) = (auditing(1.0).await, Instant::now());
    stamped(began).await;
    advance(secs(5)).await;
    stamped(began).await;
    sleep(secs(600)).await;
    assert_eq!(counts("stamped"), (true, 0));
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_the_key_lacks_is_a_mismatch_however_many_there_are() {
    #[cached(name = "by.tenant", ttl = "1h", skip(tenant))]
    async fn name(tenant: u64, id: u64) -> String {
        format!("{tenant}/{id}")
    }
    for tenants in [2, 1_000] {
        let (_guard, mut tenant) = (auditing(1.0).await, 0);
        name(0, 1).await;
        advance(secs(5)).await;
        keep_calling(async || {
            tenant = (tenant + 1) % tenants;
            name(tenant, 1).await
        })
        .await;
        assert!(counts("by.tenant").1 >= 2, "{tenants}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_within_the_grace_clears_a_suspect() {
    let (_guard, db) = auditing(1.0).await;
    for id in 0..4 {
        outer(&db, id).await.unwrap();
        advance(secs(2)).await;
        outer(&db, id).await.unwrap();
        db.set(id, "new");
        assert_eq!((outer(&db, id).await, get(&db, id).await), (row("old"), row("old")));
        sleep(secs(2)).await;
        match id {
            0 => cache().invalidate(&id).await.unwrap(),
            1 => cache().expire(&id).await.unwrap(),
            2 => seawall::invalidate_tag("row:2").await.unwrap(),
            _ => cache().clear().await.unwrap(),
        }
        sleep(secs(60)).await;
        assert_eq!((counts("audited"), counts("audited.outer")), ((true, 0), (true, 0)), "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_outlasts_the_grace_is_no_mismatch() {
    #[invalidates(cache, key = id)]
    async fn slow_write(db: Db, id: u64, end: oneshot::Receiver<()>) {
        db.set(id, "new");
        let _ = end.await;
    }
    #[invalidates(cache, key = id, again_after = "20s")]
    async fn replicated_write(id: u64) {}
    let (_guard, db) = auditing(1.0).await;
    let (end, has_ended) = oneshot::channel();
    get(&db, 1).await.unwrap();
    let write = begin(slow_write(db.clone(), 1, has_ended)).await;
    replicated_write(2).await;
    get(&db, 2).await.unwrap();
    db.set(2, "new");
    keep_calling(async || {
        assert_eq!([get(&db, 1).await, get(&db, 2).await], [row("old"), row("old")])
    })
    .await;
    drop(end);
    write.await.unwrap();
    sleep(secs(60)).await;
    assert_eq!(counts("audited"), (true, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_and_one_that_was_put_are_not_audited() {
    #[cached(name = "stale", strategy = "logical_expire", ttl = "1s", skip(db))]
    async fn stale(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(name = "session", ttl = "1h", idle = "10m", handle = sessions)]
    async fn session(_id: u64) -> Option<String> {
        None
    }
    #[cached(name = "welcome", ttl = "1h")]
    async fn welcome(id: u64) -> Option<String> {
        session(id).await
    }
    let (_guard, db) = auditing(1.0).await;
    stale(&db).await.unwrap();
    db.set(1, "new");
    advance(secs(2)).await;
    assert_eq!(stale(&db).await, row("old"));
    sessions().put(&1, Some("Ann".to_owned())).await.unwrap();
    keep_calling(async || assert_eq!(welcome(1).await.as_deref(), Some("Ann"))).await;
    assert_eq!(["stale", "session", "welcome"].map(counts), [(false, 0), (false, 0), (true, 0)]);
}

#[tokio::test(start_paused = true)]
async fn it_sees_through_an_inner_cache_and_mends_that_too() {
    let (_guard, db) = auditing(1.0).await;
    outer(&db, 1).await.unwrap();
    db.set(1, "new");
    assert_eq!(outer(&db, 1).await, row("old"));
    assert_eq!(cache().peek(&1).await, Some(Some("old".into())), "a run stores nothing");
    keep_calling(async || outer(&db, 1).await).await;
    assert_eq!((outer(&db, 1).await, counts("audited.outer")), (row("new"), (true, 1)));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_an_answer_is_a_mismatch() {
    #[cached(name = "allowed", ttl = "1h", failure_if = |it| *it == DbError::Down, skip(db))]
    async fn allowed(db: &Db) -> Row {
        db.read(1).await
    }
    for (error, mismatches) in [(DbError::Down, 0), (DbError::NotFound, 1)] {
        let (_guard, db) = auditing(1.0).await;
        allowed(&db).await.unwrap();
        db.fail(Some(error));
        keep_calling(async || allowed(&db).await).await;
        assert_eq!(counts("allowed").1, mismatches, "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_old_snapshot_is_no_mismatch() {
    struct Connection(&'static str);
    #[cached(name = "snapshot", ttl = "1h", skip(conn))]
    async fn read(conn: &mut Connection) -> String {
        conn.0.to_owned()
    }
    let _guard = auditing(1.0).await;
    read(&mut Connection("new")).await;
    read(&mut Connection("old")).await;
    keep_calling(async || read(&mut Connection("new")).await).await;
    assert_eq!(counts("snapshot"), (true, 0));
    keep_calling(async || read(&mut Connection("newer")).await).await;
    assert_eq!(counts("snapshot"), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn an_open_write_to_another_key_excuses_nothing() {
    #[invalidates(cache, key = id)]
    async fn endless_write(id: u64) {
        std::future::pending::<()>().await;
    }
    let (_guard, db) = auditing(1.0).await;
    let _write = begin(endless_write(2)).await;
    get(&db, 1).await.unwrap();
    db.set(1, "new");
    keep_calling(async || get(&db, 1).await).await;
    assert_eq!(counts("audited"), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_write_and_its_invalidation_during_the_run_are_no_mismatch() {
    #[cached(name = "overtaken", ttl = "1h", skip(db), handle = overtaken_cache)]
    async fn overtaken(db: Db) -> Row {
        sleep(ms(20)).await;
        db.read(1).await
    }
    let (_guard, db) = auditing(1.0).await;
    overtaken(db.clone()).await.unwrap();
    advance(secs(2)).await;
    overtaken(db.clone()).await.unwrap();
    let audited = begin(overtaken(db.clone())).await;
    db.set(1, "new");
    overtaken_cache().invalidate(&()).await.unwrap();
    assert_eq!(audited.await.unwrap(), row("old"));
    keep_calling(async || overtaken(db.clone()).await).await;
    assert_eq!(counts("overtaken"), (true, 0));
}

#[tokio::test(start_paused = true)]
async fn a_result_that_lacked_an_input_is_not_judged() {
    #[cached(name = "forgiving", ttl = "1h", skip(db))]
    async fn forgiving(db: &Db, id: u64) -> Option<String> {
        get(db, id).await.unwrap_or_default()
    }
    let (_guard, db) = auditing(1.0).await;
    forgiving(&db, 1).await;
    db.fail(Some(DbError::Down));
    keep_calling(async || assert!(forgiving(&db, 1).await.is_some())).await;
    forgiving(&db, 2).await;
    db.fail(None);
    assert_eq!((forgiving(&db, 2).await, counts("forgiving")), (None, (false, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_comes_out_differently_in_a_task_is_not_judged() {
    tokio::task_local!(static TENANT: u64);
    fn tenant() -> u64 {
        TENANT.try_with(|tenant| *tenant).unwrap_or(0)
    }
    #[cached(name = "of.task", strategy = "logical_expire", ttl = "1h", key = tenant(), key_type = u64)]
    async fn of_tenant() -> u64 {
        tenant()
    }
    let _guard = auditing(1.0).await;
    TENANT.scope(7, keep_calling(async || assert_eq!(of_tenant().await, 7))).await;
    assert_eq!(counts("of.task"), (false, 0));
}

#[tokio::test(start_paused = true)]
async fn one_run_in_each_call_needs_three_that_agree() {
    let (_guard, db) = auditing(1.0).await;
    let cache = Cache::local().ttl(secs(3600)).build().unwrap();
    let call = async |text| {
        db.set(1, text);
        cache.get_or_load_scoped(&(), || db.read(1)).await.unwrap();
        sleep(secs(5)).await;
        cache.stats().audit_mismatches
    };
    assert_eq!([call("a").await, call("b").await, call("b").await, call("b").await], [0, 0, 0, 1]);
}
