//! One hot key, with and without `idle`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use super::HOUR;

#[seawall::cached(name = "plain", ttl = "1h")]
async fn plain(id: u64) -> u64 {
    id
}

/// Far shorter than a session's, so that a run sees many extensions.
#[seawall::cached(name = "sliding", ttl = "1h", idle = "1s")]
async fn sliding(id: u64) -> u64 {
    id
}

#[seawall::cached(name = "session", ttl = "1h", idle = "1s", hash_key)]
async fn session(token: &str) -> usize {
    token.len()
}

/// The nanoseconds of a read, and the number of reads.
async fn repeat<T>(span: Duration, read: impl AsyncFn() -> T) -> Vec<f64> {
    read().await;
    let (started, mut reads) = (Instant::now(), 0.0);
    while started.elapsed() < span {
        for _ in 0..200 {
            black_box(read().await);
        }
        reads += 200.0;
    }
    vec![started.elapsed().as_nanos() as f64 / reads, reads]
}

pub async fn read_hot_key(contender: &str, span: Duration) -> Vec<f64> {
    match contender {
        "plain" => repeat(span, async || plain(black_box(1)).await).await,
        "idle" => repeat(span, async || sliding(black_box(1)).await).await,
        "hashed" => {
            repeat(span, async || session(black_box("6f1c0d9e2b7a48c3a5d4e8f09b1c2d3e")).await)
                .await
        }
        _ => {
            let builder = moka::future::Cache::builder().max_capacity(10_000).time_to_live(HOUR);
            let cache = builder.time_to_idle(Duration::from_secs(1)).build();
            repeat(span, async || cache.get_with(black_box(1u64), async { 1u64 }).await).await
        }
    }
}
