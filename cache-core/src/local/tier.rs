//! The entries in memory: the index that finds them, kept in step with the eviction order and the
//! list of deadlines.
//!
//! Readers go to the index alone. Every change holds one lock, under which no code of the user's
//! runs: a method that removes entries hands them to its caller to drop.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;

use super::budget::Budget;
use super::eviction::Eviction;
use super::expiry::{Expiry, earliest};
use super::index::{EntryId, Index};
use super::removed::Removed;
use crate::clock::Time;
use crate::deps::Basis;
use crate::entry::Entry;
use crate::key::{Key, KeyRef};
use crate::sync::Mutex;
use crate::sync::atomic::AtomicUsize;

/// How many expired entries are removed before other writers get the lock.
const SWEEP_AT_ONCE: usize = 128;
/// The pause before a scan for marked flags, for each entry. It keeps the scans of a large
/// cache to a few percent of one core.
const SCAN_PAUSE_PER_ENTRY: Duration = Duration::from_micros(1);

pub(super) struct Tier<E: Eviction> {
    index: Index,
    /// For values, and for absences.
    reads: [E::Reads; 2],
    budget: Budget,
    /// Notified when the sweeper must look again at what it waits for.
    pub sweeper_signal: Notify,
    writes: Writes<E>,
}

/// Apart from what hits read, so that a store doesn't take their cache lines.
#[repr(align(128))]
struct Writes<E> {
    state: Mutex<State<E>>,
    /// Changed under the lock, and read without it.
    len: AtomicUsize,
}

struct State<E> {
    /// For values, and for absences.
    orders: [E; 2],
    expiry: Expiry,
    next_serial: u32,
    has_flags: bool,
}

#[inline]
fn kind(entry: &Entry) -> usize {
    entry.meta.is_absent().into()
}

impl<E: Eviction> Tier<E> {
    pub fn new(budget: Budget, repeats_exactly: bool) -> Self {
        let (values, absences) = (E::new(budget.values), E::new(budget.absences));
        let orders = [values.0, absences.0];
        let state = State { orders, expiry: Expiry::default(), next_serial: 0, has_flags: false };
        Self {
            index: Index::new(budget.expected_entries(), repeats_exactly),
            reads: [values.1, absences.1],
            budget,
            sweeper_signal: Notify::new(),
            writes: Writes { state: Mutex::new(state), len: AtomicUsize::new(0) },
        }
    }

    /// Lends the key's entry to `clone_value`. Its `Some` counts as a read of the entry.
    #[inline]
    pub fn read<V>(
        &self,
        key: KeyRef<'_>,
        clone_value: impl FnOnce(&Entry) -> Option<V>,
    ) -> Option<V> {
        self.index.read(key, move |entry| clone_value(entry).inspect(|_| self.note_read(entry)))
    }

    pub fn hits(&self) -> [u64; 2] {
        self.index.hits()
    }

    #[inline]
    pub fn note_read(&self, entry: &Entry) {
        E::note_read(&self.reads[kind(entry)], entry);
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.index.get(key.as_ref())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.writes.len.load(Relaxed)
    }

    #[inline]
    fn set_len(&self, _lock_held: &mut State<E>, len: usize) {
        self.writes.len.store(len, Relaxed);
    }

    /// Whether the entry is light enough to be stored at all.
    #[inline]
    pub fn fits(&self, entry: &Entry) -> bool {
        let capacity =
            if entry.meta.is_absent() { self.budget.absences } else { self.budget.values };
        self.budget.weigh(entry, E::BYTES_PER_ENTRY) <= capacity
    }

    /// Stores a new entry in place of its key's old one. One that can't fit only removes that.
    pub fn insert(&self, entry: &Arc<Entry>, removed: &mut Removed) {
        if !self.fits(entry) {
            return self.remove(&entry.key, removed);
        }
        let weight = self.budget.weigh(entry, E::BYTES_PER_ENTRY);
        entry.meta.weight.store(weight.try_into().unwrap_or(u32::MAX), Relaxed);
        let hash = self.index.hash(entry.key.as_ref());
        let removed_before = removed.len();

        let state = &mut *self.writes.state.lock();
        state.next_serial = state.next_serial.wrapping_add(1);
        EntryId::new(state.next_serial, hash).give_to(entry);
        let old = self.index.insert(Arc::clone(entry));
        let replaces = old.as_deref().filter(|old| kind(old) == kind(entry));
        match (replaces, &old) {
            (Some(old), _) => EntryId::of(old).give_to(entry),
            (None, Some(of_other_kind)) => state.orders[kind(of_other_kind)].remove(of_other_kind),
            (None, None) => {}
        }
        state.orders[kind(entry)].add(entry, replaces, &self.index, removed);
        old.into_iter().for_each(|old| removed.push(old));
        self.set_len(state, self.len() + 1 + removed_before - removed.len());
        self.watch_deadline(state, entry);
    }

