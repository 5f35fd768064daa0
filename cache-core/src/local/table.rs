//! A hash table with linear probing, for one shard of the index.
//!
//! A bucket's hash and its value lie at the same index of two arrays, so the processor fetches both
//! at once. `hashbrown` must read its control bytes before it knows which bucket to fetch, which
//! costs a hit about a tenth of its time.

use std::num::NonZeroU32;

/// The hash of an occupied bucket. Its high bits choose the bucket.
pub(super) type Hash = NonZeroU32;

#[derive(Clone)]
pub(super) struct Table<T> {
    hashes: Box<[Option<Hash>]>,
    values: Box<[Option<T>]>,
    len: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self::with_buckets(0)
    }
}

impl<T> Table<T> {
    fn with_buckets(count: usize) -> Self {
        let values = std::iter::repeat_with(|| None).take(count).collect();
        Self { hashes: vec![None; count].into(), values, len: 0 }
    }

    /// Where the search for a hash begins.
    #[inline]
    fn home(&self, hash: Hash) -> usize {
        ((u64::from(hash.get()) * self.hashes.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next(&self, bucket: usize) -> usize {
        if bucket + 1 == self.hashes.len() { 0 } else { bucket + 1 }
    }

    /// The bucket and the value that match, or else the empty bucket that ended the search.
    #[inline(always)]
    pub fn find(&self, hash: Hash, matches: impl Fn(&T) -> bool) -> Result<(usize, &T), usize> {
        let mut bucket = self.home(hash);
        while let Some(Some(other)) = self.hashes.get(bucket) {
            if *other == hash
                && let Some(Some(value)) = self.values.get(bucket)
                && matches(value)
            {
                return Ok((bucket, value));
            }
            bucket = self.next(bucket);
        }
        Err(bucket)
    }

    /// Returns the value that it replaces, which is the one that `is_same`.
    #[inline]
    pub fn insert(&mut self, hash: Hash, value: T, is_same: impl Fn(&T, &T) -> bool) -> Option<T> {
        if self.len * 2 >= self.hashes.len() {
            self.resize();
        }
        let found = self.find(hash, |other| is_same(other, &value));
        let bucket = found.map_or_else(|empty| empty, |(bucket, _)| bucket);
        self.len += usize::from(self.hashes[bucket].replace(hash).is_none());
        self.values[bucket].replace(value)
    }

    /// Empties a bucket that `find` has given.
    #[inline]
    pub fn remove(&mut self, mut gap: usize) -> Option<T> {
        let value = self.values[gap].take()?;
        // A search ends at an empty bucket, so values whose search passes the gap move into it.
        let mut bucket = self.next(gap);
        while let Some(hash) = self.hashes[bucket] {
            // It wraps for a search that went round the table's end, and then is the longer one.
            let distance = |from: usize| bucket.wrapping_sub(from);
            if distance(self.home(hash)) >= distance(gap) {
                self.hashes[gap] = Some(hash);
                self.values.swap(gap, bucket);
                gap = bucket;
            }
            bucket = self.next(bucket);
        }
        self.hashes[gap] = None;
        self.len -= 1;
        if self.len * 8 + 64 < self.hashes.len() {
            self.resize();
        }
        Some(value)
    }

    #[cold]
    fn resize(&mut self) {
        let old = std::mem::replace(self, Self::with_buckets(self.len * 3 + 8));
        for (hash, value) in old.hashes.into_iter().zip(old.values) {
            if let Some((hash, value)) = hash.zip(value) {
                self.insert(hash, value, |_, _| false);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.values.iter().flatten()
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.values.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_however_the_hashes_collide() {
        let spread = |key: u32| key.wrapping_mul(0x9e37_79b9);
        let at_the_end = |key: u32| u32::MAX - (key % 8) * 0x0400_0000;
        for hash_of in [spread, at_the_end, |_| 1] {
            let hash = |key| Hash::MIN | hash_of(key);
            let (mut table, mut model) = (Table::<(u32, u32)>::default(), HashMap::new());
            let mut random = fastrand::Rng::with_seed(1);
            for step in 0..6_000 {
                // It fills and empties in turn, so that it grows and shrinks.
                let (key, is_filling) = (random.u32(..100), step / 1_000 % 2 == 0);
                if is_filling && random.u8(..4) > 0 {
                    let old = table.insert(hash(key), (key, step), |old, new| old.0 == new.0);
                    assert_eq!(old.map(|old| old.1), model.insert(key, step));
                } else {
                    let bucket = table.find(hash(key), |it| it.0 == key).ok().map(|it| it.0);
                    let old = bucket.and_then(|bucket| table.remove(bucket));
                    assert_eq!(old.map(|old| old.1), model.remove(&key));
                }
                assert_eq!(table.iter().copied().collect::<HashMap<_, _>>(), model);
                assert!(table.hashes.len() <= model.len() * 8 + 64);
            }
        }
    }
}
