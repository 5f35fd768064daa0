//! The argument of a `spawn` in a cached function's body. The macro can't tell what that spawns, so as
//! in `probe.rs` an inherent method carries a future, and a trait leaves anything else as it is.

use std::pin::Pin;

use crate::api::context::carry;

pub struct Spawned<T>(pub T);

impl<F: Future> Spawned<F> {
    /// Boxed, so that it still suits a `spawn` that takes a boxed future.
    pub fn carried(self) -> Pin<Box<impl Future<Output = F::Output>>> {
        Box::pin(carry(self.0))
    }
}

pub trait NotFuture<T> {
    fn carried(self) -> T;
}

impl<T> NotFuture<T> for Spawned<T> {
    fn carried(self) -> T {
        self.0
    }
}
