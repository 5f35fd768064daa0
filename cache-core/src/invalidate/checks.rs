//! What a reader asks the outbox. No check takes a lock while nothing is queued or held.

use std::sync::atomic::Ordering::SeqCst;

use super::outbox::Outbox;
use super::table::{Kind, QUEUED, Row};
use crate::clock::Time;
use crate::deps::Source;
use crate::key::Key;
use crate::scope::{Action, Scope, with_neighbours};

impl Outbox {
    pub(super) fn has_queued(&self) -> bool {
        self.table.has_queued.load(SeqCst)
    }

    /// Whether the backend is up, and has every invalidation of `key` that would end a put too.
    pub fn trusts_backend_for(&self, scope: &Scope, key: &Key) -> bool {
        let ends_put = |row: &Row| !row.target.action.spares_puts();
        self.backend_is_up() && !self.has_queued_for(scope, key, ends_put)
    }

    /// Whether one is queued that ends a value or an absence that was loaded. A repeat does that too.
    pub fn has_queued_for_loaded(&self, scope: &Scope, key: &Key, is_absent: bool) -> bool {
        let ends_it = |row: &Row| is_absent || row.target.action != Action::ClearAbsences;
        self.has_queued_for(scope, key, ends_it)
    }

    fn has_queued_for(&self, scope: &Scope, key: &Key, counts: impl Fn(&Row) -> bool) -> bool {
        self.has_queued() && self.table.covers(QUEUED, &Source::new(scope, Some(key)), counts)
    }

    /// Whether any is queued for a dependency, which a neighbouring version may have recorded.
    pub fn has_queued_for_source(&self, Source { prefix, key }: &Source) -> bool {
        let covers =
            |prefix| self.table.covers(QUEUED, &Source { prefix, key: key.clone() }, |_| true);
        self.has_queued() && with_neighbours(prefix).into_iter().any(covers)
    }

    pub fn count_queued(&self, scope: &Scope) -> usize {
        self.table.count(QUEUED, &scope.prefix)
    }

    #[inline]
    pub fn has_holds(&self) -> bool {
        self.table.has_held.load(SeqCst)
    }

    /// Whether a transaction that may still be open has written the source. A load that is handed a
    /// connection may then see that transaction's own rows.
    pub fn is_held(&self, source: &Source, now: Time) -> bool {
        let holds = |row: &Row| now < row.due && row.target.action != Action::ClearAbsences;
        self.has_holds() && self.table.covers(&[Kind::Held], source, holds)
    }
}
