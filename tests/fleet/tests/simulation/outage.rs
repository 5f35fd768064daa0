//! The exact bounds of guarantees 6 and 7, which need a backend on a paused clock.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::testing::{Isolation, Process};
use seawall::{Config, Error, cached};
use tokio::time::{Instant, sleep, sleep_until};

use crate::link::{Health, Link};
use crate::masters::Masters;

#[cached(name = "outage.get", ttl = "1h", local_ttl = "1s", skip(answer), handle = cache)]
async fn get(_id: u64, answer: &'static str) -> String {
    answer.to_owned()
}

async fn start(link: &Link) -> Process {
    Process::start(Config::new().backend(link.clone()).into_settings().unwrap(), 0).await.unwrap()
}

pub async fn linked() -> (Link, Process, Isolation) {
    let store = Masters::default();
    let link = Link::new(&store, 1.0, 0);
    (link.clone(), start(&Link::new(&store, 1.0, 1)).await, start(&link).await.isolate())
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_one_timeout_and_none_once_the_breaker_is_open() {
    let (link, _, _isolation) = linked().await;
    get(0, "copy").await;
    link.set_health(Health::Silent);
    let mut waits = Vec::new();
    for id in 1..=5 {
        let started = Instant::now();
        assert_eq!(get(id, "loaded").await, "loaded");
        waits.push(started.elapsed().as_millis());
    }
    assert_eq!(waits, [250, 250, 250, 0, 0]);

    sleep(Duration::from_secs(50 * 60)).await;
    let started = Instant::now();
    assert_eq!(get(0, "loaded").await, "loaded", "`local_ttl` holds during an outage");
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn an_overflowing_backlog_becomes_a_clear() {
    let (link, peer, _isolation) = linked().await;
    for id in [0, 25_000] {
        peer.run(get(id, "old")).await;
    }
    link.set_health(Health::Silent);
    assert!(matches!(cache().invalidate_many(0..25_000).await, Err(Error::Queued(_))));
    assert!((1..=10_001).contains(&cache().stats().pending_invalidations));
    link.set_health(Health::Good);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(cache().stats().pending_invalidations, 0);
    for id in [0, 25_000] {
        assert_eq!(peer.run(get(id, "new")).await, "new");
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_tries_for_thirty_seconds_and_no_longer() {
    let (link, _, _isolation) = linked().await;
    link.set_health(Health::Silent);
    assert!(cache().invalidate(&1).await.is_err());
    let started = Instant::now();
    assert!(matches!(seawall::shutdown().await, Err(Error::Queued(_))));
    assert!((29..=30).contains(&started.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn loads_rise_gently_when_the_backend_comes_back_empty() {
    const KEYS: u64 = 1_000;
    #[cached(name = "outage.hot", ttl = "1h", local_ttl = "1h", tags = [id], skip(answer), handle = hot)]
    async fn get(id: u64, answer: &'static str) -> String {
        answer.to_owned()
    }
    for comes_back_empty in [true, false] {
        let store = Masters::new(1);
        let link = Link::new(&store, 1.0, 0);
        let _isolation = start(&link).await.isolate();
        let read_all = |answer| join_all((0..KEYS).map(move |id| get(id, answer)));
        read_all("old").await;
        link.set_health(Health::Silent);
        link.set_deaf(true);
        sleep(Duration::from_secs(20)).await;
        let snapshot = if comes_back_empty { Default::default() } else { store.snapshot() };
        store.go_back(0, &snapshot).await;
        link.set_health(Health::Good);
        link.set_deaf(false);

        let (back_at, mut counts) = (Instant::now(), Vec::new());
        for second in 1..=5 {
            sleep_until(back_at + Duration::from_secs(second)).await;
            read_all("new").await;
            let stats = hot().stats();
            counts.push(stats.loads + stats.backend_hits - KEYS);
        }
        match comes_back_empty {
            true => assert!(counts[0] < 100 && counts[1] < 300 && counts[2] < 650, "{counts:?}"),
            false => {
                assert_eq!(counts[0], KEYS, "where the backend has records, copies go at once")
            }
        }
        assert_eq!(hot().stats().loads, if comes_back_empty { 2 * KEYS } else { KEYS });
    }
}
