//! The two ways to an answer: through the cache, and straight from the database.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall::cached;
use seawall::mysql::Db;
use sqlx::mysql::{MySqlArguments, MySqlConnectOptions, MySqlDatabaseError, MySqlRow};
use sqlx::{AssertSqlSafe, Column, Executor, MySqlExecutor, MySqlPool, Row, TypeInfo};

use super::values::Value;
use crate::subject::one_connection;

/// It has no `sql_mode` but this one, so it stores the nearest value where another would refuse.
pub fn pool(url: &str, sql_mode: &'static str) -> MySqlPool {
    let options: MySqlConnectOptions = url.parse().unwrap();
    let pool = one_connection::<sqlx::MySql>().after_connect(move |connection, _| {
        let set = AssertSqlSafe(format!("SET sql_mode = '{sql_mode}'"));
        Box::pin(async move { connection.execute(set).await.map(drop) })
    });
    pool.connect_lazy_with(options.statement_cache_capacity(1000))
}

/// `call` stands for the statement and its values.
#[cached(ttl = "1h", skip(loads, sql, values))]
pub async fn cached_answer(
    db: &Db,
    loads: &AtomicU64,
    call: (usize, usize),
    sql: &str,
    values: &[Value],
) -> sqlx::Result<String> {
    let _ = call;
    loads.fetch_add(1, Relaxed);
    answer(db, sql.into(), values).await
}

/// A prepared statement keeps the types that earlier values gave it, so each call has its own.
pub async fn true_answer(
    executor: impl MySqlExecutor<'_>,
    (number, key): (usize, usize),
    sql: &str,
    values: &[Value],
) -> sqlx::Result<String> {
    answer(executor, format!("/* {number} {key} */ {sql}"), values).await
}

async fn answer(
    executor: impl MySqlExecutor<'_>,
    sql: String,
    values: &[Value],
) -> sqlx::Result<String> {
    let mut arguments = MySqlArguments::default();
    values.iter().for_each(|value| value.bind(&mut arguments));
    let rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(executor).await?;
    let mut rows: Vec<_> = rows.iter().map(show).collect();
    rows.sort_unstable();
    Ok(rows.join(" "))
}

fn show(row: &MySqlRow) -> String {
    let cell = |column: &sqlx::mysql::MySqlColumn| {
        let place = column.ordinal();
        let Some(bytes) = row.get_unchecked::<Option<&[u8]>, _>(place) else {
            return "null".into();
        };
        match column.type_info().name() {
            name if name.ends_with("INT UNSIGNED") => row.get::<u64, _>(place).to_string(),
            name if name.ends_with("INT") => row.get::<i64, _>(place).to_string(),
            _ => bytes.escape_ascii().to_string(),
        }
    };
    format!("({})", row.columns().iter().map(cell).collect::<Vec<_>>().join(","))
}

/// The server's number for the error.
pub fn number_of(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

pub async fn explain(db: &Db, sql: &str) -> String {
    db.explain(sql).await.map_or_else(|it| it.to_string(), |it| it.to_string())
}
