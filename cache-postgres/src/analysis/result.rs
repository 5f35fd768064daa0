//! What is known of one statement.

use cache_sql::{Changes, Doubt};

use super::probe::Probe;

pub(crate) struct Analysis {
    pub changes: Changes,
    /// `None` if only its effects were asked for, or a doubt makes its value private anyway.
    pub reads: Option<Reads>,
    pub doubts: Vec<Doubt>,
}

impl Analysis {
    pub fn can_use_replica(&self) -> bool {
        self.doubts.is_empty()
            && self.changes.is_empty()
            && self.reads.as_ref().is_some_and(|reads| reads.can_use_replica)
    }
}

pub(crate) struct Reads {
    pub tables: Vec<TableRead>,
    pub probe: Probe,
    pub can_use_replica: bool,
}

#[derive(PartialEq)]
pub(crate) struct TableRead {
    /// The oid of the table, or of the one that it is a partition of.
    pub root: u32,
    pub name: String,
    pub rows: Rows,
}

#[derive(PartialEq)]
pub(crate) enum Rows {
    /// Those whose hashes are at this place in the probe's answer.
    Probed { place: usize, described: String },
    /// All of them, for this reason.
    All(String),
}
