//! How much of the traffic is one cache's, so that a heavy one can be kept out of the others' way.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

/// How many bytes one cache may have under way on a connection that all caches use.
const ALLOWANCE: usize = 256 << 10;
/// A value of this size is never sent there.
pub(crate) const LARGE: usize = 64 << 10;
/// What a cache's values are taken to weigh until one has been seen.
const UNKNOWN: usize = 2 * LARGE;
/// What the smallest read and the smallest write count as, for the server's time.
const LEAST: [usize; 2] = [256, 1024];
/// After a large value, this many small ones must follow before the cache counts as light.
const REMEMBERED_FOR: usize = 4096;
/// Any more caches share these.
const SHARES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Commands that a server answers while its writes are paused.
    Read,
    Write,
}

/// A share's place among [`Shares`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShareId(pub usize);

#[repr(align(64))]
pub(crate) struct Share {
    pub id: ShareId,
    /// The size of its values: the largest of late, which fades with each smaller one.
    size: AtomicUsize,
    has_seen_value: AtomicBool,
    small_values_owed: AtomicUsize,
    bytes_under_way: [AtomicUsize; 2],
}

/// A request that counts against its cache's allowance until this is dropped.
pub(crate) struct UnderWay<'a> {
    counter: &'a AtomicUsize,
    weight: usize,
    pub is_heavy: bool,
}

impl Share {
    fn new(id: usize) -> Self {
        Self {
            id: ShareId(id),
            size: UNKNOWN.into(),
            has_seen_value: false.into(),
            small_values_owed: 0.into(),
            bytes_under_way: Default::default(),
        }
    }

    pub fn is_idle(&self, kind: Kind) -> bool {
        self.bytes_under_way[kind as usize].load(Relaxed) == 0
    }

    /// What one of its reads is expected to bring.
    pub fn read_weight(&self) -> usize {
        self.size.load(Relaxed).max(LEAST[Kind::Read as usize])
    }

    /// Takes the size of a value that was read or stored, or 0 for a key that had none.
    pub fn note_value(&self, bytes: usize) {
        let size = self.size.load(Relaxed);
        let is_first = bytes > 0 && !self.has_seen_value.load(Relaxed);
        if is_first {
            self.has_seen_value.store(true, Relaxed);
        }
        let faded = if is_first { 0 } else { size - size / 16 };
        // Written only for a real change, so that threads don't fight over the cache line.
        if bytes > size || faded.max(bytes) < size && size > 2 * bytes.max(LEAST[0]) {
            self.size.store(faded.max(bytes), Relaxed);
        }
        match self.small_values_owed.load(Relaxed) {
            _ if bytes >= LARGE => self.small_values_owed.store(REMEMBERED_FOR, Relaxed),
            0 => {}
            owed => self.small_values_owed.store(owed - 1, Relaxed),
        }
    }

    /// Counts a request of `bytes`, whose reply may hold a value.
    pub fn begin(&self, kind: Kind, bytes: usize) -> UnderWay<'_> {
        let size = self.size.load(Relaxed);
        let has_large_values = self.small_values_owed.load(Relaxed) > 0;
        // A write follows a read, which has shown any value that it will meet.
        let is_known = kind == Kind::Read || has_large_values;
        let weight = bytes.max(LEAST[kind as usize]).max(if is_known { size } else { 0 });
        let counter = &self.bytes_under_way[kind as usize];
        let total = counter.fetch_add(weight, Relaxed) + weight;
        UnderWay {
            counter,
            weight,
            is_heavy: has_large_values || weight >= LARGE || total > ALLOWANCE,
        }
    }
}

impl UnderWay<'_> {
    pub fn weight(&self) -> usize {
        self.weight
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.weight, Relaxed);
    }
}

/// They lie in one table, so that a read refers to its own without counting a reference.
pub(crate) struct Shares {
    all: Box<[Share]>,
    by_name: ArcSwap<HashMap<Box<str>, ShareId, RandomState>>,
    adding: Mutex<()>,
}

impl Shares {
    pub fn new() -> Arc<Self> {
        let all: Box<[_]> = (0..=SHARES).map(Share::new).collect();
        all[SHARES].small_values_owed.store(usize::MAX, Relaxed);
        Arc::new(Self { all, by_name: ArcSwap::default(), adding: Mutex::default() })
    }

    pub fn get(&self, id: ShareId) -> &Share {
        &self.all[id.0]
    }

    /// For work that is no cache's, and always goes apart.
    pub fn heavy(&self) -> &Share {
        &self.all[SHARES]
    }

    /// The share of the cache that `key` belongs to. A cache's tokens, its filter and its generation
    /// have one each, and so have all tags and all locks.
    pub fn of(&self, key: &str) -> &Share {
        let rest = key.split_once(':').map_or("", |(_, rest)| rest);
        // Those are `#dep:{namespace:name:…}`, `#bloom:{name}` and `#generation:name`.
        let colons = match rest.split_once(':') {
            Some(("#dep", _)) => 2,
            Some(("#bloom" | "#generation", _)) => 1,
            _ => 0,
        };
        self.named(rest.match_indices(':').nth(colons).map_or(rest, |(end, _)| &rest[..end]))
    }

    pub fn named(&self, name: &str) -> &Share {
        self.get(self.find(name).unwrap_or_else(|| self.add(name)))
    }

    fn find(&self, name: &str) -> Option<ShareId> {
        let by_name = self.by_name.load();
        let by_hash = || ShareId(by_name.hasher().hash_one(name) as usize % SHARES);
        by_name.get(name).copied().or_else(|| (by_name.len() == SHARES).then(by_hash))
    }

    #[cold]
    fn add(&self, name: &str) -> ShareId {
        let _adding = self.adding.lock();
        self.find(name).unwrap_or_else(|| {
            let mut by_name = HashMap::clone(&self.by_name.load());
            let id = ShareId(by_name.len());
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
        let shares = Shares::new();
        let share = shares.of("cache:a:1");
        let is_heavy = |kind| share.begin(kind, 0).is_heavy;
        assert!(is_heavy(Kind::Read) && !is_heavy(Kind::Write));
        share.note_value(0);
        share.note_value(100);
        let burst: Vec<_> = (0..1024).map(|_| share.begin(Kind::Read, 0)).collect();
        assert!(burst.iter().all(|read| !read.is_heavy) && is_heavy(Kind::Read));
        assert!(!is_heavy(Kind::Write) && !shares.of("cache:#tag:1").begin(Kind::Read, 0).is_heavy);
        drop(burst);
        assert!(!is_heavy(Kind::Read) && share.begin(Kind::Write, LARGE).is_heavy);

        share.note_value(1 << 20);
        (1..REMEMBERED_FOR).for_each(|_| share.note_value(100));
        assert!(is_heavy(Kind::Read) && is_heavy(Kind::Write));
        share.note_value(100);
        assert!(!is_heavy(Kind::Read));
        let id = |key| shares.of(key).id;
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
            (0..2 * SHARES).map(|name| shares.of(&format!("cache:{name}:1")).id).collect();
        assert!(
            !many.contains(&shares.heavy().id) && shares.heavy().begin(Kind::Write, 0).is_heavy
        );
    }
}
