//! One cache for each strategy, and one with a Bloom filter. Each has its own rows.

use std::collections::HashMap;
use std::time::Duration;

use seawall::{Cache, Strategy, cached, cached_batch, invalidates};

use crate::history::Value;
use crate::workload::{Client, Failed};

pub const CACHES: usize = 5;
pub const ROWS_PER_CACHE: usize = 4;
pub const ROWS: usize = CACHES * ROWS_PER_CACHE;

type Answer = Result<Option<Value>, Failed>;
type Answers = Result<HashMap<usize, Value>, Failed>;

/// Only a notice, or the drop after a gap, ends this cache's copies.
#[cached(name = "mutex", ttl = "1h", local_ttl = "1h", tags = [row % 2], skip(client), handle = mutex)]
async fn get_mutex(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "pass",
    strategy = "pass_through",
    ttl = "3s",
    max_stale = "1s",
    local_ttl = "300ms",
    capacity = 2,
    skip(client),
    handle = pass,
)]
async fn get_pass(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "logical",
    strategy = "logical_expire",
    ttl = "1s",
    max_stale = "3s",
    local_ttl = "2s",
    tags = [row % 2, "logical"],
    skip(client),
    handle = logical,
)]
async fn get_logical(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "ahead",
    strategy = "refresh_ahead",
    ttl = "2s",
    max_stale = "2s",
    keep_warm = "3s",
    local_ttl = "500ms",
    skip(client),
    handle = ahead,
)]
async fn get_ahead(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached(
    name = "filtered",
    ttl = "1h",
    local_ttl = "200ms",
    bloom(capacity = 100, error_rate = 0.01),
    max_loads = 2,
    skip(client),
    handle = filtered,
)]
async fn get_filtered(client: &Client, row: usize) -> Answer {
    client.load_one(row).await
}

#[cached_batch(mutex, keys = rows)]
async fn get_many_mutex(client: &Client, rows: &[usize]) -> Answers {
    client.load(rows).await
}

#[invalidates(mutex, key = row)]
pub async fn commit(client: &Client, row: usize) -> Result<(), Failed> {
    client.work().await
}

pub fn cache_of(row: usize) -> &'static Cache<usize, Option<Value>> {
    [mutex, pass, logical, ahead, filtered][row / ROWS_PER_CACHE]()
}

/// All the rows of `row`'s cache.
pub fn siblings(row: usize) -> std::ops::Range<usize> {
    let first = row - row % ROWS_PER_CACHE;
    first..first + ROWS_PER_CACHE
}

pub fn has_tags(row: usize) -> bool {
    matches!(cache_of(row).name(), "mutex" | "logical")
}

pub async fn get(client: &Client, row: usize) -> Answer {
    match row / ROWS_PER_CACHE {
        0 => get_mutex(client, row).await,
        1 => get_pass(client, row).await,
        2 => get_logical(client, row).await,
        3 => get_ahead(client, row).await,
        _ => get_filtered(client, row).await,
    }
}

pub async fn get_many(client: &Client, rows: &[usize]) -> Answers {
    if rows[0] < ROWS_PER_CACHE {
        return get_many_mutex(client, rows).await;
    }
    cache_of(rows[0]).get_many_or_load(rows, |rows| async move { client.load(&rows).await }).await
}

pub fn pending_invalidations() -> u64 {
    seawall::caches().iter().map(|cache| cache.stats().pending_invalidations).sum()
}

/// What the checker needs of a row's policy.
pub struct Lifetimes {
    /// How long after a load no other is due.
    pub quiet: Duration,
    pub longest: Duration,
    pub local: Duration,
    pub loads_per_process: bool,
}

pub fn lifetimes(row: usize) -> Lifetimes {
    let policy = cache_of(row).policy();
    Lifetimes {
        quiet: policy.ttl.min(policy.null_ttl) / 2,
        longest: policy.ttl + policy.jitter + policy.max_stale,
        local: policy.local_ttl,
        loads_per_process: policy.strategy == Strategy::PassThrough,
    }
}
