//! Hit ratios on request traces, with every cache held to its capacity.

use std::num::NonZeroUsize;

use crate::builds::Builds;
use crate::table::{grouped, heading};
use crate::trace::Trace;
use crate::worker::Worker;

fn hits(keys: &[u64], mut is_hit: impl FnMut(u64) -> bool) -> f64 {
    keys.iter().filter(|key| is_hit(**key)).count() as f64
}

fn hits_of_peers(keys: &[u64], capacity: u64) -> [f64; 3] {
    let mut lru = lru::LruCache::new(NonZeroUsize::new(capacity as usize).unwrap());
    let moka = moka::sync::Cache::new(capacity);
    let quick = quick_cache::sync::Cache::new(capacity as usize);
    [
        hits(keys, |key| lru.put(key, ()).is_some()),
        hits(keys, |key| {
            let is_fresh = moka.entry(key).or_insert(()).is_fresh();
            moka.run_pending_tasks();
            !is_fresh
        }),
        hits(keys, |key| quick.get(&key).ok_or_else(|| quick.insert(key, ())).is_ok()),
    ]
}

pub fn print(builds: &Builds, traces: &[Trace], capacities: &[u64]) {
    let columns = builds.tiers().map(|it| &*it.title).chain(["LRU", "moka", "`quick_cache`"]);
    heading("Hit ratio, %", &columns.collect::<Vec<_>>());
    for Trace { name, path, keys } in traces {
        for &capacity in capacities {
            let case = format!("hit-count {capacity} {path}");
            let ours = builds.tiers().map(|build| Worker::in_memory(build).run(&case)[0]);
            let cells: Vec<_> = ours
                .chain(hits_of_peers(keys, capacity))
                .map(|hits| format!("{:.2}", hits * 100.0 / keys.len() as f64))
                .collect();
            println!("| {name}, {} entries | {} |", grouped(capacity), cells.join(" | "));
        }
    }
}
