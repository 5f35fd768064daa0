//! Hit ratios on request traces, with every cache held exactly to its capacity.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::cases::skewed;
use crate::table::heading;

const CAPACITIES: [usize; 3] = [625, 1_200, 3_000];

pub fn read(paths: &[PathBuf]) -> Result<Vec<(String, Vec<u64>)>> {
    if paths.is_empty() {
        return Ok(vec![("made up".into(), skewed(50_000, 300_000, 0))]);
    }
    let read_one = |path: &PathBuf| {
        let name = path.display();
        let text = std::fs::read_to_string(path).map_err(|error| format!("{name}: {error}"))?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let keys = lines.filter(|(line, _)| !line.is_empty()).map(|(line, number)| {
            line.parse().map_err(|_| format!("line {number} of {name} is no number").into())
        });
        let keys: Vec<u64> = keys.collect::<Result<_>>()?;
        if keys.is_empty() {
            return Err(format!("{name} has no keys").into());
        }
        Ok((path.file_stem().unwrap_or_default().display().to_string(), keys))
    };
    paths.iter().map(read_one).collect()
}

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

pub fn print(traces: &[(String, Vec<u64>)]) {
    heading("Hit ratio, %", &["Seawall", "LRU", "moka", "`quick_cache`"]);
    for (name, keys) in traces {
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
