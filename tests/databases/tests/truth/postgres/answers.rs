//! The two ways to an answer: through the cache, and straight from the database.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall::cached;
use seawall::postgres::Db;
use sqlx::postgres::PgArguments;
use sqlx::{AssertSqlSafe, Executor, PgPool, Row};

use super::arguments::Parameter;
use super::queries::Query;
use crate::dice::VALUES;
use crate::subject::Answers;

/// The rows of the query with this `number`, sorted.
#[cached(ttl = "1h", skip(loads, queries))]
pub async fn cached_answer(
    db: &Db,
    loads: &AtomicU64,
    queries: &[Query],
    number: usize,
    key: usize,
) -> sqlx::Result<String> {
    loads.fetch_add(1, Relaxed);
    let Query { sql, parameters, tenant, is_persistent } = &queries[number];
    let mut arguments = PgArguments::default();
    parameters.iter().for_each(|parameter| parameter.bind(key, &mut arguments));
    let query =
        sqlx::query_scalar_with(AssertSqlSafe(sql.as_str()), arguments).persistent(*is_persistent);
    let mut rows: Vec<String> = match tenant {
        None => query.fetch_all(db).await?,
        Some(tenant) => {
            let mut transaction = db.begin().await?;
            transaction.execute(AssertSqlSafe(become_tenant(*tenant))).await?;
            let rows = query.fetch_all(&mut *transaction).await?;
            transaction.commit().await?;
            rows
        }
    };
    rows.sort_unstable();
    Ok(rows.join(" "))
}

fn become_tenant(tenant: usize) -> String {
    format!("SET LOCAL ROLE tenant; SET LOCAL app.tenant = {tenant}")
}

/// Asks for all keys of many queries in one statement, on a pool that Seawall knows nothing of.
pub struct Truth(Vec<Batch>);

struct Batch {
    sql: String,
    numbers: Vec<usize>,
    tenant: Option<usize>,
    is_persistent: bool,
}

impl Truth {
    /// `keys` is how many each query is asked with.
    pub fn of(queries: &[Query], keys: &[usize]) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (number, query) in queries.iter().enumerate() {
            groups.entry((query.tenant, query.is_persistent)).or_default().push(number);
        }
        let row = |key| format!("({key}, {})", Parameter::ALL.map(|it| it.literal(key)).join(", "));
        let rows = (0..VALUES).map(row).collect::<Vec<_>>().join(", ");
        let names = Parameter::ALL.map(|it| format!("p_{it:?}")).join(", ");
        let batch = |((tenant, is_persistent), numbers): (_, Vec<usize>)| {
            let column = |it: &usize| {
                format!("CASE WHEN key < {} THEN {} END", keys[*it], subquery(&queries[*it]))
            };
            let columns: Vec<_> = numbers.iter().map(column).collect();
            let columns = columns.join(", ");
            let sql =
                format!("SELECT {columns} FROM (VALUES {rows}) k (key, {names}) ORDER BY key");
            Batch { sql, numbers, tenant, is_persistent }
        };
        Self(groups.into_iter().map(batch).collect())
    }

    pub async fn answers(&self, pool: &PgPool) -> sqlx::Result<Answers> {
        let mut answers = Vec::new();
        for Batch { sql, numbers, tenant, is_persistent } in &self.0 {
            let query = sqlx::query(AssertSqlSafe(sql.as_str())).persistent(*is_persistent);
            let rows = match tenant {
                None => query.fetch_all(pool).await?,
                Some(tenant) => {
                    let begin = AssertSqlSafe(format!("BEGIN; {}", become_tenant(*tenant)));
                    query.fetch_all(&mut *pool.begin_with(begin).await?).await?
                }
            };
            for (column, number) in numbers.iter().enumerate() {
                let asked = rows.iter().map_while(|row| row.get::<Option<String>, _>(column));
                answers.extend(asked.enumerate().map(|(key, answer)| ((*number, key), answer)));
            }
        }
        Ok(answers)
    }
}

/// The query's answer, with the columns of `k` for its parameters.
fn subquery(Query { sql, parameters, .. }: &Query) -> String {
    let replace =
        |sql: String, (place, it)| sql.replace(&format!("${}", place + 1), &format!("k.p_{it:?}"));
    let sql = parameters.iter().enumerate().fold(sql.clone(), replace);
    format!("(SELECT coalesce(string_agg(v, ' ' ORDER BY v COLLATE \"C\"), '') FROM ({sql}) q (v))")
}
