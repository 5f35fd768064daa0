//! By when each version of a row had been overwritten. The times are those of answers, so none is early.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::report::Span;

/// So that a database which has gone back does not give a lost version's number again.
pub const FIRST_VERSION_AFTER_REPLACEMENT: i64 = 1_000_000_000;

#[derive(Default)]
pub struct Truth {
    /// For each row, by when each of its versions had been committed.
    committed: HashMap<i64, BTreeMap<i64, Duration>>,
    replacement: Option<Replacement>,
}

struct Replacement {
    /// The version that each row has in the new database.
    kept: Vec<i64>,
    span: Span,
}

impl Truth {
    pub fn add(&mut self, row: i64, version: i64, committed_by: Duration) {
        let known = self.committed.entry(row).or_default().entry(version).or_insert(committed_by);
        *known = committed_by.min(*known);
    }

    pub fn replace(&mut self, kept: Vec<i64>, span: Span) {
        self.replacement = Some(Replacement { kept, span });
    }

    fn first_commit_from(&self, row: i64, version: i64) -> Option<Duration> {
        self.committed.get(&row)?.range(version..).map(|(_, at)| *at).min()
    }

    /// The replacement, if this version is from before it and the read may be from after.
    fn replacement_between(&self, version: i64, read: Span) -> Option<&Replacement> {
        let is_between = |it: &&Replacement| {
            version < FIRST_VERSION_AFTER_REPLACEMENT && read.ended >= it.span.began
        };
        self.replacement.as_ref().filter(is_between)
    }

    /// `None` if it never was.
    pub fn overwritten_by(&self, row: i64, version: i64, read: Span) -> Option<Duration> {
        let next = self.first_commit_from(row, version + 1);
        match self.replacement_between(version, read) {
            None => next,
            Some(it) if version == it.kept[row as usize] => {
                self.first_commit_from(row, FIRST_VERSION_AFTER_REPLACEMENT)
            }
            Some(it) => Some(next.map_or(it.span.ended, |next| next.min(it.span.ended))),
        }
    }

    /// Whether a read that comes after a write of `written` may get `version`.
    pub fn may_follow(&self, row: i64, written: i64, version: i64, read: Span) -> bool {
        let replacement = self.replacement_between(written, read);
        version >= written || replacement.is_some_and(|it| version == it.kept[row as usize])
    }
}
