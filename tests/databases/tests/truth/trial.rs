//! One seed: a database, its queries, and a comparison of every answer after every write.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use database_tests::{config, start};
use seawall::Mode;

use crate::counts::Counts;
use crate::dice::{Dice, VALUES};
use crate::subject::Subject;

struct Trial<S> {
    seed: u64,
    mode: Mode,
    subject: S,
    /// How many each query is asked with.
    keys: Vec<usize>,
    writes: Vec<String>,
}

pub async fn run_seed<S: Subject>(
    server: &S::Server,
    seed: u64,
    steps: usize,
    counts: &mut Counts,
) {
    // With no local tier, each hit rests on its stamp.
    let mode = if seed % 5 == 2 { Mode::Redis } else { Mode::Memory };
    let _isolation = start(config(mode)).await.isolate();
    let (dice, turn) = (Dice::new(seed), seed as u32 as usize);
    let subject = S::create(server, &dice, turn).await;
    let keys = count_keys(&subject).await;
    let mut trial = Trial { seed, mode, subject, keys, writes: Vec::new() };

    trial.compare(counts).await;
    let migrates_at = S::QUICK_WRITES - 20 + dice.below(10);
    for step in 0..steps {
        let subject = &trial.subject;
        let sql = match step {
            ..VALUES => subject.sweep(step),
            _ if step == migrates_at => subject.migration(&dice, turn),
            _ if (migrates_at..migrates_at + 4).contains(&step) => subject.sweep(step),
            _ => transaction(&dice, || subject.statement(&dice)),
        };
        trial.write(sql).await;
        trial.compare(counts).await;
    }
    counts.add_statements(&trial.subject.stats());
    trial.subject.remove(server).await;
}

fn transaction(dice: &Dice, one: impl Fn() -> String) -> String {
    match dice.below(100) {
        0..3 => format!("BEGIN; {}; ROLLBACK", one()),
        3..9 => format!("BEGIN; SAVEPOINT s; {}; ROLLBACK TO s; {}; COMMIT", one(), one()),
        9..14 => format!("BEGIN; {}; SAVEPOINT s; {}; RELEASE SAVEPOINT s; COMMIT", one(), one()),
        _ => one(),
    }
}

async fn count_keys<S: Subject>(subject: &S) -> Vec<usize> {
    let mut counts = Vec::new();
    for number in 0..subject.query_count() {
        let before = subject.stats();
        // The first comparison reports an error.
        let _ = subject.cached(&AtomicU64::new(0), number, 0).await;
        let after = subject.stats();
        counts.push(if after.statements_private > before.statements_private {
            println!("not stored: {}", subject.describe(number, 0).await);
            1
        } else if after.statements_by_table > before.statements_by_table {
            S::KEYS_FOR_TABLES
        } else {
            VALUES
        });
    }
    counts
}

impl<S: Subject> Trial<S> {
    async fn write(&mut self, sql: String) {
        match self.subject.run(&sql).await {
            Ok(()) => self.writes.push(sql),
            Err(error) => {
                assert!(S::is_expected(&error), "{}\n{sql}: {error}", self.history());
                self.subject.run("ROLLBACK").await.unwrap();
                // On MySQL, the statements before the one that failed may have been committed.
                self.writes.push(format!("/* fails */ {sql}; ROLLBACK"));
            }
        }
        self.subject.sync().await;
    }

    async fn compare(&self, counts: &mut Counts) {
        let truths = self.subject.truths(&self.keys).await;
        let truths = truths.unwrap_or_else(|error| panic!("{}\n{error}", self.history()));
        for ((number, key), truth) in truths {
            let loads = AtomicU64::new(0);
            let answer = self.subject.cached(&loads, number, key).await;
            let is_hit = loads.load(Relaxed) == 0;
            // A value that lasts a second may be old, and one that is not stored proves nothing.
            let stats = self.subject.stats();
            let is_followed = stats.statements_unfollowed == 0
                && (stats.statements_private == 0 || S::HAS_PRIVATE_QUERIES);
            if !is_followed || answer.as_ref().ok() != Some(&truth) {
                panic!(
                    "{}\n{}\nhit: {is_hit}, followed: {is_followed}\ncached: {answer:?}\ntruth:     {truth:?}",
                    self.history(),
                    self.subject.describe(number, key).await
                );
            }
            counts.add_comparison(is_hit, truth.is_empty(), self.keys[number] == VALUES);
        }
    }

    fn history(&self) -> String {
        let Self { seed, mode, subject, writes, .. } = self;
        format!(
            "{}\n-- The writes, up to the last:\n{}\n\nTRUTH_SEEDS={seed} fails in the mode {mode:?}",
            subject.schema_sql(),
            writes.join(";\n")
        )
    }
}
