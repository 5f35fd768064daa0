//! The memory that a cache bounded by `max_bytes` really holds.

use std::hint::black_box;

use super::resident_bytes;

/// As in the annotations below.
const BUDGET: u64 = 64 << 20;
const BUDGETS_STORED: u64 = 3;

// No value is all zeros, since such pages need not be resident.

#[seawall::cached(ttl = "1h", max_bytes = "64MiB", skip(size))]
async fn string(_id: u64, size: usize) -> String {
    "x".repeat(size)
}

#[seawall::cached(ttl = "1h", max_bytes = "64MiB", skip(size), weigher = |it| it.len() as u32)]
async fn weighed_string(_id: u64, size: usize) -> String {
    "x".repeat(size)
}

#[seawall::cached(ttl = "1h", max_bytes = "64MiB", skip(size))]
async fn bytes(_id: u64, size: usize) -> Vec<u8> {
    vec![b'x'; size]
}

#[seawall::cached(ttl = "1h", max_bytes = "64MiB", skip(size), weigher = |it| it.len() as u32)]
async fn weighed_bytes(_id: u64, size: usize) -> Vec<u8> {
    vec![b'x'; size]
}

async fn fill<V>(size: u64, call: impl AsyncFn(u64, usize) -> V) -> f64 {
    call(0, 1).await;
    let before = resident_bytes();
    for id in 1..=BUDGETS_STORED * BUDGET / size {
        black_box(call(id, size as usize).await);
    }
    (resident_bytes() - before) * 100.0 / BUDGET as f64
}

/// The growth of the process, as a percentage of the budget.
pub async fn percent_held(value: &str, sized_by: &str, size: u64) -> f64 {
    match (value, sized_by) {
        ("String", "serde") => fill(size, string).await,
        ("String", "weigher") => fill(size, weighed_string).await,
        ("Vec<u8>", "serde") => fill(size, bytes).await,
        ("Vec<u8>", "weigher") => fill(size, weighed_bytes).await,
        _ => unreachable!("no {value} is sized by {sized_by}"),
    }
}
