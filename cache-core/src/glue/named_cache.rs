//! The cache that `#[cached_batch]` or `#[invalidates]` names, checked so that a mistake gives one
//! message.

use std::collections::HashMap;

use crate::api::batches::BatchStart;
use crate::api::cache::Cache;
use crate::drive::shape::{Fallible, Plain};

/// What was written where a handle belongs. Anything else falls to [`NotHandle`], which reports it.
pub struct Given<F>(pub F);

impl<'a, F: FnOnce() -> &'a C, C: 'a + ?Sized> Given<F> {
    pub fn cache(self) -> &'a C {
        self.0()
    }
}

#[diagnostic::on_unimplemented(
    message = "this is not a cache's handle",
    label = "add `handle = cache` to the function's `#[cached]`, and write that name here",
    note = "a `Cache` from the builder is named with `cache = …`"
)]
pub trait IsHandle<Cache> {
    fn cache(self) -> Cache;
}

pub trait NotHandle<F> {
    fn cache<'a, K, V>(self) -> &'a Cache<K, V>
    where
        F: IsHandle<&'a Cache<K, V>>;
}

impl<F> NotHandle<F> for Given<F> {
    fn cache<'a, K, V>(self) -> &'a Cache<K, V>
    where
        F: IsHandle<&'a Cache<K, V>>,
    {
        self.0.cache()
    }
}

/// Coerces what holds a cache.
pub fn as_cache<K, V>(cache: &Cache<K, V>) -> &Cache<K, V> {
    cache
}

#[diagnostic::on_unimplemented(
    message = "a batch needs a cache of `Option`s, and this one holds `{Self}`",
    label = "have the single-key function return `Option<{Self}>`, so that a key that the batch leaves out can be `None`"
)]
pub trait BatchValue<T>: Sized {
    fn optional<K>(cache: &Cache<K, Self>) -> &Cache<K, Option<T>>;
}

#[diagnostic::do_not_recommend]
impl<T> BatchValue<T> for Option<T> {
    fn optional<K>(cache: &Cache<K, Self>) -> &Cache<K, Self> {
        cache
    }
}

#[diagnostic::on_unimplemented(
    message = "a batch returns the value of each key that it has found",
    label = "return `HashMap<{K}, {T}>`, in a `Result` or not"
)]
pub trait BatchShape<K, T, Checked> {
    fn checked(self) -> Checked;
}

#[diagnostic::do_not_recommend]
impl<K, T, H, E> BatchShape<K, T, Self> for Fallible<HashMap<K, T, H>, E> {
    fn checked(self) -> Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<K, T, H> BatchShape<K, T, Self> for Plain<HashMap<K, T, H>> {
    fn checked(self) -> Self {
        self
    }
}

pub fn batch_shape<K, Id, T, S: BatchShape<Id, T, Checked>, Checked>(
    _: &BatchStart<'_, K, Id, T>,
    shape: S,
) -> Checked {
    shape.checked()
}
