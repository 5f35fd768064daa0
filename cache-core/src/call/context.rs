//! The loads that the current call is inside. A call that waited for one of them, or for a permit
//! that one of them holds, would wait for itself.
//!
//! A body polls the calls that it makes, so those loads are exactly the ones whose bodies this
//! thread is polling now. Each is on a stack for the length of a poll.

use std::cell::RefCell;
use std::sync::Arc;

use super::engine::Engine;
use crate::key::Key;

thread_local! {
    static LOADS: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// One run of a body.
#[derive(Clone)]
pub(super) struct Frame {
    /// The engine's address, which only tells engines apart.
    engine: usize,
    keys: Keys,
    holds_permit: bool,
}

/// The hashes of the keys whose flights it leads. If two keys ever shared one, a call would load
/// alone where it could have waited.
#[derive(Clone)]
pub(super) enum Keys {
    None,
    One(u64),
    Sorted(Arc<[u64]>),
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}

impl Frame {
    #[inline]
    pub fn new(engine: &Engine, keys: Keys, holds_permit: bool) -> Self {
        Self { engine: address(engine), keys, holds_permit }
    }

    /// The calls that are polled until the guard drops are inside this load.
    #[inline]
    pub fn enter(&self) -> Entered {
        let _ = LOADS.try_with(|loads| loads.borrow_mut().push(self.clone()));
        Entered
    }
}

pub(super) struct Entered;

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        let _ = LOADS.try_with(|loads| drop(loads.borrow_mut().pop()));
    }
}

#[inline]
fn any_load(matches: impl Fn(&Frame) -> bool) -> bool {
    LOADS.try_with(|loads| loads.borrow().iter().rev().any(matches)) == Ok(true)
}

#[inline]
pub(super) fn holds_permit() -> bool {
    any_load(|load| load.holds_permit)
}

pub(super) fn is_inside_load_of(engine: &Engine) -> bool {
    any_load(|load| load.engine == address(engine))
}

#[inline]
pub(super) fn is_loading(engine: &Engine, key: &Key) -> bool {
    any_load(|load| {
        load.engine == address(engine)
            && match &load.keys {
                Keys::None => false,
                Keys::One(hash) => *hash == engine.flights.hash(key),
                Keys::Sorted(hashes) => hashes.binary_search(&engine.flights.hash(key)).is_ok(),
            }
    })
}
