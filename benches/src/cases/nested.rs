//! A function whose body calls another for each of its inputs, which are all hits.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::resident_bytes;

#[seawall::cached(name = "input", ttl = "1h", local_ttl = "1h", capacity = 20_000)]
async fn input(id: u64) -> u64 {
    id
}

#[seawall::cached(name = "sum", ttl = "1h", local_ttl = "1h", capacity = 20_000)]
async fn ours(inputs: u64, _key: u64) -> u64 {
    let mut sum = 0;
    for id in 0..inputs {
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
        "Seawall" => ours(inputs, key).await,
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
