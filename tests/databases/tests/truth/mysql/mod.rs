//! The trial on MySQL, and the cases that chance would seldom make.

mod answers;
mod collations;
mod conditions;
mod joins;
mod queries;
mod schema;
mod traps;
mod values;
mod writer;
mod writes;

use std::sync::atomic::AtomicU64;

use database_tests::mysql::{run, unhurried};
use seawall::mysql::{DatabaseStats, Db, watch};
use sqlx::{AssertSqlSafe, MySqlPool};
use test_servers::MySql;

use self::answers::{cached_answer, explain, number_of, pool, true_answer};
use self::schema::{NARROW, Schema, WIDE};
use self::values::{Kind, Value};
use self::writer::{Writer, place_parameters};
use crate::dice::{Dice, VALUES};
use crate::seeds;
use crate::subject::{Answers, Subject, breaks_constraint};

const QUERIES: usize = 16;
/// So many refusals in a row are no longer chance.
const TRIES: usize = 50;

#[tokio::test]
async fn every_cached_answer_is_the_databases() {
    // Statistics change only when a seed says so, and a stack trace can hang a crashing server.
    let server = MySql::with_settings(&["innodb_stats_auto_recalc=OFF", "loose_stack_trace=OFF"]);
    if server.is_mariadb() {
        // With these, it can crash when a statement with nested subqueries runs again.
        server.run("", "SET GLOBAL optimizer_switch = 'exists_to_in=off,semijoin=off'");
    }
    let (name, (major, minor)) =
        (if server.is_mariadb() { "MariaDB" } else { "MySQL" }, server.version());
    seeds::run_all::<OnMySql>(&server, &format!("{name} {major}.{minor}")).await;
}

struct Query {
    sql: String,
    parameters: Vec<Kind>,
}

impl Query {
    /// One that the server takes with every key.
    async fn random(dice: &Dice, schema: &Schema, outside: &MySqlPool, number: usize) -> Self {
        let mut refusals = Vec::new();
        while refusals.len() < TRIES {
            let (sql, parameters) = place_parameters(&Writer::for_query(dice, schema).query());
            let query = Self { sql, parameters };
            match query.keys_with_rows(outside, number).await {
                // Few writes change an empty answer.
                Ok(..3) if dice.percent(70) => {}
                Ok(_) => return query,
                Err(sqlx::Error::Database(error)) => {
                    refusals.push(format!("{}: {error}", query.sql))
                }
                Err(error) => panic!("the server has gone, at {}: {error}", query.sql),
            }
        }
        panic!("the server takes no query: {refusals:#?}");
    }

    async fn keys_with_rows(&self, outside: &MySqlPool, number: usize) -> sqlx::Result<usize> {
        let (mut connection, mut count) = (outside.acquire().await?, 0);
        // MariaDB refuses some statements only when they run again.
        true_answer(&mut *connection, (number, 0), &self.sql, &self.values(0)).await?;
        for key in 0..VALUES {
            let values = self.values(key);
            let answer = true_answer(&mut *connection, (number, key), &self.sql, &values).await?;
            count += usize::from(!answer.is_empty());
        }
        Ok(count)
    }

    fn values(&self, key: usize) -> Vec<Value> {
        self.parameters.iter().map(|kind| kind.argument(key)).collect()
    }
}

async fn add_views(dice: &Dice, schema: &mut Schema, outside: &MySqlPool) {
    let names = WIDE.join(", ");
    let plain = [
        ("plain", format!("AS SELECT {names} FROM t1")),
        ("starred", "AS SELECT * FROM far.t0".into()),
        ("swapped", format!("(a, id, b, s, m, y, n) AS SELECT {names} FROM plain")),
    ];
    for (view, definition) in plain {
        let sql = format!("CREATE VIEW {view} {definition}");
        run(outside, &sql).await;
        schema.add(sql);
        schema.views.push((view, WIDE));
    }
    for (view, shape) in [("view0", WIDE), ("view1", NARROW), ("view2", WIDE)] {
        for tries in 1.. {
            let writer = Writer::for_view(dice, schema);
            let sql = format!(
                "CREATE OR REPLACE ALGORITHM = {} VIEW {view}{} AS {}; SELECT * FROM {view}",
                dice.pick(&["UNDEFINED", "MERGE", "TEMPTABLE"]),
                writer.column_list(shape),
                writer.relation(shape, &[], dice.below(2))
            );
            match sqlx::raw_sql(AssertSqlSafe(sql.as_str())).execute(outside).await {
                Ok(_) => {
                    schema.add(sql);
                    break;
                }
                Err(error) => assert!(tries < TRIES, "{sql}: {error}"),
            }
        }
        schema.views.push((view, shape));
    }
}

