//! Hit ratios on request traces, with every cache held to its capacity.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use crate::builds::Builds;
use crate::loops::LOOPS;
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
    let others = ["LRU", "moka", "`quick_cache`", "Seawall less the best peer"];
    let columns = builds.tiers().map(|it| &*it.title).chain(others);
    heading("Hit ratio, %", &columns.collect::<Vec<_>>());
    let tenfold = capacities.iter().map(|capacity| capacity.saturating_mul(10));
    let all_capacities: BTreeSet<u64> = capacities.iter().copied().chain(tenfold).collect();
    for trace in traces {
        for &capacity in &all_capacities {
            print_row(builds, trace, capacity, "");
        }
    }
    for trace in traces {
        // The loops take the capacities in turn, which keeps the table short.
        for (each_loop, &capacity) in LOOPS.iter().zip(capacities.iter().cycle()) {
            let (mixed, _file) = each_loop.mix_into(trace, capacity);
            print_row(builds, &mixed, capacity, &format!(", {}", each_loop.title()));
        }
    }
}

fn print_row(builds: &Builds, trace: &Trace, capacity: u64, detail: &str) {
    let Trace { name, path, keys } = trace;
    let percent = |hits: f64| hits * 100.0 / keys.len() as f64;
    let case = format!("hit-count {capacity} {path}");
    let ours: Vec<_> = builds.tiers().map(|build| Worker::in_memory(build).run(&case)[0]).collect();
    let peers = hits_of_peers(keys, capacity);
    let lead = percent(ours[0] - peers.into_iter().fold(0.0, f64::max));
    let cells: Vec<_> =
        ours.into_iter().chain(peers).map(|hits| format!("{:.2}", percent(hits))).collect();
    let title = format!("{name}, {} entries{detail}", grouped(capacity));
    println!("| {title} | {} | {lead:+.2} |", cells.join(" | "));
}
