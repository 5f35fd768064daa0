//! The counts behind the lab's experiments.

use std::convert::Infallible;

use futures_util::stream;
use seawall::testing::isolate;
use seawall::{BreakerState, Cache, cached};
use tokio::time::{Instant, advance, sleep};

use crate::support::{Db, DbError, Row, crowd, ms, row, secs};

#[cached(ttl = "1m", null_ttl = "2m", skip(db))]
async fn slow(db: Db, id: u64) -> Row {
    sleep(ms(50)).await;
    db.read(id).await
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_that_expires_under_8_000_callers_makes_one_query() {
    let (_guard, db) = (isolate(), Db::new());
    slow(db.clone(), 1).await.unwrap();
    advance(secs(70)).await;
    let answers = crowd(8_000, |_| slow(db.clone(), 1)).await.await.unwrap();
    assert_eq!((answers, db.queries()), (vec![row("old"); 8_000], 2));
}

#[tokio::test(start_paused = true)]
async fn one_absent_id_10_000_times_makes_one_query() {
    let (_guard, db) = (isolate(), Db::new());
    for _ in 0..2 {
        let answers = crowd(10_000, |_| slow(db.clone(), 404)).await.await.unwrap();
        assert_eq!((answers, db.queries()), (vec![Ok(None); 10_000], 1));
        advance(secs(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_one_in_a_hundred_of_a_million_absent_ids_passes_the_filter() {
    const ROWS: u64 = 5_000;
    #[cached(name = "defences.get", ttl = "1h", capacity = ROWS, bloom(capacity = ROWS * 12 / 10, error_rate = 0.01), handle = cache)]
    async fn get(id: u64) -> Option<u64> {
        (id < ROWS).then_some(id)
    }
    let _guard = isolate();
    cache().rebuild_bloom(|| stream::iter((0..ROWS).map(Ok::<_, Infallible>))).await.unwrap();
    for id in 0..ROWS + 1_000_000 {
        assert_eq!(get(id).await.is_some(), id < ROWS);
    }
    assert!(cache().stats().loads - ROWS <= 10_000);
    for id in 0..ROWS {
        assert_eq!(cache().peek(&id).await, Some(Some(id)));
    }
}

/// 10,000 keys are written together, and each is then read every second.
async fn peak_loads_a_second(cache: Cache<u32, u32>) -> u64 {
    let mut peak = 0;
    for second in [0].into_iter().chain(179..=201) {
        let before = cache.stats().loads;
        advance(secs(if second == 179 { 179 } else { second.min(1) })).await;
        for id in 0..10_000 {
            cache.get_or_load(&id, move || async move { Ok::<_, Infallible>(id) }).await.unwrap();
        }
        peak = peak.max((cache.stats().loads - before) * second.min(1));
    }
    assert_eq!(cache.stats().loads, 20_000);
    peak
}

#[tokio::test(start_paused = true)]
async fn the_default_jitter_cuts_the_peak_of_a_mass_expiry_by_nine_tenths() {
    let _guard = isolate();
    let builder = |name| Cache::builder(name).ttl(secs(200));
    assert_eq!(peak_loads_a_second(builder("even").jitter(secs(0)).build().unwrap()).await, 10_000);
    assert!(peak_loads_a_second(builder("jittered").build().unwrap()).await <= 1_000);
}

#[tokio::test(start_paused = true)]
async fn by_default_30_percent_over_60_seconds_opens_the_breaker_for_30() {
    #[cached(name = "defences.get.2", ttl = "1h", breaker, fallback = |_| Ok(0), handle = cache)]
    async fn get(id: u32, fails: bool) -> Result<u32, ()> {
        if fails { Err(()) } else { Ok(id) }
    }
    let _guard = isolate();
    let state_after = async |ids: std::ops::Range<u32>, fails| {
        for id in ids {
            assert_eq!(get(id, fails).await.is_err(), fails);
        }
        cache().stats().breaker
    };
    assert_eq!(state_after(0..19, true).await, BreakerState::Closed, "too few calls");
    advance(secs(67)).await;
    state_after(0..70, false).await;
    advance(secs(50)).await;
    assert_eq!(state_after(0..29, true).await, BreakerState::Closed);
    assert_eq!(state_after(0..1, true).await, BreakerState::Open);
    advance(secs(29)).await;
    assert_eq!(get(100, false).await, Ok(0));
    advance(secs(1)).await;
    assert_eq!((get(100, false).await, cache().stats().breaker), (Ok(100), BreakerState::Closed));
}

#[tokio::test(start_paused = true)]
async fn warming_keeps_its_rate_and_its_concurrency_and_reports_failures() {
    let (_guard, db) = (isolate(), Db::new());
    let (started, mut told) = (Instant::now(), 0);
    let warming = seawall::warm(0..10_000, |id| slow(db.clone(), id)).rate(500).concurrency(30);
    let report = warming.on_progress(|report| told = report.done).await;
    assert_eq!((report.done, report.failed, told, db.queries()), (10_000, 0, 10_000, 10_000));
    assert!((19.9..20.1).contains(&started.elapsed().as_secs_f64()));

    db.fail(Some(DbError::Down));
    let report = seawall::warm(9_990..10_010, |id| slow(db.clone(), id)).concurrency(1).await;
    assert_eq!(report.failed_keys, Vec::from_iter(10_000..10_010));
    assert!(report.elapsed >= ms(10 * 50));
}
