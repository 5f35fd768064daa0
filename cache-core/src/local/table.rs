//! A hash table with linear probing, for one shard's entries.
//!
//! A bucket's id and its value lie at the same index of two arrays, so the processor fetches both at
//! once. `hashbrown` must read its control bytes before it knows which bucket to fetch, which costs a
//! hit about a tenth of its time.

use std::num::NonZeroU32;

/// The low bits of an id, which tell apart two stays of one key.
const SERIAL_MASK: u32 = 63;

/// Names an entry within its shard without keeping it alive: most of its key's hash, and a serial.
/// A key that is reloaded keeps its id, and one that has left and come back has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EntryId(pub NonZeroU32);

impl EntryId {
    #[inline]
    pub fn new(hash: u32, serial: u8) -> Self {
        let bits = hash & !SERIAL_MASK | u32::from(serial) & SERIAL_MASK;
        Self(NonZeroU32::new(bits).unwrap_or(NonZeroU32::MIN))
    }

    /// The part that is the same for each stay of its key.
    #[inline]
    pub fn hash(self) -> u32 {
        self.0.get() & !SERIAL_MASK
    }
}

/// Where an entry is until the table next changes.
#[derive(Clone, Copy)]
pub(crate) struct Bucket {
    index: usize,
    pub id: EntryId,
}

#[derive(Clone)]
pub(crate) struct Table<T> {
    ids: Box<[Option<EntryId>]>,
    values: Box<[Option<T>]>,
    len: usize,
    last_serial: u8,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { ids: Box::default(), values: Box::default(), len: 0, last_serial: 0 }
    }
}

impl<T> Table<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Where the search for a hash begins.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.ids.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next(&self, index: usize) -> usize {
        if index + 1 == self.ids.len() { 0 } else { index + 1 }
    }

    /// The first bucket from the home of `hash` that matches, or else the empty one that ends the search.
    #[inline(always)]
    fn search(&self, hash: u32, matches: impl Fn(Bucket) -> bool) -> Result<Bucket, usize> {
        let mut index = self.home(hash);
        while let Some(&Some(id)) = self.ids.get(index) {
            if matches(Bucket { index, id }) {
                return Ok(Bucket { index, id });
            }
            index = self.next(index);
        }
        Err(index)
    }

    #[inline(always)]
    fn at(&self, bucket: Bucket) -> Option<(Bucket, &T)> {
        Some((bucket, self.values.get(bucket.index)?.as_ref()?))
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, matches: impl Fn(&T) -> bool) -> Option<(Bucket, &T)> {
        let hash = hash & !SERIAL_MASK;
        let matches = |bucket: Bucket| {
            bucket.id.hash() == hash && self.at(bucket).is_some_and(|(_, value)| matches(value))
        };
        self.at(self.search(hash, matches).ok()?)
    }

    #[inline]
    pub fn find_id(&self, id: EntryId) -> Option<(Bucket, &T)> {
        self.at(self.search(id.hash(), |bucket| bucket.id == id).ok()?)
    }

    /// Adds a value whose key is not here, under an id that no other has.
    #[inline]
    pub fn insert(&mut self, hash: u32, value: T) -> (EntryId, &T) {
        if self.len * 3 >= self.ids.len() * 2 {
            self.resize();
        }
        let mut tries = 0;
        loop {
            self.last_serial = self.last_serial.wrapping_add(1);
            let id = EntryId::new(hash, self.last_serial);
            // So many keys with one hash share ids, which only blurs the order of their eviction.
            let is_taken = |bucket: Bucket| bucket.id == id && tries <= SERIAL_MASK;
            if let Err(empty) = self.search(id.hash(), is_taken) {
                return (id, self.fill(empty, id, value));
            }
            tries += 1;
        }
    }

    #[inline]
    fn fill(&mut self, empty: usize, id: EntryId, value: T) -> &T {
        self.len += 1;
        self.ids[empty] = Some(id);
        self.values[empty].insert(value)
    }

    pub fn replace(&mut self, bucket: Bucket, value: T) -> Option<T> {
        self.values[bucket.index].replace(value)
    }

    #[inline]
    pub fn remove(&mut self, bucket: Bucket) -> Option<T> {
        let mut gap = bucket.index;
        let value = self.values[gap].take()?;
        // A search ends at an empty bucket, so values whose search passes the gap move into it.
        let mut index = self.next(gap);
        while let Some(id) = self.ids[index] {
            // It wraps for a search that went round the table's end, and then is the longer one.
            let distance = |from: usize| index.wrapping_sub(from);
            if distance(self.home(id.hash())) >= distance(gap) {
                self.ids[gap] = Some(id);
                self.values.swap(gap, index);
                gap = index;
            }
            index = self.next(index);
        }
        self.ids[gap] = None;
        self.len -= 1;
        if self.len * 8 + 64 < self.ids.len() {
            self.resize();
        }
        Some(value)
    }

    /// Leaves it half full. A small one gets more room, which costs little and shortens searches.
    #[cold]
    fn resize(&mut self) {
        let buckets = self.len * 2 + (self.len + 8).min(512);
        let ids = std::mem::replace(&mut self.ids, vec![None; buckets].into());
        let empty = std::iter::repeat_with(|| None).take(buckets).collect();
        let values = std::mem::replace(&mut self.values, empty);
        self.len = 0;
        for (id, value) in ids.into_iter().zip(values).filter_map(|(id, value)| id.zip(value)) {
            if let Err(empty) = self.search(id.hash(), |_| false) {
                self.fill(empty, id, value);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (EntryId, &T)> {
        self.ids.iter().zip(&self.values).filter_map(|(id, value)| id.zip(value.as_ref()))
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.values.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    #[test]
    fn it_agrees_with_a_map_however_the_hashes_collide() {
        let spread = |key: u32| key.wrapping_mul(0x9e37_79b9);
        let at_the_end = |key: u32| u32::MAX - (key % 8) * 0x0400_0000;
        for hash in [spread, at_the_end, |_| 1] {
            let mut table = Table::<(u32, u32)>::default();
            let mut model = HashMap::new();
            let mut random = fastrand::Rng::with_seed(1);
            for step in 0..6_000 {
                let key = random.u32(..100);
                let bucket = table.find(hash(key), |it| it.0 == key).map(|(bucket, _)| bucket);
                // It fills and empties in turn, so that it grows and shrinks.
                if step / 1_000 % 2 == 0 && random.u8(..4) > 0 {
                    let old = bucket.and_then(|bucket| table.replace(bucket, (key, step)));
                    if old.is_none() {
                        table.insert(hash(key), (key, step));
                    }
                    assert_eq!(old.map(|old| old.1), model.insert(key, step));
                } else {
                    let old = bucket.and_then(|bucket| table.remove(bucket));
                    assert_eq!(old.map(|old| old.1), model.remove(&key));
                }
                assert_eq!(table.iter().map(|(_, it)| *it).collect::<HashMap<_, _>>(), model);
                assert!(table.ids.len() <= model.len() * 8 + 64);
            }
        }
    }

    #[test]
    fn keys_with_one_hash_have_ids_of_their_own() {
        let mut table = Table::default();
        let mut ids = HashSet::new();
        for key in 0..50 {
            let (id, _) = table.insert(1 << 20, key);
            assert!(ids.insert(id) && table.find_id(id).is_some_and(|(_, it)| *it == key));
            // These use up the serials, so that the next key meets one that is taken.
            (0..63)
                .for_each(|other| _ = table.insert((key * 64 + other + 1) << 20 | 1 << 19, other));
        }
    }
}
