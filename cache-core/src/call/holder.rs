//! An invalidation's last step, whichever process it came from: what it does to one cache's copies
//! and flights.

use super::engine::Engine;
use crate::deps::Basis;
use crate::entry::Entry;
use crate::invalidate::Holder;
use crate::key::Key;
use crate::local::{Local, Removed};
use crate::scope::{Action, Scope};

impl Engine {
    /// Undoes [`Engine::public_key`]. `None` if this process has nothing under that key.
    fn own_key(&self, public: &Key) -> Option<Key> {
        self.digests.as_ref().map_or_else(|| Some(public.clone()), |it| it.key_of(public))
    }

    /// Whether another process can invalidate an entry with this basis.
    pub(super) fn relies_on_notices(&self, basis: Option<&Basis>) -> bool {
        self.scope.in_backend || basis.is_some_and(Basis::has_flags)
    }

    /// Whether it was put, and the backend doesn't have it.
    fn is_only_copy(&self, entry: &Entry) -> bool {
        entry.meta.is_put() && self.client().is_none()
    }

    fn remove_unless_only_copy(&self, key: &Key, removed: &mut Removed) {
        if let Some(local) = &self.local
            && local.get(key).is_some_and(|copy| !self.is_only_copy(&copy))
        {
            local.remove(key, removed);
        }
    }

    fn drop_loaded_copies(&self) {
        self.scope.generation.forget();
        self.drop_copies(|local| match self.client() {
            Some(_) => local.clear(),
            None => local.remove_matching(|entry| !entry.meta.is_put()),
        });
    }
}

impl Holder for Engine {
    fn apply(&self, action: &Action) {
        self.announce_to_local_filter(action);
        let key = action.key().and_then(|key| self.own_key(key));
        match (action, &key) {
            (Action::Remove(_), Some(key)) => self.overwrite_copy(key, None),
            (Action::RemoveLoaded(_), Some(key)) => {
                let mut removed = Removed::default();
                self.flights.detach(key, || self.remove_unless_only_copy(key, &mut removed));
            }
            (Action::Expire(_), Some(key)) => self.flights.detach(key, || {
                if let Some(local) = &self.local {
                    local.expire(key, self.clock().now());
                }
            }),
            (Action::Remove(_) | Action::RemoveLoaded(_) | Action::Expire(_), None) => {}
            (Action::Clear, _) => self.drop_copies(Local::clear),
            (Action::ClearLoaded, _) => self.drop_loaded_copies(),
            (Action::ClearAbsences, _) => {
                self.scope.generation.forget();
                let is_loaded_absence = |it: &Entry| it.meta.is_absent() && !it.meta.is_put();
                self.drop_copies(|local| local.remove_matching(is_loaded_absence));
            }
        }
    }

    fn drop_copy(&self, key: &Key) {
        if let Some(key) = self.own_key(key) {
            // Declared first, so that the value is dropped outside the lock.
            let mut removed = Removed::default();
            self.flights.hold(&key, || self.remove_unless_only_copy(&key, &mut removed));
        }
    }

    fn apply_gap(&self) {
        // It may lack a key that another process has announced.
        self.announce_to_local_filter(&Action::Clear);
        self.drop_loaded_copies();
    }

    /// A cache with a backend needs nothing here, since its copies always end at `local_ttl`.
    fn lose_notices(&self) {
        let Some(local) = self.local.as_ref().filter(|_| self.client().is_none()) else { return };
        let until = self.clock().now() + self.policy.local_ttl;
        let relies_on_notices = |entry: &Entry| {
            !entry.meta.is_put() && self.relies_on_notices(entry.meta.basis.as_deref())
        };
        local.entries(relies_on_notices).iter().for_each(|it| it.meta.checked_until.lower(until));
    }

    fn scope(&self) -> &Scope {
        &self.scope
    }
}
