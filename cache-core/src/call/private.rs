//! A call that may be inside a transaction which has written what it reads.
//!
//! The caches may then hold an older row than it must see, and its own load may see a row that is
//! never committed. So it takes no loaded entry, and its load is its caller's alone.

use super::request::Request;
use crate::deps::{Basis, Source};
use crate::entry::Entry;

impl Request<'_> {
    /// Whether it joins no flight and stores nothing.
    #[inline]
    pub(super) fn is_private(&self) -> bool {
        self.transaction.is_some() || self.is_held
    }

    /// What an invalidation can name it by: its key and its tags.
    fn sources(&self) -> impl Iterator<Item = Source> {
        let tags = &self.engine.process.tag_scope;
        self.tags().iter().map(|tag| Source::new(tags, Some(tag))).chain([self.source()])
    }

    /// Whether a private call may get this entry. A value that was put may be the only copy, so it is
    /// served unless the transaction has invalidated it.
    pub(super) fn may_get_privately(&self, entry: &Entry) -> bool {
        let transaction = self.transaction.as_ref();
        entry.meta.is_put()
            && transaction.is_none_or(|it| !self.sources().any(|own| it.covers(&own)))
    }

    /// Makes the call private if it is handed a connection, and a write that may be uncommitted holds
    /// its key or anything in `basis`.
    #[inline]
    pub(super) fn check_holds(&mut self, basis: Option<&Basis>) -> bool {
        if self.subject.caller().has_connection && self.engine.process.outbox.has_holds() {
            self.is_held = self.is_held || self.is_covered_by_holds(basis);
        }
        self.is_held
    }

    fn is_covered_by_holds(&self, basis: Option<&Basis>) -> bool {
        let (outbox, now) = (&self.engine.process.outbox, self.engine.clock().now());
        let lineage = basis.and_then(|basis| basis.lineage.as_ref());
        self.sources().any(|source| outbox.is_held(&source, now))
            || lineage.is_some_and(|it| it.any(|input| outbox.is_held(&input.flag.source, now)))
    }

    /// After its load. The loads around it have used its value, so they are not shared either.
    #[inline]
    pub(super) fn keep_load_private(&mut self) {
        let basis = self.subject.caller().has_connection.then(|| self.basis.clone()).flatten();
        if self.check_holds(basis.as_deref()) {
            self.let_go();
            if let Some(tracker) = &self.tracker {
                tracker.read_private(self.engine);
            }
        }
    }
}
