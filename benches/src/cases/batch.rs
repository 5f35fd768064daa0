//! A batch whose body makes one cached call for each row.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::nested::input;

static ROWS_LOADED: AtomicU64 = AtomicU64::new(0);

#[seawall::cached(name = "row", ttl = "1h", handle = rows)]
#[allow(dead_code, reason = "only its cache is used")]
async fn row(id: u64) -> Option<u64> {
    Some(input(id).await)
}

#[seawall::cached_batch(rows, keys = ids)]
async fn many_rows(ids: &[u64]) -> HashMap<u64, u64> {
    ROWS_LOADED.fetch_add(ids.len() as u64, Relaxed);
    let mut rows = HashMap::new();
    for &id in ids {
        rows.insert(id, input(id).await);
    }
    rows
}

/// Reads the rows in one batch, and returns how many of them it had to load.
pub async fn rows_loaded(ids: Range<u64>) -> f64 {
    let ids: Vec<_> = ids.collect();
    assert_eq!(many_rows(&ids).await.len(), ids.len());
    ROWS_LOADED.swap(0, Relaxed) as f64
}
