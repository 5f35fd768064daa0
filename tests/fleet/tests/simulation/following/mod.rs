//! Processes that follow a model database, over the same faulty backend. `SEEDS` works here too.

mod caches;
mod checker;
mod client;
mod coverage;
mod database;
mod faults;
mod history;
mod line;
mod node;
mod poller;
mod run;

use self::coverage::Coverage;
use crate::chosen_seeds;

const DEFAULT_SEEDS: u64 = 32;
/// Each has found a fault: a waiter that came during a lapse, and a record that was checked in one.
const HARD_SEEDS: [u64; 2] = [63, 569];

#[test]
fn every_value_follows_its_rows() {
    let (mut coverage, mut breaches) = (Coverage::default(), Vec::new());
    let hard = HARD_SEEDS.into_iter().filter(|_| chosen_seeds().is_none());
    for seed in chosen_seeds().unwrap_or(0..DEFAULT_SEEDS).chain(hard) {
        let history = std::panic::catch_unwind(|| run::history(seed));
        let verdict = history.map_or(Err("a panic".to_owned()), |history| {
            if chosen_seeds().is_some_and(|seeds| seeds.count() == 1) {
                history.iter().for_each(|event| println!("{event:?}"));
            }
            checker::check(&history, &mut coverage)
        });
        breaches.extend(verdict.err().map(|breach| format!("SEEDS={seed} breaks {breach}")));
    }
    println!("{coverage:?}");
    let first = breaches[..breaches.len().min(5)].join("\n");
    assert!(breaches.is_empty(), "{} seeds fail:\n{first}", breaches.len());
    if chosen_seeds().is_none() {
        coverage.assert_enough();
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..2 {
        assert!(run::history(seed) == run::history(seed), "seed {seed} differs");
    }
}
