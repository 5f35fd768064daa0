//! Hit ratios on request traces, with every cache held exactly to its capacity.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::time::Duration;

use crate::table::heading;
use crate::trace::Trace;

const CAPACITIES: [usize; 3] = [625, 1_200, 3_000];

#[tokio::main(flavor = "current_thread")]
async fn seawall_hits(keys: &[u64], capacity: usize) -> usize {
    let builder = seawall::Cache::<u64, ()>::builder("trace").ttl(Duration::from_secs(3600));
    let cache = builder.capacity(capacity as u64).build().unwrap();
    for key in keys {
        let _ = cache.get_or_load_scoped(key, async || Ok::<_, Infallible>(())).await;
        // Counting the entries also completes any eviction that is due.
        assert!(cache.stats().entries <= capacity as u64);
    }
    cache.stats().local_hits as usize
}

fn hits(keys: &[u64], mut is_hit: impl FnMut(u64) -> bool) -> usize {
    keys.iter().filter(|key| is_hit(**key)).count()
}

pub fn print(traces: &[Trace]) {
    heading("Hit ratio, %", &["Seawall", "LRU", "moka", "`quick_cache`"]);
    for Trace { name, keys, .. } in traces {
        for capacity in CAPACITIES {
            let mut lru = lru::LruCache::new(NonZeroUsize::new(capacity).unwrap());
            let moka = moka::sync::Cache::new(capacity as u64);
            let quick = quick_cache::sync::Cache::new(capacity);
            let counts = [
                seawall_hits(keys, capacity),
                hits(keys, |key| lru.put(key, ()).is_some()),
                hits(keys, |key| {
                    let is_fresh = moka.entry(key).or_insert(()).is_fresh();
                    moka.run_pending_tasks();
                    !is_fresh
                }),
                hits(keys, |key| quick.get(&key).ok_or_else(|| quick.insert(key, ())).is_ok()),
            ];
            let cells =
                counts.map(|hits| format!("{:.1}", hits as f64 * 100.0 / keys.len() as f64));
            println!("| {name}, {capacity} entries | {} |", cells.join(" | "));
        }
    }
}
