//! The state of one `seawall::transaction`: the invalidations that wait for its end.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::deps::Source;
use crate::process::Write;
use crate::scope::{Action, Target};

#[derive(Default)]
pub(crate) struct Transaction {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One for each set of repeats.
    writes: Vec<Write>,
    /// Each target's place in `writes`, its address, and whether it only expires.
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

    /// Takes over a write's targets, unless the transaction has ended.
    pub fn hold(&self, write: &mut Write) {
        let State { writes, seen, written, has_ended: false } = &mut *self.state.lock() else {
            return;
        };
        written.extend(write.targets.iter().map(Target::address));
        let repeats = |it: &Write| (it.process.id, it.again_after, it.was_cut_off);
        let place =
            writes.iter().position(|it| repeats(it) == repeats(write)).unwrap_or_else(|| {
                let mut alike = Write::new(Arc::clone(&write.process), write.again_after);
                alike.was_cut_off = write.was_cut_off;
                writes.push(alike);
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
