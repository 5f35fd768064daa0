//! The hooks that a handle applies to a key. An annotated function applies the same options to
//! its arguments, since it may have more of those than the key holds.

use std::any::Any;
use std::error::Error;
use std::io;
use std::sync::Arc;

use super::errors::AnyErrorHooks;
use super::values::MakeNone;
use crate::error::{BoxError, Refusal};

type KeyHook<K, R> = Option<Arc<dyn Fn(&K) -> R + Send + Sync>>;

/// A value, or an error of some type. `None` if the fallback needs more than the key.
pub type FallbackResult<V> = Option<Result<V, Box<dyn Any>>>;
/// Gives a refused caller an error of its own type, from the fallback's error if there is one.
pub type MakeError<E> = fn(Option<Box<dyn Any>>, Refusal) -> Option<E>;

type FallbackHook<K, V> = dyn Fn(&K, Refusal) -> FallbackResult<V> + Send + Sync;

pub(crate) struct Fallback<K, V>(pub Box<FallbackHook<K, V>>);

pub(crate) struct Hooks<K, V> {
    pub tags: KeyHook<K, Vec<String>>,
    pub valid_if: KeyHook<K, bool>,
    pub none: Option<MakeNone<V>>,
    pub errors: AnyErrorHooks,
    pub fallback: Option<Fallback<K, V>>,
    /// Set by the builder. If both are set, a single call uses `fallback`, and a batch uses this.
    pub fallback_error: Option<Fallback<K, V>>,
}

impl<K, V> Default for Hooks<K, V> {
    fn default() -> Self {
        Self {
            tags: None,
            valid_if: None,
            none: None,
            errors: AnyErrorHooks::default(),
            fallback: None,
            fallback_error: None,
        }
    }
}

impl<K, V> Hooks<K, V> {
    pub fn tags_of(&self, key: &K) -> Vec<String> {
        self.tags.as_ref().map_or_else(Vec::new, |tags| tags(key))
    }

    pub fn is_valid(&self, key: &K) -> bool {
        self.valid_if.as_ref().is_none_or(|is_valid| is_valid(key))
    }

    pub fn single_fallback(&self) -> Option<&Fallback<K, V>> {
        self.fallback.as_ref().or(self.fallback_error.as_ref())
    }

    /// A batch's fallback, where it has none of its own.
    pub fn batch_fallback(&self) -> Option<&Fallback<K, V>> {
        self.fallback_error.as_ref().or(self.fallback.as_ref())
    }
}

impl<K, V> Fallback<K, V> {
    /// The fallback's result, for a caller whose error type is `E`. `None` if there is neither a
    /// value nor an error of that type.
    pub fn run<E>(
        &self,
        key: &K,
        refusal: Refusal,
        make_error: MakeError<E>,
    ) -> Option<Result<V, E>> {
        match self.0(key, refusal).transpose() {
            Ok(Some(value)) => Some(Ok(value)),
            other => make_error(other.err(), refusal).map(Err),
        }
    }
}

/// The [`MakeError`] of a type that borrows nothing.
pub(crate) fn make_error<E: 'static>(given: Option<Box<dyn Any>>, refusal: Refusal) -> Option<E> {
    // These standard types can hold any error, so they can hold the refusal itself.
    (given.and_then(downcast))
        .or_else(|| downcast(Box::new(BoxError::from(refusal))))
        .or_else(|| downcast(Box::new(Box::<dyn Error>::from(refusal))))
        .or_else(|| downcast(Box::new(io::Error::other(refusal))))
}

fn downcast<E: 'static>(error: Box<dyn Any>) -> Option<E> {
    error.downcast().ok().map(|error| *error)
}
