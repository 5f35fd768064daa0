//! The caches whose keys hold a secret, which no log and no explanation may show.

use std::collections::BTreeSet;

use parking_lot::RwLock;

use crate::key::{KeyRef, is_digest};

/// By name, since a notice or a dependency may be about a cache that this process has not used.
static CACHES: RwLock<BTreeSet<Box<str>>> = RwLock::new(BTreeSet::new());

/// What is shown in place of a secret.
pub(crate) const HIDDEN: &str = "#secret";

pub(crate) fn hide_keys_of(cache: &str) {
    if !CACHES.read().contains(cache) {
        CACHES.write().insert(cache.into());
    }
}

pub(crate) fn forget(cache: &str) {
    if CACHES.read().contains(cache) {
        CACHES.write().remove(cache);
    }
}

/// A key under `prefix`, as it may be shown.
pub(crate) fn shown<'k>(prefix: &str, key: KeyRef<'k>) -> KeyRef<'k> {
    let is_secret = prefix.split(':').nth(1).is_some_and(|cache| CACHES.read().contains(cache));
    if is_secret && !is_digest(key) { KeyRef::Text(HIDDEN.as_bytes()) } else { key }
}
