//! Copies a function's arguments if it can, where only run time knows whether the policy needs that.
//!
//! As in `probe.rs`, an inherent method gives the **keeper** of an argument that can be copied, and a
//! trait gives [`Lend`] for any other. The keepers of all arguments together make the body
//! [`Movable`] to a task, or else [`Borrowing`].

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::pin::pin;
use std::time::Duration;

use super::arguments::{Copied, CopyArgument, Repeated, copy_argument, repeat_argument};
use crate::drive::audited::Body;
use crate::drive::background::RunAnywhere;
use crate::drive::batch::{Batch, Round};
use crate::drive::key_check::KeyCheck;
use crate::drive::shape::{Carrier, Shape, Step};
use crate::drive::single::{Call, Run};
use crate::error::Refusal;
use crate::hooks::Cacheable;

/// An argument of the type `&T` or `Option<&T>`.
pub struct Borrowed<T: ?Sized>(PhantomData<fn(&T)>);

/// An argument of the type `T`.
pub struct Owned<T>(PhantomData<fn(&T)>);

pub fn borrowed<T: ?Sized>(_: Option<&T>) -> Borrowed<T> {
    Borrowed(PhantomData)
}

pub fn owned<T>(_: Option<&T>) -> Owned<T> {
    Owned(PhantomData)
}

impl<T: CopyArgument + ?Sized> Borrowed<T> {
    pub fn keeper(self) -> KeepCopy<T> {
        KeepCopy(copy_argument)
    }
}

impl<T: Clone + Send + 'static> Owned<T> {
    pub fn keeper(self) -> KeepClone<T> {
        KeepClone(repeat_argument)
    }
}

/// An audit may run a body again in its caller, which needs only `Clone`.
impl<T: Clone> Owned<T> {
    #[inline]
    pub fn copier(self) -> Option<fn(&T) -> T> {
        Some(T::clone)
    }
}

pub trait NotCopied<T>: Sized {
    #[inline]
    fn copier(self) -> Option<fn(&T) -> T> {
        None
    }
}

impl<T> NotCopied<T> for Owned<T> {}

pub trait NotKept: Sized {
    fn keeper(self) -> Lend {
        Lend
    }
}

impl<T: ?Sized> NotKept for Borrowed<T> {}
impl<T> NotKept for Owned<T> {}

pub struct KeepCopy<T: ?Sized>(fn(&T) -> Copied<T>);
pub struct KeepClone<T>(fn(T) -> Repeated<T>);
pub struct Lend;

impl<T: ?Sized> KeepCopy<T> {
    pub fn keep(&self, argument: &T) -> Copied<T> {
        self.0(argument)
    }
}

impl<T> KeepClone<T> {
    pub fn keep(&self, argument: T) -> Repeated<T> {
        self.0(argument)
    }
}

impl Lend {
    pub fn keep<T>(&self, argument: T) -> Lent<T> {
        Lent(argument)
    }
}

/// An argument as it was given, with the methods of a copy.
pub struct Lent<T>(T);

impl<T> Lent<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T: ?Sized> Lent<&T> {
    pub fn get(&self) -> &T {
        self.0
    }
}

pub trait Keeper {
    type Body: Default;
}

impl<T: ?Sized> Keeper for KeepCopy<T> {
    type Body = Movable;
}

impl<T> Keeper for KeepClone<T> {
    type Body = Movable;
}

impl Keeper for Lend {
    type Body = Borrowing;
}

#[derive(Clone, Copy, Default)]
pub struct Movable;

#[derive(Clone, Copy, Default)]
pub struct Borrowing;

impl Movable {
    pub fn with<K: Keeper>(self, _: &K) -> K::Body {
        K::Body::default()
    }

    pub fn can_move(self) -> bool {
        true
    }

    pub fn body<B: Clone>(self, body: B) -> Body<B> {
        Body::repeatable(body)
    }

    pub fn decide<'a, S: Shape<Value: Cacheable>, R>(
        self,
        call: &mut Call<'a, S>,
        fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> impl Future<Output = Step<S::Output, R, RunAnywhere<'a, S::Value>>> {
        call.decide_anywhere(fallback)
    }

    pub async fn run<'a, S, B, F, Held>(
        self,
        call: &mut Call<'a, S>,
        run: RunAnywhere<'a, S::Value>,
        body: B,
        fallback: Option<impl FnMut(Refusal) -> Option<S::Output>>,
        carrier: Carrier<S::Error, Held>,
    ) -> S::Output
    where
        S: Shape<Value: Cacheable> + 'static,
        // The compiler quotes these two lines when a body doesn't meet them.
        B: FnOnce(KeyCheck) -> F + Clone + Send + 'static, // or call `get_or_load_scoped`
        F: Future<Output = S::Output> + Send,              // or call `get_or_load_scoped`
        Held: Send + 'static,
    {
        call.run_anywhere(run, body, fallback, carrier).await.unwrap_or_else(|fallback| fallback)
    }

    pub fn prepare_batch<K, T, S: Shape>(
        self,
        batch: &mut Batch<'_, K, T, S>,
        timeout: Option<Duration>,
    ) {
        batch.allow_detaching(timeout);
    }

    pub async fn run_batch<'a, K, T, S, H, Held>(
        self,
        batch: &mut Batch<'a, K, T, S>,
        round: Round<'a, K>,
        body: impl Future<Output = S::Output> + Send + 'static,
        carrier: Carrier<S::Error, Held>,
    ) -> Option<S::Output>
    where
        K: Hash + Eq + Clone + Send + 'static,
        T: Cacheable,
        S: Shape<Value = HashMap<K, T, H>> + 'static,
        H: BuildHasher + Default,
        Held: Send + 'static,
    {
        batch.run_detached(round, body, carrier).await
    }
}

/// The methods of [`Movable`] without their bounds, so that the same code compiles.
impl Borrowing {
    pub fn with<K>(self, _: &K) -> Self {
        self
    }

    pub fn can_move(self) -> bool {
        false
    }

    pub fn body<B>(self, body: B) -> Body<B> {
        Body::once(body)
    }

    pub fn decide<'a, S: Shape<Value: Cacheable>, R>(
        self,
        call: &mut Call<'a, S>,
        fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> impl Future<Output = Step<S::Output, R, Run<'a, S::Value>>> {
        call.decide(fallback)
    }

    pub async fn run<'a, S: Shape<Value: Cacheable>, F: Future<Output = S::Output>>(
        self,
        call: &mut Call<'a, S>,
        run: Run<'a, S::Value>,
        body: impl FnOnce(KeyCheck) -> F,
        _fallback: impl Sized,
        _carrier: impl Sized,
    ) -> S::Output {
        call.run(run, pin!(body(KeyCheck::default()))).await
    }

    pub fn prepare_batch<K, T, S: Shape>(self, _: &mut Batch<'_, K, T, S>, _: Option<Duration>) {}

    pub async fn run_batch<'a, K, T, S, H>(
        self,
        batch: &mut Batch<'a, K, T, S>,
        round: Round<'a, K>,
        body: impl Future<Output = S::Output>,
        _carrier: impl Sized,
    ) -> Option<S::Output>
    where
        K: Hash + Eq + Clone,
        T: Cacheable,
        S: Shape<Value = HashMap<K, T, H>>,
        H: BuildHasher + Default,
    {
        batch.run(round, body).await
    }
}
