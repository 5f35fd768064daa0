//! The bounds on arguments. Each is asked for in one place, so that a mistake gives one message.
//! `Name` is a type that the macro names after the argument.

use std::borrow::Borrow;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;

use crate::key::AsKey;

/// A part of a key. One that lacks the bounds falls to [`NotKey`], which only reports it.
pub struct Part<'a, Name, T: ?Sized>(&'a T, PhantomData<Name>);

#[inline]
pub fn part<Name, T: ?Sized>(value: &T) -> Part<'_, Name, T> {
    Part(value, PhantomData)
}

macro_rules! key_parts {
    ($($method:ident $requirement:ident $message:literal $label:literal)*) => {
        impl<'a, Name, T: Serialize + Hash + ?Sized> Part<'a, Name, T> {
            $(#[inline]
            pub fn $method(self) -> &'a T {
                self.0
            })*
        }

        $(#[diagnostic::on_unimplemented(message = $message, label = $label)]
        pub trait $requirement<Name> {})*

        pub trait NotKey<Name, T: ?Sized>: Sized {
            $(fn $method(self) where T: $requirement<Name> {})*
        }
    };
}

key_parts! {
    of_argument KeyArgument
        "the argument `{Name}` can't be part of the key"
        "derive `Serialize` and `Hash` for its type, or write `key = …`, or `skip({Name})` if the result does not depend on it"
    of_receiver KeyReceiver
        "`self` can't be part of the key"
        "write `skip(self)` if all instances share their entries, or name the key with `key = …`"
    of_expression KeyExpression
        "`{Self}` can't be a key"
        "a key must be `Serialize` and `Hash`"
}

impl<Name, T: ?Sized> NotKey<Name, T> for Part<'_, Name, T> {}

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
    message = "the argument `{Name}` can't be copied for a background reload",
    label = "make `{Self}` `Clone + Send + Sync`, take it as an `Arc` or as `&'static`, \
             or use the strategy `mutex`"
)]
pub trait CopyArgument<Name> {
    fn copied(&self) -> Copied<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync + 'static> + ?Sized, Name> CopyArgument<Name> for T {
    fn copied(&self) -> Copied<T> {
        Copied(Arc::new(self.to_owned()))
    }
}

pub fn copy_argument<Name, T: CopyArgument<Name> + ?Sized>(argument: &T) -> Copied<T> {
    argument.copied()
}

#[diagnostic::on_unimplemented(
    message = "`self` can't be copied for a background reload",
    label = "make `{Self}` `Clone + Send + Sync`, take `self: &Arc<Self>`, \
             or use the strategy `mutex`"
)]
pub trait CopyReceiver: CopyArgument<()> {}

#[diagnostic::do_not_recommend]
impl<T: CopyArgument<()> + ?Sized> CopyReceiver for T {}

pub fn copy_receiver<T: CopyReceiver + ?Sized>(receiver: &T) -> Copied<T> {
    receiver.copied()
}

/// An owned argument that `refresh_ahead` needs for every reload.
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
    message = "the argument `{Name}` can't be copied for a background reload",
    label = "make `{Self}` `Clone`, take it as an `Arc`, or use the strategy `logical_expire`"
)]
pub trait RepeatArgument<Name>: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone, Name> RepeatArgument<Name> for T {}

pub fn repeat_argument<Name, T: RepeatArgument<Name>>(argument: T) -> Repeated<T> {
    Repeated(argument, T::clone)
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
