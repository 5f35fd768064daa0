//! The locks, atomics and thread-locals that the fence within a process is made of.
//!
//! Tests that are built with `--cfg shuttle` get Shuttle's instead, which let `schedules/` switch
//! threads at each use. Nothing in a `static` may use these locks or atomics.

#[cfg(not(all(test, shuttle)))]
pub(crate) use real::*;
#[cfg(all(test, shuttle))]
pub(crate) use scheduled::*;

#[cfg(not(all(test, shuttle)))]
mod real {
    pub use std::sync::atomic;
    pub use std::thread_local;

    pub use ::thread_local::ThreadLocal;
    pub use foldhash::fast::RandomState;
    pub use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
}

#[cfg(all(test, shuttle))]
mod scheduled {
    use std::sync::OnceLock;

    /// Fixed, so that a schedule replays.
    pub use foldhash::fast::FixedState as RandomState;
    pub use shuttle::sync::atomic;
    pub use shuttle::thread_local;
    pub use shuttle_parking_lot_impl::{Mutex, RwLock, RwLockWriteGuard};

    const MOST_THREADS: usize = 8;

    /// Shuttle's threads share one real thread, so the real `ThreadLocal` would give them one value.
    pub struct ThreadLocal<T>([OnceLock<T>; MOST_THREADS]);

    impl<T> ThreadLocal<T> {
        pub fn new() -> Self {
            Self(Default::default())
        }

        fn own(&self) -> &OnceLock<T> {
            &self.0[usize::from(shuttle::thread::current().id())]
        }

        pub fn get(&self) -> Option<&T> {
            self.own().get()
        }

        pub fn get_or(&self, make: impl FnOnce() -> T) -> &T {
            self.own().get_or_init(make)
        }

        pub fn iter(&self) -> impl Iterator<Item = &T> {
            self.0.iter().filter_map(OnceLock::get)
        }
    }
}
