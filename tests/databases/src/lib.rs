//! What the tests on PostgreSQL share: a database of one test's own, and processes that follow it.
#![allow(missing_docs)]

use std::sync::LazyLock;
use std::time::Duration;

use seawall::postgres::{Db, DbBuilder};
use seawall::testing::Process;
use seawall::{Config, Mode};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};
use test_servers::Server;

static REDIS: LazyLock<Server> = LazyLock::new(Server::start);

pub const HOUR: Duration = Duration::from_secs(60 * 60);

/// A namespace of its own, on a Redis that the tests share unless the mode needs none.
pub fn config(mode: Mode) -> Config {
    // A loaded test machine must not look like a sick Redis.
    let config = Config::new().timeout(Duration::from_secs(10)).mode(mode);
    match mode {
        Mode::Memory => config,
        _ => config.redis_url(REDIS.url()).namespace(format!("test{:x}", fastrand::u64(..))),
    }
}

/// It stands for one process of a service. A `Db` belongs to the one that it is made in.
pub async fn start(config: Config) -> Process {
    Process::start(config.into_settings().unwrap(), fastrand::u64(..)).await.unwrap()
}

pub fn pool(url: &str) -> PgPool {
    PgPoolOptions::new().max_connections(4).connect_lazy(url).unwrap()
}

/// It hears of others' writes only at a `sync`, so a test decides when.
pub fn unhurried(pool: PgPool) -> DbBuilder {
    Db::builder(pool).poll_every(100_000 * HOUR).max_lag(200_000 * HOUR)
}

/// Runs statements that Seawall knows nothing of.
pub async fn run(pool: &PgPool, sql: &str) {
    let done = sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await;
    done.unwrap_or_else(|error| panic!("{sql}: {error}"));
}

/// Waits until `condition` holds, and fails after a minute.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let waited = tokio::time::timeout(Duration::from_secs(60), wait).await;
    waited.unwrap_or_else(|_| panic!("timed out waiting for {what}"));
}

/// Compiles the manual's snippets that need sqlx.
#[cfg(doctest)]
#[doc = concat!(include_str!("../../../README.md"), include_str!("../../../docs/postgres.md"))]
struct Manual;
