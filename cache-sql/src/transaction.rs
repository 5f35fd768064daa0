//! A transaction on a followed database, and whether what it reads may be cached.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cache_core::database::{self, Depth, Followed, LoadId, PrivateSession, Reader};
use cache_core::glue;
use sqlx::SqlStr;

use crate::dialect::{Dialect, Isolation, Place};
use crate::shared::Shared;
use crate::statement::{Changes, Kind, SessionChange, Statement};

/// A transaction from `Db::begin`. It is rolled back unless it is committed.
///
/// A cached call that is handed it caches as usual, until it has written, has changed its session's
/// state, or keeps one snapshot. From then on such a call runs its body and stores nothing.
pub struct Transaction<D: Dialect>(Connection<D>);

/// What a [`Transaction`] derefs to. `&mut Connection` is an sqlx executor.
pub struct Connection<D: Dialect> {
    pub(crate) shared: Arc<Shared<D>>,
    pub(crate) inner: sqlx::Transaction<'static, D::Driver>,
    isolation: Isolation,
    /// The load that began it, and so knows all that it has done.
    begun_in: Option<LoadId>,
    /// The load that took its snapshot, while that is all that sets it apart from other sessions.
    snapshot_of: Option<LoadId>,
    /// Set once it may see something other than the latest commits.
    private: Option<PrivateSession>,
    /// A poll of this depth finds what it has written.
    writes: Option<Depth>,
    settings: BTreeSet<String>,
    /// `None` from a change to its session until that has been read.
    session: Option<D::Session>,
}

impl<D: Dialect> Transaction<D> {
    pub(crate) async fn begin(shared: &Arc<Shared<D>>, statement: SqlStr) -> sqlx::Result<Self> {
        let isolation = shared.dialect.isolation_after(statement.as_str());
        let is_private = matches!(isolation, Isolation::Snapshot | Isolation::Unshareable);
        Ok(Self(Connection {
            begun_in: LoadId::of_caller(),
            inner: shared.subscription.pool.begin_with(statement).await?,
            isolation,
            snapshot_of: None,
            private: is_private.then(PrivateSession::of_caller),
            writes: None,
            settings: BTreeSet::new(),
            session: Some(shared.dialect.session().clone()),
            shared: Arc::clone(shared),
        }))
    }

    /// Commits, and returns once no later call in this process can get a value from before it.
    pub async fn commit(self) -> sqlx::Result<()> {
        let Connection { shared, inner, writes, .. } = self.0;
        // An error may have come after the commit.
        let committed = inner.commit().await;
        if let Some(depth) = writes {
            database::sync_after_write(shared.feed(), depth).await;
        }
        committed
    }

    /// Rolls back now, where dropping it would leave that to the pool.
    pub async fn rollback(self) -> sqlx::Result<()> {
        self.0.inner.rollback().await
    }
}

impl<D: Dialect> Connection<D> {
    /// Does all that must come before `statement`. If that may commit by itself, it returns the depth
    /// of the poll that must follow.
    pub(crate) async fn before(
        &mut self,
        statement: &mut Statement<D::Driver>,
    ) -> sqlx::Result<Option<Depth>> {
        let shared = Arc::clone(&self.shared);
        let mut reader = Reader::of_caller(shared.feed());
        if self.is_private_to_caller()
            && let Some(reader) = reader.take()
        {
            reader.make_private();
            shared.feed().count_statement(Followed::Privately);
        }
        // Before the probe, which may take the snapshot and then fail or be cancelled.
        if self.isolation == Isolation::SnapshotAtFirstRead && self.private.is_none() {
            self.snapshot_of = LoadId::of_caller();
            self.private = Some(PrivateSession::of_caller());
        }
        let kind = D::kind_of(statement.sql.as_str());
        // A prepared statement would convert a setting's value to the type that it first had.
        statement.is_persistent &= !matches!(kind, Kind::Session(_));
        // Only before a query, since one of Seawall's would take the transaction's snapshot too early.
        if kind == Kind::Query && self.session.is_none() {
            let read = shared.dialect.read_session(&mut self.inner, &self.settings).await;
            let read = read.inspect_err(|_| reader.iter().for_each(Reader::make_private));
            self.session = Some(read.map_err(Into::into)?);
        }
        let changes = match kind {
            // Nothing that it could do would change how it is treated, and it may hold locks that an
            // analysis would wait for.
            Kind::Query if reader.is_none() && self.writes == Some(Depth::Definitions) => {
                Changes::default()
            }
            _ => {
                let session = self.session.as_ref().unwrap_or(shared.dialect.session());
                let (changes, reading) = shared.foresee(statement, kind, session, reader).await;
                if let Some(reading) = reading {
                    reading.follow(&mut self.inner, statement, Place::Transaction).await?;
                }
                changes
            }
        };
        let has_written = changes.writes.is_some();
        self.note(changes);
        // Asked last, since this very statement may be its first write.
        if self.is_private_to_caller() {
            database::make_loads_private();
        }
        // After an implicit commit, each statement is a transaction of its own.
        let commits = D::COMMITS_IMPLICITLY && has_written;
        Ok(self.writes.filter(|depth| commits && *depth == Depth::Definitions))
    }

    /// For a statement that has failed.
    pub(crate) fn note_failure(&mut self) {
        // It may have been the one that sets them.
        if !self.settings.is_empty() {
            self.settings.clear();
            self.session = None;
        }
        // A deadlock ends the transaction just as an implicit commit does.
        if D::COMMITS_IMPLICITLY {
            self.writes = self.writes.map(|_| Depth::Definitions);
        }
    }

    /// Whether the caller's load sees through it what no other run of its body would.
    fn is_private_to_caller(&self) -> bool {
        let caller = LoadId::of_caller();
        let is_own = caller == self.begun_in || (caller.is_some() && caller == self.snapshot_of);
        self.isolation == Isolation::Unshareable || (self.private.is_some() && !is_own)
    }

    fn note(&mut self, changes: Changes) {
        if self.private.is_some() || !changes.is_empty() {
            // Made anew, since it may have moved to another task.
            self.private = Some(PrivateSession::of_caller());
        }
        if !changes.is_empty() {
            self.snapshot_of = None;
        }
        self.writes = self.writes.max(changes.writes);
        if let Some(SessionChange { resets, sets }) = changes.session {
            self.settings.retain(|_| !resets);
            self.settings.extend(sets);
            self.session = None;
        }
    }
}

impl<D: Dialect> glue::Session for Connection<D> {
    fn is_like_any_other(&self) -> bool {
        self.private.is_none()
    }
}

impl<D: Dialect> glue::Session for Transaction<D> {
    fn is_like_any_other(&self) -> bool {
        self.0.is_like_any_other()
    }
}

impl<D: Dialect> Deref for Transaction<D> {
    type Target = Connection<D>;

    fn deref(&self) -> &Connection<D> {
        &self.0
    }
}

impl<D: Dialect> DerefMut for Transaction<D> {
    fn deref_mut(&mut self) -> &mut Connection<D> {
        &mut self.0
    }
}

impl<D: Dialect> fmt::Debug for Transaction<D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Transaction").field(&self.0).finish()
    }
}

impl<D: Dialect> fmt::Debug for Connection<D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Connection")
            .field("database", &self.shared.feed().name())
            .finish_non_exhaustive()
    }
}
