//! The measurements themselves, which run in a worker. Every cache that can has a `ttl` and a
//! capacity, and Seawall's stats are always on.

mod audited_hits;
mod batch;
pub mod budget;
mod hit_count;
mod hits;
mod idle;
pub mod invalidations;
mod max_bytes;
mod misses;
mod nested;
mod on_redis;
pub mod races;
pub mod replay;
mod scale;
mod threads;
mod zipf;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use self::invalidations::Source;
use crate::skew::skewed;
use crate::trace::Trace;

const HOUR: Duration = Duration::from_secs(3600);

/// About 300 bytes, in memory and as JSON.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Shop {
    id: u64,
    name: String,
    about: String,
    scores: [u32; 8],
}

impl Shop {
    fn new(id: u64) -> Self {
        Self { id, name: format!("Shop {id}"), about: "tea ".repeat(52), scores: [1_000; 8] }
    }
}

fn resident_bytes() -> f64 {
    memory_stats::memory_stats().unwrap().physical_mem as f64
}

/// `quick_cache`'s fastest way, which has no single flight.
#[inline]
fn get_or_insert(cache: &quick_cache::sync::Cache<u64, u64>, id: u64) -> u64 {
    cache.get(&id).unwrap_or_else(|| {
        cache.insert(id, id);
        id
    })
}

pub fn run(runtime: &Runtime, case: &[&str]) -> Vec<f64> {
    let number = |text: &str| text.parse::<u64>().unwrap();
    let range = |start: &str, end: &str| number(start)..number(end);
    // A path comes last, because it may have spaces.
    let trace = |path: &[&str]| Trace::in_worker(&path.join(" "));
    match *case {
        ["replay", contender, capacity, ref path @ ..] => {
            vec![runtime.block_on(replay::numbers(contender, number(capacity), &trace(path).keys))]
        }
        ["replay-tenfold", contender, ref path @ ..] => {
            vec![runtime.block_on(replay::tenfold(contender, &trace(path).keys))]
        }
        ["replay-text", contender, ref path @ ..] => {
            vec![runtime.block_on(replay::texts(contender, &trace(path).keys))]
        }
        ["zipf", contender, capacity, threads] => {
            vec![zipf::nanoseconds(runtime, contender, number(capacity), number(threads))]
        }
        ["hit", contender, kind, threads, keys] => {
            let (threads, keys) = (number(threads), number(keys));
            vec![hits::nanoseconds(runtime, contender, kind, threads, keys)]
        }
        ["hit-count", capacity, ref path @ ..] => {
            vec![runtime.block_on(hit_count::hits(number(capacity), &trace(path).keys))]
        }
        ["predict", capacity, ref path @ ..] => {
            runtime.block_on(hit_count::predictions(number(capacity), &trace(path).keys))
        }
        ["audited-hit", contender, keys, threads] => {
            vec![audited_hits::nanoseconds(runtime, contender, keys, number(threads))]
        }
        ["race", audits, skips] => races::run(runtime, number(audits), number(skips)),
        ["budget", order, threads] => budget::overfill(runtime, order, number(threads)),
        ["future-sizes"] => hits::future_sizes(),
        ["miss", contender, capacity] => {
            vec![runtime.block_on(misses::nanoseconds(contender, number(capacity)))]
        }
        [case @ ("redis" | "redis-mixed"), contender, callers] => {
            let rate = on_redis::thousands_a_second(contender, number(callers), case != "redis");
            vec![runtime.block_on(rate)]
        }
        ["redis-miss"] => vec![runtime.block_on(on_redis::miss_microseconds())],
        ["nested", contender, kind, inputs, calls] => {
            runtime.block_on(nested::measure(contender, kind, number(inputs), number(calls)))
        }
        ["first-dependency", input] => runtime.block_on(nested::first_dependency(input)),
        ["load-inputs", count] => {
            runtime.block_on(nested::load_inputs(number(count)));
            Vec::new()
        }
        ["batch", start, end] => vec![runtime.block_on(batch::rows_loaded(range(start, end)))],
        ["load-sources", source, start, end] => {
            runtime.block_on(Source::named(source).load(range(start, end)));
            Vec::new()
        }
        // No table uses this one. It is for a profiler, which can't use a window of fixed length.
        ["invalidate", source, start, end] => {
            vec![runtime.block_on(Source::named(source).invalidate(range(start, end)))]
        }
        ["hits-beside-invalidations", source, start, end] => {
            invalidations::measure(runtime, Source::named(source), range(start, end))
        }
        ["slow-load", key] => vec![runtime.block_on(on_redis::slow(number(key)))],
        ["slow-invalidate", key] => {
            runtime.block_on(on_redis::slows().invalidate(&number(key))).unwrap();
            Vec::new()
        }
        ["wait", contender, key] => vec![runtime.block_on(on_redis::delay(contender, number(key)))],
        ["entries", contender, count] => runtime.block_on(scale::entries(contender, number(count))),
        ["entry-bytes", count] => vec![runtime.block_on(scale::entry_bytes(number(count)))],
        ["waiters", contender, count] => scale::waiters(contender == "Seawall", number(count)),
        ["max-bytes", value, sized_by, size] => {
            vec![runtime.block_on(max_bytes::percent_held(value, sized_by, number(size)))]
        }
        ["hot-key", contender, millis] => {
            runtime.block_on(idle::read_hot_key(contender, Duration::from_millis(number(millis))))
        }
        _ => unreachable!("no case is called {case:?}"),
    }
}
