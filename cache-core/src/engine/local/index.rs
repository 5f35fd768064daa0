//! The lock-free map that reads go to.
//!
//! It is the one part of the engine that is compiled for each value type. That lets a value live
//! inside its key's node, so that a hit makes one trip to memory where an `Arc` would make two.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use papaya::Equivalent;
use seize::Collector;

use crate::clock::Time;
use crate::engine::entry::{Entry, Meta};
use crate::key::{Key, KeyRef};

impl Equivalent<Key> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        *self == key.as_ref()
    }
}

/// A type of its own gives the commonest key a search that is compiled for it alone.
#[derive(Hash)]
struct Number(u64);

impl Equivalent<Key> for Number {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        matches!(key, Key::Number(number) if *number == self.0)
    }
}

/// In the order in which a hit reads it.
#[repr(C)]
struct Node<V> {
    value: V,
    meta: Meta,
    serial: u64,
}

pub(super) struct Typed<V>(papaya::HashMap<Key, Node<V>, RandomState>);

impl<V> Typed<V> {
    /// Lends the value to `read`, with no lock and no reference count.
    #[inline]
    pub fn with<R>(
        &self,
        key: KeyRef<'_>,
        read: impl FnOnce(&Key, &Meta, &V) -> Option<R>,
    ) -> Option<R> {
        let map = self.0.pin();
        let (key, node) = match key {
            KeyRef::Number(number) => map.get_key_value(&Number(number)),
            text => map.get_key_value(&text),
        }?;
        read(key, &node.meta, &node.value)
    }
}

/// What the rest of the engine sees of a [`Typed`].
pub(super) trait Index: Any + Send + Sync {
    /// Clones an entry for [`Index::insert`].
    fn copy(&self, entry: &Entry, serial: u64) -> Option<Box<dyn Any>>;
    /// Tells whether what it replaced was an absence.
    fn insert(&self, key: &Key, copy: Box<dyn Any>) -> Option<bool>;
    /// Tells whether it was an absence. With `serial`, any other entry of that key stays.
    fn remove(&self, key: &Key, serial: Option<u64>) -> Option<bool>;
    fn expire(&self, key: &Key, now: Time);
    fn meta(&self, key: &Key) -> Option<Meta>;
    fn get(&self, key: &Key, is_wanted: &dyn Fn(&Meta) -> bool) -> Option<Arc<Entry>>;
    fn each(&self, visit: &mut dyn FnMut(&Key, &Meta));
    fn len(&self) -> usize;
}

pub(super) type AnyIndex = Arc<dyn Index>;

/// Makes an index for one value type.
#[derive(Clone, Copy)]
pub(crate) struct IndexMaker(fn(Arc<Collector>) -> AnyIndex);

impl IndexMaker {
    pub fn of<V: Any + Clone + Send + Sync>() -> Self {
        Self(|collector| {
            let map = papaya::HashMap::builder().shared_collector(collector);
            Arc::new(Typed::<V>(map.hasher(RandomState::default()).build()))
        })
    }

    pub(super) fn make(self, collector: &Arc<Collector>) -> AnyIndex {
        self.0(Arc::clone(collector))
    }
}

/// One index for each value type, made by its first store. A cache has several only when it is a
/// generic function with a `name`.
#[derive(Default)]
pub(super) struct Indexes {
    first: OnceLock<AnyIndex>,
    others: OnceLock<Box<Indexes>>,
}

impl Indexes {
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &AnyIndex> {
        let mut link = Some(self);
        std::iter::from_fn(move || {
            let Self { first, others } = link?;
            link = others.get().map(Box::as_ref);
            first.get()
        })
    }

    #[inline]
    pub fn typed<V: Any>(&self) -> Option<&Typed<V>> {
        let first: &dyn Any = &**self.first.get()?;
        first.downcast_ref().or_else(|| self.others.get()?.typed())
    }

    /// The index that takes `entry`, and a clone of that for it. `make` makes one of its type.
    pub fn copy(
        &self,
        entry: &Entry,
        serial: u64,
        make: &dyn Fn() -> AnyIndex,
    ) -> Option<(&AnyIndex, Box<dyn Any>)> {
        let mut is_new = false;
        let first = self.first.get_or_init(|| {
            is_new = true;
            make()
        });
        match first.copy(entry, serial) {
            Some(copy) => Some((first, copy)),
            None if is_new => None,
            None => self.others.get_or_init(Box::default).copy(entry, serial, make),
        }
    }
}

impl<V: Any + Clone + Send + Sync> Index for Typed<V> {
    fn copy(&self, entry: &Entry, serial: u64) -> Option<Box<dyn Any>> {
        Some(Box::new(Node::<V> { value: entry.cloned()?, meta: entry.meta.clone(), serial }))
    }

    fn insert(&self, key: &Key, copy: Box<dyn Any>) -> Option<bool> {
        let node = *copy.downcast().ok()?;
        self.0.pin().insert(key.clone(), node).map(|old| old.meta.absent)
    }

    fn remove(&self, key: &Key, serial: Option<u64>) -> Option<bool> {
        let map = self.0.pin();
        let removed = map.remove_if(key, |_, node| serial.is_none_or(|it| it == node.serial));
        removed.ok()?.map(|(_, old)| old.meta.absent)
    }

    fn expire(&self, key: &Key, now: Time) {
        self.0.pin().get(key).inspect(|node| node.meta.expire(now));
    }

    fn meta(&self, key: &Key) -> Option<Meta> {
        self.0.pin().get(key).map(|node| node.meta.clone())
    }

    fn get(&self, key: &Key, is_wanted: &dyn Fn(&Meta) -> bool) -> Option<Arc<Entry>> {
        let map = self.0.pin();
        let node = map.get(key).filter(|node| is_wanted(&node.meta))?;
        Some(Entry::new(node.meta.clone(), node.value.clone()))
    }

    fn each(&self, visit: &mut dyn FnMut(&Key, &Meta)) {
        self.0.pin().iter().for_each(|(key, node)| visit(key, &node.meta));
    }

    fn len(&self) -> usize {
        self.0.len()
    }
}
