//! Runs the seeds that the environment asks for.

use crate::counts::Counts;
use crate::subject::Subject;
use crate::trial;

/// On PostgreSQL, they meet each of the traps twice.
const QUICK_SEEDS: &str = "0..4";

/// Fewer may well have odd shares of hits and rows.
const SEEDS_FOR_SHARES: usize = 4;

fn seeds() -> Vec<u64> {
    let list = std::env::var("TRUTH_SEEDS").unwrap_or_else(|_| QUICK_SEEDS.into());
    let number =
        |text: &str| -> u64 { text.trim().parse().expect("TRUTH_SEEDS is like 7 or 0..125,300") };
    let range = |part: &str| match part.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(part)..number(part) + 1,
    };
    let seeds: Vec<u64> = list.split(',').flat_map(range).collect();
    assert!(!seeds.is_empty(), "TRUTH_SEEDS has no seed");
    seeds
}

pub async fn run_all<S: Subject>(server: &S::Server, server_name: &str) {
    let writes = std::env::var("TRUTH_WRITES").map_or(S::QUICK_WRITES, |it| it.parse().unwrap());
    let (seeds, mut counts) = (seeds(), Counts::default());
    for seed in &seeds {
        trial::run_seed::<S>(server, *seed, writes, &mut counts).await;
        println!("{server_name}, up to seed {seed}: {counts:?}");
    }
    if seeds.len() >= SEEDS_FOR_SHARES {
        counts.assert_enough_was_cached();
    }
}
