//! What the task that polls and the statements share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cache_core::database::{self, Feed, FeedOptions};
use parking_lot::Mutex;
use sqlx::{Database, Pool};

#[derive(Clone, Copy, Debug)]
pub struct FeedLimits {
    pub max_lag: Duration,
    pub history_bytes: usize,
}

pub struct Subscription<DB: Database> {
    /// The user's, which polls never take from.
    pub pool: Pool<DB>,
    pub feed: Arc<Feed>,
    pub max_lag: Duration,
    /// Tells this run of the database from any other, and from its copies. It is part of keys.
    pub origin: AtomicU64,
    /// Why the last poll failed, if it did.
    pub(super) failure: Mutex<Option<String>>,
    pub(super) should_reconnect: AtomicBool,
}

impl<DB: Database> Subscription<DB> {
    /// `name` is what logs and metrics call the database.
    pub fn new(pool: Pool<DB>, name: String, limits: FeedLimits) -> Arc<Self> {
        let FeedLimits { max_lag, history_bytes } = limits;
        Arc::new(Self {
            pool,
            feed: database::new_feed(FeedOptions { name, max_lag, history_bytes }),
            max_lag,
            origin: AtomicU64::default(),
            failure: Mutex::default(),
            should_reconnect: AtomicBool::default(),
        })
    }

    /// For a statement that has met another server. It may be the poller that is on the old one.
    pub fn ask_to_reconnect(&self) {
        self.should_reconnect.store(true, Relaxed);
    }

    /// Returns once every commit from before the call has been applied. The error is the cause.
    pub async fn sync(&self) -> Result<(), String> {
        database::sync(&self.feed).await.map_err(|_| {
            let failure = self.failure.lock().clone();
            failure.unwrap_or_else(|| "no answer came within `max_lag`".into())
        })
    }
}
