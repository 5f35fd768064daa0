//! The invalidations of the last half minute, this process's own and those that it has heard of. They
//! are repeated on a server that has lost them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::{Change, Notice, Shard};
use crate::clock::Time;

const KEPT_FOR: Duration = Duration::from_secs(30);
const MOST_BYTES: usize = 8 << 20;
/// What an entry takes beside its key.
const OVERHEAD: usize = 112;

pub(crate) struct Journal {
    /// False for a backend that can't go back in time.
    is_kept: bool,
    state: Mutex<State>,
    replays: AtomicU64,
}

/// Changes when a replay begins, and again once its parts are queued.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ReplayCount(u64);

pub(super) struct Entry {
    pub notice: Notice,
    /// When the backend had taken it, or later.
    pub at: Time,
    /// False for a notice that was heard, even one of this process's own.
    pub is_own: bool,
}

/// The journal as it was at one moment.
#[derive(Clone, Default)]
pub(super) struct Pages {
    pub entries: VecDeque<Arc<Entry>>,
    /// Entries up to this time may be gone.
    pub dropped_until: Option<Time>,
}

#[derive(Default)]
struct State {
    pages: Pages,
    bytes: usize,
    /// Since when every notice was heard. `None` while there is no subscription.
    hearing_since: Option<Time>,
    /// When the last entry came, or the subscription began.
    changed_at: Time,
    /// Each shard that has had a replay, by its anchor, and how many had begun with its last.
    replayed: BTreeMap<Box<str>, (Shard, u64)>,
}

impl Journal {
    pub fn new(is_kept: bool) -> Self {
        Self { is_kept, state: Mutex::default(), replays: AtomicU64::new(0) }
    }

    pub fn add_heard(&self, notice: Notice, now: Time) {
        if notice.change != Change::Settled {
            self.add(Entry { notice, at: now, is_own: false });
        }
    }

    pub(super) fn add_own(&self, notice: Notice, now: Time) {
        self.add(Entry { notice, at: now, is_own: true });
    }

    pub fn replays(&self) -> ReplayCount {
        ReplayCount(self.replays.load(SeqCst))
    }

    fn add(&self, entry: Entry) {
        if !self.is_kept {
            return;
        }
        let State { pages, bytes, changed_at, .. } = &mut *self.state.lock();
        let now = entry.at;
        *changed_at = now.max(*changed_at);
        *bytes += entry.notice.key.len() + OVERHEAD;
        pages.entries.push_back(Arc::new(entry));
        while let Some(old) =
            pages.entries.pop_front_if(|old| *bytes > MOST_BYTES || old.at + KEPT_FOR < now)
        {
            *bytes -= old.notice.key.len() + OVERHEAD;
            pages.dropped_until = pages.dropped_until.max(Some(old.at));
        }
    }

    pub fn set_hearing(&self, is_hearing: bool, now: Time) {
        let mut state = self.state.lock();
        state.hearing_since = is_hearing.then_some(now);
        state.changed_at = if is_hearing { now } else { state.changed_at };
    }

    pub(super) fn hearing_since(&self) -> Option<Time> {
        self.state.lock().hearing_since
    }

    pub(super) fn has_changed_since(&self, time: Time) -> bool {
        self.state.lock().changed_at >= time
    }

    pub(super) fn has_own_since(&self, time: Time) -> bool {
        let state = self.state.lock();
        state.pages.entries.iter().rev().take_while(|it| it.at >= time).any(|it| it.is_own)
    }

    pub(super) fn dropped_until(&self) -> Option<Time> {
        self.state.lock().pages.dropped_until
    }

    pub(super) fn pages(&self) -> Pages {
        self.state.lock().pages.clone()
    }

    /// The pages for a replay. An invalidation that is under way now repeats itself.
    pub(super) fn begin_replay(&self, shard: &Shard) -> Pages {
        let mut state = self.state.lock();
        let count = self.replays.fetch_add(1, SeqCst) + 1;
        state.replayed.insert(shard.anchor().into(), (shard.clone(), count));
        state.pages.clone()
    }

    pub(super) fn end_replay(&self) {
        self.replays.fetch_add(1, SeqCst);
    }

    pub(super) fn replayed_since(&self, ReplayCount(count): ReplayCount) -> Vec<Shard> {
        if self.replays.load(SeqCst) == count {
            return Vec::new();
        }
        let state = self.state.lock();
        state.replayed.values().filter(|it| it.1 > count).map(|it| it.0.clone()).collect()
    }
}
