//! What only real Redis servers can show: the stored format, faults and topologies.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod batch_lists;
mod bounds;
mod clears;
mod codecs;
mod conformance;
mod credentials;
mod dependencies;
mod faults;
mod format;
mod format_2;
mod format_3;
mod format_4;
mod golden;
mod hosts;
mod masters;
mod orderings;
mod outages;
mod plain_reads;
mod rollbacks;
mod round_trips;
mod sessions;
mod start_up;
mod tls;
mod topologies;
mod traffic;

use seawall::{BreakerState, Config};

/// With a deadline so long that a loaded test machine does not look like a sick Redis.
fn patient(url: impl Into<String>) -> Config {
    support::on_redis(url).timeout(support::secs(10))
}

/// Why `init` fails. Every secret in these tests has `hunter2` in it.
async fn refusal(config: Config) -> String {
    let shown = format!("{config:?}");
    let error = match config.into_settings() {
        Ok(settings) => support::Process::start(settings, 0).await.err().expect("init should fail"),
        Err(error) => error,
    };
    let shown = format!("{shown} {error} {error:?}");
    assert!(!shown.contains("hunter2") && !shown.contains("BEGIN"), "{shown}");
    error.to_string()
}

/// Waits until `process` stores a value in Redis, and finds it there.
async fn expect_caching(process: &support::Process) {
    let (db, cache) = (support::Db::new(), traffic::cache);
    support::until(async || {
        let id = fastrand::u64(..);
        let stored = process.run(cache().put(&id, None)).await.is_ok();
        stored
            && process.run(traffic::get(&db, id)).await.is_ok()
            && db.log().last() != Some(&vec![id])
    })
    .await;
    assert_eq!(process.enter(|| cache().stats()).backend_breaker, BreakerState::Closed);
}
