//! Many invalidations, and long ones.

use std::convert::Infallible;
use std::time::Instant;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use seawall::{Cache, cached, invalidates};
use tokio::time::{interval, sleep};

use crate::flood::{Flood, scale, size};
use crate::support::{ms, secs};

#[cached(name = "row", ttl = "1h", bloom(capacity = 10_000), handle = rows)]
async fn get(id: u64) -> Option<u64> {
    Some(id)
}

#[cached(name = "other", ttl = "1h", handle = others)]
async fn other(id: u64) -> u64 {
    id
}

#[invalidates(rows, key = id, again_after = if scale().is_some() { secs(5) } else { secs(2) })]
async fn save(id: u64) {}

fn add_strangers(flood: &Flood, count: u64) {
    let fill = "for key = ARGV[1], ARGV[1] + 9999 do redis.call('SET', 'stranger:' .. key, 1) end";
    for first in (0..count).step_by(10_000) {
        flood.server.query::<()>(&["EVAL", fill, "0", &first.to_string()]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_busy_key_with_repeats() {
    let (mut flood, rate) = (Flood::start().await, size(500, 2_500));
    rows().rebuild_bloom(|| stream::iter(0..10).map(Ok::<_, Infallible>)).await.unwrap();
    get(2).await;
    flood.begin();
    let (seconds, mut ticks) = (if scale().is_some() { 8 } else { 2 }, interval(ms(10)));
    for _ in 0..100 * seconds {
        ticks.tick().await;
        stream::iter(0..rate / 100).for_each_concurrent(None, |_| save(1)).await;
    }
    let (reached, published) =
        (flood.rate_of(rate * seconds), || flood.server.count("cmdstat_publish"));
    seawall::shutdown().await.unwrap();
    let repeats = published() - rate * seconds;
    assert!((1..rate / 4).contains(&repeats), "{repeats}");
    assert_eq!((get(2).await, get(404).await), (Some(2), None));
    flood.finish(1, &[rows().stats()], &format!("{reached:.0} writes a second; {repeats} repeats"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_clear_among_many_keys() {
    let (mut flood, strangers) = (Flood::start().await, size(100_000, 1_000_000));
    add_strangers(&flood, strangers);
    tokio::join!(get(1), other(1), other(2));
    flood.proxy.delay_replies(ms(20));
    flood.begin();
    let began = Instant::now();
    rows().clear().await.unwrap();
    let took = began.elapsed();
    others().invalidate(&1).await.unwrap();
    assert_eq!((rows().peek(&1).await, other(2).await), (None, 2));
    assert!(flood.server.get("cache:#cutoffs").is_some(), "none of them has waited for the scan");
    flood.proxy.delay_replies(ms(0));
    while flood.server.get("cache:#cutoffs").is_some() {
        sleep(ms(50)).await;
    }
    assert_eq!(flood.server.query::<Vec<String>>(&["KEYS", "cache:[^#]*"]).len(), 1);
    let remark = format!("{strangers} keys; the clear took {took:.0?}");
    flood.finish(3, &[rows().stats(), others().stats()], &remark);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_clears_at_once() {
    let (mut flood, count) = (Flood::start().await, size(100, 100));
    add_strangers(&flood, 20_000);
    let build =
        |name| Cache::<u64, u64>::builder(format!("c{name}")).ttl(secs(600)).build().unwrap();
    let caches: Vec<_> = (0..count).map(build).collect();
    try_join_all(caches.iter().map(|cache| cache.put(&1, 1))).await.unwrap();
    flood.proxy.delay_replies(ms(20));
    flood.begin();
    let before = flood.proxy.connections();
    try_join_all(caches.iter().map(Cache::clear)).await.unwrap();
    seawall::shutdown().await.unwrap();
    let (opened, pages) = (flood.proxy.connections() - before, flood.server.count("cmdstat_scan"));
    // Each clear looks at one page, and they share the scans.
    assert!(opened <= 4 && pages < count + 4 * 22, "{opened} connections, {pages} pages");
    assert_eq!(flood.server.query::<Vec<String>>(&["KEYS", "cache:[^#]*"]), [""; 0]);
    let stats: Vec<_> = caches.iter().map(Cache::stats).collect();
    flood.finish(0, &stats, &format!("{count} clears; {opened} more connections, {pages} pages"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn invalidate_many() {
    let (mut flood, keys) = (Flood::start().await, size(5_000, 50_000));
    tokio::join!(other(0), other(keys - 1), other(keys));
    // In the small case a reply comes so late that all that can be sent without it has been.
    flood.proxy.delay_replies(ms(if scale().is_some() { 20 } else { 400 }));
    flood.begin();
    let before = flood.proxy.round_trips();
    others().invalidate_many(0..keys).await.unwrap();
    let round_trips = flood.proxy.round_trips() - before;
    assert!(scale().is_some() || round_trips < 20, "{round_trips}");
    assert_eq!(flood.server.entry_keys(), [format!("cache:other:{keys}")]);
    flood.finish(3, &[others().stats()], &format!("{keys} keys"));
}
