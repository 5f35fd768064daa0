//! The one round trip before a statement, on its connection. It reports the session's state, looks for
//! temporary tables, and reads the values that chains lead to.

use std::collections::{BTreeMap, BTreeSet};

use cache_core::database::RowHash;
use cache_sql::Doubt;
use cache_sql::bounds::{self, MOST_CHAINED_ROWS, MOST_VALUES, Values};
use cache_sql::dialect::{Place, Probed, TableRows};
use sqlx::MySqlConnection;
use sqlx::mysql::MySqlRow;

use super::result::Analysis;
use crate::catalog::Column;
use crate::doubts::other_session;
use crate::error::code;
use crate::keys::Value;
use crate::server::Flavor;
use crate::session::Session;
use crate::text::{Answers, ask, bytes, identifier, qualified};

type Term = bounds::Term<Column, Vec<Value>>;
type Bounded = bounds::Bounded<Column, Vec<Value>>;

pub(crate) struct Probe<'a> {
    analysis: &'a Analysis,
    bounded: Vec<Bounded>,
}

impl<'a> Probe<'a> {
    /// For a call with these values.
    pub fn new(analysis: &'a Analysis, parameters: &[Value]) -> Self {
        // The parser has then counted them otherwise than the server will.
        let parameters = if parameters.len() == analysis.parameters { parameters } else { &[] };
        let candidates = analysis.scans.iter().map(|scan| scan.bounds_for(parameters)).collect();
        Self { analysis, bounded: bounds::choose(candidates, |_| true) }
    }

    /// `server` and `session` are those that the statement was analysed for.
    pub async fn run(
        &self,
        connection: &mut MySqlConnection,
        place: Place,
        flavor: Flavor,
        server: &str,
        session: &Session,
    ) -> sqlx::Result<Probed> {
        // It changes nothing, and fails in a transaction that someone has left open with its snapshot.
        let isolation = flavor.isolation_variable();
        let guard = (place == Place::Pool).then(|| format!("SET {isolation} = {isolation}"));
        let names = self.names();
        let definitions = names.iter().map(|name| format!("SHOW CREATE TABLE {name}"));
        let sources = self.sources().map(|source| self.source_query(source));
        let statements =
            guard.into_iter().chain([Session::sql(flavor)]).chain(definitions).chain(sources);
        let mut answers = match ask(connection, Vec::from_iter(statements).join("; ")).await {
            Ok(answers) => answers,
            Err(error) => return Ok(Probed { tables: Vec::new(), doubts: vec![doubt_of(error)?] }),
        };

        if place == Place::Pool {
            answers.skip()?;
        }
        let (found_server, found_session) = Session::read(&answers.row()?)?;
        let mut is_other_session = found_session != *session;
        for _ in &names {
            let row = answers.row()?;
            is_other_session |=
                bytes(&row, 1)?.is_none_or(|it| it.starts_with(b"CREATE TEMPORARY"));
        }
        let doubts = [
            (found_server != server).then_some(Doubt::OtherServer),
            is_other_session.then(other_session),
        ];
        Ok(Probed { tables: self.tables(answers)?, doubts: doubts.into_iter().flatten().collect() })
    }

    /// Each could be hidden by a temporary table, which nothing but its definition shows.
    fn names(&self) -> BTreeSet<String> {
        let tables = self.analysis.scans.iter().map(|scan| &scan.relation);
        tables.chain(&self.analysis.views).map(|it| qualified(&it.database, &it.name)).collect()
    }

    /// The scans that others are chained to.
    fn sources(&self) -> impl Iterator<Item = &Bounded> {
        self.bounded.iter().filter(|it| !it.chained_columns(&self.bounded).is_empty())
    }

