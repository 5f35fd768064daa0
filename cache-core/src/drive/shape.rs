//! How a function's return type splits into a value and an error.

use std::convert::Infallible;
use std::marker::PhantomData;

use crate::hooks::{ErrorHooks, MakeNone};

/// A return type, seen as a value or an error.
pub trait Shape: Copy + Send + Sync {
    type Output;
    type Value;
    type Error;

    fn split(self, output: Self::Output) -> Result<Self::Value, Self::Error>;
    fn join(self, result: Result<Self::Value, Self::Error>) -> Self::Output;
}

/// A function that returns `Result<V, E>`.
pub struct Fallible<V, E>(pub PhantomData<fn() -> (V, E)>);

/// A function that returns `V` itself.
pub struct Plain<V>(pub PhantomData<fn() -> V>);

impl<V, E> Shape for Fallible<V, E> {
    type Output = Result<V, E>;
    type Value = V;
    type Error = E;

    #[inline]
    fn split(self, output: Result<V, E>) -> Result<V, E> {
        output
    }

    #[inline]
    fn join(self, result: Result<V, E>) -> Result<V, E> {
        result
    }
}

impl<V> Shape for Plain<V> {
    type Output = V;
    type Value = V;
    type Error = Infallible;

    #[inline]
    fn split(self, output: V) -> Result<V, Infallible> {
        Ok(output)
    }

    #[inline]
    fn join(self, Ok(value): Result<V, Infallible>) -> V {
        value
    }
}

/// What a call knows about its function's return type.
pub struct Returns<S: Shape> {
    pub shape: S,
    pub errors: ErrorHooks<S::Error>,
    pub none: Option<MakeNone<S::Value>>,
}

impl<S: Shape> Clone for Returns<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Shape> Copy for Returns<S> {}

/// What generated code does next.
pub enum Step<T, R, Run> {
    /// Return this.
    Done(T),
    /// Return the fallback's result.
    Refused(R),
    /// Hand over the body, together with this.
    Run(Run),
}

/// Takes an error of type `E` across an await or to another task as a `Held`, if it is `Send`.
pub struct Carrier<E, Held> {
    pub(crate) is_usable: bool,
    pub(crate) pack: fn(E) -> Result<Held, E>,
    pub(crate) unpack: fn(Held) -> E,
}

impl<E> Carrier<E, Infallible> {
    /// For an error that is not known to be `Send`.
    pub(crate) fn unusable() -> Self {
        Self { is_usable: false, pack: Err, unpack: |never| match never {} }
    }
}

/// `derive` would ask the same of the parameters.
macro_rules! copy_for_any_parameters {
    ($($type:ident<$($parameter:ident),*>)*) => {$(
        impl<$($parameter),*> Clone for $type<$($parameter),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter),*> Copy for $type<$($parameter),*> {}
    )*};
}

pub(crate) use copy_for_any_parameters;

copy_for_any_parameters!(Fallible<V, E> Plain<V> Carrier<E, Held>);
