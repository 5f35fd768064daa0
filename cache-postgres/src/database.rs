//! One followed database, and the analyses that are made on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::database::within;
use cache_sql::dialect::{LONGEST_STATEMENT, TOO_LONG};
use cache_sql::polling::{Subscription, options_for_one};
use parking_lot::Mutex;
use sqlx::PgPool;
use sqlx::pool::PoolConnection;

use crate::analysis::{Analysis, Subject, analyse};
use crate::definitions::{AnalysisKey, Definitions};
use crate::error::Error;
use crate::follower::Latest;
use crate::replica::Replica;
use crate::session::Surroundings;

const LONGEST_WAIT_FOR_CONNECTION: Duration = Duration::from_secs(3);
const LONGEST_ANALYSIS: Duration = Duration::from_secs(10);
/// Where the server has no connection to spare, statements must not all wait for one.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// PostgreSQL's part of a `Db`.
pub struct Postgres {
    pub(crate) subscription: Arc<Subscription<sqlx::Postgres>>,
    pub(crate) replica: Option<Replica>,
    pub(crate) latest: Arc<Latest>,
    /// Those of the pool's connections.
    pub(crate) surroundings: Surroundings,
    /// Whether a transaction keeps its first snapshot, unless it says otherwise.
    pub(crate) fixes_snapshots: bool,
    pub(crate) side: SidePool,
}

/// The connection for analyses, which is closed again when there have been none for a while.
pub(crate) struct SidePool {
    pool: PgPool,
    failed_at: Mutex<Option<Instant>>,
}

impl SidePool {
    pub fn beside(pool: &PgPool) -> Self {
        let options =
            options_for_one(pool).idle_timeout(Duration::from_secs(60)).test_before_acquire(true);
        let pool = options.connect_lazy_with((*pool.connect_options()).clone());
        Self { pool, failed_at: Mutex::default() }
    }
}

impl Postgres {
    pub(crate) fn definitions(&self) -> Arc<Definitions> {
        Arc::clone(&self.latest.definitions.read())
    }

    pub(crate) async fn side_connection(&self) -> Result<PoolConnection<sqlx::Postgres>, Error> {
        let SidePool { pool, failed_at } = &self.side;
        if self.subscription.pool.is_closed() {
            return Err(sqlx::Error::PoolClosed.into());
        } else if failed_at.lock().is_some_and(|at| at.elapsed() < REST_AFTER_FAILURE) {
            return Err(sqlx::Error::PoolTimedOut.into());
        }
        // The user may have given the pool a new password.
        pool.set_connect_options((*self.subscription.pool.connect_options()).clone());
        let acquired = within(LONGEST_WAIT_FOR_CONNECTION, pool.acquire()).await;
        let acquired = acquired.unwrap_or(Err(sqlx::Error::PoolTimedOut));
        Ok(acquired.inspect_err(|_| *failed_at.lock() = Some(Instant::now()))?)
    }

    /// The analysis under these definitions. A failure is not remembered.
    pub(crate) async fn analysis(
        &self,
        definitions: &Definitions,
        subject: Subject<'_>,
    ) -> Result<Arc<Analysis>, Error> {
        let length = subject.sql.len();
        if length > LONGEST_STATEMENT {
            return Err(Error::unreadable(&format!("{TOO_LONG}; bind an array instead")));
        }
        let key = AnalysisKey::of(subject);
        if let Some(known) = definitions.analyses.get(&key, length) {
            return Ok(known);
        }
        let mut connection = self.side_connection().await?;
        // Those who have waited for the connection find it done.
        if let Some(known) = definitions.analyses.get(&key, length) {
            return Ok(known);
        }
        let analysis = Box::pin(self.analyse_on(&mut connection, definitions, subject)).await?;
        Ok(definitions.analyses.insert(key, length, analysis))
    }

    pub(crate) async fn analyse_on(
        &self,
        connection: &mut PoolConnection<sqlx::Postgres>,
        definitions: &Definitions,
        subject: Subject<'_>,
    ) -> Result<Analysis, Error> {
        match within(LONGEST_ANALYSIS, analyse(connection, subject)).await.transpose()? {
            Some((server, analysis)) if server == definitions.server => Ok(analysis),
            _ => {
                connection.close_on_drop();
                self.subscription.ask_to_reconnect();
                Err(Error::Unheard("the server has changed, or doesn't answer".into()))
            }
        }
    }
}
