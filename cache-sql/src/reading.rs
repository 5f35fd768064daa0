//! What happens before a statement runs: its load comes to depend on what it will read, and it becomes
//! known what it may change.

use cache_core::database::{Followed, Reader};

use crate::dialect::{
    Analysed, BareConnection, Dialect, Goal, KeyValue, NO_TABLE, Place, Probed, TableRows,
};
use crate::doubt::Doubt;
use crate::shared::Shared;
use crate::statement::{Changes, Kind, Statement};

/// A query inside a load, which is yet to be probed.
pub(crate) struct Reading<'a, D: Dialect> {
    shared: &'a Shared<D>,
    reader: Reader,
    session: &'a D::Session,
    pub plan: D::Plan,
    doubts: Vec<Doubt>,
}

impl<D: Dialect> Shared<D> {
    /// The first step, which needs none of the user's connections.
    pub async fn foresee<'a>(
        &'a self,
        statement: &Statement<D::Driver>,
        kind: Kind,
        session: &'a D::Session,
        reader: Option<Reader>,
    ) -> (Changes, Option<Reading<'a, D>>) {
        let doubted = |changes, doubt| Analysed { changes, doubts: vec![doubt], plan: None };
        let Analysed { changes, doubts, plan } = match kind {
            Kind::Session(change) => {
                return (Changes { writes: None, session: Some(change) }, None);
            }
            Kind::Write(depth) => {
                doubted(Changes { writes: Some(depth), session: None }, Doubt::Writes)
            }
            Kind::Opaque => doubted(Changes::unknown(), Doubt::Opaque),
            Kind::Query => {
                let goal = if reader.is_some() { Goal::Reads } else { Goal::Effects };
                self.dialect.analyse(statement, session, goal).await
            }
        };
        let Some(reader) = reader else { return (changes, None) };
        let Some(plan) = plan else {
            self.conclude(&reader, statement.sql.as_str(), &Probed { tables: Vec::new(), doubts });
            return (changes, None);
        };
        (changes, Some(Reading { shared: self, reader, session, plan, doubts }))
    }

    /// Has the load depend on the rows, limits its value as the doubts demand, and counts the statement.
    fn conclude(&self, reader: &Reader, sql: &str, Probed { tables, doubts }: &Probed) {
        let feed = self.feed();
        self.depend_on(reader, tables);
        // Even a value with no table ends with the epoch.
        if tables.is_empty() {
            reader.depend_on(feed, NO_TABLE, Some(&[]));
        }
        for doubt in doubts {
            self.warnings.log::<D>(feed.name(), sql, doubt);
        }
        let by_rows = tables.iter().all(|table| table.rows.is_some());
        let followed = if by_rows { Followed::ByRows } else { Followed::ByTable };
        let followed = doubts.iter().map(Doubt::outcome).fold(followed, Followed::max);
        match followed {
            Followed::Privately => reader.make_private(),
            Followed::Not => reader.end_soon(),
            Followed::ByRows | Followed::ByTable => {}
        }
        feed.count_statement(followed);
    }

    fn depend_on(&self, reader: &Reader, tables: &[TableRows]) {
        for TableRows { table, rows } in tables {
            reader.depend_on(self.feed(), *table, rows.as_deref());
        }
    }

    /// For rows that a body names itself. With no `key`, the load depends on the whole table.
    pub async fn declare(
        &self,
        table: &str,
        key: Option<KeyValue<'_, D::Driver>>,
    ) -> Result<(), D::Error> {
        let Some(reader) = Reader::of_caller(self.feed()) else { return Ok(()) };
        // The body may get over the error, and its value would then follow nothing.
        let named = self.dialect.rows_named(table, key).await;
        self.depend_on(&reader, &named.inspect_err(|_| reader.make_private())?);
        Ok(())
    }
}

impl<D: Dialect> Reading<'_, D> {
    /// The second step, on the connection that the statement will run on. False if that is to a
    /// server which is not the followed one.
    pub async fn follow(
        self,
        connection: &mut BareConnection<D>,
        statement: &mut Statement<D::Driver>,
        place: Place,
    ) -> sqlx::Result<bool> {
        let Self { shared, reader, session, plan, doubts } = self;
        let probed = shared.dialect.probe(&plan, session, connection, statement, place).await;
        // The body may get over the error, and its value would then follow nothing.
        let mut probed = probed.inspect_err(|_| reader.make_private())?;
        let is_other_server = probed.doubts.contains(&Doubt::OtherServer);
        if is_other_server {
            shared.subscription.ask_to_reconnect();
        }
        probed.doubts.extend(doubts);
        shared.conclude(&reader, statement.sql.as_str(), &probed);
        Ok(!is_other_server)
    }
}
