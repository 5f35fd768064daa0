//! The writes whose invalidations are still in their callers' hands. Only the audit asks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct OpenWrites {
    is_kept: AtomicBool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    begun: u64,
    open: BTreeSet<u64>,
}

/// A write is open until this is dropped.
pub(super) struct OpenWrite {
    state: Arc<Mutex<State>>,
    number: u64,
}

impl OpenWrites {
    pub fn start_keeping(&self) {
        self.is_kept.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn open(&self) -> Option<Arc<OpenWrite>> {
        self.is_kept.load(Relaxed).then(|| {
            let state = &mut *self.state.lock();
            let number = state.begun;
            state.begun += 1;
            state.open.insert(number);
            Arc::new(OpenWrite { state: Arc::clone(&self.state), number })
        })
    }

    /// How many have begun so far.
    pub fn begun(&self) -> u64 {
        self.state.lock().begun
    }

    pub fn has_any_of_the_first(&self, begun: u64) -> bool {
        self.state.lock().open.first().is_some_and(|first| *first < begun)
    }
}

impl Drop for OpenWrite {
    fn drop(&mut self) {
        self.state.lock().open.remove(&self.number);
    }
}
