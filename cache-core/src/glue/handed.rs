//! Asks a followed database's transaction, where it is an argument, whether a call may use the cache.
//!
//! As in `probe.rs`, the inherent method applies where the compiler can see the type. Elsewhere, as
//! behind `impl Executor`, only its name shows it, and the call assumes the worst.

use crate::rows::{is_database_type, paths_in};

/// A transaction of a followed database.
pub trait Session {
    /// Whether it sees just what any other session would: the latest commits.
    fn is_like_any_other(&self) -> bool;
}

impl<T: Session + ?Sized> Session for &mut T {
    fn is_like_any_other(&self) -> bool {
        T::is_like_any_other(self)
    }
}

impl<T: Session> Session for Option<T> {
    fn is_like_any_other(&self) -> bool {
        self.as_ref().is_none_or(T::is_like_any_other)
    }
}

/// An argument that is outside the key.
pub struct Handed<'a, T: ?Sized>(pub &'a T);

impl<T: Session + ?Sized> Handed<'_, T> {
    #[inline]
    pub fn plain_sessions(self) -> usize {
        self.0.is_like_any_other().into()
    }
}

pub trait NotSession: Sized {
    #[inline]
    fn plain_sessions(self) -> usize {
        0
    }
}

impl<T: ?Sized> NotSession for Handed<'_, T> {}

#[inline]
pub fn total<const N: usize>(counts: [usize; N]) -> usize {
    counts.iter().sum()
}

/// How many of these types hold a transaction, as far as their names tell.
pub(super) fn count_sessions(type_names: &[&str]) -> usize {
    let is_session = |path: &str| {
        is_database_type(path)
            && (path.ends_with("::Transaction") || path.ends_with("::Connection"))
    };
    type_names.iter().filter(|name| paths_in(name).any(is_session)).count()
}
