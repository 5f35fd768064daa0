//! Very many leases, held for longer than one lasts.

use std::collections::HashMap;

use seawall::{cached, cached_batch};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::flood::{Flood, scale, size};
use crate::support::{begin, secs, until};

type Gate = watch::Receiver<bool>;

#[cached(name = "leases.get", ttl = "1h", max_loads = 8, load_timeout = "10m", skip(gate), handle = rows)]
async fn get(mut gate: Gate, id: u64) -> Option<u64> {
    gate.wait_for(|is_open| *is_open).await.ok().map(|_| id)
}

#[cached_batch(rows, keys = ids, skip(gate))]
async fn get_many(mut gate: Gate, ids: Vec<u64>) -> HashMap<u64, u64> {
    gate.wait_for(|is_open| *is_open).await.unwrap();
    ids.into_iter().map(|id| (id, id)).collect()
}

/// Holds `work` at its gate, once it has a lease for each of `keys`, for twice as long as one lasts.
async fn hold<F>(keys: u64, loads: u64, work: impl FnOnce(Gate) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let lease = secs(if scale().is_some() { 3 } else { 2 });
    let flood = Flood::start_with(|config| config.lease(lease)).await;
    let lock = seawall::lock("unrelated").await.unwrap();
    let (open, gate) = watch::channel(false);
    let work = begin(work(gate)).await;
    until(async || rows().stats().misses == keys).await;
    tokio::time::sleep(2 * lease).await;
    open.send(true).unwrap();
    work.await.unwrap();
    assert!(!lock.is_lost());
    assert_eq!(flood.server.keys().len() as u64, keys + 2, "with the lock and a generation");
    flood.finish(loads, &[rows().stats()], &format!("all {keys} stored, and a lock kept"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_large_and_slow_batch() {
    let keys = size(3_000, 20_000);
    hold(keys, 1, |gate| async move {
        assert_eq!(get_many(gate, (0..keys).collect()).await.len() as u64, keys);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_long_queue_for_permits() {
    let callers = size(1_500, 13_000);
    hold(callers, callers, |gate| async move {
        (0..callers).map(|id| get(gate.clone(), id)).collect::<JoinSet<_>>().join_all().await;
    })
    .await;
}
