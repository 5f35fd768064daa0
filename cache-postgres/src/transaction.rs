//! A transaction on a followed database, and whether what it reads may be cached.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cache_core::database::{self, Depth, Followed, LoadId, PrivateSession, Reader};
use cache_core::glue;
use sqlx::{AssertSqlSafe, Postgres, SqlStr};

use crate::error::Error;
use crate::lexer::tokens;
use crate::reading::{Changes, Server};
use crate::session::{Session, Surroundings, state_sql};
use crate::shared::Shared;
use crate::statement::{Kind, SessionChange, Statement};

/// A transaction from [`Db::begin`](crate::Db::begin). It is rolled back unless it is committed.
///
/// A cached call that is handed it caches as usual, until it has written, has changed its session's
/// state, or keeps one snapshot. From then on such a call runs its body and stores nothing.
#[derive(Debug)]
pub struct Transaction(Connection);

/// What a [`Transaction`] derefs to. `&mut Connection` is an sqlx executor.
pub struct Connection {
    pub(crate) shared: Arc<Shared>,
    pub(crate) inner: sqlx::Transaction<'static, Postgres>,
    /// The load that began it, and so knows all that it has done.
    begun_in: Option<LoadId>,
    /// Set once it may see something other than the latest commits.
    private: Option<PrivateSession>,
    /// A poll of this depth finds what it has written.
    writes: Option<Depth>,
    settings: BTreeSet<String>,
    /// `None` from a change to its session until that has been read.
    surroundings: Option<Surroundings>,
}

impl Transaction {
    pub(crate) async fn begin(shared: &Arc<Shared>, statement: SqlStr) -> sqlx::Result<Self> {
        let has = |words| tokens(statement.as_str()).any(|token| token.is_any(words));
        let is_plain = !has("repeatable serializable set select")
            && (has("committed") || !shared.fixes_snapshots);
        Ok(Self(Connection {
            begun_in: LoadId::of_caller(),
            inner: shared.pool.begin_with(statement).await?,
            private: (!is_plain).then(PrivateSession::of_caller),
            writes: None,
            settings: BTreeSet::new(),
            surroundings: Some(shared.surroundings.clone()),
            shared: Arc::clone(shared),
        }))
    }

    /// Commits, and returns once no later call in this process can get a value from before it.
    pub async fn commit(self) -> sqlx::Result<()> {
        let Connection { shared, inner, writes, .. } = self.0;
        // An error may have come after the commit.
        let committed = inner.commit().await;
        if let Some(depth) = writes {
            database::sync_after_write(&shared.feed, depth).await;
        }
        committed
    }

    /// Rolls back now, where dropping it would leave that to the pool.
    pub async fn rollback(self) -> sqlx::Result<()> {
        self.0.inner.rollback().await
    }
}

impl Connection {
    /// Does all that must come before `statement`.
    pub(crate) async fn before(&mut self, statement: &Statement) -> sqlx::Result<()> {
        let shared = Arc::clone(&self.shared);
        let mut reader = Reader::of_caller(&shared.feed);
        if self.is_private_to_caller()
            && let Some(reader) = reader.take()
        {
            reader.make_private();
            shared.feed.count_statement(Followed::Privately);
        }
        let kind = Kind::of(statement.sql.as_str());
        // Only before a query, since one of Seawall's would take the transaction's snapshot too early.
        if kind == Kind::Query && self.surroundings.is_none() {
            self.surroundings = Some(self.read_surroundings().await.inspect_err(|_| {
                reader.iter().for_each(Reader::make_private);
            })?);
        }
        let changes = match kind {
            // Nothing that it could do would change how it is treated, and it may hold locks that an
            // analysis would wait for.
            Kind::Query if reader.is_none() && self.writes == Some(Depth::Definitions) => {
                Changes::default()
            }
            _ => {
                let surroundings = self.surroundings.as_ref().unwrap_or(&shared.surroundings);
                let (changes, reading) =
                    shared.foresee(statement, kind, surroundings, reader).await;
                if let Some(reading) = reading {
                    reading.follow(&mut self.inner, statement, Server::Primary).await?;
                }
                changes
            }
        };
        self.note(changes);
        // Asked last, since this very statement may be its first write.
        if self.is_private_to_caller() {
            database::make_loads_private();
        }
        Ok(())
    }

    /// Whether the caller's load sees through it what no other run of its body would.
    fn is_private_to_caller(&self) -> bool {
        self.private.is_some() && LoadId::of_caller() != self.begun_in
    }

    fn note(&mut self, Changes { writes, session }: Changes) {
        if self.private.is_some() || writes.is_some() || session.is_some() {
            // Made anew, since it may have moved to another task.
            self.private = Some(PrivateSession::of_caller());
        }
        self.writes = self.writes.max(writes);
        if let Some(SessionChange { resets, sets }) = session {
            self.settings.retain(|_| !resets);
            self.settings.extend(sets);
            self.surroundings = None;
        }
    }

    async fn read_surroundings(&mut self) -> Result<Surroundings, Error> {
        let values =
            "ARRAY(SELECT coalesce(current_setting(name, true), '') FROM unnest($1::text[]) name)";
        let names: Vec<_> = self.settings.iter().cloned().collect();
        let query = sqlx::query_as(AssertSqlSafe(format!("SELECT {}, {values}", state_sql())));
        let (state, values): (_, Vec<String>) =
            query.bind(&names).fetch_one(&mut *self.inner).await?;
        let (_, session) = Session::read(state)?;
        Ok(Surroundings { session, settings: names.into_iter().zip(values).collect() })
    }
}

impl glue::Session for Connection {
    fn is_like_any_other(&self) -> bool {
        self.private.is_none()
    }
}

impl glue::Session for Transaction {
    fn is_like_any_other(&self) -> bool {
        self.0.is_like_any_other()
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Connection")
            .field("database", &self.shared.feed.name())
            .finish_non_exhaustive()
    }
}
