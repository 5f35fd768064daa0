//! The trial on PostgreSQL.

mod answers;
mod arguments;
mod conditions;
mod queries;
mod schema;
mod traps;
mod values;
mod writes;

use std::io::Write;
use std::sync::atomic::AtomicU64;

use database_tests::postgres::{run, unhurried};
use seawall::postgres::{DatabaseStats, Db, watch_sql};
use sqlx::{AssertSqlSafe, PgPool};
use test_servers::Postgres;

use self::answers::{Truth, cached_answer};
use self::queries::Query;
use self::schema::{Schema, TABLES};
use crate::dice::Dice;
use crate::seeds;
use crate::subject::{Answers, Subject, breaks_constraint, one_connection};

const RANDOM_QUERIES: usize = 16;
const TRAPS: usize = 13;

#[tokio::test]
async fn every_cached_answer_is_the_databases() {
    // Statistics change only when a seed says so, and planning each load would take most of the time.
    let server = Postgres::with_settings(&[
        "autovacuum=off",
        "jit=off",
        "plan_cache_mode=force_generic_plan",
    ]);
    server.run("postgres", "CREATE ROLE tenant");
    if !has_icu(&server) {
        // The test runner would hide a `println!`.
        let note = "this server has no ICU, so nondeterministic collations are not tested";
        writeln!(std::io::stderr(), "{note}").unwrap();
    }
    seeds::run_all::<OnPostgres>(&server, &format!("PostgreSQL {}", server.version())).await;
}

fn has_icu(server: &Postgres) -> bool {
    server.run("postgres", "SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'") == "t"
}

struct OnPostgres {
    database: String,
    schema: Schema,
    queries: Vec<Query>,
    db: Db,
    inside: PgPool,
    outside: PgPool,
}

impl Subject for OnPostgres {
    type Server = Postgres;

    const QUICK_WRITES: usize = 50;
    const KEYS_FOR_TABLES: usize = 1;
    const HAS_PRIVATE_QUERIES: bool = false;

    async fn create(server: &Postgres, dice: &Dice, turn: usize) -> Self {
        let schema = Schema::random(dice, has_icu(server));
        let turns = (0..TRAPS).map(|it| Some(turn * TRAPS + it)).chain([None; RANDOM_QUERIES]);
        let queries = turns.map(|turn| Query::random(dice, &schema, turn)).collect();
        let database = server.create_database();
        let pool = || one_connection().connect_lazy(&server.url(&database)).unwrap();
        let (inside, outside) = (pool(), pool());
        run(&outside, &schema.sql).await;
        run(&outside, &watch_sql(TABLES.into_iter().chain(["crowd"]))).await;
        let db = unhurried(inside.clone()).follow().await.unwrap();
        Self { database, schema, queries, db, inside, outside }
    }

    async fn remove(self, server: &Postgres) {
        self.inside.close().await;
        self.outside.close().await;
        server.run("postgres", &format!("DROP DATABASE {} WITH (FORCE)", self.database));
    }

    fn schema_sql(&self) -> &str {
        &self.schema.sql
    }

    fn query_count(&self) -> usize {
        self.queries.len()
    }

    fn statement(&self, dice: &Dice) -> String {
        writes::statement(dice, &self.schema)
    }

    fn sweep(&self, step: usize) -> String {
        writes::sweep(step)
    }

    fn migration(&self, dice: &Dice, turn: usize) -> String {
        writes::migration(dice, &self.schema, turn)
    }

    async fn run(&self, sql: &str) -> sqlx::Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.outside).await.map(drop)
    }

    fn is_expected(error: &sqlx::Error) -> bool {
        breaks_constraint(error)
    }

    async fn sync(&self) {
        self.db.sync().await.unwrap();
    }

    fn stats(&self) -> DatabaseStats {
        self.db.stats()
    }

    async fn cached(&self, loads: &AtomicU64, number: usize, key: usize) -> sqlx::Result<String> {
        cached_answer(&self.db, loads, &self.queries, number, key).await
    }

    async fn truths(&self, keys: &[usize]) -> sqlx::Result<Answers> {
        Truth::of(&self.queries, keys).answers(&self.outside).await
    }

    async fn describe(&self, number: usize, key: usize) -> String {
        let Query { sql, parameters, tenant, .. } = &self.queries[number];
        let arguments: Vec<_> = parameters.iter().map(|it| it.literal(key)).collect();
        let explained =
            self.db.explain(sql).await.map_or_else(|it| it.to_string(), |it| it.to_string());
        format!(
            "{sql}\narguments: {arguments:?}\ntenant: {tenant:?}\nexplained, with no tenant:\n{explained}"
        )
    }
}
