//! The loop of polls.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cache_core::database::Poll;
use sqlx::Database;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::subscription::Subscription;

/// After a failure, writers can't make it poll faster than this.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Reads one database's changes.
pub trait Poller: Send + 'static {
    type Error: Display + Send;

    /// Hands the feed every change that was committed before `poll` began, and tells it of its success.
    fn poll(&mut self, poll: Poll) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// Polls until the pool is closed. If the first poll fails, it only tells `started`.
pub(crate) async fn run<DB: Database, P: Poller>(
    subscription: Arc<Subscription<DB>>,
    mut poller: P,
    poll_every: Duration,
    started: oneshot::Sender<Result<(), P::Error>>,
) {
    let Subscription { pool, feed, failure, .. } = &*subscription;
    let first = take_turn(&subscription, &mut poller).await;
    let has_failed = first.is_err();
    if started.send(first).is_err() || has_failed {
        return;
    }
    while !pool.is_closed() {
        let _ = timeout(until_next_poll(poll_every), feed.until_asked()).await;
        let was_failing = failure.lock().is_some();
        let database = feed.name();
        match take_turn(&subscription, &mut poller).await {
            Ok(()) if was_failing => tracing::info!(database, "the database is heard again"),
            Ok(()) => {}
            Err(error) => {
                if !was_failing {
                    let message = "the database's changes can't be read; after `max_lag`, its entries are misses";
                    tracing::warn!(database, %error, "{message}");
                }
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
    *failure.lock() = Some("the pool is closed".into());
    feed.close();
}

/// All processes poll at once, so that they share the load which a change causes.
fn until_next_poll(poll_every: Duration) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    poll_every - Duration::from_nanos((now.as_nanos() % poll_every.as_nanos()) as u64)
}

async fn take_turn<DB: Database, P: Poller>(
    Subscription { feed, failure, .. }: &Subscription<DB>,
    poller: &mut P,
) -> Result<(), P::Error> {
    let poll = feed.begin_poll();
    let result = poller.poll(poll).await;
    *failure.lock() = result.as_ref().err().map(ToString::to_string);
    if result.is_err() {
        feed.fail(poll);
    }
    result
}
