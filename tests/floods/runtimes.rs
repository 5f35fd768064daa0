//! Callers whose runtimes come and go, lack I/O or timers, or rest. This needs the program's own
//! `init`, so it is one test.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use seawall::cached;
use test_servers::{Proxy, Server, wait_for};
use tokio::runtime::{Builder, Runtime};

use crate::flood::{report, scale, size};
use crate::support::{Logs, on_redis, secs};

static VERSION: AtomicU64 = AtomicU64::new(0);

#[cached(name = "runtimes.plain", ttl = "1h", local_ttl = "0s", max_loads = 1, handle = plains)]
async fn plain(id: u64) -> u64 {
    tokio::task::yield_now().await;
    id
}

#[cached(name = "runtimes.version", strategy = "logical_expire", ttl = "1h", local_ttl = "1h", handle = versions)]
async fn version() -> u64 {
    VERSION.load(SeqCst)
}

fn bare() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

fn with_all() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn runtimes_of_every_kind() {
    let (server, calls) = (Server::start(), size(50, 1_000));
    let proxy = Proxy::to(server.port);
    let logs =
        scale().map_or_else(|| Logs::capture(tracing::Level::WARN), |_| Logs::capture_everywhere());
    let config = on_redis(proxy.url());
    let config = if scale().is_some() { config } else { config.timeout(secs(10)) };
    bare().block_on(seawall::init(config)).unwrap();
    let began = Instant::now();

    for id in 0..calls {
        assert_eq!([with_all().block_on(plain(id)), bare().block_on(plain(id))], [id; 2]);
    }
    let connections = proxy.connections();
    assert_eq!(connections, 4, "one each for reads, first reads, writes and notices");

    // Waits need timers, and a new connection needs I/O.
    server.run("CLIENT KILL TYPE normal");
    let crowd = async { tokio::join!(plain(calls), plain(calls), plain(calls + 1), plain(0)) };
    assert_eq!(bare().block_on(crowd), (calls, calls, calls + 1, 0));

    // Redis closes the connections of a runtime that rests, but for the one that reads its mark.
    let resting = with_all();
    resting.block_on(plain(0));
    server.run("CONFIG SET timeout 1");
    wait_for("Redis to hang up", || server.count("connected_clients") <= 3);
    server.run("CONFIG SET timeout 0");
    resting.block_on(plains().invalidate(&404_404_404)).unwrap();
    resting.block_on(plain(0));

    // A reload is lost with its runtime, or lies in one that nobody runs.
    let calls_of_version: [&dyn Fn() -> u64; 2] =
        [&|| with_all().block_on(version()), &|| resting.block_on(version())];
    for call in calls_of_version {
        let old = call();
        VERSION.fetch_add(1, SeqCst);
        bare().block_on(versions().expire(&())).unwrap();
        wait_for("the reload", || call() == old + 1);
    }
    assert_eq!(
        (versions().stats().reloads_left_to_callers, logs.count("has ended or is resting")),
        (2, 1)
    );

    let loads = plains().stats().loads + versions().stats().loads - (calls + 2 + 3);
    if scale().is_some() {
        report(loads, &logs, began, &format!("{} runtimes, {connections} connections", 2 * calls));
    }
    assert_eq!([loads, plains().stats().backend_errors], [0, 0]);
}
