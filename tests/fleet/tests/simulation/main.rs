//! The real engine in several simulated processes, over a faulty network and on a paused clock.
//! `SEEDS=7` replays one run, and `SEEDS=0..100000` runs many.

mod extensions;
mod following;
mod link;
#[allow(dead_code)]
#[path = "../../../../examples/custom_backend.rs"]
mod map_backend;
mod masters;
mod outage;
mod reloads;
mod run;

use std::ops::Range;

use fleet::{Coverage, check};

/// Seeds that have found a fault. A change of the workload gives them other histories, so a fault
/// also needs a test of its own.
const HARD_SEEDS: [u64; 12] = [
    205,     // An inner call was dropped during its store, and the outer value was not provisional.
    823,     // The same, and that value was read seconds later.
    5_324,   // A batch replaced the flight of a reload in an outage.
    2_400,   // Jitter and the store's clock together more than halved a lifetime.
    9_816,   // A key had had its turn in an outage that ended a moment before.
    2_490,   // A read waited for a new connection while a replay was delivered.
    5_618,   // The second notice of a `put` came after a later removal.
    17_914,  // A slot left a master that had gone back, before a process had looked at it.
    26_248,  // A deaf process built on an absence whose generation had ended.
    44_924,  // The filter rejected a key while its removal was queued.
    70_209,  // After a panic a caller loaded, and for longer than `load_timeout`.
    539_760, // `expire` passed over an idle copy, which a slow batch then revived.
];

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?.replace(['_', ',', ' '], "");
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or two with `..`");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn every_history_keeps_the_guarantees() {
    let (mut coverage, mut breaches) = (Coverage::default(), Vec::new());
    let hard_seeds = HARD_SEEDS.into_iter().filter(|_| chosen_seeds().is_none());
    for seed in chosen_seeds().unwrap_or(0..120).chain(hard_seeds) {
        let history = std::panic::catch_unwind(|| run::history(seed));
        let verdict = history.map_or(Err("a panic".to_owned()), |history| {
            if chosen_seeds().is_some_and(|seeds| seeds.count() == 1) {
                history.iter().for_each(|event| println!("{event:?}"));
            }
            check(&history, run::BOUNDS, &mut coverage)
        });
        breaches.extend(verdict.err().map(|breach| format!("SEEDS={seed} breaks {breach}")));
    }
    println!("{coverage:?}");
    let first = breaches[..breaches.len().min(5)].join("\n");
    assert!(breaches.is_empty(), "{} seeds fail:\n{first}", breaches.len());

    let counts = [
        coverage.own_writes,
        coverage.backend_reads,
        coverage.heard_notices,
        coverage.local_ttl,
        coverage.single_loads,
        coverage.derived_reads,
        coverage.reads_of_own_writes_in_transactions,
        coverage.refreshes,
        coverage.idle_reads,
        coverage.near_ttl,
        coverage.after_unseen_commits,
        coverage.old_copies.just_loaded,
        coverage.after_rollbacks,
    ];
    let rare_counts = [
        coverage.extended_loads,
        coverage.after_cut_off_inserts,
        coverage.under_deadline,
        coverage.lacking_input,
        coverage.old_copies.reload_failed,
        coverage.reloads,
        coverage.loads_at_limit,
    ];
    assert!(chosen_seeds().is_some() || rare_counts.iter().all(|count| *count > 0));
    assert!(chosen_seeds().is_some() || counts.iter().all(|count| *count > 100));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert!(run::history(seed) == run::history(seed), "seed {seed} differs");
    }
}

#[tokio::test(start_paused = true)]
async fn the_simulated_backend_conforms() {
    let link = link::Link::new(&Default::default(), 1.0, 0);
    seawall::testing::conformance(&link).await;
}