    pub fn remove(&self, key: &Key, removed: &mut Removed) {
        let state = &mut *self.writes.state.lock();
        if let Some(entry) = self.index.remove(key.as_ref()) {
            self.forget(state, &entry);
            removed.push(entry);
        }
    }

    fn forget(&self, state: &mut State<E>, entry: &Entry) {
        state.orders[kind(entry)].remove(entry);
        self.set_len(state, self.len() - 1);
    }

    /// Makes the key's entry stale.
    pub fn expire(&self, key: &Key, now: Time) {
        let state = &mut *self.writes.state.lock();
        if let Some(entry) = self.get(key) {
            entry.meta.expire(now);
            self.watch_deadline(state, &entry);
        }
    }

    /// Shows `should_go` each entry, and removes those that it picks.
    pub fn remove_matching(&self, should_go: impl Fn(&Entry) -> bool) -> Removed {
        let mut removed = Removed::default();
        for ids in self.index.scan(|entry| should_go(entry).then(|| EntryId::of(entry))) {
            let state = &mut *self.writes.state.lock();
            for entry in
                ids.into_iter().flatten().filter_map(|id| self.index.remove_if(id, &should_go))
            {
                self.forget(state, &entry);
                removed.push(entry);
            }
        }
        removed
    }

    /// `describe` runs under a lock of the index.
    pub fn scan<T>(&self, describe: impl Fn(&Entry) -> Option<T>) -> Vec<T> {
        self.index.scan(describe).flatten().flatten().collect()
    }

    pub fn clear(&self) -> Removed {
        let mut state = self.writes.state.lock();
        state.orders.iter_mut().for_each(E::clear);
        state.expiry = Expiry::default();
        let entries = self.index.take_all();
        self.set_len(&mut state, 0);
        drop(state);
        entries.collect()
    }

    #[inline]
    fn watch_deadline(&self, state: &mut State<E>, entry: &Entry) {
        let deadline = deadline_of(entry);
        let is_first_flagged =
            !state.has_flags && entry.meta.basis.as_deref().is_some_and(Basis::has_flags);
        state.has_flags |= is_first_flagged;
        if deadline < state.expiry.next_due() || is_first_flagged {
            self.sweeper_signal.notify_one();
        }
        state.expiry.add((deadline, EntryId::of(entry)), self.len());
    }

    pub fn next_sweep(&self) -> Time {
        self.writes.state.lock().expiry.next_due()
    }

    /// Whether it has ever held an entry with a tag or a dependency.
    pub fn has_flags(&self) -> bool {
        self.writes.state.lock().has_flags
    }

    /// Has a sweep look at every entry soon, since a marked flag may have ended any.
    pub fn plan_scan(&self, now: Time) {
        let pause = SCAN_PAUSE_PER_ENTRY.saturating_mul(self.len().try_into().unwrap_or(u32::MAX));
        let expiry = &mut self.writes.state.lock().expiry;
        expiry.horizon = expiry.horizon.min(now + pause);
    }

    /// Drops the entries that had ended by `now`.
    pub fn sweep(&self, now: Time) {
        let mut state = self.writes.state.lock();
        let needs_scan = state.expiry.horizon <= now;
        if needs_scan {
            state.expiry = Expiry::default();
        }
        drop(state);
        if needs_scan {
            for shard in self.index.scan(|entry| (deadline_of(entry), EntryId::of(entry))) {
                let (deadlines, horizon) = earliest(shard, now);
                self.writes.state.lock().expiry.add_scanned(deadlines, horizon);
                self.remove_due(now);
            }
        }
        self.remove_due(now);
    }

    fn remove_due(&self, now: Time) {
        loop {
            let mut state = self.writes.state.lock();
            let due = std::iter::from_fn(|| state.expiry.pop_due(now));
            let due: Vec<_> = due.take(SWEEP_AT_ONCE).collect();
            if due.is_empty() {
                return;
            }
            // A key that was reloaded has the same id, and is alive. So is one that reads have kept
            // from going idle, whose new deadline is not listed yet.
            let mut read_since = Vec::new();
            let mut has_ended = |entry: &Entry| {
                let is_alive = entry.meta.is_alive(now);
                if is_alive && entry.meta.idle_until() < Time::NEVER {
                    read_since.push((deadline_of(entry), EntryId::of(entry)));
                }
                !is_alive
            };
            let removed = due.into_iter().filter_map(|id| self.index.remove_if(id, &mut has_ended));
            let removed: Removed = removed.inspect(|it| self.forget(&mut state, it)).collect();
            read_since.into_iter().for_each(|deadline| state.expiry.add(deadline, self.len()));
            drop((state, removed));
        }
    }
}

#[inline]
fn deadline_of(entry: &Entry) -> Time {
    if entry.meta.is_invalidated() { Time::ZERO } else { entry.meta.kept_until() }
}
