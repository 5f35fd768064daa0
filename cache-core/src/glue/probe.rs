//! Recognises `Result`, `Option`, `Clone`, `PartialEq`, `Serialize` and `Send` by type, so that aliases work.
//!
//! Each probe has an inherent item for the special case, and a trait with the same item for all
//! others. The compiler takes the inherent one where it applies.

use std::convert::Infallible;
use std::marker::PhantomData;

use serde::Serialize;

use crate::drive::shape::{Carrier, Fallible, Plain, Shape, copy_for_any_parameters};
use crate::hooks::{ErrorHooks, MakeNone, SerdeView, ValueHooks};

pub struct Probe<T>(PhantomData<fn() -> T>);

copy_for_any_parameters!(Probe<T> Optional<T> Required<V>);

impl<T> Probe<T> {
    #[inline]
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

#[inline]
pub fn value_of<S: Shape>(_: S) -> Probe<S::Value> {
    Probe::new()
}

#[inline]
pub fn error_of<S: Shape>(_: S) -> Probe<S::Error> {
    Probe::new()
}

/// Always `None`. It fixes the type of an async block before its first `?` is checked.
pub fn anchor<S: Shape>(_: S) -> Option<S::Output> {
    None
}

impl<V, E> Probe<Result<V, E>> {
    pub const IS_RESULT: bool = true;

    #[inline]
    pub fn shape(self) -> Fallible<V, E> {
        Fallible(PhantomData)
    }
}

pub trait NotResult<V>: Sized {
    const IS_RESULT: bool = false;

    #[inline]
    fn shape(self) -> Plain<V> {
        Plain(PhantomData)
    }
}

impl<V> NotResult<V> for Probe<V> {}

/// A handle's value type, selected by `Probe::IS_RESULT`.
pub trait ValueOf<const IS_RESULT: bool> {
    type Value;
}

impl<V, E> ValueOf<true> for Result<V, E> {
    type Value = V;
}

impl<V> ValueOf<false> for V {
    type Value = V;
}

/// The value is an `Option<T>`.
pub struct Optional<T>(PhantomData<fn() -> T>);

/// The value is a `V` that is no `Option`.
pub struct Required<V>(PhantomData<fn() -> V>);

impl<T> Probe<Option<T>> {
    #[inline]
    pub fn absence(self) -> Optional<T> {
        Optional(PhantomData)
    }
}

pub trait NotOption<V>: Sized {
    #[inline]
    fn absence(self) -> Required<V> {
        Required(PhantomData)
    }
}

impl<V> NotOption<V> for Probe<V> {}

impl<T> Optional<T> {
    #[inline]
    pub fn none(self) -> Option<MakeNone<Option<T>>> {
        Some(|| Some(None))
    }

    pub fn value_hooks(self) -> ValueHooks<Option<T>> {
        ValueHooks::default().with_none(|| Some(None))
    }
}

impl<V> Required<V> {
    #[inline]
    pub fn none(self) -> Option<MakeNone<V>> {
        None
    }

    pub fn value_hooks(self) -> ValueHooks<V> {
        ValueHooks::default()
    }
}

#[diagnostic::on_unimplemented(
    message = "`null_ttl` has no effect: the function can't return an absence",
    label = "return an `Option`, add `null_if = |value| …`, or remove this"
)]
pub trait CanBeAbsent {}

#[diagnostic::do_not_recommend]
impl<T> CanBeAbsent for Option<T> {}

pub fn require_absence<V: CanBeAbsent>(_: Probe<V>) {}

#[diagnostic::on_unimplemented(
    message = "this option answers `None`, but the function returns `{Self}`",
    label = "return an `Option`, or remove this"
)]
pub trait HasNone {
    fn none() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T> HasNone for Option<T> {
    fn none() -> Self {
        None
    }
}

pub fn none<V: HasNone>(_: Probe<V>) -> V {
    V::none()
}

#[diagnostic::on_unimplemented(
    message = "this option looks at errors, but the function returns no `Result`",
    label = "return a `Result`, or remove this"
)]
pub trait CanFail {}

#[diagnostic::do_not_recommend]
impl<V, E> CanFail for Fallible<V, E> {}

pub fn require_errors<S: CanFail>(_: S) {}

impl<E: Clone + Send + 'static> Probe<E> {
    pub fn errors(self) -> ErrorHooks<E> {
        ErrorHooks::default().cloned()
    }
}

pub trait NotClone<E>: Sized {
    fn errors(self) -> ErrorHooks<E> {
        ErrorHooks::default()
    }
}

impl<E> NotClone<E> for Probe<E> {}

pub fn values_of<V>(_: &ValueHooks<V>) -> Probe<V> {
    Probe::new()
}

impl<V: PartialEq> Probe<V> {
    #[inline]
    pub fn equals(self) -> Option<fn(&V, &V) -> bool> {
        Some(V::eq)
    }
}

pub trait NotPartialEq<V>: Sized {
    #[inline]
    fn equals(self) -> Option<fn(&V, &V) -> bool> {
        None
    }
}

impl<V> NotPartialEq<V> for Probe<V> {}

impl<V: Serialize> Probe<V> {
    #[inline]
    pub fn serde_view(self) -> Option<SerdeView<V>> {
        Some(SerdeView::OF_TYPE)
    }
}

pub trait NotSerialize<V>: Sized {
    #[inline]
    fn serde_view(self) -> Option<SerdeView<V>> {
        None
    }
}

impl<V> NotSerialize<V> for Probe<V> {}

impl<V> ValueHooks<V> {
    /// Takes what the two probes above have found.
    #[inline]
    pub fn learn(&self, equals: Option<fn(&V, &V) -> bool>, serde: Option<SerdeView<V>>) {
        self.abilities.learn(equals, serde);
    }
}

impl<E: Send> Probe<E> {
    pub fn carrier(self) -> Carrier<E, E> {
        Carrier { is_usable: true, pack: Ok, unpack: |error| error }
    }
}

pub trait NotSend<E>: Sized {
    fn carrier(self) -> Carrier<E, Infallible> {
        Carrier::unusable()
    }
}

impl<E> NotSend<E> for Probe<E> {}
