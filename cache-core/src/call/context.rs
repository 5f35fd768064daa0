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
    /// The hash of the key whose flight it leads. If two keys ever shared one, a call would load
    /// alone where it could have waited.
    key: Option<u64>,
    /// The same for a batch, sorted.
    batch_keys: Option<Arc<[u64]>>,
    holds_permit: bool,
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}

fn sorted(mut hashes: Vec<u64>) -> Arc<[u64]> {
    hashes.sort_unstable();
    hashes.into()
}

impl Frame {
    #[inline]
    pub fn new(
        engine: &Engine,
        mut key_hashes: impl ExactSizeIterator<Item = Option<u64>>,
        holds_permit: bool,
    ) -> Self {
        let (key, batch_keys) = match key_hashes.len() {
            1 => (key_hashes.next().flatten(), None),
            _ => (None, Some(sorted(key_hashes.flatten().collect()))),
        };
        Self { engine: address(engine), key, batch_keys, holds_permit }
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
        load.engine == address(engine) && {
            let hash = engine.flights.hash(key);
            load.key == Some(hash)
                || load.batch_keys.as_ref().is_some_and(|keys| keys.binary_search(&hash).is_ok())
        }
    })
}
