//! The local tier's place in a build without `moka`: a type with no values.

use std::sync::Arc;

use super::entry::{Entry, Meta};
use crate::clock::Time;
use crate::key::{Key, KeyRef};
use cache_policy::Policy;

pub(crate) struct IndexMaker;

impl IndexMaker {
    #[allow(clippy::extra_unused_type_parameters, reason = "the real one has it")]
    pub fn of<V>() -> Self {
        Self
    }
}

pub(crate) enum Prepared {}

pub(crate) enum Local {}

impl Local {
    pub fn new(_: &Policy, _: bool) -> Option<Self> {
        None
    }

    pub fn defer_drops(&self) -> impl Sized {}

    pub fn with<V, R>(
        &self,
        _: KeyRef<'_>,
        _: impl FnOnce(&Key, &Meta, &V) -> Option<R>,
    ) -> Option<R> {
        None
    }

    pub fn get(&self, _: &Key, _: impl Fn(&Meta) -> bool) -> Option<Arc<Entry>> {
        None
    }

    pub fn meta(&self, _: &Key) -> Option<Meta> {
        None
    }

    pub fn note_read(&self, _: &Key, _: &Meta, _: u64) {}

    pub fn prepare(&self, _: &Entry, _: IndexMaker) -> Option<Prepared> {
        None
    }

    pub fn set(&self, _: &Key, _: &mut Option<Prepared>) {}

    pub fn remove(&self, _: &Key) {}

    pub fn expire(&self, _: &Key, _: Time) {}

    pub fn clear(&self) {}

    pub fn dead_keys(&self, _: Time) -> Vec<Key> {
        Vec::new()
    }

    pub fn len(&self) -> usize {
        0
    }
}
