//! A user's statement, and what it may do.
#![allow(missing_docs)]

use cache_core::database::Depth;
use sqlx::error::BoxDynError;
use sqlx::{Database, Execute, SqlStr};

/// A query taken apart, so that its text and arguments can be looked at before it runs.
pub struct Statement<DB: Database> {
    pub sql: SqlStr,
    pub arguments: Option<DB::Arguments>,
    pub is_persistent: bool,
}

impl<DB: Database> Statement<DB> {
    pub(crate) fn take<'q>(mut query: impl Execute<'q, DB>) -> sqlx::Result<Self> {
        let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?;
        Ok(Self { arguments, is_persistent: query.persistent(), sql: query.sql() })
    }
}

impl<DB: Database> Execute<'_, DB> for Statement<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        None
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxDynError> {
        Ok(self.arguments.take())
    }

    fn persistent(&self) -> bool {
        self.is_persistent
    }
}

/// What a statement's text alone tells.
#[derive(Debug, PartialEq)]
pub enum Kind {
    /// One query. It may still write, through a function.
    Query,
    /// `SET` and savepoints, which return nothing.
    Session(SessionChange),
    /// It writes or locks rows, or is anything else. A poll of this depth finds what it has done.
    Write(Depth),
    /// `SHOW`, several statements, or anything else whose reads can't be seen.
    Opaque,
}

impl Kind {
    /// That of a text with both statements.
    #[must_use]
    pub fn followed_by(self, next: Self) -> Self {
        match (self, next) {
            (Self::Session(mut all), Self::Session(next)) if !next.resets => {
                all.sets.extend(next.sets);
                Self::Session(all)
            }
            (Self::Session(_), next @ Self::Session(_)) => next,
            _ => Self::Opaque,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionChange {
    /// Whether it may undo earlier settings.
    pub resets: bool,
    pub sets: Vec<String>,
}

/// What a statement may change.
#[derive(Clone, Default)]
pub struct Changes {
    /// A poll of this depth finds what it writes.
    pub writes: Option<Depth>,
    pub session: Option<SessionChange>,
}

impl Changes {
    pub fn unknown() -> Self {
        let session = Some(SessionChange { resets: true, sets: Vec::new() });
        Self { writes: Some(Depth::Definitions), session }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_none() && self.session.is_none()
    }
}
