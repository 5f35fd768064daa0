//! Measures each cache's traffic, so that a heavy cache can be moved to a spare connection.
//!
//! A traffic class is usually one cache. It is heavy while its values are large or of unknown size,
//! or while it has too many bytes pending.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

/// How many bytes one class may have pending on a common connection.
const ALLOWANCE: usize = 256 << 10;
/// A value of this size is never sent on a common connection.
pub(crate) const LARGE: usize = 64 << 10;
/// The size that is assumed for a class's values until one has been seen.
const ASSUMED_SIZE: usize = 2 * LARGE;
/// The least weight of a read and of a write, since even a small one takes the server's time.
const MIN_WEIGHT: [usize; 2] = [256, 1024];
/// After a large value, this many small ones must follow before the cache counts as light.
const SMALL_VALUES_TO_RECOVER: usize = 4096;
/// The number of classes. Further caches are spread over them by a hash of their names.
const CLASSES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Commands that a server answers while its writes are paused.
    Read,
    Write,
}

/// A class's index in [`TrafficClasses`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClassId(pub usize);

/// One cache's traffic.
#[repr(align(64))]
pub(crate) struct TrafficClass {
    pub id: ClassId,
    /// The size of its largest recent value. It decays with each smaller one.
    size: AtomicUsize,
    has_seen_value: AtomicBool,
    small_values_needed: AtomicUsize,
    pending_bytes: [AtomicUsize; 2],
}

/// A request that counts against its class's allowance until this is dropped.
pub(crate) struct PendingRequest<'a> {
    counter: &'a AtomicUsize,
    weight: usize,
    pub is_heavy: bool,
}

impl TrafficClass {
    fn new(id: usize) -> Self {
        Self {
            id: ClassId(id),
            size: ASSUMED_SIZE.into(),
            has_seen_value: false.into(),
            small_values_needed: 0.into(),
            pending_bytes: Default::default(),
        }
    }

    pub fn is_idle(&self, access: Access) -> bool {
        self.pending_bytes[access as usize].load(Relaxed) == 0
    }

    /// The expected size of the reply to one read.
    pub fn read_weight(&self) -> usize {
        self.size.load(Relaxed).max(MIN_WEIGHT[Access::Read as usize])
    }

    /// Records the size of a value that was read or stored, or 0 for a key that had none.
    pub fn note_value(&self, bytes: usize) {
        let size = self.size.load(Relaxed);
        let is_first = bytes > 0 && !self.has_seen_value.load(Relaxed);
        if is_first {
            self.has_seen_value.store(true, Relaxed);
        }
        let decayed = if is_first { 0 } else { size - size / 16 };
        // Written only for a real change, so that threads don't fight over the cache line.
        if bytes > size || decayed.max(bytes) < size && size > 2 * bytes.max(MIN_WEIGHT[0]) {
            self.size.store(decayed.max(bytes), Relaxed);
        }
        match self.small_values_needed.load(Relaxed) {
            _ if bytes >= LARGE => self.small_values_needed.store(SMALL_VALUES_TO_RECOVER, Relaxed),
            0 => {}
            needed => self.small_values_needed.store(needed - 1, Relaxed),
        }
    }

    /// Counts a request of `bytes`, whose reply may hold a value.
    pub fn begin(&self, access: Access, bytes: usize) -> PendingRequest<'_> {
        let size = self.size.load(Relaxed);
        let has_large_values = self.small_values_needed.load(Relaxed) > 0;
        // A write always follows a read of its key, so only a class that has shown large values
        // needs to expect one in the reply.
        let is_known = access == Access::Read || has_large_values;
        let weight = bytes.max(MIN_WEIGHT[access as usize]).max(if is_known { size } else { 0 });
        let counter = &self.pending_bytes[access as usize];
        let total = counter.fetch_add(weight, Relaxed) + weight;
        PendingRequest {
            counter,
            weight,
            is_heavy: has_large_values || weight >= LARGE || total > ALLOWANCE,
        }
    }
}

impl PendingRequest<'_> {
    pub fn weight(&self) -> usize {
        self.weight
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.weight, Relaxed);
    }
}

/// All classes are in one fixed table, so that a request names its class by an index and clones no
/// `Arc`.
pub(crate) struct TrafficClasses {
    all: Box<[TrafficClass]>,
    by_name: ArcSwap<HashMap<Box<str>, ClassId, RandomState>>,
    adding: Mutex<()>,
}

