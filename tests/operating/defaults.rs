//! Mistakes and faults around a cached function that must not go unnoticed.

use seawall::testing::isolate;
use seawall::{BreakerState, cached};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Db, DbError, Logs, Row, ms, secs};

#[tokio::test(start_paused = true)]
async fn a_caller_loads_once_a_reload_has_failed_on_old_arguments() {
    /// `valid_until` stands for a request's credentials.
    #[cached(strategy = "refresh_ahead", ttl = "500ms", local_only, skip(valid_until))]
    async fn loaded_at(valid_until: Instant) -> Result<Instant, ()> {
        Some(Instant::now()).filter(|now| *now < valid_until).ok_or(())
    }
    let _guard = isolate();
    for _ in 0..40 {
        let age = loaded_at(Instant::now() + ms(50)).await.unwrap().elapsed();
        assert!(age <= ms(500), "{age:?}");
        sleep(ms(330)).await;
    }
}

#[cached(
    name = "hanging",
    ttl = "1h",
    breaker,
    fallback = |refusal| Err(DbError::Refused(refusal)),
    skip(db),
    handle = cache,
)]
async fn slow(db: &Db, id: u64) -> Row {
    sleep(ms(100)).await;
    db.read(id).await
}

#[tokio::test(start_paused = true)]
async fn callers_that_give_up_on_a_hung_origin_open_the_breaker() {
    let (_guard, db) = (isolate(), Db::new());
    let _gate = db.gate();
    for id in 0..30 {
        let _ = timeout(ms(200), slow(&db, id)).await;
    }
    assert_eq!((db.queries(), cache().stats().refused_breaker_open), (20, 10));
}

#[tokio::test(start_paused = true)]
async fn callers_that_hang_up_on_a_healthy_origin_do_not() {
    let (_guard, db) = (isolate(), Db::new());
    slow(&db, 0).await.unwrap();
    for id in 1..30 {
        timeout(ms(50), slow(&db, id)).await.unwrap_err();
    }
    assert_eq!(cache().stats().breaker, BreakerState::Closed);
}

#[tokio::test]
#[should_panic(expected = "keep the guard")]
async fn a_fixture_that_drops_its_guard_fails_the_test() {
    drop(isolate());
    let _ = slow(&Db::new(), 1).await;
}

#[test]
fn a_runtime_without_timers_has_deadlines() {
    let cache =
        seawall::Cache::local().ttl(secs(60)).max_wait(ms(1)).fallback(|(), _| 0).build().unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let stuck = cache.get_or_load_scoped(&(), std::future::pending::<Result<u8, ()>>);
        let waiter = cache.get_or_load_scoped(&(), async || Ok::<_, ()>(1));
        tokio::select! {
            biased;
            _ = stuck => unreachable!(),
            refused = waiter => assert_eq!(refused, Ok(0)),
        }
    });
}

/// As the recorders for StatsD and OpenTelemetry, which can't be given a total.
#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn counters_reach_a_recorder_that_takes_only_increments() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use metrics::{
        Counter, CounterFn, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit,
    };

    #[derive(Default)]
    struct Sum(AtomicU64);

    impl CounterFn for Sum {
        fn increment(&self, value: u64) {
            self.0.fetch_add(value, Relaxed);
        }

        fn absolute(&self, _: u64) {}
    }

    #[derive(Default)]
    struct Loads(Arc<Sum>);

    impl metrics::Recorder for Loads {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

        fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
            let is_loads = key.name() == "seawall_loads_total";
            if is_loads { Counter::from_arc(self.0.clone()) } else { Counter::noop() }
        }

        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::noop()
        }

        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }
    let (_guard, db, recorder) = (isolate(), Db::new(), Loads::default());
    for loads in 1..=3 {
        slow(&db, loads).await.unwrap();
        // What was published before the recorder came is not lost to it.
        seawall::publish_metrics();
        metrics::with_local_recorder(&recorder, seawall::publish_metrics);
        assert_eq!(recorder.0.0.load(Relaxed), loads);
    }
}

/// Here, since it hides the tags of every test in its program.
#[tokio::test]
async fn a_secret_in_a_tag_reaches_no_log_and_no_explanation() {
    #[cached(name = "defaults.secret", ttl = "1h", hash_key = false, tags = [token], handle = tokens)]
    async fn introspect(token: &str) -> usize {
        token.len()
    }
    #[cached(name = "defaults.caller", ttl = "1h", handle = callers)]
    async fn caller() -> usize {
        introspect("hunter2").await
    }
    let (_guard, logs) = (isolate(), Logs::capture(tracing::Level::DEBUG));
    caller().await;
    let explained =
        format!("{} {}", tokens().explain("hunter2").await, callers().explain(&()).await);
    seawall::invalidate_tag("hunter2").await.unwrap();
    assert_eq!(callers().peek(&()).await, None);
    let shown = explained + &logs.text();
    assert!(shown.contains("#tag:#secret") && !shown.contains("hunter2"), "{shown}");
}
