//! What the test programs share.
#![allow(dead_code, unused_imports)]

mod db;
mod late_notices;
mod logs;
#[path = "../../examples/custom_backend.rs"]
mod map_backend;

use std::time::Duration;

pub use db::{Db, DbError, Row};
pub use late_notices::{with_late_notices, with_outages};
pub use logs::Logs;
pub use map_backend::MapBackend;
use seawall::Config;
pub use seawall::testing::Process;
use tokio::task::JoinHandle;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn row(text: &str) -> Row {
    Ok(Some(text.to_owned()))
}

/// The namespace is the one that the tests' keys and the recordings have.
pub fn on_redis(url: impl Into<String>) -> Config {
    Config::new().redis_url(url).namespace("cache")
}

pub async fn start(config: Config) -> Process {
    Process::start(config.into_settings().unwrap(), fastrand::u64(..)).await.unwrap()
}

/// Waits for something that another task or server brings about.
#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let deadline = tokio::time::Instant::now() + secs(30);
        while !condition().await {
            assert!(tokio::time::Instant::now() < deadline, "never came true: {caller}");
            tokio::time::sleep(ms(1)).await;
        }
    }
}

/// Starts a task, and lets it run until it first waits.
pub async fn begin<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let (started, has_started) = tokio::sync::oneshot::channel();
    let handle = tokio::spawn(async move {
        let _ = started.send(());
        task.await
    });
    has_started.await.unwrap();
    handle
}

/// Starts `count` tasks, each up to its first wait, and gives a future of all their results.
pub async fn crowd<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    count: u64,
    task: impl Fn(u64) -> F,
) -> futures_util::future::TryJoinAll<JoinHandle<T>> {
    let started = futures_util::future::join_all((0..count).map(|index| begin(task(index))));
    futures_util::future::try_join_all(started.await)
}
