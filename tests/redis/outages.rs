//! Single steps of an outage and of the recovery from it.

use futures_util::future::{join, join_all};
use seawall::{BreakerState, Config, Error, cached, invalidates};
use test_servers::{Proxy, Server};

use crate::patient;
use crate::support::{Db, Logs, Row, begin, on_redis, row, secs, start, until};
use crate::traffic::{cache, get};

fn quick(url: String) -> Config {
    on_redis(url)
}

#[tokio::test]
async fn a_program_starts_without_redis_and_finds_it_later() {
    let (mut server, db) = (Server::start(), Db::new());
    server.kill();
    let logs = Logs::capture(tracing::Level::WARN);
    let _process = start(quick(server.url())).await.isolate();
    for _ in 0..100 {
        assert_eq!(get(&db, 1).await, row("old"));
    }
    assert_eq!((db.queries(), cache().stats().backend_breaker), (1, BreakerState::Open));
    assert_eq!(logs.count("WARN"), 1, "{}", logs.text());
    assert!(matches!(seawall::lock("brand").await, Err(Error::Backend(_))));

    server.restart();
    until(async || get(&db, fastrand::u64(..)).await.is_ok() && !server.entry_keys().is_empty())
        .await;
}

#[tokio::test]
async fn a_process_that_missed_a_notice_drops_its_copies() {
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let (writer, reader) = (start(patient(server.url())).await, start(quick(proxy.url())).await);
    reader.run(get(&db, 1)).await.unwrap();
    proxy.cut();
    db.set(1, "new");
    writer.run(cache().invalidate(&1)).await.unwrap();
    assert_eq!(reader.run(get(&db, 1)).await, row("old"));
    // The old subscription stays silent, which only its heartbeat can tell.
    proxy.mend();
    until(async || reader.run(get(&db, 1)).await == row("new")).await;
}

#[tokio::test]
async fn the_attribute_reports_and_retries_what_redis_did_not_take() {
    #[invalidates(cache, key = id)]
    async fn save(db: &Db, id: u64) -> u64 {
        db.set(id, "new");
        id
    }
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let logs = Logs::capture(tracing::Level::WARN);
    let _process = start(quick(proxy.url())).await.isolate();
    start(patient(server.url())).await.run(get(&db, 1)).await.unwrap();
    proxy.cut();
    for id in 1..=5 {
        assert_eq!(save(&db, id).await, id);
    }
    assert!(matches!(cache().put(&6, None).await, Err(Error::Queued(_))));
    let stats = cache().stats();
    assert_eq!([stats.queued_invalidations, stats.pending_invalidations], [6, 6]);
    assert_eq!(logs.count("being queued"), 1);
    assert!(server.get("cache:row:1").is_some());
    proxy.mend();
    until(async || server.entry_keys().is_empty()).await;
}

#[tokio::test]
async fn shutdown_waits_for_a_redis_that_is_away_for_a_moment() {
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let _process = start(quick(proxy.url())).await.isolate();
    start(patient(server.url())).await.run(join_all((0..100).map(|id| get(&db, id)))).await;
    proxy.cut();
    assert!(cache().invalidate_many(0..100).await.is_err());
    let mut shutdown = begin(seawall::shutdown()).await;
    assert!(tokio::time::timeout(secs(1), &mut shutdown).await.is_err(), "it has given up");
    proxy.mend();
    shutdown.await.unwrap().unwrap();
    assert_eq!(server.entry_keys(), [""; 0]);
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn a_tag_that_redis_did_not_take_shows_in_the_metrics() {
    let mut server = Server::start();
    let _process = start(quick(server.url())).await.isolate();
    server.kill();
    assert!(matches!(seawall::invalidate_tag("eu").await, Err(Error::Queued(_))));
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, seawall::publish_metrics);
    let page = recorder.handle().render();
    assert!(page.contains("seawall_pending_invalidations{cache=\"#tag\"} 1\n"), "{page}");
}

#[tokio::test]
async fn a_holder_is_told_when_its_lock_is_lost() {
    let server = Server::start();
    let _process = start(quick(server.url()).lease(secs(1))).await.isolate();
    let lock = seawall::lock("a brand").await.unwrap();
    assert_eq!(server.keys(), ["cache:#lock:a%20brand"]);
    server.run("FLUSHALL");
    let peer = start(patient(server.url())).await;
    let _second = peer.run(seawall::lock("a brand")).await.unwrap();
    lock.lost().await;
    lock.release().await.unwrap();
    assert_eq!(server.keys().len(), 1, "a release leaves another's lock alone");

    let lock = seawall::lock("another").await.unwrap();
    server.freeze();
    lock.lost().await;
    assert!(lock.is_lost());
}

#[tokio::test]
async fn shutdown_gives_leases_back_and_sends_delayed_invalidations() {
    #[cached(name = "late", ttl = "1h", skip(db), handle = late)]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    #[invalidates(late, key = id, again_after = "1h")]
    async fn save(id: u64) {}

    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).lease(secs(600))).await.isolate();
    save(1).await;
    get(db.clone(), 1).await.unwrap();
    let _gate = db.gate();
    let _loading = begin(get(db.clone(), 2)).await;
    db.reaches(2).await;
    assert_eq!(server.entry_keys().len(), 2);
    seawall::shutdown().await.unwrap();
    assert_eq!(server.entry_keys(), [""; 0]);
}

#[tokio::test]
async fn all_who_wait_for_a_silent_redis_give_up_together() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(quick(server.url()).timeout(secs(2))).await.isolate();
    get(&db, 0).await.unwrap();
    server.freeze();
    // A second timeout, for those that had waited their turn, would pass the limit.
    let calls = (1..=2_000).map(async |id| cache().put(&id, Some("x".into())).await);
    let crowd = join(join_all(calls), join_all((1..=2_000).map(|id| get(&db, id))));
    let (_, rows) = tokio::time::timeout(secs(2 * 2), crowd).await.unwrap();
    assert_eq!((&rows[0], cache().stats().backend_breaker), (&row("old"), BreakerState::Open));
}

#[tokio::test]
async fn a_lease_that_a_frozen_redis_grants_later_is_given_back() {
    let server = Server::start();
    let _process = start(quick(server.url()).lease(secs(60))).await.isolate();
    server.freeze();
    assert!(seawall::lock("brand").await.is_err());
    server.thaw();
    until(async || server.count("cmdstat_set") > 1 && server.entry_keys().is_empty()).await;
}
