//! The cache that `#[cached_batch]` or `#[invalidates]` names, checked so that a mistake gives one
//! message.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use serde::Serialize;

use crate::api::cache::Cache;
use crate::api::loading::BatchStart;
use crate::call::shape::{Fallible, Plain, Shape};
use crate::hooks::Cacheable;

#[diagnostic::on_unimplemented(
    message = "this is not a cache's handle",
    label = "write the name that `handle = …` gives in the function's `#[cached]`, and not the function's own",
    note = "a `Cache` from the builder is named with `cache = …`"
)]
pub trait IsHandle {
    type Cache;

    fn call(self) -> Self::Cache;
}

#[diagnostic::do_not_recommend]
impl<'a, F: FnOnce() -> &'a C, C: 'a + ?Sized> IsHandle for F {
    type Cache = &'a C;

    fn call(self) -> &'a C {
        self()
    }
}

pub fn cache_of<H: IsHandle>(handle: H) -> H::Cache {
    handle.call()
}

/// Coerces what holds a cache.
pub fn as_cache<K, V>(cache: &Cache<K, V>) -> &Cache<K, V> {
    cache
}

#[diagnostic::on_unimplemented(
    message = "a batch needs a cache of `Option`s, and this one holds `{Self}`",
    label = "have the single-key function return `Option<{Self}>`, so that a key that the batch leaves out can be `None`"
)]
pub trait BatchValue: Sized {
    type Present: Cacheable;

    fn optional<K>(cache: &Cache<K, Self>) -> &Cache<K, Option<Self::Present>>;
}

#[diagnostic::do_not_recommend]
impl<T: Cacheable> BatchValue for Option<T> {
    type Present = T;

    fn optional<K>(cache: &Cache<K, Self>) -> &Cache<K, Self> {
        cache
    }
}

pub fn start_batch<'c, K, V>(cache: &'c Cache<K, V>, keys: &[K]) -> BatchStart<'c, K, V::Present>
where
    K: Serialize + Hash + Eq + Clone + 'static,
    V: BatchValue,
{
    V::optional(cache).start_batch(keys)
}

#[diagnostic::on_unimplemented(
    message = "a batch returns the value of each key that it has found",
    label = "return `HashMap<{K}, {T}>`, in a `Result` or not"
)]
pub trait BatchShape<K, T>: Shape {
    type Checked: Shape<Output = Self::Output, Error = Self::Error>;

    fn checked(self) -> Self::Checked;
}

macro_rules! batch_shapes {
    ($($shape:ident $($error:ident)?,)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K, T, H: BuildHasher, $($error)?> BatchShape<K, T> for $shape<HashMap<K, T, H>, $($error)?> {
            type Checked = Self;

            fn checked(self) -> Self {
                self
            }
        }
    )*};
}

batch_shapes!(Fallible E, Plain,);

pub fn batch_shape<K, T, S: BatchShape<K, T>>(_: &BatchStart<'_, K, T>, shape: S) -> S::Checked {
    shape.checked()
}
