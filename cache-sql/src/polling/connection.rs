//! The poller's own connection, which must lead where the user's pool does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sqlx::pool::PoolOptions;
use sqlx::{Connection, Database, Pool};
use tokio::time::{Instant, timeout};

use super::subscription::Subscription;

/// A connection that is silent for this long is replaced.
pub const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(6);
/// A name may come to stand for another server while the old one keeps running.
const RENEW_EVERY: Duration = Duration::from_secs(30);
/// Polls wait for a renewal, and can go on without it.
const LONGEST_RENEWAL: Duration = Duration::from_millis(500);

pub struct OwnConnection<DB: Database> {
    pub inner: DB::Connection,
    /// Set on each new connection, for a poller that must check where it leads.
    pub is_new: bool,
    options: Arc<<DB::Connection as Connection>::Options>,
    renewed_at: Instant,
}

pub async fn in_time<T, E: From<sqlx::Error>>(
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    limited_to(LONGEST_ROUND_TRIP, call).await
}

pub async fn limited_to<T, E: From<sqlx::Error>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let timed_out = |_| sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
    timeout(limit, call).await.map_err(timed_out)?
}

/// The pool's options for a single connection. They are copied, so that the user's `after_connect` runs.
pub fn options_for_one<DB: Database>(pool: &Pool<DB>) -> PoolOptions<DB> {
    pool.options().clone().max_connections(1).min_connections(0)
}

impl<DB: Database> OwnConnection<DB> {
    /// The one in `slot`, which is opened or renewed first if need be.
    pub async fn keep<'a>(
        slot: &'a mut Option<Self>,
        subscription: &Subscription<DB>,
    ) -> sqlx::Result<&'a mut Self> {
        let is_asked = subscription.should_reconnect.swap(false, Relaxed);
        match slot {
            Some(connection) => {
                connection.renew_if_due(&subscription.pool, is_asked).await;
                Ok(connection)
            }
            None => Ok(slot.insert(in_time(Self::open(&subscription.pool)).await?)),
        }
    }

    async fn open(pool: &Pool<DB>) -> sqlx::Result<Self> {
        let options = pool.connect_options();
        let own = options_for_one(pool).connect_lazy_with((*options).clone());
        let inner = own.acquire().await?.detach();
        Ok(Self { inner, is_new: true, options, renewed_at: Instant::now() })
    }

    async fn renew_if_due(&mut self, pool: &Pool<DB>, is_asked: bool) {
        let options = pool.connect_options();
        if is_asked
            || !Arc::ptr_eq(&options, &self.options)
            || self.renewed_at.elapsed() > RENEW_EVERY
        {
            self.options = options;
            self.renewed_at = Instant::now();
            if let Ok(Ok(new)) = timeout(LONGEST_RENEWAL, Self::open(pool)).await {
                let old = std::mem::replace(self, new).inner;
                tokio::spawn(timeout(LONGEST_ROUND_TRIP, old.close()));
            }
        }
    }
}
