//! What a statement would depend on, for a person.

use std::fmt::{self, Display};

use crate::doubt::Doubt;

/// What `Db::explain` has found. `Display` gives a line for each table, and one for each reason why
/// the statement is not followed.
#[derive(Clone, Debug)]
pub struct StatementExplanation {
    by_rows: Vec<(String, String)>,
    whole: Vec<(String, String)>,
    doubts: Vec<Doubt>,
}

impl StatementExplanation {
    #[doc(hidden)]
    pub fn new(doubts: Vec<Doubt>) -> Self {
        Self { by_rows: Vec::new(), whole: Vec::new(), doubts }
    }

    #[doc(hidden)]
    pub fn add_rows(&mut self, table: String, condition: String) {
        self.by_rows.push((table, condition));
    }

    #[doc(hidden)]
    pub fn add_whole(&mut self, table: String, reason: String) {
        self.whole.push((table, reason));
    }

    /// Whether every change that could alter its result ends the entry.
    pub fn is_followed(&self) -> bool {
        self.doubts.is_empty()
    }

    /// The tables at whose every write the entry ends.
    pub fn whole_tables(&self) -> impl Iterator<Item = &str> {
        self.whole.iter().map(|(table, _)| table.as_str())
    }
}

impl Display for StatementExplanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by_rows =
            self.by_rows.iter().map(|(table, rows)| format!("{table}: rows where {rows}"));
        let whole =
            self.whole.iter().map(|(table, why)| format!("{table}: the whole table, since {why}"));
        let doubts = self.doubts.iter().map(|doubt| format!("not followed: {doubt}"));
        let lines = by_rows.chain(whole).chain(doubts);
        let lines: Vec<_> = lines.map(|line| line.replace(char::is_control, " ")).collect();
        formatter.write_str(&if lines.is_empty() {
            "reads no table".into()
        } else {
            lines.join("\n")
        })
    }
}
