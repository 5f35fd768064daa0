//! One shard's entries, with what they take together.

use std::ops::Deref;
use std::sync::Arc;

use super::table::{Bucket, EntryId, Table};
use crate::entry::Entry;

/// Values and absences have an eviction order each. This is the index of the entry's.
#[inline]
pub(super) fn kind(entry: &Entry) -> usize {
    entry.meta.is_absent().into()
}

#[derive(Clone, Default)]
pub(crate) struct Entries {
    table: Table<Arc<Entry>>,
    /// By [`kind`].
    bytes: [u64; 2],
    weight_of_values: u64,
    put_bytes: u64,
}

impl Deref for Entries {
    type Target = Table<Arc<Entry>>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Entries {
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes[0] + self.bytes[1]
    }

    pub fn bytes_of(&self, kind: usize) -> u64 {
        self.bytes[kind]
    }

    pub fn put_bytes(&self) -> u64 {
        self.put_bytes
    }

    pub fn weight_of_values(&self) -> u64 {
        self.weight_of_values
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, entry: Arc<Entry>) -> (EntryId, &Arc<Entry>) {
        self.add(&entry);
        self.table.insert(hash, entry)
    }

    pub fn replace(&mut self, bucket: Bucket, entry: Arc<Entry>) -> Option<Arc<Entry>> {
        self.add(&entry);
        self.table.replace(bucket, entry).inspect(|old| self.subtract(old))
    }

    #[inline]
    pub fn remove(&mut self, bucket: Bucket) -> Option<Arc<Entry>> {
        self.table.remove(bucket).inspect(|old| self.subtract(old))
    }

    pub fn into_values(self) -> impl Iterator<Item = Arc<Entry>> {
        self.table.into_values()
    }

    #[inline]
    fn add(&mut self, entry: &Entry) {
        self.bytes[kind(entry)] += entry.meta.bytes();
        self.weight_of_values += if entry.meta.is_absent() { 0 } else { entry.meta.weight() };
        self.put_bytes += if entry.meta.is_put() { entry.meta.bytes() } else { 0 };
    }

    #[inline]
    fn subtract(&mut self, entry: &Entry) {
        self.bytes[kind(entry)] -= entry.meta.bytes();
        self.weight_of_values -= if entry.meta.is_absent() { 0 } else { entry.meta.weight() };
        self.put_bytes -= if entry.meta.is_put() { entry.meta.bytes() } else { 0 };
    }
}
