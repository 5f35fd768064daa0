//! Calls on keys, tags and caches that never come again. The checker's few rows would hide a leak
//! of something for each key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use seawall::{Cache, bypass, cached, depends_on, invalidates, observe, refresh, transaction};
use tokio::task::JoinSet;
use tokio::time::sleep;

#[cached(name = "churn-row", ttl = "2s", tags = [format!("churn-{key}")], handle = rows)]
async fn row(key: &str) -> String {
    key.to_owned()
}

#[cached(
    name = "churn-view",
    strategy = "refresh_ahead",
    ttl = "1s",
    max_stale = "1s",
    keep_warm = "1s"
)]
async fn view(key: &str) -> String {
    depends_on(format!("churn-late-{key}")).await;
    row(key).await
}

#[cached(name = "churn-session", ttl = "forever", idle = "400ms", hash_key)]
async fn session(key: &str) -> String {
    key.to_owned()
}

#[cached(name = "churn-slow", ttl = "1s", soft_timeout = "5ms", max_loads = 8, fallback = |_| None)]
async fn slow(key: &str) -> Option<String> {
    sleep(Duration::from_millis(20)).await;
    Some(row(key).await)
}

#[invalidates(rows, key = key, again_after = "200ms")]
async fn write(key: &str) {
    row(key).await;
}

/// Each step is a task, so that the rate is the same on a busy machine, and with it the number of keys.
pub async fn keep_on(is_busy: Arc<AtomicBool>) {
    let key = |number: u64| format!("{}.{number}", std::process::id());
    let (mut ticks, mut steps) =
        (tokio::time::interval(Duration::from_millis(125)), JoinSet::new());
    for number in (2..).take_while(|_| is_busy.load(Relaxed)) {
        ticks.tick().await;
        steps.spawn(async move { step(&key(number), &key(number - 2)).await });
        while let Some(ended) = steps.try_join_next() {
            ended.unwrap();
        }
    }
    steps.join_all().await;
}

/// `earlier` is a key from a moment ago, so that some reads extend an entry under `idle`.
async fn step(key: &str, earlier: &str) {
    assert_eq!(observe(view(key)).await.0, key);
    assert_eq!([session(key).await, session(earlier).await], [key, earlier]);
    assert!(slow(key).await.is_none_or(|value| value == key));
    assert_eq!([refresh(row(earlier)).await, bypass(view(key)).await], [earlier, key]);
    rows().explain(key).await;
    transaction(write(earlier)).await;

    let owned: Cache<(), String> = Cache::local().ttl(Duration::from_secs(60)).build().unwrap();
    let load = async || Ok::<_, ()>(row(key).await);
    assert_eq!(owned.get_or_load_scoped(&(), load).await.as_deref(), Ok(key));
}
