//! Reads from a standby, while that has every change which this process has applied.

use std::time::{Duration, Instant};

use cache_core::database::within;
use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Executor, PgPool, Postgres, Row};

use crate::error::Error;
use crate::lexer::literal;
use crate::session::{Session, state_sql};

/// A load waits no longer for a standby, since the primary can answer.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(crate) struct Replica {
    pool: PgPool,
    failed_at: Mutex<Option<Instant>>,
}

impl Replica {
    pub fn new(pool: PgPool) -> Self {
        Self { pool, failed_at: Mutex::default() }
    }

    /// What another session reads may not be shared. A standby that doesn't answer now may do so later.
    pub async fn check(&self, of_primary: &Session) -> Result<(), Error> {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {}", state_sql())));
        let state = within(LONGEST_WAIT, query.fetch_one(&self.pool)).await.and_then(Result::ok);
        match state.map(Session::read) {
            Some(Ok((_, session))) if session != *of_primary => Err(Error::InvalidOption(
                "the replica's pool must have the same role, search path and time zone as the primary's",
            )),
            _ => Ok(()),
        }
    }

    /// A connection whose next snapshot sees the primary's log up to `wal`. The check is a statement
    /// of its own, since a snapshot is taken before its statement reads the position.
    pub async fn acquire(&self, epoch: &str, wal: &str) -> Option<PoolConnection<Postgres>> {
        if self.failed_at.lock().is_some_and(|at| at.elapsed() < REST_AFTER_FAILURE) {
            return None;
        }
        let check = format!("SELECT seawall.has_replayed({}, {})", literal(epoch), literal(wal));
        let acquire = async {
            let mut connection = self.pool.acquire().await?;
            let has_replayed: bool =
                connection.fetch_one(AssertSqlSafe(check)).await?.try_get(0)?;
            Ok(has_replayed.then_some(connection))
        };
        let acquired =
            within(LONGEST_WAIT, acquire).await.unwrap_or(Err(sqlx::Error::PoolTimedOut));
        acquired.unwrap_or_else(|error| {
            if self
                .failed_at
                .lock()
                .replace(Instant::now())
                .is_none_or(|at| at.elapsed() > 2 * REST_AFTER_FAILURE)
            {
                tracing::warn!(%error, "the replica doesn't answer, so loads read the primary");
            }
            None
        })
    }
}
