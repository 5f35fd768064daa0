//! What is known of one statement.

use std::collections::BTreeSet;
use std::sync::Arc;

use cache_sql::bounds::{self, Bound, Values};
use cache_sql::{Changes, Doubt, StatementExplanation};

use super::given::Given;
use crate::catalog::{Column, Relation};
use crate::keys::Value;

#[derive(Default)]
pub(crate) struct Analysis {
    pub changes: Changes,
    pub doubts: Vec<Doubt>,
    /// Those that it reads.
    pub variables: BTreeSet<String>,
    /// Those that it names, and whose catalogs have not been read.
    pub missing_databases: BTreeSet<String>,
    pub(super) parameters: usize,
    pub(super) scans: Vec<Scan>,
    pub(super) views: Vec<Arc<Relation>>,
    /// Why no scan has a bound, whatever the conditions.
    pub(super) obstacle: Option<&'static str>,
}

/// One mention of a table.
pub(super) struct Scan {
    pub relation: Arc<Relation>,
    pub bounds: Vec<Bound<Column, Vec<Given>>>,
}

impl Analysis {
    pub fn add_doubt(&mut self, doubt: Doubt) {
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    /// As it is if each parameter has its column's type.
    pub fn explain(&self, doubts: Vec<Doubt>) -> StatementExplanation {
        let mut explanation = StatementExplanation::new(doubts);
        let bounded =
            bounds::choose(self.scans.iter().map(|it| it.bounds.clone()).collect(), |_| true);
        let table = |scan: usize| self.scans[scan].relation.shown.as_str();
        for (place, Scan { relation, .. }) in self.scans.iter().enumerate() {
            let name = relation.shown.clone();
            match bounded.iter().find(|it| it.scan == place) {
                Some(it) => explanation.add_rows(name, it.describe(|given| describe(given), table)),
                None => {
                    let why = self.obstacle.map_or_else(|| why_whole(relation), str::to_owned);
                    explanation.add_whole(name, why);
                }
            }
        }
        explanation
    }
}

impl Scan {
    /// Its bounds for one call, without those whose values don't suit their columns.
    pub fn bounds_for(&self, parameters: &[Value]) -> Vec<Bound<Column, Vec<Value>>> {
        let term = |term: &bounds::Term<Column, Vec<Given>>| {
            let accept = |given: &Given| term.column.class?.accept(&given.value(parameters)?);
            let values = match &term.values {
                Values::Given(all) => Values::Given(all.iter().map(accept).collect::<Option<_>>()?),
                Values::Chained(scan, column) => Values::Chained(*scan, column.clone()),
            };
            Some(bounds::Term { column: term.column.clone(), place: term.place, values })
        };
        self.bounds.iter().filter_map(|bound| bound.iter().map(term).collect()).collect()
    }
}

fn describe(all: &[Given]) -> String {
    match all {
        [one] => format!("= {one}"),
        _ => format!("IN ({})", all.iter().map(Given::to_string).collect::<Vec<_>>().join(", ")),
    }
}

fn why_whole(relation: &Relation) -> String {
    let keys: Vec<_> = relation.key_columns().map(|column| &*column.name).collect();
    format!(
        "none of its key columns ({}) is compared with `=` to a value of its type, or joined to rows \
         that are. A key column has an index, and text needs a common collation",
        keys.join(", ")
    )
}
