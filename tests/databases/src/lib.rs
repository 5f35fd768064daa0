//! What the tests on databases share: pools, and processes that follow a database.
#![allow(missing_docs)]

pub mod mysql;
mod pools;
pub mod postgres;

use std::sync::LazyLock;
use std::time::Duration;

use seawall::testing::Process;
use seawall::{Config, Mode};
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
#[doc = concat!(include_str!("../../../README.md"), include_str!("../../../docs/databases.md"))]
struct Manual;
