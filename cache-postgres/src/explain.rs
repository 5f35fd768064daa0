//! What a statement would depend on, for a person.

use std::fmt::{self, Display};

use crate::analysis::{Doubt, Goal, Rows, Subject};
use crate::error::Error;
use crate::shared::Shared;
use crate::statement::Kind;

/// What [`Db::explain`](crate::Db::explain) has found. `Display` gives a line for each table, and one
/// for each reason why the statement is not followed.
#[derive(Clone, Debug)]
pub struct StatementExplanation {
    by_rows: Vec<(String, String)>,
    whole: Vec<(String, String)>,
    doubts: Vec<Doubt>,
}

impl StatementExplanation {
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

impl Shared {
    pub async fn explain(&self, sql: &str) -> Result<StatementExplanation, Error> {
        let mut it =
            StatementExplanation { by_rows: Vec::new(), whole: Vec::new(), doubts: Vec::new() };
        match Kind::of(sql) {
            Kind::Session(_) => {}
            Kind::Write(_) => it.doubts.push(Doubt::Writes),
            Kind::Opaque => it.doubts.push(Doubt::Opaque),
            Kind::Query => {
                let subject = Subject {
                    sql,
                    arguments: None,
                    surroundings: &self.surroundings,
                    goal: Goal::Reads,
                };
                let mut connection = self.side_connection().await?;
                let analysis =
                    self.analyse_on(&mut connection, &self.definitions(), subject).await?;
                it.doubts = analysis.doubts;
                for table in analysis.reads.into_iter().flat_map(|reads| reads.tables) {
                    match table.rows {
                        Rows::Probed { described, .. } => it.by_rows.push((table.name, described)),
                        Rows::All(why) => it.whole.push((table.name, why)),
                    }
                }
            }
        }
        Ok(it)
    }
}
