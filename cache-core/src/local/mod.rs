//! The local tier: one cache's entries in this process's memory.
//!
//! It knows nothing of loads. Its caller orders the writes to one key, by the lock of that key's
//! flight.

mod budget;
mod eviction;
mod expiry;
mod index;
mod removed;
mod shards;
mod sweeper;
mod table;
#[cfg(test)]
mod tests;
mod tier;

use std::sync::{Arc, OnceLock};

use cache_policy::Policy;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use self::budget::Budget;
use self::eviction::Chosen;
pub(crate) use self::removed::Removed;
use self::sweeper::keep_sweeping;
use self::tier::Tier;
use crate::clock::Time;
use crate::entry::Entry;
use crate::environment::Environment;
use crate::key::{Key, KeyRef};
use crate::stats::Stats;

/// Whether this build has a local tier.
pub(crate) const IS_BUILT_IN: bool = cfg!(any(feature = "memory", feature = "moka"));

/// A [`Tier`] with the eviction order that the features choose, and the task that sweeps it.
pub(crate) struct Local {
    tier: Arc<Tier<Chosen>>,
    env: Arc<Environment>,
    flag_changes: watch::Receiver<()>,
    /// Started by the first store.
    sweeper: OnceLock<Option<AbortHandle>>,
}

impl Local {
    /// `None` if nothing is to be kept in memory.
    pub fn new(
        policy: &Policy,
        env: &Arc<Environment>,
        flag_changes: watch::Receiver<()>,
    ) -> Option<Self> {
        Budget::of(policy).filter(|_| IS_BUILT_IN).map(|budget| Self {
            tier: Arc::new(Tier::new(budget, env.is_test())),
            env: Arc::clone(env),
            flag_changes,
            sweeper: OnceLock::new(),
        })
    }

    /// Lends the key's entry to `clone_value`. Its `Some` counts as a hit.
    #[inline]
    pub fn read<V>(
        &self,
        key: KeyRef<'_>,
        clone_value: impl FnOnce(&Entry) -> Option<V>,
    ) -> Option<V> {
        self.tier.read(key, clone_value)
    }

    /// The key's entry, even one that has ended. It counts as no read.
    #[inline]
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.tier.get(key)
    }

    pub fn note_read(&self, entry: &Entry) {
        self.tier.note_read(entry);
    }

    /// Whether the entry is light enough to be stored at all.
    #[inline]
    pub fn fits(&self, entry: &Entry) -> bool {
        self.tier.fits(entry)
    }

    /// Stores a new entry in place of its key's old one. One that can't fit only removes that.
    #[inline]
    pub fn insert(&self, entry: &Arc<Entry>, removed: &mut Removed) {
        self.sweeper.get_or_init(|| {
            let (tier, env) = (Arc::clone(&self.tier), Arc::clone(&self.env));
            self.env.spawn_sweeper(keep_sweeping(tier, env, self.flag_changes.clone()))
        });
        self.tier.insert(entry, removed);
    }

    pub fn remove(&self, key: &Key, removed: &mut Removed) {
        self.tier.remove(key, removed);
    }

    /// Makes the key's entry stale.
    pub fn expire(&self, key: &Key, now: Time) {
        self.tier.expire(key, now);
    }

    pub fn remove_matching(&self, should_go: impl Fn(&Entry) -> bool) -> Removed {
        self.tier.remove_matching(should_go)
    }

    /// The entries that `is_wanted` picks.
    pub fn entries(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        let keys = self.tier.scan(|entry| is_wanted(entry).then(|| entry.key.clone()));
        keys.iter().filter_map(|key| self.get(key)).filter(|entry| is_wanted(entry)).collect()
    }

    pub fn clear(&self) -> Removed {
        self.tier.clear()
    }

    /// Adds its entries, and the hits of [`Local::read`].
    pub fn add_to(&self, stats: &mut Stats) {
        let [on_values, on_absences] = self.tier.hits();
        stats.entries += self.tier.len() as u64;
        stats.local_hits += on_values + on_absences;
        stats.absence_hits += on_absences;
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.sweeper.get().into_iter().flatten().for_each(AbortHandle::abort);
        // The sweeper owns the tier too, until its runtime gets round to dropping it.
        drop(self.tier.clear());
    }
}
