//! A followed database, as users hold it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cache_core::database::{self, DatabaseStats, FeedOptions};
use serde::{Serialize, Serializer};
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe, Encode, PgPool, Postgres, SqlSafeStr, Type};
use tokio::sync::oneshot;

use crate::declared::KeyValue;
use crate::error::Error;
use crate::explain::StatementExplanation;
use crate::follower::{Follower, Latest};
use crate::install::{FORMAT, check_server};
use crate::lexer::identifier;
use crate::replica::Replica;
use crate::session::{Session, Surroundings, state_sql};
use crate::shared::{Shared, SidePool};
use crate::transaction::Transaction;
use crate::warnings::Warnings;

const MOST_HISTORY_BYTES: usize = 1 << 30;

/// A database whose changes end the cached values that were read from it.
///
/// `&Db` is an sqlx executor. A query on it inside a cached function makes the entry depend on the
/// rows that it could have read. A write on it returns once this process has seen its effect.
///
/// Clones are cheap, and share one follower. In a key it stands for its database, role and search path.
#[derive(Clone)]
pub struct Db(pub(crate) Arc<Shared>);

/// The options of a [`Db`].
#[derive(Debug)]
#[must_use]
pub struct DbBuilder {
    pool: PgPool,
    replica: Option<PgPool>,
    poll_every: Duration,
    max_lag: Duration,
    history_bytes: usize,
}

impl Db {
    /// Follows the database that `pool` connects to, which must be a primary with
    /// [watched](crate::watch) tables. It opens up to two connections beside the pool's.
    pub async fn follow(pool: PgPool) -> Result<Self, Error> {
        Self::builder(pool).follow().await
    }

    /// The same with options.
    pub fn builder(pool: PgPool) -> DbBuilder {
        DbBuilder {
            pool,
            replica: None,
            poll_every: Duration::from_millis(50),
            max_lag: Duration::from_secs(2),
            history_bytes: 16 << 20,
        }
    }

    /// Begins a transaction. `&mut *transaction` is an executor.
    pub async fn begin(&self) -> sqlx::Result<Transaction> {
        Transaction::begin(&self.0, "BEGIN".into_sql_str()).await
    }

    /// The same with a statement of your own, such as `BEGIN ISOLATION LEVEL SERIALIZABLE`.
    pub async fn begin_with(&self, statement: impl SqlSafeStr) -> sqlx::Result<Transaction> {
        Transaction::begin(&self.0, statement.into_sql_str()).await
    }

    /// Returns once this process has applied every commit from before the call, whoever made it.
    /// Callers at one time share a poll. It fails if that does, or takes longer than `max_lag`.
    pub async fn sync(&self) -> Result<(), Error> {
        database::sync(&self.0.feed).await.map_err(|_| {
            let failure = self.0.latest.failure.lock().clone();
            Error::Unheard(failure.unwrap_or_else(|| "no answer came within `max_lag`".into()))
        })
    }

    /// What a statement would depend on, and why a table is followed whole. It doesn't run the statement.
    pub async fn explain(&self, sql: &str) -> Result<StatementExplanation, Error> {
        self.0.explain(sql).await
    }

    /// Makes the entry that is being loaded depend on the rows that have `value` in `column`, or that
    /// come to have it. It is for a body that reads through another driver or a stored function.
    ///
    /// Call it before the read or after. An array stands for each of its values. The entry depends on
    /// the whole table if the column is no key column, or the value has another type. Outside a load it
    /// does nothing, and after an error the value is not stored.
    pub async fn depends_on_row<'v>(
        &self,
        table: &str,
        column: &str,
        value: impl Encode<'v, Postgres> + Type<Postgres>,
    ) -> Result<(), Error> {
        fn type_oid<'v, T: Encode<'v, Postgres> + Type<Postgres>>(value: &T) -> Option<u32> {
            Some(value.produces().unwrap_or_else(T::type_info).oid()?.0)
        }
        let (mut arguments, mut type_oid) = (PgArguments::default(), type_oid(&value));
        if arguments.add(value).is_err() {
            type_oid = None;
        }
        self.0.declare(table, Some(KeyValue { column, arguments, type_oid })).await
    }

    /// The same for every row of `table`.
    pub async fn depends_on_table(&self, table: &str) -> Result<(), Error> {
        self.0.declare(table, None).await
    }

    /// Its lag, and its counts since `follow`.
    pub fn stats(&self) -> DatabaseStats {
        self.0.feed.stats()
    }

    /// A copy of a database has its name and its oids, but never its epoch. 48 bits keep keys short.
    fn key(&self) -> u64 {
        (self.0.latest.epoch.load(Relaxed) ^ self.0.identity) >> 16
    }
}

