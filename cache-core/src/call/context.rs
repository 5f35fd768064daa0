//! The loads that the current call is inside. A call that waited for one of them, or for a permit
//! that one of them holds, would wait for itself.
//!
//! A body polls the calls that it makes, so those loads are exactly the ones whose bodies this
//! thread is polling now. Each is on a stack for the length of a poll.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::engine::Engine;
use crate::key::Key;

thread_local! {
    static LOADS: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// One run of a body.
#[derive(Default)]
pub(super) struct Frame {
    /// The engine's address, which only tells engines apart.
    engine: usize,
    /// Sorted.
    keys: SmallVec<[Key; 1]>,
    holds_permit: bool,
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}

impl Frame {
    pub fn new(engine: &Engine, keys: impl Iterator<Item = Key>, holds_permit: bool) -> Self {
        let mut keys: SmallVec<_> = keys.collect();
        keys.sort_unstable();
        Self { engine: address(engine), keys, holds_permit }
    }

    /// The calls that are polled until the guard drops are inside this load.
    pub fn enter(&mut self) -> Entered<'_> {
        let _ = LOADS.try_with(|loads| loads.borrow_mut().push(std::mem::take(self)));
        Entered(self)
    }
}

pub(super) struct Entered<'a>(&'a mut Frame);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if let Ok(Some(frame)) = LOADS.try_with(|loads| loads.borrow_mut().pop()) {
            *self.0 = frame;
        }
    }
}

fn any_load(matches: impl Fn(&Frame) -> bool) -> bool {
    LOADS.try_with(|loads| loads.borrow().iter().rev().any(matches)) == Ok(true)
}

pub(super) fn holds_permit() -> bool {
    any_load(|load| load.holds_permit)
}

pub(super) fn is_inside_load_of(engine: &Engine) -> bool {
    any_load(|load| load.engine == address(engine))
}

pub(super) fn is_loading(engine: &Engine, key: &Key) -> bool {
    any_load(|load| load.engine == address(engine) && load.keys.binary_search(key).is_ok())
}
