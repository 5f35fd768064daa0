//! Allocations, on the real clock and the process's own caches, as in production.

use std::alloc::System;
use std::sync::Arc;

use futures_util::FutureExt;
use seawall::cached;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[cached(ttl = "1h", capacity = 1_000, tags = [id], handle = numbers)]
async fn by_number(id: u64) -> Option<u64> {
    id.is_multiple_of(2).then_some(id)
}

#[cached(strategy = "logical_expire", ttl = "1h")]
async fn by_text(name: &str) -> Arc<String> {
    Arc::new(name.to_owned())
}

async fn a_hit_allocates_nothing() {
    by_number(2).await;
    by_text("Tea House").await;
    // The allocator counts for all threads, so the quietest of a few rounds is this one's.
    let rounds = (0..5).map(|_| {
        let region = Region::new(ALLOCATOR);
        for _ in 0..100 {
            assert_eq!(by_number(2).now_or_never(), Some(Some(2)));
            assert_eq!(by_text("Tea House").now_or_never().unwrap().len(), 9);
        }
        region.change().allocations
    });
    assert_eq!(rounds.min(), Some(0));
}

async fn memory_stays_flat_under_distinct_keys() {
    let mut in_use = Vec::new();
    for id in 1..=60_000 {
        by_number(id).await;
        if id % 20_000 == 0 {
            assert_eq!(numbers().stats().entries, 2_000);
            in_use.push(ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated);
        }
    }
    assert!(in_use[2] < in_use[0] + 40_000 * 8, "under 8 bytes a key: {in_use:?}");
}

/// One test, since another would allocate meanwhile.
#[tokio::test]
async fn allocations_are_bounded() {
    a_hit_allocates_nothing().await;
    memory_stays_flat_under_distinct_keys().await;
}
