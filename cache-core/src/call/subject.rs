//! What a call asks for, encoded. A request borrows it.

use std::hash::Hash;

use serde::Serialize;

use crate::key::{Digest, Digester, Key, KeyError, encode};

#[derive(Clone)]
pub(crate) struct Subject {
    pub key: Result<Key, KeyError>,
    pub digest: Digest,
    /// Sorted.
    pub(super) tags: Vec<Key>,
}

impl Subject {
    #[inline]
    pub fn new<Q: Serialize + Hash + ?Sized>(key: &Q, digester: &Digester, limit: usize) -> Self {
        Self { key: encode(key, limit), digest: digester.digest(key), tags: Vec::new() }
    }

    /// A tag that can't be encoded makes the key unusable too.
    pub fn set_tags(&mut self, tags: &[String], limit: usize) {
        match tags.iter().map(|tag| encode(tag, limit)).collect() {
            Ok(tags) => self.tags = tags,
            Err(error) => self.key = Err(error),
        }
        self.tags.sort();
        self.tags.dedup();
    }
}
