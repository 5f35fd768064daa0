//! Seawall's hits on a trace, and those that its profile predicts.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static CAPACITY: OnceLock<u64> = OnceLock::new();
static LOADED: AtomicBool = AtomicBool::new(false);

#[seawall::cached(name = "hit_count.ours", ttl = "1h", capacity = *CAPACITY.get().unwrap(), handle = cache)]
async fn ours(id: u64) -> u64 {
    LOADED.store(true, Relaxed);
    id
}

pub async fn hits(capacity: u64, keys: &[u64]) -> f64 {
    CAPACITY.set(capacity).expect("each count needs a new process");
    for key in keys {
        ours(*key).await;
        // Only a load adds an entry. Counting them also completes any eviction that is due.
        if LOADED.swap(false, Relaxed) {
            assert!(cache().stats().entries <= capacity);
        }
    }
    cache().stats().local_hits as f64
}

/// Each point of the profile's curve after the trace: its room, and then its hit ratio.
pub async fn predictions(capacity: u64, keys: &[u64]) -> Vec<f64> {
    CAPACITY.set(capacity).expect("each prediction needs a new process");
    cache().profile();
    for key in keys {
        ours(*key).await;
    }
    cache().profile().curve.iter().flat_map(|point| [point.room, point.hit_ratio]).collect()
}
