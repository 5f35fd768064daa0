//! The bounds on arguments. Each is asked for in one place, so that a mistake gives one message.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use crate::key::AsKey;

/// A part of a key. For one that lacks the bounds, the macro declares a trait with a method of the
/// same name, which only reports that.
pub struct Part<'a, T: ?Sized>(pub &'a T);

impl<'a, T: Serialize + Hash + ?Sized> Part<'a, T> {
    #[inline]
    pub fn in_key(self) -> &'a T {
        self.0
    }
}

#[inline]
pub fn key_of_type<K, How, Q: AsKey<K, How> + ?Sized>(key: &Q) -> &Q {
    key
}

/// A borrowed argument, copied for the background.
pub struct Copied<T: ?Sized>(Arc<dyn Borrow<T> + Send + Sync>);

impl<T: ?Sized> Copied<T> {
    pub fn get(&self) -> &T {
        (*self.0).borrow()
    }
}

impl<T: ?Sized> Clone for Copied<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

#[diagnostic::on_unimplemented(
    message = "this argument can't be copied for a load in the background",
    label = "make `{Self}` `Clone + Send + Sync`, or take it as an `Arc` or as `&'static`",
    note = "`logical_expire`, `refresh_ahead` and `soft_timeout` run the body after the call has returned"
)]
pub trait CopyArgument {
    fn copied(&self) -> Copied<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync + 'static> + ?Sized> CopyArgument for T {
    fn copied(&self) -> Copied<T> {
        Copied(Arc::new(self.to_owned()))
    }
}

pub fn copy_argument<T: CopyArgument + ?Sized>(argument: &T) -> Copied<T> {
    argument.copied()
}

#[diagnostic::on_unimplemented(
    message = "`self` can't be copied for a load in the background",
    label = "make `{Self}` `Clone + Send + Sync`, or take `self: &Arc<Self>`",
    note = "`logical_expire`, `refresh_ahead` and `soft_timeout` run the body after the call has returned"
)]
pub trait CopyReceiver: CopyArgument {}

#[diagnostic::do_not_recommend]
impl<T: CopyArgument + ?Sized> CopyReceiver for T {}

pub fn copy_receiver<T: CopyReceiver + ?Sized>(receiver: &T) -> Copied<T> {
    receiver.copied()
}

/// An owned argument of a body that may run more than once.
pub struct Repeated<T>(T, fn(&T) -> T);

impl<T> Repeated<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Clone for Repeated<T> {
    fn clone(&self) -> Self {
        Self(self.1(&self.0), self.1)
    }
}

#[diagnostic::on_unimplemented(
    message = "this argument can't be copied for another run of the body",
    label = "make `{Self}` `Clone`, or take it as an `Arc` or by reference"
)]
pub trait RepeatArgument: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> RepeatArgument for T {}

pub fn repeat_argument<T: RepeatArgument>(argument: T) -> Repeated<T> {
    Repeated(argument, T::clone)
}

/// As [`repeat_argument`], for one that the caller still needs.
pub fn repeat_clone<T: RepeatArgument>(argument: &T) -> Repeated<T> {
    repeat_argument(argument.clone())
}

/// An owned argument of a batch, whose body may run twice: cloned if it can be, and else lent.
pub struct Again<'a, T>(pub &'a mut T);

impl<T: Clone> Again<'_, T> {
    pub fn argument(self) -> T {
        self.0.clone()
    }
}

pub trait ByReference<'a, T> {
    fn argument(self) -> &'a mut T;
}

impl<'a, T> ByReference<'a, T> for Again<'a, T> {
    fn argument(self) -> &'a mut T {
        self.0
    }
}