impl TrafficClasses {
    pub fn new() -> Arc<Self> {
        let all: Box<[_]> = (0..=CLASSES).map(TrafficClass::new).collect();
        all[CLASSES].small_values_needed.store(usize::MAX, Relaxed);
        Arc::new(Self { all, by_name: ArcSwap::default(), adding: Mutex::default() })
    }

    pub fn get(&self, id: ClassId) -> &TrafficClass {
        &self.all[id.0]
    }

    /// The class for work that belongs to no cache and always takes a spare connection.
    pub fn heavy(&self) -> &TrafficClass {
        &self.all[CLASSES]
    }

    /// The class of the cache that `key` belongs to. A cache's tokens, its filter and its
    /// generation each have a class of their own. All tags have one together, and so do all locks,
    /// and all lists of dependencies.
    pub fn of(&self, key: &str) -> &TrafficClass {
        let rest = key.split_once(':').map_or("", |(_, rest)| rest);
        // Those are `#dep:{namespace:name:…}`, `#bloom:{name}` and `#generation:name`.
        let colons = match rest.split_once(':') {
            Some(("#dep", _)) => 2,
            Some(("#bloom" | "#generation", _)) => 1,
            _ => 0,
        };
        self.named(rest.match_indices(':').nth(colons).map_or(rest, |(end, _)| &rest[..end]))
    }

    pub fn named(&self, name: &str) -> &TrafficClass {
        self.get(self.find(name).unwrap_or_else(|| self.add(name)))
    }

    fn find(&self, name: &str) -> Option<ClassId> {
        let by_name = self.by_name.load();
        let by_hash = || ClassId(by_name.hasher().hash_one(name) as usize % CLASSES);
        by_name.get(name).copied().or_else(|| (by_name.len() == CLASSES).then(by_hash))
    }

    #[cold]
    fn add(&self, name: &str) -> ClassId {
        let _adding = self.adding.lock();
        self.find(name).unwrap_or_else(|| {
            let mut by_name = HashMap::clone(&self.by_name.load());
            let id = ClassId(by_name.len());
            if name.starts_with('#') {
                self.get(id).size.store(0, Relaxed);
            }
            by_name.insert(name.into(), id);
            self.by_name.store(Arc::new(by_name));
            id
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_is_heavy_while_it_is_unknown_large_or_past_its_allowance() {
        let classes = TrafficClasses::new();
        let class = classes.of("cache:a:1");
        let is_heavy = |access| class.begin(access, 0).is_heavy;
        assert!(is_heavy(Access::Read) && !is_heavy(Access::Write));
        class.note_value(0);
        class.note_value(100);
        let burst: Vec<_> = (0..1024).map(|_| class.begin(Access::Read, 0)).collect();
        assert!(burst.iter().all(|read| !read.is_heavy) && is_heavy(Access::Read));
        assert!(
            !is_heavy(Access::Write) && !classes.of("cache:#tag:1").begin(Access::Read, 0).is_heavy
        );
        drop(burst);
        assert!(!is_heavy(Access::Read) && class.begin(Access::Write, LARGE).is_heavy);

        class.note_value(1 << 20);
        (1..SMALL_VALUES_TO_RECOVER).for_each(|_| class.note_value(100));
        assert!(is_heavy(Access::Read) && is_heavy(Access::Write));
        class.note_value(100);
        assert!(!is_heavy(Access::Read));
        let id = |key| classes.of(key).id;
        assert!(
            id("c:#bloom:{a}") == id("c:#bloom:{a}:next")
                && id("c:#bloom:{a}") != id("c:#bloom:{b}")
        );
        assert!(
            id("c:#dep:{c:a:1}") == id("c:#dep:{c:a:}")
                && id("c:#dep:{c:a:1}") != id("c:#dep:{c:b:1}")
        );
        assert!(id("c:#generation:a") != id("c:#generation:b"));
        let many: Vec<_> =
            (0..2 * CLASSES).map(|name| classes.of(&format!("cache:{name}:1")).id).collect();
        assert!(
            !many.contains(&classes.heavy().id) && classes.heavy().begin(Access::Write, 0).is_heavy
        );
    }
}
