//! What happens before a statement runs: its load comes to depend on what it will read, and it becomes
//! known what it may change.

use std::sync::Arc;

use cache_core::database::{Depth, Followed, Reader};
use sqlx::PgConnection;

use crate::analysis::{Analysis, Doubt, Effects, Goal, Reads, Rows, Subject};
use crate::definitions::{Definitions, NO_TABLE};
use crate::error::Error;
use crate::session::Surroundings;
use crate::shared::Shared;
use crate::statement::{Kind, SessionChange, Statement};

/// What a statement may change.
#[derive(Default)]
pub(crate) struct Changes {
    /// A poll of this depth finds what it writes.
    pub writes: Option<Depth>,
    pub session: Option<SessionChange>,
}

impl Changes {
    fn of_effects(Effects { may_write, changes_session, sets }: &Effects) -> Self {
        let session = changes_session.then(|| SessionChange { resets: false, sets: sets.clone() });
        Self { writes: may_write.then_some(Depth::Definitions), session }
    }

    fn unknown() -> Self {
        let session = Some(SessionChange { resets: true, sets: Vec::new() });
        Self { writes: Some(Depth::Definitions), session }
    }
}

/// A query inside a load, which is yet to be probed.
pub(crate) struct Reading<'a> {
    shared: &'a Shared,
    reader: Reader,
    surroundings: &'a Surroundings,
    pub definitions: Arc<Definitions>,
    analysis: Arc<Analysis>,
}

/// Where a probe runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Server {
    Primary,
    Replica,
}

impl Shared {
    /// The first step, which needs none of the user's connections.
    pub async fn foresee<'a>(
        &'a self,
        statement: &Statement,
        kind: Kind,
        surroundings: &'a Surroundings,
        reader: Option<Reader>,
    ) -> (Changes, Option<Reading<'a>>) {
        let sql = statement.sql.as_str();
        let (changes, doubts) = match kind {
            Kind::Session(change) => {
                return (Changes { writes: None, session: Some(change) }, None);
            }
            Kind::Write(depth) => {
                (Changes { writes: Some(depth), session: None }, vec![Doubt::Writes])
            }
            Kind::Opaque => (Changes::unknown(), vec![Doubt::Opaque]),
            Kind::Query => {
                let goal = if reader.is_some() { Goal::Reads } else { Goal::Effects };
                let arguments = statement.arguments.as_ref();
                let definitions = self.definitions();
                match self
                    .analysis(&definitions, Subject { sql, arguments, surroundings, goal })
                    .await
                {
                    Ok(analysis) => {
                        let changes = Changes::of_effects(&analysis.effects);
                        let reading = |reader| Reading {
                            shared: self,
                            reader,
                            surroundings,
                            definitions,
                            analysis,
                        };
                        return (changes, reader.map(reading));
                    }
                    Err(error) => (Changes::unknown(), vec![Doubt::Unanalysed(cause_of(&error))]),
                }
            }
        };
        if let Some(reader) = &reader {
            self.conclude(reader, sql, Followed::ByRows, &doubts);
        }
        (changes, None)
    }

    /// Limits the load's value as the doubts demand, and counts the statement.
    fn conclude(&self, reader: &Reader, sql: &str, followed: Followed, doubts: &[Doubt]) {
        // Even a value with no table ends with the epoch.
        if !doubts.is_empty() {
            reader.depend_on(&self.feed, NO_TABLE, Some(&[]));
        }
        doubts.iter().for_each(|doubt| self.warnings.log(self.feed.name(), sql, doubt));
        let followed = doubts.iter().map(Doubt::outcome).fold(followed, Followed::max);
        match followed {
            Followed::Privately => reader.make_private(),
            Followed::Not => reader.end_soon(),
            Followed::ByRows | Followed::ByTable => {}
        }
        self.feed.count_statement(followed);
    }
}

/// A server's message may quote a value, so a log gets only its code.
fn cause_of(error: &Error) -> String {
    match error {
        Error::Database(sqlx::Error::Database(error)) => format!(
            "the server gave the error {}; `Db::explain` shows its message",
            error.code().unwrap_or_default()
        ),
        other => other.to_string(),
    }
}

impl Reading<'_> {
    pub fn can_use_replica(&self) -> bool {
        let Analysis { reads, doubts, effects } = &*self.analysis;
        let only_reads = doubts.is_empty() && !effects.may_write && !effects.changes_session;
        only_reads && reads.as_ref().is_some_and(|reads| reads.can_use_replica)
    }

    /// The second step, on the connection that the statement will run on. False if that is to a
    /// server which is not the followed one.
    pub async fn follow(
        self,
        connection: &mut PgConnection,
        statement: &Statement,
        server: Server,
    ) -> sqlx::Result<bool> {
        let Self { shared, reader, analysis, .. } = &self;
        let mut doubts = analysis.doubts.clone();
        let mut followed = Followed::ByRows;
        if let Some(reads) = &analysis.reads {
            let arguments = statement.arguments.clone().unwrap_or_default();
            let probed = reads.probe.run(connection, arguments, statement.is_persistent).await;
            // The body may get over the error, and its value would then follow nothing.
            let probed = probed.inspect_err(|_| reader.make_private())?;
            if server == Server::Primary && probed.server != self.definitions.server {
                doubts.push(Doubt::OtherServer);
                shared.latest.ask_to_reconnect();
            }
            if probed.session != self.surroundings.session || probed.session.has_temporary_tables {
                doubts.push(Doubt::OtherSession);
            }
            followed = self.depend_on(reads, &probed.rows, &mut doubts);
        }
        shared.conclude(reader, statement.sql.as_str(), followed, &doubts);
        Ok(!doubts.contains(&Doubt::OtherServer))
    }

    fn depend_on(
        &self,
        reads: &Reads,
        probed: &[Option<Vec<u64>>],
        doubts: &mut Vec<Doubt>,
    ) -> Followed {
        let feed = &self.shared.feed;
        if reads.tables.is_empty() {
            self.reader.depend_on(feed, NO_TABLE, Some(&[]));
        }
        let mut followed = Followed::ByRows;
        for table in &reads.tables {
            let rows = match table.rows {
                Rows::Probed { place, .. } => probed.get(place).and_then(Option::as_deref),
                Rows::All(_) => None,
            };
            match self.definitions.tables.get(&table.root) {
                Some(id) => self.reader.depend_on(feed, *id, rows),
                // It was watched after the last poll.
                None => doubts.push(Doubt::Unwatched(table.name.clone())),
            }
            if rows.is_none() {
                followed = Followed::ByTable;
            }
        }
        followed
    }
}
