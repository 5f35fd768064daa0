//! Every change to one cache's local copies: by a flight, by a `put`, and by an invalidation from any
//! process.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cache::Engine;
use super::outcome::Outcome;
use super::report::Trouble;
use crate::deps::Validity;
use crate::entry::Entry;
use crate::invalidate::Holder;
use crate::key::Key;
use crate::local::{FlightGuard, Slot, Sweeper};
use crate::scope::{Action, Scope};

/// What the end of a flight does to its key's copy.
#[derive(Clone, Copy)]
pub(crate) enum CopyChange<'e> {
    Leave,
    Remove,
    Store(&'e Arc<Entry>),
    /// As a `put` does: what was computed from the old copy ends too.
    Replace(&'e Arc<Entry>),
}

impl Engine {
    /// Ends the flight, and gives any waiters the outcome. If an invalidation has overtaken the
    /// flight, the copy is left alone and the result is false.
    #[inline]
    pub fn complete(
        &self,
        flight: FlightGuard<'_, Outcome>,
        key: &Key,
        outcome: impl FnOnce() -> Outcome,
        change: CopyChange<'_>,
    ) -> bool {
        let entry = match change {
            CopyChange::Leave => return flight.complete(outcome, |_| true),
            CopyChange::Remove => {
                return flight.complete(outcome, |slot| {
                    slot.remove_if(key, |_| true);
                    true
                });
            }
            CopyChange::Store(entry) | CopyChange::Replace(entry) => entry,
        };
        self.prepare_to_store(entry);
        let is_stored = flight.complete(outcome, |slot| {
            // The flight has not been told of the inputs of a load that never waited.
            if entry.validity().dependencies.as_ref().is_some_and(|it| it.has_changed()) {
                return false;
            }
            self.store(slot, key, entry);
            if let CopyChange::Replace(_) = change {
                self.end_dependents_of_replaced(key, entry);
            }
            true
        });
        if is_stored && self.keeps_copies {
            self.local.after_store(entry);
        }
        is_stored
    }

    fn end_dependents_of_replaced(&self, key: &Key, entry: &Entry) {
        let removal = Action::Remove(self.public_key(key));
        if !entry.meta.is_absent() {
            self.announce_to_local_filter(&removal);
        }
        self.process.sources.apply_silently(&self.scope.prefix, &removal);
    }

    /// Stores a value that no flight has loaded, and detaches the key's flights in the same step.
    pub fn overwrite_copy(&self, key: &Key, entry: &Arc<Entry>) {
        self.prepare_to_store(entry);
        self.local.overwrite(key, |slot| self.store(slot, key, entry));
        self.index(key);
        if self.keeps_copies {
            self.local.has_only_copies.fetch_or(!self.can_be_had_again(entry), Relaxed);
            self.local.after_store(entry);
        }
    }

    /// What must not be done under a shard's lock.
    #[inline]
    fn prepare_to_store(&self, entry: &Entry) {
        if !self.keeps_copies {
            return;
        }
        self.sweeper.get_or_init(|| {
            self.process.budget.join(Arc::downgrade(&self.local) as _);
            Sweeper::start(&self.local, &self.process.env)
        });
        self.local.weigh(entry);
        if !self.local.fits(entry) {
            let message = "a value is heavier than the whole local tier, or takes over half of the \
                           process's `max_bytes`, and is not kept in memory";
            self.report.warn(Trouble::UnstorableValue, message);
        }
    }

    /// The switch is read under the lock, so that no store falls behind the clear of a switch-off.
    #[inline]
    fn store(&self, slot: &mut Slot<'_, '_, Outcome>, key: &Key, entry: &Arc<Entry>) {
        match self.keeps_copies && self.is_enabled() {
            true => slot.store(key, Arc::clone(entry)),
            false => slot.remove_if(key, |_| true),
        }
    }

    /// Goes on from the engine that the cache had before `init`. An entry that has a dependency stays
    /// behind, since nothing in this process would end it.
    pub fn take_over_from(&self, early: &Self) {
        self.lifetimes.set_ttl(early.lifetimes.ttl());
        self.copy_switch_of(early);
        early.retire();
        early.local.invalidate_matching(|entry| entry.validity().dependencies.is_some());
        let entries = early.local.entries(|entry| entry.validity().dependencies.is_none());
        early.local.clear();
        for entry in entries {
            self.overwrite_copy(&entry.key().to_key(), &entry);
        }
        if let (Some(own), Some(other)) = (&self.scope.filter_key, &early.scope.filter_key) {
            self.local_filter.take_over(own, &early.local_filter, other);
        }
    }

    /// Tells the local Bloom filter that the key may exist now. A clear unbuilds it.
    pub fn announce_to_local_filter(&self, action: &Action) {
        let Some(filter_key) = &self.scope.filter_key else {
            return;
        };
        match action.key().and_then(|key| self.scope.filter_entry(key)) {
            Some((_, hash)) => self.local_filter.insert(filter_key, hash),
            None if *action == Action::ClearLoaded => {}
            None => self.local_filter.forget(filter_key),
        }
    }

    /// Whether another process can invalidate such an entry.
    pub fn relies_on_notices(&self, validity: &Validity) -> bool {
        self.scope.in_backend || validity.dependencies.is_some()
    }

    /// False for a value that was put, and that the backend doesn't have.
    fn can_be_had_again(&self, entry: &Entry) -> bool {
        !entry.meta.is_put() || self.client().is_some()
    }

    fn drop_loaded_copies(&self) {
        self.scope.generation.forget();
        match self.client() {
            Some(_) => self.local.clear(),
            None => self.local.invalidate_matching(|entry| !entry.meta.is_put()),
        }
    }

    /// Undoes [`Engine::public_key`]. `None` if this process has nothing under that key.
    fn own_key(&self, public: &Key) -> Option<Key> {
        self.digests.as_ref().map_or_else(|| Some(public.clone()), |it| it.key_of(public))
    }
}

impl Holder for Engine {
    fn apply(&self, action: &Action) {
        self.announce_to_local_filter(action);
        let local = &self.local;
        match (action, &action.key().and_then(|key| self.own_key(key))) {
            (Action::Remove(_), Some(key)) => {
                local.overwrite(key, |it| it.remove_if(key, |_| true))
            }
            (Action::RemoveLoaded(_), Some(key)) => {
                local.overwrite(key, |slot| slot.remove_if(key, |it| self.can_be_had_again(it)));
            }
            (Action::Expire(_), Some(key)) => {
                local.overwrite(key, |slot| slot.expire(key, self.clock().now()));
            }
            (Action::Remove(_) | Action::RemoveLoaded(_) | Action::Expire(_), None) => {}
            (Action::Clear, _) => local.clear(),
            (Action::ClearLoaded, _) => self.drop_loaded_copies(),
            (Action::ClearAbsences, _) => {
                self.scope.generation.forget();
                local.invalidate_matching(|it| it.meta.is_absent() && !it.meta.is_put());
            }
        }
    }

    fn drop_copy(&self, key: &Key) {
        if let Some(key) = self.own_key(key) {
            self.local.remove_if(&key, |entry| self.can_be_had_again(entry));
        }
    }

    fn apply_gap(&self) {
        // It may lack a key that another process has announced.
        self.announce_to_local_filter(&Action::Clear);
        self.drop_loaded_copies();
    }

    fn phase_out(&self, span: Duration) {
        if self.client().is_none() {
            return self.apply_gap();
        }
        self.scope.generation.forget();
        self.local.invalidate_matching(|entry| entry.meta.is_put());
        let env = &self.process.env;
        let now = env.now();
        for entry in self.local.entries(|_| true) {
            // The later of two random times, so that the rate of loads rises steadily from zero.
            let delay = env.random_up_to(span).max(env.random_up_to(span));
            entry.meta.checked_until.lower(now + delay);
        }
    }

    /// A cache with a backend needs nothing here, since its copies always end at `local_ttl`.
    fn lose_notices(&self) {
        if self.client().is_none() {
            let until = self.clock().now() + self.policy.local_ttl;
            let is_at_risk =
                |it: &Entry| !it.meta.is_put() && self.relies_on_notices(it.validity());
            self.local.entries(is_at_risk).iter().for_each(|it| it.meta.checked_until.lower(until));
        }
    }

    fn scope(&self) -> &Arc<Scope> {
        &self.scope
    }
}
