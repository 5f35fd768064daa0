//! Takes one statement through the steps of an analysis.

use std::hash::{BuildHasher, RandomState};

use cache_sql::Doubt;
use cache_sql::dialect::Goal;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe, Connection, Executor, PgConnection, Row};

use super::calls::Calls;
use super::condition::UNUSED_PARAMETERS;
use super::plan::Plan;
use super::reads::reads;
use super::relation::{Relation, describe_relations};
use super::result::Analysis;
use crate::error::Error;
use crate::lexer::{literal, shift_parameters};
use crate::session::{SERVER, Surroundings};

/// With these, each join looks its rows up by key, no scan is left out, and the plan holds for any values.
const PLANNER_SETTINGS: [(&str, &str); 9] = [
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_partition_pruning", "off"),
    ("constraint_exclusion", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
    ("standard_conforming_strings", "on"),
];

/// A view or a table that is not scanned shows only here.
const LOCKED: &str = "SELECT DISTINCT relation FROM pg_locks WHERE pid = pg_backend_pid() \
                      AND locktype = 'relation' AND relation >= 16384";

#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub sql: &'a str,
    /// Without them, the server infers the parameters' types.
    pub arguments: Option<&'a PgArguments>,
    pub surroundings: &'a Surroundings,
    pub goal: Goal,
}

/// Also returns the server that has answered.
pub(crate) async fn analyse(
    connection: &mut PgConnection,
    subject: Subject<'_>,
) -> Result<(String, Analysis), Error> {
    let mut transaction =
        connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY").await?;
    let (server, version) = enter(&mut transaction, subject.surroundings).await?;
    let types = parameter_list(&mut transaction, subject.arguments).await?;
    // Behind a pooler, other clients have used this connection.
    let name = format!("seawall_{:x}", RandomState::new().hash_one(subject.sql));
    // As a prepared query, which can hold only one statement.
    let unused = ["bool"; UNUSED_PARAMETERS].join(", ");
    let sql = shift_parameters(subject.sql, UNUSED_PARAMETERS);
    let prepare = format!("PREPARE {name} ({unused}{types}) AS {sql}");
    sqlx::query(AssertSqlSafe(prepare)).persistent(false).execute(&mut *transaction).await?;

    // A rollback doesn't remove a prepared statement, and after an error nothing else can.
    transaction.execute("SAVEPOINT prepared").await?;
    let analysis = inspect(&mut transaction, subject, &name, version).await;
    transaction.execute(AssertSqlSafe(format!("ROLLBACK TO prepared; DEALLOCATE {name}"))).await?;
    transaction.rollback().await?;
    Ok((server, analysis?))
}

/// Gives the transaction the user's session, and returns the server and its version.
async fn enter(
    connection: &mut PgConnection,
    Surroundings { session, settings }: &Surroundings,
) -> Result<(String, i32), Error> {
    // The planner evaluates `current_setting` for its estimates, and fails on a missing one.
    let own = settings.iter().filter(|(name, _)| name.contains('.'));
    let all =
        own.map(|(name, value)| (name.as_str(), value.as_str())).chain(PLANNER_SETTINGS).chain([
            ("lock_timeout", "500ms"),
            ("statement_timeout", "5s"),
            ("search_path", &session.search_path),
            ("role", &session.role),
        ]);
    let calls = all
        .map(|(name, value)| format!(", set_config({}, {}, true)", literal(name), literal(value)));
    let version = "current_setting('server_version_num')::int / 10000";
    let sql = format!("SELECT {SERVER}, {version}{}", calls.collect::<String>());
    let row = connection.fetch_one(AssertSqlSafe(sql)).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}

/// The types that the driver sends, each after a comma.
async fn parameter_list(
    connection: &mut PgConnection,
    arguments: Option<&PgArguments>,
) -> Result<String, Error> {
    let Some(arguments) = arguments.filter(|it| it.len() > 0) else { return Ok(String::new()) };
    let types: Vec<_> = (1..=arguments.len()).map(|it| format!("pg_typeof(${it})")).collect();
    let sql = format!("SELECT ', ' || array_to_string(ARRAY[{}], ', ')", types.join(", "));
    let query = sqlx::query_scalar_with(AssertSqlSafe(sql), arguments.clone());
    Ok(query.persistent(false).fetch_one(connection).await?)
}

async fn inspect(
    connection: &mut PgConnection,
    Subject { sql, surroundings, goal, .. }: Subject<'_>,
    name: &str,
    version: i32,
) -> Result<Analysis, Error> {
    let texts_of =
        |relations: &[Relation]| relations.iter().flat_map(|it| it.texts.clone()).collect();
    let mut calls = Calls::default();
    let named = describe_relations(connection, LOCKED).await?;
    calls.add_statement(connection, sql, texts_of(&named)).await?;
    let changes = calls.changes();
    let doubts = calls.session_doubts(&surroundings.settings);
    if goal == Goal::Effects || !doubts.is_empty() {
        return Ok(Analysis { changes, reads: None, doubts });
    }

    let (plan, types) = plan(connection, name, !calls.may_hide_casts(&named)).await?;
    // Planning has locked partitions, and what the functions read that it has inlined or run.
    let relations = describe_relations(connection, LOCKED).await?;
    calls.add_sources(connection, texts_of(&relations)).await?;
    calls.add_plan(connection, &plan.expressions).await?;
    let mut doubts = calls.session_doubts(&surroundings.settings);
    doubts.extend(calls.hidden().cloned().map(Doubt::HidesReads));
    let reads = reads(&plan, &relations, &calls, &types, version, &mut doubts);
    doubts.dedup();
    Ok(Analysis { changes, reads: Some(reads), doubts })
}

/// The generic plan, and its parameters' types.
async fn plan(
    connection: &mut PgConnection,
    name: &str,
    trusts_casts: bool,
) -> Result<(Plan, Vec<u32>), Error> {
    let sql = "SELECT parameter_types::oid[]::int8[] FROM pg_prepared_statements WHERE name = $1";
    let query = sqlx::query_scalar(sql).bind(name).persistent(false);
    let types: Vec<i64> = query.fetch_one(&mut *connection).await?;
    let nulls = vec!["NULL"; types.len()].join(", ");
    let types: Vec<u32> = types.into_iter().skip(UNUSED_PARAMETERS).map(|oid| oid as u32).collect();
    let explain = format!("EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) EXECUTE {name} ({nulls})");
    let row = connection.fetch_one(AssertSqlSafe(explain)).await?;
    let plan = Plan::read(row.try_get_unchecked(0)?, &types, trusts_casts);
    Ok((plan.ok_or_else(|| Error::unreadable("a plan that is nested so deeply"))?, types))
}
