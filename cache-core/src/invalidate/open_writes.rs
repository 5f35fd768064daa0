//! The writes whose invalidations are still in their callers' hands. Only the audit asks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::deps::Source;
use crate::scope::Target;

#[derive(Default)]
pub(crate) struct OpenWrites {
    is_kept: AtomicBool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    begun: u64,
    /// The addresses that each will invalidate.
    open: BTreeMap<u64, HashSet<String>>,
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
    pub(super) fn open(&self, targets: &[Target]) -> Option<Arc<OpenWrite>> {
        self.is_kept.load(Relaxed).then(|| {
            let addresses = targets.iter().map(Target::address).collect();
            let state = &mut *self.state.lock();
            let number = state.begun;
            state.begun += 1;
            state.open.insert(number, addresses);
            Arc::new(OpenWrite { state: Arc::clone(&self.state), number })
        })
    }

    /// How many have begun so far.
    pub fn begun(&self) -> u64 {
        self.state.lock().begun
    }

    /// Whether any of the first so many names the source, or its whole cache.
    pub fn names(&self, first: u64, source: &Source) -> bool {
        let address = source.address();
        let names =
            |named: &HashSet<String>| named.contains(&address) || named.contains(&*source.prefix);
        self.state.lock().open.range(..first).any(|(_, named)| names(named))
    }
}

impl OpenWrite {
    pub fn add(&self, address: String) {
        self.state.lock().open.entry(self.number).or_default().insert(address);
    }
}

impl Drop for OpenWrite {
    fn drop(&mut self) {
        self.state.lock().open.remove(&self.number);
    }
}
