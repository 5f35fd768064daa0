//! Hits in a large cache, while another thread invalidates tags or keys.
//!
//! Each entry has a source of its own: a tag, or a key of another cache. The sources from `ENTRIES`
//! on have no dependent entry.

use std::hint::{black_box, spin_loop};
use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use super::skewed;

pub const ENTRIES: u64 = 1_000_000;
/// The hits are on the first entries, whose sources must not be invalidated.
const HOT_KEYS: u64 = 10_000;
const SECOND: Duration = Duration::from_secs(1);

#[seawall::cached(ttl = "1h", capacity = 2 * ENTRIES, tags = [id])]
async fn tagged(id: u64) -> u64 {
    id
}

#[seawall::cached(name = "source", ttl = "1h", capacity = 3 * ENTRIES, handle = sources)]
async fn source(id: u64) -> u64 {
    id
}

#[seawall::cached(ttl = "1h", capacity = 2 * ENTRIES)]
async fn derived(id: u64) -> u64 {
    source(id).await
}

#[derive(Clone, Copy)]
pub enum Source {
    Tag,
    Key,
}

impl Source {
    pub fn named(name: &str) -> Self {
        match name {
            "tags" => Self::Tag,
            "keys" => Self::Key,
            _ => unreachable!("no sources are called {name}"),
        }
    }

    async fn read_entry(self, id: u64) -> u64 {
        match self {
            Self::Tag => tagged(id).await,
            Self::Key => derived(id).await,
        }
    }

    /// Loads what these sources' invalidation ends: the key itself, and any dependent entry.
    pub async fn load(self, ids: Range<u64>) {
        for id in ids {
            if id < ENTRIES {
                self.read_entry(id).await;
            } else if let Self::Key = self {
                source(id).await;
            }
        }
    }

    /// Nanoseconds for all of them together.
    pub async fn invalidate(self, ids: Range<u64>) -> f64 {
        let started = Instant::now();
        for id in ids {
            match self {
                Self::Tag => seawall::invalidate_tag(id).await.unwrap(),
                Self::Key => sources().invalidate(&id).await.unwrap(),
            }
        }
        started.elapsed().as_nanos() as f64
    }
}

/// Keeps a core busy, so that on two cores any background work takes its time from the hits.
fn spin_until(deadline: Instant) {
    while Instant::now() < deadline {
        spin_loop();
    }
}

/// The mean nanoseconds of a hit, for as long as another thread runs `work`.
fn hits_beside(runtime: &Runtime, source: Source, work: impl FnOnce() + Send) -> f64 {
    let sequence = skewed(HOT_KEYS, 50_000, 0);
    std::thread::scope(|scope| {
        let other_thread = scope.spawn(work);
        runtime.block_on(async {
            let started = Instant::now();
            let mut hits = 0;
            while !other_thread.is_finished() {
                for id in &sequence {
                    black_box(source.read_entry(black_box(*id)).await);
                }
                hits += sequence.len();
            }
            started.elapsed().as_nanos() as f64 / hits as f64
        })
    })
}

/// Nanoseconds for a hit before, during and after the invalidations, and then for an invalidation.
/// They are spread over a second, unless they take longer.
pub fn measure(runtime: &Runtime, source: Source, ids: Range<u64>) -> Vec<f64> {
    const BURST: u64 = 1_000;
    let count = (ids.end - ids.start) as f64;
    let before = hits_beside(runtime, source, || spin_until(Instant::now() + SECOND / 2));
    let mut invalidating = 0.0;
    let during = hits_beside(runtime, source, || {
        let started = Instant::now();
        for first in ids.clone().step_by(BURST as usize) {
            let end = ids.end.min(first + BURST);
            invalidating += runtime.block_on(source.invalidate(first..end));
            spin_until(started + SECOND.mul_f64((end - ids.start) as f64 / count));
        }
    });
    let after = hits_beside(runtime, source, || spin_until(Instant::now() + SECOND));
    vec![before, during, after, invalidating / count]
}
