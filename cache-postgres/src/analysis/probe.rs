//! The one query that runs before a statement, on its connection and with its arguments. It hashes the
//! key values that the statement will look for, follows chains, and reports the session's state.
//!
//! The driver shows no argument's value, so the server has to hash them.

use std::collections::BTreeSet;
use std::sync::Arc;

use cache_core::database::RowHash;
use cache_sql::bounds::{BoundColumn, MOST_CHAINED_ROWS, MOST_VALUES, Values};
use sqlx::postgres::PgArguments;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::bounds::{Bounded, Located, Term};
use crate::error::Error;
use crate::lexer::identifier;
use crate::session::{Session, state_sql};

pub(crate) struct Probe {
    pub(super) sql: Arc<str>,
    /// The types that the parameters in it had when the statement was analysed.
    parameter_types: Vec<i64>,
}

pub(crate) struct Answer {
    pub server: String,
    pub session: Session,
    /// Each bounded scan's rows, or `None` for all.
    pub rows: Vec<Option<Vec<RowHash>>>,
}

impl Probe {
    pub async fn run(
        &self,
        connection: &mut PgConnection,
        arguments: PgArguments,
        is_persistent: bool,
    ) -> Result<Answer, Error> {
        let query = sqlx::query_with(AssertSqlSafe(Arc::clone(&self.sql)), arguments);
        let row = query.persistent(is_persistent).fetch_one(connection).await?;
        let (server, session) = Session::read(row.try_get(0)?)?;
        // Under other types the statement may compare in other ways.
        let has_same_types = row.try_get::<Vec<i64>, _>(1)? == self.parameter_types;
        let rows_at = |place| {
            let hashes = row.try_get::<Option<Vec<i64>>, _>(place)?;
            let hashes = hashes.filter(|it| has_same_types && it.len() <= MOST_VALUES);
            Ok(hashes.map(|hashes| hashes.into_iter().map(i64::cast_unsigned).collect()))
        };
        Ok(Answer {
            server,
            session,
            rows: (2..row.len()).map(rows_at).collect::<sqlx::Result<_>>()?,
        })
    }
}

pub(super) struct ProbeWriter<'a> {
    scans: &'a [Located<'a>],
    bounded: &'a [Bounded<'a>],
    columns: Vec<String>,
    parameters: BTreeSet<usize>,
}

impl<'a> ProbeWriter<'a> {
    pub fn new(scans: &'a [Located<'a>], bounded: &'a [Bounded<'a>]) -> Self {
        Self { scans, bounded, columns: Vec::new(), parameters: BTreeSet::new() }
    }

    /// Adds a scan's hashes, and returns their place. The partitions of a table share one.
    pub fn add(&mut self, bounded: &Bounded<'a>) -> usize {
        let hashes: Vec<_> = bounded.chosen.iter().map(|term| self.hashes(term)).collect();
        let fits = bounded.sources(self.bounded).into_iter();
        let fits =
            fits.map(|it| format!(" AND (SELECT count(*) FROM s{it}) <= {MOST_CHAINED_ROWS}"));
        let column = format!(
            "CASE WHEN true{} THEN ARRAY({} LIMIT {}) END",
            fits.collect::<String>(),
            hashes.join(" UNION ALL "),
            MOST_VALUES + 1
        );
        self.columns.iter().position(|known| *known == column).unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })
    }

    fn array(&mut self, term: &Term<'_>) -> String {
        match term.values {
            Values::Given(value) => {
                self.parameters.extend(&value.parameters);
                if value.is_array { value.sql.clone() } else { format!("ARRAY[{}]", value.sql) }
            }
            Values::Chained(source, column) => {
                format!("ARRAY(SELECT {} FROM s{source})", identifier(column.name()))
            }
        }
    }

    fn hashes(&mut self, term: &Term<'_>) -> String {
        let hash = term.column.class.hash_sql("v", term.place);
        format!("SELECT {hash} FROM unnest({}) v WHERE v IS NOT NULL", self.array(term))
    }

    fn test(&mut self, term: &Term<'_>) -> String {
        let column = identifier(term.column.name());
        match term.values {
            Values::Given(value) if !value.is_array => {
                self.parameters.extend(&value.parameters);
                format!("{column} = {}", value.sql)
            }
            _ => format!("{column} = ANY ({})", self.array(term)),
        }
    }

    /// The rows of a scan that others are chained to, if any are.
    fn source(&mut self, source: &Bounded<'a>) -> Option<String> {
        let columns = Some(source.chained_columns(self.bounded)).filter(|it| !it.is_empty())?;
        let relation = self.scans[source.scan].relation;
        Some(format!(
            "s{} AS MATERIALIZED (SELECT {} FROM ONLY {}.{} {})",
            source.scan,
            Vec::from_iter(columns.into_iter().map(identifier)).join(", "),
            identifier(&relation.schema),
            identifier(&relation.name),
            source.filter_sql(|term| self.test(term))
        ))
    }

    pub fn finish(mut self, parameter_types: &[u32]) -> Probe {
        let sources: Vec<_> = self.bounded.iter().filter_map(|it| self.source(it)).collect();
        let with = if sources.is_empty() {
            String::new()
        } else {
            format!("WITH {} ", sources.join(", "))
        };
        let types = self.parameters.iter().map(|number| format!("pg_typeof(${number})::oid::int8"));
        let types = format!("ARRAY[{}]::int8[]", types.collect::<Vec<_>>().join(", "));
        let columns = [vec![state_sql(), types], self.columns].concat().join(", ");
        // The driver keeps a prepared statement by its text, with the types that it first had.
        let sql = format!("/* seawall {parameter_types:?} */ {with}SELECT {columns}");
        let type_of = |number: &usize| parameter_types.get(number - 1).copied().map(i64::from);
        Probe {
            sql: sql.into(),
            parameter_types: self.parameters.iter().filter_map(type_of).collect(),
        }
    }
}
