//! Hits that take longer than the timeout, for reasons that are no fault of Redis's.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, stream};
use seawall::cached;
use tokio::task::JoinSet;

use crate::flood::{Flood, scale, size, timeout};
use crate::support::{Db, Row, begin, ms, row, secs, until};

#[cached(name = "small", ttl = "1h", handle = smalls)]
async fn small(id: u64) -> u64 {
    id
}

#[cached(name = "neighbour", ttl = "1h", handle = neighbours)]
async fn neighbour() {}

#[cached(name = "large", ttl = "1h", handle = larges)]
async fn large(_id: u64, bytes: u64) -> Arc<str> {
    "x".repeat(bytes as usize).into()
}

async fn at_once<F: Future<Output = ()> + Send + 'static>(count: u64, call: impl Fn(u64) -> F) {
    (0..count).map(call).collect::<JoinSet<_>>().join_all().await;
}

/// Runs `work`, and beside it another cache's hits, of which it returns the slowest.
async fn beside_neighbour(work: impl Future<Output = ()> + Send + 'static) -> Duration {
    let (work, mut hits, mut slowest) = (begin(work).await, 0, Duration::ZERO);
    while !work.is_finished() {
        let began = Instant::now();
        neighbour().await;
        (hits, slowest) = (hits + 1, slowest.max(began.elapsed()));
    }
    work.await.unwrap();
    assert!(hits > 20, "the neighbour waited for the work, and had only {hits} hits");
    slowest
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_callers_at_once() {
    let (mut flood, callers) = (Flood::start().await, size(4_000, 100_000));
    stream::iter(0..callers).for_each_concurrent(256, |id| small(id).map(drop)).await;
    neighbour().await;
    if scale().is_none() {
        // Their replies take two timeouts.
        flood.proxy.limit_bandwidth(callers * 40);
    }
    flood.begin();
    let slowest =
        beside_neighbour(at_once(callers, |id| async move { assert_eq!(small(id).await, id) }))
            .await;
    let remark = format!("{callers} callers; another cache's slowest hit {slowest:.0?}");
    flood.finish(callers + 1, &[smalls().stats(), neighbours().stats()], &remark);
}

/// The values are stored over the same slow link.
async fn large_values(count: u64, bytes: u64, bytes_a_second: u64) {
    let mut flood = Flood::start().await;
    neighbour().await;
    flood.proxy.limit_bandwidth(bytes_a_second);
    let read_all = || {
        at_once(
            count,
            move |id| async move { assert_eq!(large(id, bytes).await.len() as u64, bytes) },
        )
    };
    read_all().await;
    flood.begin();
    let slowest = beside_neighbour(read_all()).await;
    let megabits = bytes_a_second * 8 / 1_000_000;
    let remark = format!("{count} at {megabits} Mbit/s; another cache's slowest hit {slowest:.0?}");
    flood.finish(count + 1, &[larges().stats(), neighbours().stats()], &remark);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_large_values() {
    match scale() {
        Some(scale) => large_values(40 * scale, 1 << 20, 125_000_000).await,
        None => large_values(16, 128 << 10, 1_000_000).await,
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_huge_value() {
    match scale() {
        Some(scale) => large_values(1, 15_000_000, 50_000_000 / scale).await,
        None => large_values(1, 2_000_000, 1_000_000).await,
    }
}

#[tokio::test]
async fn a_blocked_runtime() {
    let mut flood = Flood::start().await;
    at_once(100, |id| small(id).map(drop)).await;
    flood.proxy.delay_replies(ms(50));
    flood.begin();
    let hits = begin(at_once(100, |id| small(id).map(drop))).await;
    let invalidation = begin(smalls().invalidate_many(100..110)).await;
    tokio::task::yield_now().await;
    let blocked_for = scale().map_or(2 * timeout(), |scale| ms(300 * scale));
    std::thread::sleep(blocked_for);
    hits.await.unwrap();
    invalidation.await.unwrap().unwrap();
    flood.finish(100, &[smalls().stats()], &format!("for {blocked_for:?}"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stale_value_far_away() {
    #[cached(name = "hits.get", strategy = "logical_expire", ttl = "1h", skip(db), handle = rows)]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    // One round trip fits in the timeout, and two don't.
    let timeout = timeout() * scale().unwrap_or(1) as u32;
    let (round_trip, db) = (timeout * 56 / 100, Db::new());
    let mut flood = Flood::start_with(|config| config.timeout(timeout).lease(timeout * 12)).await;
    get(db.clone(), 1).await.unwrap();
    db.set(1, "new");
    rows().expire(&1).await.unwrap();
    flood.proxy.delay_replies(round_trip);
    // The connections must be made anew at that distance, too.
    flood.server.run("CLIENT KILL TYPE normal");
    flood.begin();
    assert_eq!(get(db.clone(), 1).await, row("old"));
    until(async || get(db.clone(), 1).await == row("new")).await;
    let remark = format!("a round trip of {round_trip:?}, and a timeout of {timeout:?}");
    flood.finish(2, &[rows().stats()], &remark);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rejected_keys_of_a_tagged_cache() {
    #[cached(name = "hits.get.2", ttl = "24h", tags = [id], bloom(capacity = 10_000, error_rate = 1e-6), handle = rows)]
    async fn get(id: u64) -> Option<u64> {
        Some(id)
    }
    let (mut flood, real, made_up) = (Flood::start().await, 1_000, size(1_000, 50_000));
    rows().rebuild_bloom(|| stream::iter(0..real).map(Ok::<_, Infallible>)).await.unwrap();
    at_once(real, |id| get(id).map(drop)).await;
    let keys = flood.server.query::<u64>(&["DBSIZE"]);
    flood.begin();
    at_once(made_up, |id| async move { assert_eq!(get(real + id).await, None) }).await;
    assert_eq!(flood.server.query::<u64>(&["DBSIZE"]), keys);
    flood.finish(real, &[rows().stats()], &format!("{made_up} keys, of which none left anything"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn hits_while_writes_are_paused() {
    let (mut flood, callers) = (Flood::start().await, size(500, 10_000));
    at_once(callers, |id| small(id).map(drop)).await;
    flood.server.run("CLIENT PAUSE 600000 WRITE");
    flood.begin();
    let (began, mut rounds) = (Instant::now(), 0);
    while began.elapsed() < secs(3) {
        at_once(callers, |id| small(id).map(drop)).await;
        rounds += 1;
    }
    flood.finish(callers, &[smalls().stats()], &format!("{} hits", rounds * callers));
}
