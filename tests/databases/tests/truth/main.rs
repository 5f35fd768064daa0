//! Makes random schemas, queries and writes, and after each `sync` compares every cached answer with
//! the database's own.
//!
//! `TRUTH_SEEDS` chooses the seeds, as in `7` or `0..125,300`. `TRUTH_WRITES` is how many writes
//! each makes, with about 150 comparisons after each. `POSTGRES_BIN` chooses the server.

mod answers;
mod arguments;
mod conditions;
mod counts;
mod dice;
mod queries;
mod schema;
mod traps;
mod trial;
mod writes;

use std::io::Write;

use test_servers::Postgres;

use crate::counts::Counts;

/// They meet each of the traps twice.
const QUICK_SEEDS: &str = "0..4";
const QUICK_WRITES: usize = 50;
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

#[tokio::test]
async fn every_cached_answer_is_the_databases() {
    // Statistics change only when a seed says so, and planning each load would take most of the time.
    let server = Postgres::with_settings(&[
        "autovacuum=off",
        "jit=off",
        "plan_cache_mode=force_generic_plan",
    ]);
    server.run("postgres", "CREATE ROLE tenant");
    let has_icu = server
        .run("postgres", "SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'")
        == "t";
    if !has_icu {
        // The test runner would hide a `println!`.
        let note = "this server has no ICU, so nondeterministic collations are not tested";
        writeln!(std::io::stderr(), "{note}").unwrap();
    }

    let writes = std::env::var("TRUTH_WRITES").map_or(QUICK_WRITES, |it| it.parse().unwrap());
    let (seeds, mut counts) = (seeds(), Counts::default());
    for seed in &seeds {
        let database = server.create_database();
        trial::run_seed(*seed, writes, &server.url(&database), has_icu, &mut counts).await;
        server.run("postgres", &format!("DROP DATABASE {database} WITH (FORCE)"));
        println!("PostgreSQL {}, up to seed {seed}: {counts:?}", server.version());
    }
    if seeds.len() >= SEEDS_FOR_SHARES {
        counts.assert_enough_was_cached();
    }
}
