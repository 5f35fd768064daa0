//! The local tier's place in a build without `moka`: a type with no values.

use std::sync::Arc;

use super::entry::Entry;
use crate::clock::Time;
use crate::key::{Key, KeyRef};
use crate::policy::Policy;

pub(crate) enum Local {}

impl Local {
    pub fn new(_: &Policy, _: bool) -> Option<Self> {
        None
    }

    pub fn with<R>(
        &self,
        _: KeyRef<'_>,
        _: impl FnOnce(&Key, &Arc<Entry>) -> Option<R>,
    ) -> Option<R> {
        match *self {}
    }

    pub fn note_read(&self, _: &Key, _: &Entry, _: u64) {}

    pub fn insert(&self, _: &Key, _: &Arc<Entry>) {}

    pub fn remove(&self, _: &Key) {}

    pub fn clear(&self) {}

    pub fn dead_keys(&self, _: Time) -> Vec<Key> {
        match *self {}
    }

    pub fn len(&self) -> usize {
        match *self {}
    }
}
