//! The state of one `seawall::transaction`: the invalidations that wait for its end.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::process::Write;
use crate::scope::{Action, Target};

#[derive(Default)]
pub(crate) struct Transaction {
    has_written: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One for each `again_after`.
    writes: Vec<Write>,
    /// Each target's place in `writes`, its address, and whether it only expires.
    seen: HashSet<(usize, String, bool)>,
    has_ended: bool,
}

impl Transaction {
    /// From now on the caches may hold what the transaction has changed, so it must not read them.
    pub fn begin_writing(&self) {
        self.has_written.store(true, Relaxed);
    }

    pub fn has_written(&self) -> bool {
        self.has_written.load(Relaxed)
    }

    /// Takes over a write's targets, unless the transaction has ended.
    pub fn hold(&self, write: &mut Write) {
        self.begin_writing();
        let State { writes, seen, has_ended: false } = &mut *self.state.lock() else { return };
        let is_alike =
            |it: &Write| it.process.id == write.process.id && it.again_after == write.again_after;
        let place = writes.iter().position(is_alike).unwrap_or_else(|| {
            writes.push(Write::new(Arc::clone(&write.process), write.again_after));
            writes.len() - 1
        });
        let is_new = |it: &Target| {
            seen.insert((place, it.address(), matches!(it.action, Action::Expire(_))))
        };
        writes[place].targets.extend(write.targets.drain(..).filter(is_new));
    }

    /// Gives up what it holds. Dropping the result invalidates too, as for a write that was cut off.
    pub fn end(&self) -> Vec<Write> {
        let mut state = self.state.lock();
        state.has_ended = true;
        std::mem::take(&mut state.writes)
    }

    pub async fn send(&self) {
        join_all(self.end().iter_mut().map(Write::send)).await;
    }
}
