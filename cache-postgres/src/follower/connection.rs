//! The follower's own connection, which must lead where the user's pool does.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, PgPool};
use tokio::time::{Instant, timeout};

use crate::error::Error;
use crate::pool::options_for_one;

/// A connection that is silent for this long is replaced.
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(6);
/// A name may come to stand for another server while the old one keeps running.
const RENEW_EVERY: Duration = Duration::from_secs(30);
/// Polls wait for a renewal, and can go on without it.
const LONGEST_RENEWAL: Duration = Duration::from_millis(500);

pub(super) struct OwnConnection {
    pub inner: PgConnection,
    options: Arc<PgConnectOptions>,
    renewed_at: Instant,
}

pub(super) async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let timed_out = |_| sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
    timeout(LONGEST_ROUND_TRIP, call).await.map_err(timed_out)?
}

impl OwnConnection {
    pub async fn open(pool: &PgPool) -> Result<Self, Error> {
        let options = pool.connect_options();
        let own = options_for_one(pool).connect_lazy_with((*options).clone());
        let inner = own.acquire().await?.detach();
        Ok(Self { inner, options, renewed_at: Instant::now() })
    }

    pub async fn renew_if_due(&mut self, pool: &PgPool, is_asked: bool) {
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
