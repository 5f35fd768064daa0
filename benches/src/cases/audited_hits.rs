//! Hits in memory while the audit or the profile is on. The body is empty, so the time is Seawall's.

use std::hint::black_box;
use std::time::Instant;

use tokio::runtime::Runtime;

use super::skewed;
use super::threads::slowest;

const KEYS: u64 = 10_000;
const SEQUENCE: usize = 50_000;
const PASSES: usize = 10;

#[seawall::cached(name = "audited_hits", ttl = "1h", capacity = 2 * KEYS, handle = cache)]
async fn ours(id: u64) -> u64 {
    id
}

#[cached::macros::concurrent_cached(ttl_secs = 3600, max_size = 20_000)]
async fn theirs(id: u64) -> u64 {
    id
}

fn sequence(keys: &str, seed: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    match keys {
        "one" => vec![0; SEQUENCE],
        "even" => (0..SEQUENCE).map(|_| random.u64(..KEYS)).collect(),
        "zipf" => skewed(KEYS, SEQUENCE, seed),
        _ => unreachable!("no keys are called {keys}"),
    }
}

/// The mean time of a call on the slowest thread, after one pass that loads the keys.
fn time(runtime: &Runtime, keys: &str, threads: u64, call: impl AsyncFn(u64) -> u64 + Sync) -> f64 {
    slowest(runtime, threads, async |thread, start| {
        let sequence = sequence(keys, thread);
        let pass = async || {
            for key in &sequence {
                black_box(call(black_box(*key)).await);
            }
        };
        pass().await;
        start.wait();
        let started = Instant::now();
        for _ in 0..PASSES {
            pass().await;
        }
        started.elapsed().as_nanos() as f64 / (PASSES * SEQUENCE) as f64
    })
}

/// The worker's own settings turn the audit on, and this checks that they did.
pub fn nanoseconds(runtime: &Runtime, contender: &str, keys: &str, threads: u64) -> f64 {
    if contender == "cached" {
        return time(runtime, keys, threads, theirs);
    }
    let profiled = || matches!(contender, "profiled" | "both").then(|| cache().profile().calls);
    let (calls, audits) = (profiled(), cache().stats().audited);
    let nanoseconds = time(runtime, keys, threads, ours);
    assert_eq!(cache().stats().audited > audits, matches!(contender, "audited" | "both"));
    assert!(calls.is_none() || profiled() > calls, "the profile saw no calls");
    nanoseconds
}
