//! Either database, and its SQL.

use seawall::{mysql, postgres};
use serde::Serialize;
use sqlx::{AssertSqlSafe, Executor, MySqlExecutor, MySqlPool, PgExecutor, PgPool};

/// Each row with its version.
pub type Rows = sqlx::Result<Vec<(i64, i64)>>;

#[derive(Clone)]
pub enum Pool {
    Postgres(PgPool),
    MySql(MySqlPool),
}

#[derive(Clone, Hash, PartialEq, Eq, Serialize)]
pub enum Db {
    Postgres(postgres::Db),
    MySql(mysql::Db),
}

async fn raise_on_postgres(executor: impl PgExecutor<'_>, row: i64) -> sqlx::Result<i64> {
    let sql = "UPDATE items SET version = greatest(version + 1, (SELECT lowest FROM new_versions))
               WHERE id = $1 RETURNING version";
    sqlx::query_scalar(sql).bind(row).fetch_one(executor).await
}

async fn raise_on_mysql(executor: impl MySqlExecutor<'_>, row: i64) -> sqlx::Result<i64> {
    let sql = "UPDATE items
               SET version = LAST_INSERT_ID(GREATEST(version + 1, (SELECT lowest FROM new_versions)))
               WHERE id = ?";
    Ok(sqlx::query(sql).bind(row).execute(executor).await?.last_insert_id() as i64)
}

impl Pool {
    pub fn connect(url: &str) -> Self {
        match url.starts_with("mysql:") {
            true => Self::MySql(MySqlPool::connect_lazy(url).unwrap()),
            false => Self::Postgres(PgPool::connect_lazy(url).unwrap()),
        }
    }

    pub async fn follow(self) -> Db {
        match self {
            Self::Postgres(pool) => Db::Postgres(postgres::Db::follow(pool).await.unwrap()),
            Self::MySql(pool) => Db::MySql(mysql::Db::follow(pool).await.unwrap()),
        }
    }

    /// Gives the row a higher version, and returns that.
    pub async fn raise(&self, row: i64) -> sqlx::Result<i64> {
        match self {
            Self::Postgres(pool) => raise_on_postgres(pool, row).await,
            Self::MySql(pool) => raise_on_mysql(pool, row).await,
        }
    }
}

impl Db {
    pub async fn rows(&self, table: &str, column: &str, value: i64) -> Rows {
        let sql =
            |it| AssertSqlSafe(format!("SELECT id, version FROM {table} WHERE {column} = {it}"));
        match self {
            Self::Postgres(db) => sqlx::query_as(sql("$1")).bind(value).fetch_all(db).await,
            Self::MySql(db) => sqlx::query_as(sql("?")).bind(value).fetch_all(db).await,
        }
    }

    pub async fn raise(&self, row: i64) -> sqlx::Result<i64> {
        match self {
            Self::Postgres(db) => raise_on_postgres(db, row).await,
            Self::MySql(db) => raise_on_mysql(db, row).await,
        }
    }

    pub async fn raise_in_transaction(&self, row: i64) -> sqlx::Result<i64> {
        match self {
            Self::Postgres(db) => {
                let mut transaction = db.begin().await?;
                let version = raise_on_postgres(&mut *transaction, row).await?;
                transaction.commit().await.map(|()| version)
            }
            Self::MySql(db) => {
                let mut transaction = db.begin().await?;
                let version = raise_on_mysql(&mut *transaction, row).await?;
                transaction.commit().await.map(|()| version)
            }
        }
    }

    pub async fn run(&self, sql: String) -> sqlx::Result<()> {
        match self {
            Self::Postgres(db) => db.execute(AssertSqlSafe(sql)).await.map(drop),
            Self::MySql(db) => db.execute(AssertSqlSafe(sql)).await.map(drop),
        }
    }
}
