//! The sources that something in this process depends on, in shards. Invalidating one locks its
//! shard alone, and costs one lookup if nothing depends on it.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use super::graph::{Change, WatchedSource};
use super::lists::SharedLists;
use super::proof::{Moment, Serial};
use super::source::Source;
use super::table::{self, Name};
use crate::backend::TagState;
use crate::clock::Clock;
use crate::key::Key;
use crate::scope::{Action, Cause, ROWS, is_tag_prefix};
use crate::sync::atomic::AtomicU64;
use crate::sync::{Mutex, RandomState};

/// Shuttle has few, so that its schedules don't spend their switches on empty shards.
pub(super) const SHARDS: usize = if cfg!(all(test, shuttle)) { 2 } else { 64 };

type Table = table::Table<WatchedSource>;

pub(crate) struct Sources {
    shards: Box<[Arc<Mutex<Table>>]>,
    hasher: RandomState,
    serial: AtomicU64,
    clock: Clock,
    pub lists: SharedLists,
}

impl Sources {
    pub fn new(clock: Clock) -> Arc<Self> {
        let shards = (0..SHARDS).map(|_| Arc::default()).collect();
        Arc::new(Self {
            shards,
            hasher: RandomState::default(),
            serial: AtomicU64::new(0),
            clock,
            lists: SharedLists::default(),
        })
    }

    fn shard(&self, key: Option<&Key>) -> &Arc<Mutex<Table>> {
        &self.shards[(self.hasher.hash_one(key) >> 32) as usize % SHARDS]
    }

    /// The serial of the last event.
    #[inline]
    pub fn serial(&self) -> Serial {
        self.serial.load(SeqCst)
    }

    pub fn next_serial(&self) -> Serial {
        self.serial.fetch_add(1, SeqCst) + 1
    }

    /// The source as its next invalidation will find it. Values that were put watch one of their own.
    pub fn watch(
        &self,
        prefix: &Arc<str>,
        key: Option<&Key>,
        is_for_puts: bool,
    ) -> Arc<WatchedSource> {
        let shard = self.shard(key);
        let name = Name { key: key.cloned(), is_for_puts };
        let by_prefix = &mut shard.lock().by_prefix;
        let known = by_prefix.get(prefix).and_then(|by_name| by_name.get(&name)?.upgrade());
        known.unwrap_or_else(|| {
            let source = Source { prefix: Arc::clone(prefix), key: key.cloned() };
            let watched = Arc::new(WatchedSource::new(source, is_for_puts, Arc::clone(shard)));
            by_prefix.entry(Arc::clone(prefix)).or_default().insert(name, Arc::downgrade(&watched));
            watched
        })
    }

    pub fn tag_may_have_changed_after(&self, tag: &Key, serial: Serial) -> bool {
        self.shard(Some(tag)).lock().recent_tags.may_have_changed_after(tag, serial)
    }

    /// Passes an invalidation on to all that depends on what it names.
    pub fn apply(&self, prefix: &str, action: &Action) {
        if self.apply_silently(prefix, action) && !is_tag_prefix(prefix) {
            action.log(prefix, Cause::Dependency);
        }
    }

    /// The same under another lock, where nothing may be logged. False if nothing depends on it.
    pub fn apply_silently(&self, prefix: &str, action: &Action) -> bool {
        let is_reached = |name: &Name| !(name.is_for_puts && action.spares_puts());
        let only_expires = matches!(action, Action::Expire(_));
        let Some(key) = action.key() else {
            return self.invalidate_in_every_shard(|table| {
                if is_tag_prefix(prefix) {
                    table.recent_tags.add_all(self.next_serial());
                }
                let by_name = table.by_prefix.get_mut(prefix).into_iter();
                let taken = by_name.flat_map(|it| it.extract_if(|name, _| is_reached(name)));
                taken.map(|(_, watched)| watched).collect()
            });
        };
        self.change_chosen(self.shard(Some(key)), only_expires, |table| {
            if is_tag_prefix(prefix) {
                table.recent_tags.add(key, self.next_serial());
            }
            let Some(by_name) = table.by_prefix.get_mut(prefix) else { return Vec::new() };
            let names =
                [false, true].map(|is_for_puts| Name { key: Some(key.clone()), is_for_puts });
            let take = |name| match only_expires {
                true => by_name.get(name).cloned(),
                false => by_name.remove(name),
            };
            names.iter().filter(|name| is_reached(name)).filter_map(take).collect()
        })
    }

    /// Invalidates every source under a prefix that `is_shared`, since any notice may have been missed.
    pub fn after_gap(&self, is_shared: impl Fn(&str) -> bool) {
        self.shards.iter().for_each(|it| it.lock().recent_tags.add_all(self.next_serial()));
        self.invalidate_prefixes(|prefix| !prefix.starts_with(ROWS) && is_shared(prefix));
    }

    pub fn invalidate_prefixes(&self, matches: impl Fn(&str) -> bool) {
        self.invalidate_in_every_shard(|table| {
            let taken = table.by_prefix.extract_if(|prefix, _| matches(prefix));
            taken.flat_map(|(_, by_name)| by_name.into_values()).collect()
        });
    }

    fn invalidate_in_every_shard(
        &self,
        choose: impl Fn(&mut Table) -> Vec<Weak<WatchedSource>>,
    ) -> bool {
        self.shards.iter().filter(|shard| self.change_chosen(shard, false, &choose)).count() > 0
    }

    fn change_chosen(
        &self,
        shard: &Mutex<Table>,
        only_expires: bool,
        choose: impl FnOnce(&mut Table) -> Vec<Weak<WatchedSource>>,
    ) -> bool {
        let mut table = shard.lock();
        let chosen: Vec<_> = choose(&mut table).iter().filter_map(Weak::upgrade).collect();
        if chosen.is_empty() {
            return false;
        }
        let change = match only_expires {
            true => Change::Expired(self.next_serial(), self.clock.now()),
            false => Change::Invalidated(self.next_serial()),
        };
        // Under the lock, or a second invalidation could find the source gone, and return while its
        // dependents are still unmarked.
        let _reached: Vec<_> = chosen.iter().map(|watched| watched.change(change)).collect();
        // Unlocked first, since dropping a source's last owner takes the lock.
        drop(table);
        true
    }

    /// Notes what the backend has just shown for a source.
    pub fn saw_token(&self, watched: &WatchedSource, state: TagState) {
        // Less than the whole age, in case the backend's clock runs faster than this one.
        let time = self.clock.now().minus(state.age / 8 * 7);
        match &mut watched.state.lock().token {
            Some((version, since)) if *version == state.version() => {
                since.time = time.min(since.time);
            }
            token => *token = Some((state.version(), Moment { time, serial: self.next_serial() })),
        }
    }
}
