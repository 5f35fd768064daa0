//! Which types may stand for a cache's key.

use std::borrow::Cow;
use std::hash::Hash;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

/// A value that encodes to the same key as a `K`: the `K` itself, or one that is borrowed part by
/// part, such as `("a", 7)` for `(String, u64)`.
///
/// `How` only keeps the implementations apart, and is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key of this cache",
    label = "expected `{K}`, owned or borrowed part by part"
)]
pub trait AsKey<K, How>: Serialize + Hash {
    #[doc(hidden)]
    fn to_key(&self) -> K
    where
        K: Clone;
}

/// The value is the key's own type.
pub struct Same;

/// Some part of the value is borrowed.
pub struct Borrowed<How>(PhantomData<How>);

#[diagnostic::do_not_recommend]
impl<K: Serialize + Hash> AsKey<K, Same> for K {
    fn to_key(&self) -> K
    where
        K: Clone,
    {
        self.clone()
    }
}

#[diagnostic::do_not_recommend]
impl<K, How, Q: AsKey<K, How> + ?Sized> AsKey<K, Borrowed<How>> for &Q {
    fn to_key(&self) -> K
    where
        K: Clone,
    {
        Q::to_key(self)
    }
}

macro_rules! unsized_keys {
    ($($borrowed:ty => $owned:ty,)*) => {$(
        #[diagnostic::do_not_recommend]
        impl AsKey<$owned, Borrowed<()>> for $borrowed {
            fn to_key(&self) -> $owned {
                self.to_owned().into()
            }
        }
    )*};
}

unsized_keys! {
    str => String,
    str => Box<str>,
    str => Arc<str>,
    str => Cow<'static, str>,
    Path => PathBuf,
}

#[diagnostic::do_not_recommend]
impl<K: Clone, How, Q: AsKey<K, How>> AsKey<Vec<K>, Borrowed<How>> for [Q] {
    fn to_key(&self) -> Vec<K> {
        self.iter().map(Q::to_key).collect()
    }
}

#[diagnostic::do_not_recommend]
impl<K: Clone, How, Q: AsKey<K, Borrowed<How>>> AsKey<Vec<K>, Borrowed<How>> for Vec<Q> {
    fn to_key(&self) -> Vec<K> {
        self.iter().map(Q::to_key).collect()
    }
}

#[diagnostic::do_not_recommend]
impl<K: Clone, How, Q: AsKey<K, Borrowed<How>>> AsKey<Option<K>, Borrowed<How>> for Option<Q> {
    fn to_key(&self) -> Option<K> {
        self.as_ref().map(Q::to_key)
    }
}

/// One implementation for each place where the first borrowed part can stand, so that exactly one
/// applies to any tuple, and integer literals take the key's types.
macro_rules! tuples {
    ([$($same:ident)*] []) => {};
    ([$($same:ident)*] [$key:ident $given:ident $how:ident $($keys:ident $givens:ident $hows:ident)*]) => {
        #[diagnostic::do_not_recommend]
        #[allow(non_snake_case)]
        impl<$($same,)* $key, $given, $how, $($keys, $givens, $hows,)*>
            AsKey<($($same,)* $key, $($keys,)*), Borrowed<($how, $($hows,)*)>>
            for ($($same,)* $given, $($givens,)*)
        where
            $($same: Serialize + Hash + Clone,)*
            $key: Clone,
            $given: AsKey<$key, Borrowed<$how>>,
            $($keys: Clone, $givens: AsKey<$keys, $hows>,)*
        {
            fn to_key(&self) -> ($($same,)* $key, $($keys,)*) {
                let ($($same,)* $given, $($givens,)*) = self;
                ($($same.clone(),)* $given::to_key($given), $($givens::to_key($givens),)*)
            }
        }

        tuples!([$($same)* $key] [$($keys $givens $hows)*]);
    };
}

tuples!([] [K1 Q1 H1 K2 Q2 H2]);
tuples!([] [K1 Q1 H1 K2 Q2 H2 K3 Q3 H3]);
tuples!([] [K1 Q1 H1 K2 Q2 H2 K3 Q3 H3 K4 Q4 H4]);
tuples!([] [K1 Q1 H1 K2 Q2 H2 K3 Q3 H3 K4 Q4 H4 K5 Q5 H5]);
tuples!([] [K1 Q1 H1 K2 Q2 H2 K3 Q3 H3 K4 Q4 H4 K5 Q5 H5 K6 Q6 H6]);
tuples!([] [K1 Q1 H1 K2 Q2 H2 K3 Q3 H3 K4 Q4 H4 K5 Q5 H5 K6 Q6 H6 K7 Q7 H7]);
tuples!([] [K1 Q1 H1 K2 Q2 H2 K3 Q3 H3 K4 Q4 H4 K5 Q5 H5 K6 Q6 H6 K7 Q7 H7 K8 Q8 H8]);
