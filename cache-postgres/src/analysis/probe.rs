//! The one query that runs before a statement, on its connection and with its arguments. It hashes the
//! key values that the statement will look for, follows chains, and reports the session's state.
//!
//! The driver shows no argument's value, so the server has to hash them.

use std::collections::BTreeSet;
use std::sync::Arc;

use cache_core::database::RowHash;
use sqlx::postgres::PgArguments;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::bounds::{Bound, Bounded, Located, Term, Values};
use crate::error::Error;
use crate::lexer::identifier;
use crate::session::{Session, state_sql};

/// A chain from more rows than this gives the whole table.
const MOST_CHAINED_ROWS: usize = 256;
/// So does a scan for more values than this.
const MOST_VALUES: usize = 2_048;

pub(crate) struct Probe {
    pub(super) sql: Arc<str>,
    /// The types that the parameters in it had when the statement was analysed.
    parameter_types: Vec<i64>,
}

pub(crate) struct Probed {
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
    ) -> Result<Probed, Error> {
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
        Ok(Probed {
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
    pub fn add(&mut self, bounded: &Bounded<'_>) -> usize {
        let hashes: Vec<_> = bounded.chosen.iter().map(|term| self.hashes(term)).collect();
        let fits = self.sources_of(bounded).into_iter();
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

    /// The scans that it is chained to, at any depth.
    fn sources_of(&self, bounded: &Bounded<'_>) -> BTreeSet<usize> {
        let mut sources: BTreeSet<_> = bounded.chosen.iter().filter_map(Term::source).collect();
        for earlier in self.bounded.iter().rev() {
            if sources.contains(&earlier.scan) {
                sources.extend(earlier.chosen.iter().filter_map(Term::source));
            }
        }
        sources
    }

    fn array(&mut self, term: &Term<'_>) -> String {
        match term.values {
            Values::Given(value) => {
                self.parameters.extend(&value.parameters);
                if value.is_array { value.sql.clone() } else { format!("ARRAY[{}]", value.sql) }
            }
            Values::Chained(source, column) => {
                format!("ARRAY(SELECT {} FROM s{source})", identifier(&column.name))
            }
        }
    }

    fn hashes(&mut self, term: &Term<'_>) -> String {
        let hash = term.class.hash_sql("v", term.place);
        format!("SELECT {hash} FROM unnest({}) v WHERE v IS NOT NULL", self.array(term))
    }

    fn filter(&mut self, bound: &Bound<'_>) -> String {
        let test = |term: &Term<'_>| {
            let column = identifier(&term.column.name);
            match term.values {
                Values::Given(value) if !value.is_array => {
                    self.parameters.extend(&value.parameters);
                    format!("{column} = {}", value.sql)
                }
                _ => format!("{column} = ANY ({})", self.array(term)),
            }
        };
        format!("({})", bound.iter().map(test).collect::<Vec<_>>().join(" OR "))
    }

    /// The rows of a scan that others are chained to, if any are.
    fn source(&mut self, source: &Bounded<'_>) -> Option<String> {
        let terms = self.bounded.iter().flat_map(|it| &it.chosen);
        let columns = terms.filter_map(|term| match term.values {
            Values::Chained(scan, column) if scan == source.scan => Some(identifier(&column.name)),
            _ => None,
        });
        let columns = Some(BTreeSet::from_iter(columns)).filter(|it| !it.is_empty())?;
        let filters = source.direct.iter().chain([&source.chosen]).map(|it| self.filter(it));
        let filters = BTreeSet::from_iter(filters);
        let relation = self.scans[source.scan].relation;
        Some(format!(
            "s{} AS MATERIALIZED (SELECT {} FROM ONLY {}.{} WHERE {} LIMIT {})",
            source.scan,
            Vec::from_iter(columns).join(", "),
            identifier(&relation.schema),
            identifier(&relation.name),
            Vec::from_iter(filters).join(" AND "),
            MOST_CHAINED_ROWS + 1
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
