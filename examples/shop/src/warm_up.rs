//! Whether the caches are warm yet, and what warming them added to the counts.

use std::collections::HashMap;

use seawall::Stats;
use tokio::sync::SetOnce;

use crate::db::Db;

#[derive(Default)]
pub struct WarmUp(SetOnce<Counts>);

struct Counts {
    queries: u64,
    caches: HashMap<String, Stats>,
}

impl WarmUp {
    pub fn finish(&self, db: &Db) {
        let caches = seawall::caches().into_iter().map(|it| (it.name().to_owned(), it.stats()));
        let _ = self.0.set(Counts { queries: db.queries(), caches: caches.collect() });
    }

    pub async fn finished(&self) {
        self.0.wait().await;
    }

    /// `None` until it has finished.
    pub fn queries(&self) -> Option<u64> {
        Some(self.0.get()?.queries)
    }

    /// A cache's hits and misses, without those of the warm-up.
    pub fn calls_since(&self, name: &str, now: &Stats) -> [u64; 2] {
        let Some(counts) = self.0.get() else { return [0, 0] };
        let before = counts.caches.get(name).cloned().unwrap_or_default();
        [hits(now).saturating_sub(hits(&before)), now.misses.saturating_sub(before.misses)]
    }
}

/// The calls that needed no load of their own.
fn hits(stats: &Stats) -> u64 {
    stats.local_hits + stats.backend_hits + stats.coalesced + stats.bloom_rejections
}