/// After a migration, a query may compare collations that don't mix. Its old rows must then be gone.
fn allow_illegal_mix(answer: sqlx::Result<String>) -> sqlx::Result<String> {
    answer.or_else(|error| match number_of(&error) {
        Some(1253 | 1267 | 1270 | 1271) => Ok("illegal mix".into()),
        _ => Err(error),
    })
}

struct OnMySql {
    schema: Schema,
    queries: Vec<Query>,
    db: Db,
    inside: MySqlPool,
    outside: MySqlPool,
}

impl Subject for OnMySql {
    type Server = MySql;

    const QUICK_WRITES: usize = 36;
    const KEYS_FOR_TABLES: usize = 2;
    const HAS_PRIVATE_QUERIES: bool = true;

    async fn create(server: &MySql, dice: &Dice, turn: usize) -> Self {
        server.run("", "CREATE DATABASE near; CREATE DATABASE far");
        let mut schema = Schema::random(dice, server.is_mariadb(), turn);
        let [inside, outside] = [(); 2].map(|()| pool(&server.url("near"), schema.sql_mode));
        run(&outside, &schema.sql).await;
        add_views(dice, &mut schema, &outside).await;
        let mut queries = Vec::new();
        for number in 0..QUERIES {
            queries.push(Query::random(dice, &schema, &outside, number).await);
        }
        watch(&outside).await.unwrap();
        let db = unhurried(inside.clone()).follow().await.unwrap();
        Self { schema, queries, db, inside, outside }
    }

    async fn remove(self, server: &MySql) {
        self.inside.close().await;
        self.outside.close().await;
        server.run("", "DROP DATABASE far; DROP DATABASE near");
        // Or each seed would begin by reading the writes of all before it.
        drop(self);
        server.reset_binlog();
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
        match number_of(error) {
            // A migration has ended the transaction, and so its savepoint.
            Some(1305) => true,
            // The trigger writes a table that its statement uses.
            Some(1442) => true,
            // A foreign key forbids the migration.
            Some(1025 | 1701 | 1832 | 1833 | 1846 | 3780) => true,
            _ => breaks_constraint(error),
        }
    }

    async fn sync(&self) {
        self.db.sync().await.unwrap();
    }

    fn stats(&self) -> DatabaseStats {
        self.db.stats()
    }

    async fn cached(&self, loads: &AtomicU64, number: usize, key: usize) -> sqlx::Result<String> {
        let query = &self.queries[number];
        let (call, values) = ((number, key), query.values(key));
        allow_illegal_mix(cached_answer(&self.db, loads, call, &query.sql, &values).await)
    }

    async fn truths(&self, keys: &[usize]) -> sqlx::Result<Answers> {
        let (mut connection, mut answers) = (self.outside.acquire().await?, Vec::new());
        for (number, query) in self.queries.iter().enumerate() {
            for key in 0..keys[number] {
                let (call, values) = ((number, key), query.values(key));
                let answer = true_answer(&mut *connection, call, &query.sql, &values).await;
                let answer = allow_illegal_mix(answer);
                answers.push((call, answer.inspect_err(|_| println!("{} {values:?}", query.sql))?));
            }
        }
        Ok(answers)
    }

    async fn describe(&self, number: usize, key: usize) -> String {
        let query = &self.queries[number];
        let (sql, values) = (&query.sql, query.values(key));
        // If this differs from the truth, the server disagrees with itself.
        let fresh = true_answer(&self.outside, (QUERIES, key), sql, &values).await;
        let explained = explain(&self.db, sql).await;
        format!("{sql}\narguments: {values:?}\nexplained:\n{explained}\nprepared anew: {fresh:?}")
    }
}
