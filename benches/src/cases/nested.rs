//! A function whose body calls another for each of its inputs, which are all hits.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::resident_bytes;

const CAPACITY: u64 = 20_000;

#[seawall::cached(name = "input", ttl = "1h", local_ttl = "1h", capacity = 5 * CAPACITY)]
pub async fn input(id: u64) -> u64 {
    id
}

#[seawall::cached(name = "sum", ttl = "1h", local_ttl = "1h", capacity = CAPACITY, skip(first))]
async fn ours(inputs: u64, _key: u64, first: u64) -> u64 {
    let mut sum = 0;
    for id in first..first + inputs {
        sum += input(id).await;
    }
    sum
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 20_000)]
async fn their_input(id: u64) -> u64 {
    id
}

/// It doesn't follow its inputs.
#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 20_000)]
async fn theirs(inputs: u64, _key: u64) -> u64 {
    let mut sum = 0;
    for id in 0..inputs {
        sum += their_input(id).await;
    }
    sum
}

/// Microseconds for each call, and the growth of the process in bytes for each. A hit is always of
/// key 0.
pub async fn measure(contender: &str, kind: &str, inputs: u64, calls: u64) -> Vec<f64> {
    static LAST_KEY: AtomicU64 = AtomicU64::new(0);
    let call = async |key| match contender {
        "Seawall" => ours(inputs, key, 0).await,
        _ => theirs(inputs, key).await,
    };
    let (bytes, started) = (resident_bytes(), Instant::now());
    for _ in 0..calls {
        let key = if kind == "miss" { LAST_KEY.fetch_add(1, Relaxed) + 1 } else { 0 };
        black_box(call(key).await);
    }
    let micros = started.elapsed().as_secs_f64() * 1e6;
    vec![micros / calls as f64, (resident_bytes() - bytes) / calls as f64]
}

pub async fn load_inputs(count: u64) {
    for id in 0..count {
        input(id).await;
    }
}

/// Nanoseconds for each miss in a full cache, and bytes for each entry. An entry has no input, one
/// that all share, or one of its own. Run it once in a process, so that every key is new.
pub async fn first_dependency(kind: &str) -> Vec<f64> {
    let (inputs, stride) = match kind {
        "none" => (0, 0),
        "shared" => (1, 0),
        "own" => (1, 1),
        _ => unreachable!("no input is called {kind}"),
    };
    let miss = async |keys: Range<u64>| {
        for key in keys {
            black_box(ours(inputs, key, stride * key).await);
        }
    };
    load_inputs(4 * CAPACITY).await;
    miss(0..1).await;
    let before = resident_bytes();
    miss(1..CAPACITY).await;
    let bytes = (resident_bytes() - before) / CAPACITY as f64;
    miss(CAPACITY..2 * CAPACITY).await;
    let started = Instant::now();
    miss(2 * CAPACITY..4 * CAPACITY).await;
    vec![started.elapsed().as_nanos() as f64 / (2 * CAPACITY) as f64, bytes]
}
