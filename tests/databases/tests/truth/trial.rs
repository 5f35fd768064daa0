//! One seed: a database, its queries, and a comparison of every answer after every write.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use database_tests::postgres::{run, unhurried};
use database_tests::{config, start};
use seawall::Mode;
use seawall::postgres::{Db, watch_sql};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};

use crate::answers::{Truth, cached_answer};
use crate::counts::Counts;
use crate::dice::{Dice, VALUES};
use crate::queries::Query;
use crate::schema::{Schema, TABLES};
use crate::writes;

const RANDOM_QUERIES: usize = 16;
const TRAPS: usize = 13;

struct Trial {
    seed: u64,
    mode: Mode,
    schema: Schema,
    queries: Vec<Query>,
    truth: Truth,
    db: Db,
    outside: PgPool,
    /// Those that have been committed.
    writes: Vec<String>,
}

/// With one connection, a seed meets the same plans in every run.
fn pool(url: &str) -> PgPool {
    PgPoolOptions::new().max_connections(1).test_before_acquire(false).connect_lazy(url).unwrap()
}

/// `url` is that of an empty database.
pub async fn run_seed(seed: u64, steps: usize, url: &str, has_icu: bool, counts: &mut Counts) {
    let dice = Dice::new(seed);
    let schema = Schema::random(&dice, has_icu);
    let turn = seed as u32 as usize;
    let turns = (0..TRAPS).map(|it| Some(turn * TRAPS + it)).chain([None; RANDOM_QUERIES]);
    let queries: Vec<_> = turns.map(|turn| Query::random(&dice, &schema, turn)).collect();
    let outside = pool(url);
    run(&outside, &schema.sql).await;
    run(&outside, &watch_sql(TABLES.into_iter().chain(["crowd"]))).await;

    // With no local tier, each hit rests on its stamp.
    let mode = if seed % 5 == 2 { Mode::Redis } else { Mode::Memory };
    let _isolation = start(config(mode)).await.isolate();
    let inside = pool(url);
    let db = unhurried(inside.clone()).follow().await.unwrap();
    let truth = Truth::of(&queries, &count_keys(&db, &queries).await);
    let mut trial = Trial { seed, mode, schema, queries, truth, db, outside, writes: Vec::new() };

    trial.compare(counts).await;
    let migrates_at = 30 + dice.below(10);
    for step in 0..steps {
        let sql = match step {
            ..VALUES => writes::sweep(step),
            _ if step == migrates_at => writes::migration(&dice, &trial.schema, turn),
            _ if (migrates_at..migrates_at + 4).contains(&step) => writes::sweep(step),
            _ => writes::write(&dice, &trial.schema),
        };
        trial.write(sql).await;
        trial.compare(counts).await;
    }
    counts.add_statements(&trial.db.stats());
    inside.close().await;
    trial.outside.close().await;
}

/// How many keys to ask each query with. One that follows a whole table is loaded again so often
/// that it gets only one.
async fn count_keys(db: &Db, queries: &[Query]) -> Vec<usize> {
    let mut counts = Vec::new();
    for number in 0..queries.len() {
        let before = db.stats().statements_by_table;
        // The first comparison reports an error.
        let _ = cached_answer(db, &AtomicU64::new(0), queries, number, 0).await;
        counts.push(if db.stats().statements_by_table > before { 1 } else { VALUES });
    }
    counts
}

impl Trial {
    async fn write(&mut self, sql: String) {
        let mut connection = self.outside.acquire().await.unwrap();
        match sqlx::raw_sql(AssertSqlSafe(sql.as_str())).execute(&mut *connection).await {
            Ok(_) => self.writes.push(sql),
            Err(error) => {
                let code = error.as_database_error().and_then(|it| it.code());
                let breaks_constraint = code.is_some_and(|code| code.starts_with("23"));
                assert!(breaks_constraint, "{}\n{sql}: {error}", self.history());
                sqlx::raw_sql("ROLLBACK").execute(&mut *connection).await.unwrap();
            }
        }
        self.db.sync().await.unwrap();
    }

    async fn compare(&self, counts: &mut Counts) {
        let truths = self.truth.answers(&self.outside).await;
        let truths = truths.unwrap_or_else(|error| panic!("{}\n{error}", self.history()));
        for ((number, key), truth) in truths {
            let loads = AtomicU64::new(0);
            let answer = cached_answer(&self.db, &loads, &self.queries, number, key).await;
            let is_hit = loads.load(Relaxed) == 0;
            // A value that lasts a second may be old, and one that is not stored proves nothing.
            let stats = self.db.stats();
            let is_followed = stats.statements_unfollowed + stats.statements_private == 0;
            if !is_followed || answer.as_ref().ok() != Some(&truth) {
                panic!(
                    "{}\n{}\nhit: {is_hit}, followed: {is_followed}\ncached: {answer:?}\ntruth:     {truth:?}",
                    self.history(),
                    self.describe(&self.queries[number], key).await
                );
            }
            counts.add_comparison(is_hit, truth.is_empty());
        }
    }

    fn history(&self) -> String {
        let Self { seed, mode, schema, writes, .. } = self;
        format!(
            "{}\n-- The writes, up to the last:\n{}\n\nTRUTH_SEEDS={seed} fails in the mode {mode:?}",
            schema.sql,
            writes.join(";\n")
        )
    }

    async fn describe(&self, query: &Query, key: usize) -> String {
        let Query { sql, parameters, tenant, .. } = query;
        let arguments: Vec<_> = parameters.iter().map(|it| it.literal(key)).collect();
        let explained =
            self.db.explain(sql).await.map_or_else(|it| it.to_string(), |it| it.to_string());
        format!(
            "{sql}\narguments: {arguments:?}\ntenant: {tenant:?}\nexplained, with no tenant:\n{explained}"
        )
    }
}
