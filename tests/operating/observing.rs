//! Stats, logs and spans.

use std::sync::Arc;

use parking_lot::Mutex;
use seawall::testing::isolate;
use seawall::{Refusal, cached};
use tokio::time::{advance, sleep};
use tracing::span::Id;
use tracing::{Instrument, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::{Db, DbError, Logs, Row, crowd, ms, secs};

#[cached(
    name = "watched",
    strategy = "logical_expire",
    ttl = "10s",
    breaker(min_calls = 3),
    fallback = |refusal| Err(DbError::Refused(refusal)),
    skip(db),
    handle = cache,
)]
async fn get(db: Db, id: u64) -> Row {
    sleep(ms(100)).await;
    db.read(id).await
}

#[tokio::test(start_paused = true)]
async fn each_call_is_counted_once() {
    let (_guard, db) = (isolate(), Db::new());
    crowd(5, |_| get(db.clone(), 1)).await.await.unwrap();
    for id in [1, 404, 404] {
        get(db.clone(), id).await.unwrap();
    }
    advance(secs(12)).await;
    db.fail(Some(DbError::Down));
    get(db.clone(), 1).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(get(db.clone(), 2).await, Err(DbError::Refused(Refusal::BreakerOpen)));

    let stats = cache().stats();
    assert_eq!([stats.local_hits, stats.coalesced, stats.misses], [3, 4, 3]);
    assert_eq!([stats.stale_hits, stats.absence_hits, stats.refused_breaker_open], [1, 1, 1]);
    assert_eq!((stats.loads, stats.load_failures, stats.load_time), (3, 1, ms(300)));
    assert_eq!((stats.hit_ratio(), stats.entries), (0.7, 2));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_state_is_logged_once_and_keys_only_at_debug_level() {
    for (level, keys) in [(Level::INFO, 0), (Level::DEBUG, 52)] {
        let (_guard, db, logs) = (isolate(), Db::new(), Logs::capture(level));
        db.set(7, "a secret");
        get(db.clone(), 7).await.unwrap();
        get(db.clone(), 7).await.unwrap();
        db.fail(Some(DbError::Down));
        for _ in 0..50 {
            get(db.clone(), 8).await.unwrap_err();
        }
        let counts = [logs.count("WARN"), logs.count("key="), logs.count("secret")];
        assert_eq!(counts, [1, keys, 0], "{}", logs.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_load_is_linked_to_the_call_that_caused_it() {
    struct Links(Arc<Mutex<Vec<[&'static str; 2]>>>);

    impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Links {
        fn on_follows_from(&self, span: &Id, cause: &Id, context: Context<'_, S>) {
            self.0.lock().push([span, cause].map(|id| context.span(id).unwrap().name()));
        }
    }
    let (_guard, db, _logs) = (isolate(), Db::new(), Logs::capture(Level::INFO));
    let links = Arc::default();
    let _default = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(Links(Arc::clone(&links))),
    );
    get(db.clone(), 1).await.unwrap();
    advance(secs(12)).await;
    get(db.clone(), 1).instrument(tracing::info_span!("request")).await.unwrap();
    db.reaches(2).await;
    assert_eq!(*links.lock(), [["seawall.load", "request"]]);
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_are_labelled_by_cache_even_if_the_recorder_comes_late() {
    let (_guard, db) = (isolate(), Db::new());
    for _ in 0..3 {
        get(db.clone(), 77).await.unwrap();
    }
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    get(db.clone(), 78).await.unwrap();
    seawall::publish_metrics();
    let page = recorder.handle().render();
    for line in [
        r#"seawall_hits_total{cache="watched",tier="local"} 2"#,
        r#"seawall_loads_total{cache="watched"} 2"#,
        r#"seawall_entries{cache="watched"} 2"#,
        r#"seawall_breaker_state{cache="watched",breaker="function"} 0"#,
        r#"seawall_load_duration_seconds_count{cache="watched"} 1"#,
    ] {
        assert!(page.lines().any(|it| it == line), "{line} is not in {page}");
    }
}
