//! The exact bounds of guarantees 6 and 7, which need a backend on a paused clock.

use std::time::Duration;

use seawall::testing::{Isolation, Process};
use seawall::{Config, Error, cached};
use tokio::time::{Instant, sleep};

use crate::link::{Health, Link};
use crate::map_backend::MapBackend;

#[cached(name = "outage.get", ttl = "1h", local_ttl = "1s", skip(answer), handle = cache)]
async fn get(_id: u64, answer: &'static str) -> String {
    answer.to_owned()
}

async fn start(link: &Link) -> Process {
    Process::start(Config::new().backend(link.clone()).into_settings().unwrap(), 0).await.unwrap()
}

pub async fn linked() -> (Link, Process, Isolation) {
    let store = MapBackend::default();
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
