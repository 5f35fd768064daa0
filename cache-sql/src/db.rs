//! A followed database, as users hold it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cache_core::database::{self, DatabaseStats};
use serde::{Serialize, Serializer};
use sqlx::{Arguments, Database, Encode, Pool, SqlSafeStr, Type};
use tokio::sync::oneshot;

use crate::dialect::{Connected, Dialect, DialectError, KeyValue, ReadsReplicas};
use crate::doubt::Doubt;
use crate::explanation::StatementExplanation;
use crate::polling::{self, FeedLimits};
use crate::shared::Shared;
use crate::statement::Kind;
use crate::transaction::Transaction;
use crate::warnings::Warnings;

const MOST_HISTORY_BYTES: usize = 1 << 30;

/// A database whose changes end the cached values that were read from it.
///
/// `&Db` is an sqlx executor. A query on it inside a cached function makes the entry depend on the
/// rows that it could have read. A write on it returns once this process has seen its effect.
///
/// Clones are cheap, and share one follower. In a key it stands for its database and its session: the
/// role, the time zone and whatever else decides what a statement means.
pub struct Db<D: Dialect>(pub(crate) Arc<Shared<D>>);

/// The options of a [`Db`].
#[must_use]
pub struct DbBuilder<D: Dialect> {
    pool: Pool<D::Driver>,
    replica: Option<Pool<D::Driver>>,
    poll_every: Duration,
    limits: FeedLimits,
}

impl<D: Dialect> Db<D> {
    /// Follows the database that `pool` connects to, which must be a primary on which `watch` has
    /// run. It opens up to two connections beside the pool's.
    pub async fn follow(pool: Pool<D::Driver>) -> Result<Self, D::Error> {
        Self::builder(pool).follow().await
    }

    /// The same with options.
    pub fn builder(pool: Pool<D::Driver>) -> DbBuilder<D> {
        DbBuilder {
            pool,
            replica: None,
            poll_every: Duration::from_millis(50),
            limits: FeedLimits { max_lag: Duration::from_secs(2), history_bytes: 16 << 20 },
        }
    }

    /// Begins a transaction. `&mut *transaction` is an executor.
    pub async fn begin(&self) -> sqlx::Result<Transaction<D>> {
        Transaction::begin(&self.0, "BEGIN".into_sql_str()).await
    }

    /// The same with a statement of your own, as for another isolation level.
    pub async fn begin_with(&self, statement: impl SqlSafeStr) -> sqlx::Result<Transaction<D>> {
        Transaction::begin(&self.0, statement.into_sql_str()).await
    }

    /// Returns once this process has applied every commit from before the call, whoever made it.
    /// Callers at one time share a poll. It fails if that does, or takes longer than `max_lag`.
    pub async fn sync(&self) -> Result<(), D::Error> {
        self.0.subscription.sync().await.map_err(D::Error::unheard)
    }

    /// What a statement would depend on, and why a table is followed whole. It doesn't run the statement.
    pub async fn explain(&self, sql: &str) -> Result<StatementExplanation, D::Error> {
        Ok(StatementExplanation::new(match D::kind_of(sql) {
            Kind::Query => return self.0.dialect.explain_query(sql).await,
            Kind::Session(_) => Vec::new(),
            Kind::Write(_) => vec![Doubt::Writes],
            Kind::Opaque => vec![Doubt::Opaque],
        }))
    }

    /// Makes the entry that is being loaded depend on the rows that have `value` in `column`, or that
    /// come to have it. It is for a body that reads through another driver or a stored function.
    ///
    /// Call it before the read or after. A PostgreSQL array stands for each of its values. The entry
    /// depends on the whole table if the column is no key column, or the value has another type. Outside
    /// a load it does nothing, and after an error the value is not stored.
    pub async fn depends_on_row<'v, V: Encode<'v, D::Driver> + Type<D::Driver>>(
        &self,
        table: &str,
        column: &str,
        value: V,
    ) -> Result<(), D::Error> {
        let type_info = value.produces().unwrap_or_else(V::type_info);
        let mut arguments = <D::Driver as Database>::Arguments::default();
        let type_info = arguments.add(value).is_ok().then_some(type_info);
        self.0.declare(table, Some(KeyValue { column, arguments, type_info })).await
    }

