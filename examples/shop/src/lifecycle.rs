//! Whether the shop is warm yet or already stopping, and what the warm-up added to the counts.

use std::collections::HashMap;

use seawall::Stats;
use tokio::sync::SetOnce;

use crate::db::Db;
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Lifecycle {
    warm_up: SetOnce<Counts>,
    stopping: SetOnce<()>,
}

struct Counts {
    queries: u64,
    caches: HashMap<String, Stats>,
}

impl Lifecycle {
    pub fn finish_warm_up(&self, db: &Db) {
        let caches = seawall::caches().into_iter().map(|it| (it.name().to_owned(), it.stats()));
        let _ = self.warm_up.set(Counts { queries: db.queries(), caches: caches.collect() });
    }

    pub async fn warm(&self) -> Result<()> {
        self.unless_stopping(self.warm_up.wait()).await.map(drop)
    }

    pub fn stop(&self) {
        let _ = self.stopping.set(());
    }

    /// For a long wait, which must not hold the shutdown back.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            _ = self.stopping.wait() => Err(Error::Unavailable("the shop is stopping")),
        }
    }

    /// `None` until it has finished.
    pub fn warm_up_queries(&self) -> Option<u64> {
        Some(self.warm_up.get()?.queries)
    }

    /// A cache's hits and misses, without those of the warm-up.
    pub fn calls_since(&self, name: &str, now: &Stats) -> [u64; 2] {
        let Some(counts) = self.warm_up.get() else { return [0, 0] };
        let before = counts.caches.get(name).cloned().unwrap_or_default();
        [hits(now).saturating_sub(hits(&before)), now.misses.saturating_sub(before.misses)]
    }
}

/// The calls that needed no load of their own.
fn hits(stats: &Stats) -> u64 {
    stats.local_hits + stats.backend_hits + stats.coalesced + stats.bloom_rejections
}
