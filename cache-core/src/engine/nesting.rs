//! The loads that the current task is inside. A call that waited for one of them, or for a slot
//! that one of them holds, would wait for itself.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::task::futures::TaskLocalFuture;

use super::Engine;
use crate::key::Key;

tokio::task_local! {
    static INNERMOST: Arc<Frame>;
}

pub(super) struct Frame {
    outer: Option<Arc<Frame>>,
    /// The engine's address, which only tells engines apart.
    engine: usize,
    /// Sorted.
    keys: SmallVec<[Key; 1]>,
    /// Whether this load or an outer one does.
    holds_slot: bool,
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}

impl Frame {
    pub fn new(engine: &Engine, keys: impl Iterator<Item = Key>, holds_slot: bool) -> Self {
        let outer = INNERMOST.try_with(Arc::clone).ok();
        let mut keys: SmallVec<_> = keys.collect();
        keys.sort_unstable();
        Self {
            holds_slot: holds_slot || outer.as_ref().is_some_and(|outer| outer.holds_slot),
            engine: address(engine),
            keys,
            outer,
        }
    }

    pub fn enclose<F: Future>(self, body: F) -> TaskLocalFuture<Arc<Self>, F> {
        INNERMOST.scope(Arc::new(self), body)
    }
}

pub(super) fn holds_slot() -> bool {
    INNERMOST.try_with(|frame| frame.holds_slot) == Ok(true)
}

pub(super) fn is_loading(engine: &Engine, key: &Key) -> bool {
    let search = |innermost: &Arc<Frame>| {
        std::iter::successors(Some(innermost), |frame| frame.outer.as_ref())
            .any(|frame| frame.engine == address(engine) && frame.keys.binary_search(key).is_ok())
    };
    INNERMOST.try_with(search) == Ok(true)
}