    /// The same for every row of `table`.
    pub async fn depends_on_table(&self, table: &str) -> Result<(), D::Error> {
        self.0.declare(table, None).await
    }

    /// Its lag, and its counts since `follow`.
    pub fn stats(&self) -> DatabaseStats {
        self.0.feed().stats()
    }

    /// A copy of a database has its name, but never its origin. 48 bits keep keys short.
    fn key(&self) -> u64 {
        (self.0.subscription.origin.load(Relaxed) ^ self.0.identity) >> 16
    }
}

impl<D: Dialect> DbBuilder<D> {
    /// How often it asks for changes, and so how soon another's write takes effect. The default is 50 ms.
    pub fn poll_every(self, poll_every: Duration) -> Self {
        Self { poll_every, ..self }
    }

    /// How long its entries are served after the database was last heard. The default is 2 s.
    pub fn max_lag(self, max_lag: Duration) -> Self {
        Self { limits: FeedLimits { max_lag, ..self.limits }, ..self }
    }

    /// The memory for past changes, against which Redis's entries are checked. With too little, old
    /// entries are loaded again sooner. The default is 16 MiB, which holds a million keys.
    pub fn history_bytes(self, history_bytes: usize) -> Self {
        Self { limits: FeedLimits { history_bytes, ..self.limits }, ..self }
    }

    /// Checks the database, and returns once its first poll has been applied.
    pub async fn follow(self) -> Result<Db<D>, D::Error> {
        self.validate().map_err(D::Error::invalid_option)?;
        let Connected { dialect, poller, subscription, identity } =
            D::connect(self.pool, self.replica, self.limits).await?;
        let no_thread = || D::Error::unheard("Seawall's thread could not be started".into());
        let (started, first_poll) = oneshot::channel();
        let polls = polling::run(Arc::clone(&subscription), poller, self.poll_every, started);
        let poller = database::spawn(polls).ok_or_else(no_thread)?;
        let shared =
            Shared { dialect, subscription, identity, warnings: Warnings::default(), poller };
        first_poll.await.map_err(|_| no_thread())??;
        Ok(Db(Arc::new(shared)))
    }

    fn validate(&self) -> Result<(), &'static str> {
        Err(match () {
            () if self.poll_every < Duration::from_millis(1) => "`poll_every` must be 1 ms or more",
            () if self.limits.max_lag <= self.poll_every => {
                "`max_lag` must be longer than `poll_every`, or entries would lapse between polls"
            }
            () if self.limits.history_bytes > MOST_HISTORY_BYTES => {
                "`history_bytes` must be 1 GiB or less"
            }
            () => return Ok(()),
        })
    }
}

impl<D: ReadsReplicas> DbBuilder<D> {
    /// A physical standby for the queries of loads, while it has every change that this process has
    /// seen. Only PostgreSQL has this.
    pub fn replica(self, pool: Pool<D::Driver>) -> Self {
        Self { replica: Some(pool), ..self }
    }
}

impl<D: Dialect> fmt::Debug for DbBuilder<D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut it = formatter.debug_struct("DbBuilder");
        it.field("poll_every", &self.poll_every)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

impl<D: Dialect> Clone for Db<D> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<D: Dialect> Serialize for Db<D> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.key())
    }
}

/// Without the origin, which can change while it is in a map.
impl<D: Dialect> Hash for Db<D> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity.hash(state);
    }
}

impl<D: Dialect> PartialEq for Db<D> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.key(), self.0.identity) == (other.key(), other.0.identity)
    }
}

impl<D: Dialect> Eq for Db<D> {}

impl<D: Dialect> fmt::Debug for Db<D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut it = formatter.debug_struct("Db");
        it.field("database", &self.0.feed().name())
            .field("key", &self.key())
            .finish_non_exhaustive()
    }
}
