//! What a reader asks the outbox. No check takes a lock while nothing is queued or held.

use std::sync::atomic::Ordering::SeqCst;

use super::outbox::Outbox;
use super::table::{Kind, QUEUED, Row};
use crate::clock::Time;
use crate::deps::Source;
use crate::key::Key;
use crate::remote::Reach;
use crate::scope::{Action, Scope, with_neighbours};

impl Outbox {
    pub(super) fn has_queued(&self) -> bool {
        self.table.has_queued.load(SeqCst)
    }

    /// Whether the key's shard is up, and has every invalidation of it that would end a put too.
    pub fn trusts_backend_for(&self, scope: &Scope, key: &Key) -> bool {
        let ends_put = |row: &Row| !row.action().spares_puts();
        self.client.as_ref().is_some_and(|it| it.link.is_up_for(|| scope.whole_key(key)))
            && !self.has_queued_for(scope, key, false, ends_put)
    }

    /// Whether one is queued that ends a value or an absence that was loaded. A repeat does that too.
    pub fn has_queued_for_loaded(&self, scope: &Scope, key: &Key, is_absent: bool) -> bool {
        let ends_it = |row: &Row| is_absent || *row.action() != Action::ClearAbsences;
        self.has_queued_for(scope, key, is_absent, ends_it)
    }

    fn has_queued_for(
        &self,
        scope: &Scope,
        key: &Key,
        needs_filter: bool,
        counts: impl Fn(&Row) -> bool,
    ) -> bool {
        self.has_queued() && {
            let source = Source::new(scope, Some(key));
            let slot = self.slot_of(&source.address());
            self.table.covers(QUEUED, &source, |row| {
                let is_lacking = row.part.shard.has(slot) || (needs_filter && self.has_filter(row));
                is_lacking && row.part.reach != Reach::Dependents && counts(row)
            })
        }
    }

    /// Whether any is queued for a dependency, which a neighbouring version may have recorded.
    pub fn has_queued_for_source(&self, source @ Source { prefix, key }: &Source) -> bool {
        self.has_queued() && {
            let slot = self.slot_of(&source.token_key());
            let is_lacking = |row: &Row| row.part.shard.has(slot) || self.has_filter(row);
            let covers = |prefix| {
                self.table.covers(QUEUED, &Source { prefix, key: key.clone() }, is_lacking)
            };
            with_neighbours(prefix).into_iter().any(covers)
        }
    }

    /// Whether an invalidation of the source is queued, or is to be repeated since it may have come early.
    pub fn is_coming(&self, source: &Source) -> bool {
        self.table.names(&[Kind::QueuedKey, Kind::QueuedClear, Kind::Held, Kind::Delayed], source)
    }

    fn slot_of(&self, key: &str) -> u16 {
        self.client.as_ref().map_or(0, |client| client.link.slot_of(key))
    }

    /// Whether the row's shard has its cache's Bloom filter.
    fn has_filter(&self, Row { part, .. }: &Row) -> bool {
        part.target.scope.filter_key.as_ref().is_some_and(|key| part.shard.has(self.slot_of(key)))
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
        let holds = |row: &Row| now < row.due && *row.action() != Action::ClearAbsences;
        self.has_holds() && self.table.covers(&[Kind::Held], source, holds)
    }
}
