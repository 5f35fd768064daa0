//! The state of one `seawall::transaction`: the invalidations that wait for its end.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::guard::InvalidationGuard;
use crate::deps::Source;
use crate::scope::{Action, Target};

#[derive(Default)]
pub(crate) struct Transaction {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One for each outbox and set of repeats.
    guards: Vec<InvalidationGuard>,
    /// For each target: the index of its guard, its address, and whether it only expires.
    seen: HashSet<(usize, String, bool)>,
    /// The addresses of its writes, from when each begins.
    written: HashSet<String>,
    has_ended: bool,
}

impl Transaction {
    pub fn begin_writing(&self, target: &Target) {
        self.state.lock().written.insert(target.address());
    }

    /// Whether it has begun to write the source, or its whole cache.
    pub fn covers(&self, source: &Source) -> bool {
        let written = &self.state.lock().written;
        written.contains(&*source.prefix) || written.contains(&source.address())
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().has_ended
    }

    /// Takes the guard's targets, unless the transaction has ended.
    pub fn keep(&self, guard: &mut InvalidationGuard) {
        let State { guards, seen, written, has_ended: false } = &mut *self.state.lock() else {
            return;
        };
        let is_alike = |kept: &InvalidationGuard| {
            Arc::ptr_eq(&kept.outbox, &guard.outbox) && kept.repeats == guard.repeats
        };
        let index = guards.iter().position(is_alike).unwrap_or(guards.len());
        guard.targets.retain(|target| {
            written.insert(target.address());
            seen.insert((index, target.address(), matches!(target.action, Action::Expire(_))))
        });
        match guards.get_mut(index) {
            Some(kept) => {
                kept.targets.append(&mut guard.targets);
                kept.open_writes.append(&mut guard.open_writes);
            }
            None => guards.push(guard.take()),
        }
    }

    /// Ends it, and waits for the backend.
    pub async fn send(&self) {
        join_all(self.end().into_iter().map(InvalidationGuard::send_or_log)).await;
    }

    /// Ends one that panicked or was cancelled. After [`Self::send`] it does nothing.
    pub fn cut_off(&self) {
        for mut guard in self.end() {
            guard.repeats.was_cut_off = true;
            drop(guard);
        }
    }

    fn end(&self) -> Vec<InvalidationGuard> {
        let mut state = self.state.lock();
        state.has_ended = true;
        std::mem::take(&mut state.guards)
    }
}
