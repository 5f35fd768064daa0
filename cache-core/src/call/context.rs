//! The loads that the current call is inside. A call that waited for one of them, or for a permit
//! that one of them holds, would wait for itself.
//!
//! A body polls the calls that it makes, so those loads are exactly the ones whose bodies this
//! thread is polling now. Each is on a stack for the length of a poll.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use super::engine::Engine;
use crate::key::Key;

thread_local! {
    static LOADS: RefCell<Vec<Load>> = const { RefCell::new(Vec::new()) };
    /// The keys of those loads that are batches. Apart, so that a `Load` is cheap to push.
    static BATCHES: RefCell<Vec<Arc<BatchKeys>>> = const { RefCell::new(Vec::new()) };
}

/// One run of a body.
#[derive(Clone, Copy)]
struct Load {
    /// The engine's address, which only tells engines apart.
    engine: usize,
    /// The hash of the key whose flight it leads. If two keys ever shared one, a call would load
    /// alone where it could have waited.
    key: Option<u64>,
    holds_permit: bool,
}

struct BatchKeys {
    engine: usize,
    keys: HashSet<u64>,
}

/// What a load puts on the stack.
pub(super) struct Frame {
    load: Load,
    batch: Option<Arc<BatchKeys>>,
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}

impl Frame {
    #[inline]
    pub fn new(
        engine: &Engine,
        mut key_hashes: impl ExactSizeIterator<Item = Option<u64>>,
        holds_permit: bool,
    ) -> Self {
        let engine = address(engine);
        let (key, batch) = match key_hashes.len() {
            1 => (key_hashes.next().flatten(), None),
            _ => (None, Some(Arc::new(BatchKeys { engine, keys: key_hashes.flatten().collect() }))),
        };
        Self { load: Load { engine, key, holds_permit }, batch }
    }

    /// The calls that are polled until the guard drops are inside this load.
    #[inline]
    pub fn enter(&self) -> Entered {
        let _ = LOADS.try_with(|loads| loads.borrow_mut().push(self.load));
        if let Some(keys) = &self.batch {
            let _ = BATCHES.try_with(|batches| batches.borrow_mut().push(Arc::clone(keys)));
        }
        Entered { is_batch: self.batch.is_some() }
    }
}

pub(super) struct Entered {
    is_batch: bool,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        let _ = LOADS.try_with(|loads| loads.borrow_mut().pop());
        if self.is_batch {
            let _ = BATCHES.try_with(|batches| batches.borrow_mut().pop());
        }
    }
}

#[inline]
fn any_load(matches: impl Fn(&Load) -> bool) -> bool {
    LOADS.try_with(|loads| loads.borrow().iter().rev().any(matches)) == Ok(true)
}

#[inline]
pub(super) fn holds_permit() -> bool {
    any_load(|load| load.holds_permit)
}

#[inline]
pub(super) fn is_inside_load_of(engine: &Engine) -> bool {
    any_load(|load| load.engine == address(engine))
}

#[inline]
pub(super) fn is_loading(engine: &Engine, key: &Key) -> bool {
    is_inside_load_of(engine) && {
        let (hash, engine) = (engine.flights.hash(key), address(engine));
        let has_key = |batch: &Arc<BatchKeys>| batch.engine == engine && batch.keys.contains(&hash);
        any_load(|load| load.engine == engine && load.key == Some(hash))
            || BATCHES.try_with(|batches| batches.borrow().iter().any(has_key)) == Ok(true)
    }
}