    /// Each gives its own columns. The load depends on the rows that any of them reads, so they need
    /// not share a snapshot.
    fn source_query(&self, source: &Bounded) -> String {
        let earlier = source.sources(&self.bounded);
        let needed =
            self.sources().filter(|it| it.scan == source.scan || earlier.contains(&it.scan));
        let columns = |it: &Bounded| it.chained_columns(&self.bounded).into_iter().map(identifier);
        let definition = |it: &Bounded| {
            let relation = &self.analysis.scans[it.scan].relation;
            format!(
                "s{} AS (SELECT {} FROM {} {})",
                it.scan,
                Vec::from_iter(columns(it)).join(", "),
                qualified(&relation.database, &relation.name),
                it.filter_sql(test_sql)
            )
        };
        format!(
            "WITH {} SELECT {} FROM s{} LIMIT {}",
            Vec::from_iter(needed.map(definition)).join(", "),
            Vec::from_iter(columns(source).map(|it| format!("CAST({it} AS BINARY)"))).join(", "),
            source.scan,
            MOST_CHAINED_ROWS + 1
        )
    }

    fn tables(&self, mut answers: Answers) -> sqlx::Result<Vec<TableRows>> {
        let mut chained = BTreeMap::new();
        for source in self.sources() {
            chained.insert(source.scan, answers.rows()?);
        }
        let scans = self.analysis.scans.iter().enumerate().map(|(place, scan)| {
            let bounded = self.bounded.iter().find(|it| it.scan == place);
            TableRows {
                table: scan.relation.id,
                rows: bounded.and_then(|it| self.hashes(it, &chained)),
            }
        });
        let views = self.analysis.views.iter();
        Ok(scans
            .chain(views.map(|view| TableRows { table: view.id, rows: Some(Vec::new()) }))
            .collect())
    }

    /// `None` for the whole table.
    fn hashes(
        &self,
        bounded: &Bounded,
        chained: &BTreeMap<usize, Vec<MySqlRow>>,
    ) -> Option<Vec<RowHash>> {
        let fits = |source| chained.get(source).is_some_and(|rows| rows.len() <= MOST_CHAINED_ROWS);
        if !bounded.sources(&self.bounded).iter().all(fits) {
            return None;
        }
        let mut hashes = Vec::new();
        for Term { column, place, values } in &bounded.chosen {
            let class = column.class?;
            hashes.extend(match values {
                Values::Given(values) => class.hashes_equal_to(values, *place)?,
                Values::Chained(scan, of_source) => {
                    let source = self.bounded.iter().find(|it| it.scan == *scan)?;
                    let names = source.chained_columns(&self.bounded);
                    let at = names.iter().position(|name| **name == *of_source.name)?;
                    let value = |row| Some(class.read(bytes(row, at).ok()?));
                    let values: Vec<_> =
                        chained.get(scan)?.iter().map(value).collect::<Option<_>>()?;
                    class.hashes_equal_to(&values, *place)?
                }
            });
        }
        hashes.sort_unstable();
        hashes.dedup();
        (hashes.len() <= MOST_VALUES).then_some(hashes)
    }
}

fn test_sql(Term { column, values, .. }: &Term) -> String {
    let values = match values {
        Values::Given(values) => Vec::from_iter(values.iter().map(Value::to_sql)).join(", "),
        Values::Chained(scan, source) => {
            format!("SELECT {} FROM s{scan}", identifier(&source.name))
        }
    };
    format!("{} IN ({values})", identifier(&column.name))
}

/// A statement can still run after most errors of its probe, and then gives its own if it has one.
fn doubt_of(error: sqlx::Error) -> sqlx::Result<Doubt> {
    match code::of(&error) {
        // These may have rolled the user's transaction back.
        None | Some(code::DEADLOCK | code::LOCK_TIMEOUT) => Err(error),
        Some(code::IN_TRANSACTION) => Ok(other_session()),
        Some(code::TABLE_DENIED) => Ok(Doubt::Unanalysed(
            "the user may read only part of a table; GRANT SELECT on all of it".into(),
        )),
        Some(code) => Ok(Doubt::Unanalysed(format!("the server gave its probe the error {code}"))),
    }
}
