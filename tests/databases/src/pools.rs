//! What each database's module has under the same names.

macro_rules! helpers {
    ($database:ty, $module:ident) => {
        pub fn pool(url: &str) -> sqlx::Pool<$database> {
            sqlx::pool::PoolOptions::new().max_connections(4).connect_lazy(url).unwrap()
        }

        /// It hears of others' writes only at a `sync`, so a test decides when.
        pub fn unhurried(pool: sqlx::Pool<$database>) -> seawall::$module::DbBuilder {
            let builder = seawall::$module::Db::builder(pool);
            builder.poll_every(100_000 * $crate::HOUR).max_lag(200_000 * $crate::HOUR)
        }

        /// Runs statements that Seawall knows nothing of.
        pub async fn run(pool: &sqlx::Pool<$database>, sql: &str) {
            let done = sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(pool).await;
            done.unwrap_or_else(|error| panic!("{sql}: {error}"));
        }
    };
}

pub(crate) use helpers;
