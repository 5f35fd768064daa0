//! Gives a function's handle, and through it the function's batches, the function's own hooks.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;

use super::probe::Probe;
use crate::api::cache::Cache;
use crate::error::Refusal;
use crate::hooks::{ErrorHooks, Fallback, FallbackResult, Hooks, MakeError, MakeNone, make_error};
use crate::registry::Function;

/// The hooks are function pointers, so that they can't capture one call's arguments.
pub struct HandleHooks<K, V>(Hooks<K, V>);

impl<K: 'static, V: 'static> HandleHooks<K, V> {
    pub fn new(
        none: Option<MakeNone<V>>,
        tags: Option<fn(&K) -> Vec<String>>,
        valid_if: Option<fn(&K) -> bool>,
        fallback: Option<fn(&K, Refusal) -> FallbackResult<V>>,
    ) -> Self {
        Self(Hooks {
            tags: tags.map(|tags| Arc::new(tags) as _),
            valid_if: valid_if.map(|valid_if| Arc::new(valid_if) as _),
            fallback: fallback.map(|fallback| Fallback(Box::new(fallback))),
            none,
            ..Hooks::default()
        })
    }

    pub fn into_cache(self, function: Function) -> Cache<K, V> {
        Cache { function, hooks: Arc::new(self.0) }
    }
}

/// A fallback's result, unless it awaits something. It is written as a future only so that the
/// same code compiles here as in the function.
pub fn without_waiting<F: Future>(fallback: F) -> Option<F::Output> {
    pin!(fallback).now_or_never()
}

/// A handle keeps error hooks by their type, which must be `'static`. The compiler won't choose
/// between methods by a lifetime, so `Unpin` stands in for "no type parameter": it can be proved of
/// a concrete error, and not of an `impl`'s `E` or `S::Error`, which may borrow.
impl<E: Unpin + 'static> Probe<E> {
    pub fn add_to_handle<K, V>(self, handle: &mut HandleHooks<K, V>, errors: ErrorHooks<E>) {
        handle.0.errors.add(errors);
    }

    pub fn with_hooks_of<K, V>(self, cache: &Cache<K, V>, own: ErrorHooks<E>) -> ErrorHooks<E> {
        own.or(cache.error_hooks())
    }

    pub fn make_error(self) -> MakeError<E> {
        make_error
    }

    pub fn erase(self, error: E) -> Option<Box<dyn Any>> {
        Some(Box::new(error))
    }
}

pub trait NotStatic<E>: Sized {
    fn add_to_handle<K, V>(self, _: &mut HandleHooks<K, V>, _: ErrorHooks<E>) {}

    fn with_hooks_of<K, V>(self, cache: &Cache<K, V>, own: ErrorHooks<E>) -> ErrorHooks<E> {
        cache.warn_of_ignored_error_hooks();
        own
    }

    fn make_error(self) -> MakeError<E> {
        |_, _| None
    }

    fn erase(self, _: E) -> Option<Box<dyn Any>> {
        None
    }
}

impl<E> NotStatic<E> for Probe<E> {}

/// A part of the key that a fallback takes by value.
pub struct KeyPart<'a, T>(&'a T);

/// `None` if `key_type` gives the part another type than its argument has.
pub fn part_as<T: Any, P: Any>(part: &P) -> Option<KeyPart<'_, T>> {
    (part as &dyn Any).downcast_ref().map(KeyPart)
}

impl<T: Clone> KeyPart<'_, T> {
    pub fn cloned_part(self) -> Option<T> {
        Some(self.0.clone())
    }
}

pub trait NotClonePart<T>: Sized {
    fn cloned_part(self) -> Option<T> {
        None
    }
}

impl<T> NotClonePart<T> for KeyPart<'_, T> {}
