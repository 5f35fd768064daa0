//! What is counted for one database.

use std::time::Duration;

/// How a statement inside a load was followed, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Followed {
    ByRows,
    ByTable,
    Not,
    Privately,
}

/// One followed database's counts since `follow`, and its present lag.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DatabaseStats {
    /// How long ago the last poll that succeeded began.
    pub lag: Duration,
    /// The lag at which its entries count as misses.
    pub max_lag: Duration,
    /// Changes to rows and whole tables that have been applied.
    pub changes: u64,
    /// Times that every entry was ended, as after a restart or a change of schema.
    pub resets: u64,
    /// Polls that failed or timed out.
    pub failed_polls: u64,
    /// Statements inside loads that depend only on rows.
    pub statements_by_rows: u64,
    /// Those that depend on at least one whole table.
    pub statements_by_table: u64,
    /// Those that can't be followed, and whose values last a second.
    pub statements_unfollowed: u64,
    /// Those whose values are their callers' alone.
    pub statements_private: u64,
}

impl DatabaseStats {
    pub(super) fn count_statement(&mut self, followed: Followed) {
        *match followed {
            Followed::ByRows => &mut self.statements_by_rows,
            Followed::ByTable => &mut self.statements_by_table,
            Followed::Not => &mut self.statements_unfollowed,
            Followed::Privately => &mut self.statements_private,
        } += 1;
    }
}
