//! Small cases in which an analysis that is too eager, or a careless reading of the binlog, would
//! leave an old value.

mod queries;
mod types;
mod writes;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use database_tests::mysql::{run, unhurried};
use database_tests::{config, start};
use seawall::Mode;
use seawall::mysql::{Db, watch};
use sqlx::MySqlPool;
use test_servers::MySql;

use super::answers::{cached_answer, explain, pool, true_answer};
use super::values::Value;

struct Case {
    sql: String,
    values: Vec<Value>,
}

impl Case {
    /// Each of its parameters is 1.
    fn of(sql: &str) -> Self {
        Self { sql: sql.into(), values: vec![Value::Signed(1); sql.matches('?').count()] }
    }
}

struct Bench {
    db: Db,
    outside: MySqlPool,
    /// How many times `try_all` has run.
    rounds: usize,
    faults: Vec<String>,
}

impl Bench {
    async fn new(server: &MySql, sql_mode: &'static str) -> Self {
        let [inside, outside] = [(); 2].map(|()| pool(&server.url("near"), sql_mode));
        watch(&outside).await.unwrap();
        let db = unhurried(inside).follow().await.unwrap();
        Self { db, outside, rounds: 0, faults: Vec::new() }
    }

    /// Compares every case after every write. Returns the cases whose answers never changed.
    async fn try_all<'a>(
        &mut self,
        cases: &'a [Case],
        writes: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<&'a str> {
        self.rounds += 1;
        let mut seen = vec![HashSet::new(); cases.len()];
        self.compare(cases, "nothing", &mut seen).await;
        for write in writes {
            run(&self.outside, write.as_ref()).await;
            self.compare(cases, write.as_ref(), &mut seen).await;
        }
        let unchanged = cases.iter().zip(seen).filter(|(_, answers)| answers.len() < 2);
        unchanged.map(|(case, _)| case.sql.as_str()).collect()
    }

    /// The same, for cases that prove nothing unless their answers change.
    async fn spring_all(
        &mut self,
        cases: &[Case],
        writes: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        let unchanged = self.try_all(cases, writes).await;
        self.faults.extend(unchanged.iter().map(|sql| format!("no write changes {sql}")));
    }

    async fn compare(&mut self, cases: &[Case], write: &str, seen: &mut [HashSet<String>]) {
        self.db.sync().await.unwrap();
        let mut connection = self.outside.acquire().await.unwrap();
        for (number, Case { sql, values }) in cases.iter().enumerate() {
            let (call, loads) = ((self.rounds, number), AtomicU64::new(0));
            let truth = true_answer(&mut *connection, call, sql, values).await;
            // No answer is equal to this, so a case that the server refuses is a fault too.
            let truth = truth.unwrap_or_else(|error| error.to_string());
            let answer = cached_answer(&self.db, &loads, call, sql, values).await;
            let case = || format!("{sql} with {values:?}\n");
            if answer.as_ref().ok() != Some(&truth) && !self.faults.concat().contains(&case()) {
                self.faults.push(format!(
                    "{}after {write}\nhit: {}, cached: {answer:?}, truth: {truth:?}\n{}",
                    case(),
                    loads.load(Relaxed) == 0,
                    explain(&self.db, sql).await
                ));
            }
            seen[number].insert(truth);
        }
    }
}

#[tokio::test]
async fn no_trap_leaves_an_old_value() {
    let server = MySql::start();
    server.run("", "CREATE DATABASE near; CREATE DATABASE far");
    server.run("near", queries::SCHEMA);
    let _isolation = start(config(Mode::Memory)).await.isolate();

    let mut bench = Bench::new(&server, "").await;
    queries::spring(&mut bench, server.is_mariadb()).await;
    types::spring(&mut bench).await;
    writes::spring(&mut bench, server.is_mariadb()).await;
    let mut faults = bench.faults;
    for (sql_mode, traps) in queries::UNDER_MODES {
        let mut bench = Bench::new(&server, sql_mode).await;
        let cases: Vec<_> = traps.iter().copied().map(Case::of).collect();
        bench.spring_all(&cases, queries::writes()).await;
        faults.extend(bench.faults.iter().map(|fault| format!("under {sql_mode}: {fault}")));
    }
    assert!(faults.is_empty(), "{} faults:\n\n{}", faults.len(), faults.join("\n\n"));
}