impl DbBuilder {
    /// How often it asks for changes, and so how soon another's write takes effect. The default is 50 ms.
    pub fn poll_every(self, poll_every: Duration) -> Self {
        Self { poll_every, ..self }
    }

    /// How long its entries are served after the database was last heard. The default is 2 s.
    pub fn max_lag(self, max_lag: Duration) -> Self {
        Self { max_lag, ..self }
    }

    /// The memory for past changes, against which Redis's entries are checked. With too little, old
    /// entries are loaded again sooner. The default is 16 MiB, which holds a million keys.
    pub fn history_bytes(self, history_bytes: usize) -> Self {
        Self { history_bytes, ..self }
    }

    /// A physical standby for the queries of loads, while it has every change that this process has seen.
    pub fn replica(self, pool: PgPool) -> Self {
        Self { replica: Some(pool), ..self }
    }

    /// Checks the database, and returns once its first poll has been applied.
    pub async fn follow(self) -> Result<Db, Error> {
        self.validate()?;
        let Self { pool, replica, poll_every, max_lag, history_bytes } = self;
        check_server(&pool).await?;
        let sql = format!(
            "SELECT {}, current_database()::text, current_setting('transaction_isolation')",
            state_sql()
        );
        let (state, name, isolation): (_, String, String) =
            sqlx::query_as(AssertSqlSafe(sql)).fetch_one(&pool).await?;
        let (_, session) = Session::read(state)?;
        let role = identifier(&session.role);
        let format = sqlx::query_scalar("SELECT seawall.version()").fetch_one(&pool).await;
        match format.map_err(|error| Error::of_own_schema(error, &role))? {
            FORMAT => {}
            other => return Err(Error::NewerFormat(other)),
        }

        let replica = replica.map(Replica::new);
        if let Some(replica) = &replica {
            replica.check(&session).await?;
        }

        let feed = database::new_feed(FeedOptions { name, max_lag, history_bytes });
        let latest = Arc::new(Latest::default());
        let follower = Follower {
            feed: Arc::clone(&feed),
            latest: Arc::clone(&latest),
            pool: pool.clone(),
            role,
            poll_every,
            max_lag,
        };
        let no_thread = || Error::Unheard("Seawall's thread could not be started".into());
        let (started, first_poll) = oneshot::channel();
        let shared = Shared {
            follower: database::spawn(follower.run(started)).ok_or_else(no_thread)?,
            side: SidePool::beside(&pool),
            pool,
            replica,
            feed,
            latest,
            identity: session.digest(),
            surroundings: Surroundings { session, settings: Vec::new() },
            fixes_snapshots: !isolation.starts_with("read "),
            warnings: Warnings::default(),
        };
        first_poll.await.map_err(|_| no_thread())??;
        Ok(Db(Arc::new(shared)))
    }

    fn validate(&self) -> Result<(), Error> {
        Err(Error::InvalidOption(match () {
            () if self.poll_every < Duration::from_millis(1) => "`poll_every` must be 1 ms or more",
            () if self.max_lag <= self.poll_every => {
                "`max_lag` must be longer than `poll_every`, or entries would lapse between polls"
            }
            () if self.history_bytes > MOST_HISTORY_BYTES => {
                "`history_bytes` must be 1 GiB or less"
            }
            () => return Ok(()),
        }))
    }
}

impl Serialize for Db {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.key())
    }
}

/// Without the epoch, which can change while it is in a map.
impl Hash for Db {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity.hash(state);
    }
}

impl PartialEq for Db {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.key(), self.0.identity) == (other.key(), other.0.identity)
    }
}

impl Eq for Db {}

impl fmt::Debug for Db {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut it = formatter.debug_struct("Db");
        it.field("database", &self.0.feed.name()).field("key", &self.key()).finish_non_exhaustive()
    }
}
