//! The database's schema as one poll has found it, and the analyses that hold under it.

use std::collections::HashMap;

use cache_core::database::TableId;
use cache_sql::Memo;
use cache_sql::dialect::Goal;

use crate::analysis::{Analysis, Relation, Subject};
use crate::session::Session;

#[derive(Default)]
pub(crate) struct Definitions {
    /// As `session::SERVER` gives it.
    pub server: String,
    /// The database's own epoch.
    pub epoch: String,
    /// Each watched table's and partition's, by its oid.
    pub tables: HashMap<u32, TableId>,
    pub analyses: Memo<AnalysisKey, Analysis>,
    /// A table and its heirs, by the name that the user has given.
    pub named: Memo<String, Vec<Relation>>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct AnalysisKey {
    sql: String,
    session: Session,
    settings: Vec<String>,
    goal: Goal,
}

impl AnalysisKey {
    pub fn of(Subject { sql, surroundings, goal, .. }: Subject<'_>) -> Self {
        let settings = surroundings.settings.iter().map(|(name, _)| name.clone()).collect();
        Self { sql: sql.to_owned(), session: surroundings.session.clone(), settings, goal }
    }
}
