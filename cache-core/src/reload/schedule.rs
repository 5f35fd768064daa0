//! The keys that `refresh_ahead` keeps warm, in the order of their next reloads.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use cache_policy::Policy;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Time;
use crate::entry::Meta;
use crate::key::Key;

const SHORTEST_DELAY: Duration = Duration::from_millis(5);
/// The limit on keys where `capacity` is not a number of entries.
const WEIGHTED_KEYS: u64 = 10_000;

/// How long before it expires a key is reloaded.
pub(crate) fn lead_time(ttl: Duration) -> Duration {
    ttl / 5
}

/// When to reload an entry. Absences, and values that were not kept, are left to expire.
pub(crate) fn due_time(meta: &Meta, ttl: Duration, now: Time) -> Option<Time> {
    let left = meta.fresh_until.get() - now;
    let delay = left - lead_time(left.min(ttl));
    (!meta.absent && meta.is_kept(now)).then(|| now + delay.max(SHORTEST_DELAY))
}

/// `J` starts a key's reload. It owns the caller's arguments, whose `Drop` may use the cache, so
/// it is never dropped under the lock.
pub(crate) struct Schedule<J> {
    state: Mutex<State<J>>,
    /// Notified when the first due time becomes earlier.
    pub changed: Notify,
    most_keys: u64,
    keep_warm: Duration,
}

struct State<J> {
    keys: HashMap<Key, WarmKey<J>>,
    by_due: BTreeSet<(Time, Key)>,
    has_task: bool,
}

struct WarmKey<J> {
    job: J,
    last_read: Time,
    due: Time,
}

/// What the schedule's task does next.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    /// Call [`Schedule::take_job`].
    Due(Key),
    WaitUntil(Time),
    /// End. The next key that is added asks for a new task.
    Stop,
}

impl<J> State<J> {
    /// Moves a key to `due`, or without one takes it out.
    fn set_due(&mut self, key: &Key, due: Option<Time>) -> Option<WarmKey<J>> {
        let warm = self.keys.get_mut(key)?;
        self.by_due.remove(&(warm.due, key.clone()));
        let Some(due) = due else {
            return self.keys.remove(key);
        };
        warm.due = due;
        self.by_due.insert((due, key.clone()));
        None
    }

    fn first_due(&self) -> Time {
        self.by_due.first().map_or(Time::NEVER, |(due, _)| *due)
    }
}

impl<J: Clone> Schedule<J> {
    pub fn new(policy: &Policy) -> Self {
        let state = State { keys: HashMap::new(), by_due: BTreeSet::new(), has_task: false };
        let counts_entries = !policy.weighted && policy.max_bytes.is_none();
        Self {
            state: Mutex::new(state),
            changed: Notify::new(),
            most_keys: if counts_entries { policy.capacity } else { WEIGHTED_KEYS },
            keep_warm: policy.keep_warm,
        }
    }

    /// Notes a read. True if the key is not here yet, and there is room for it.
    pub fn note_read(&self, key: &Key, now: Time) -> bool {
        let mut state = self.state.lock();
        match state.keys.get_mut(key) {
            Some(warm) => {
                warm.last_read = now;
                false
            }
            None => (state.keys.len() as u64) < self.most_keys,
        }
    }

    /// Adds a key, unless it is here. True if the caller must start the schedule's task.
    pub fn add(&self, key: &Key, job: &J, due: Time, now: Time) -> bool {
        let mut state = self.state.lock();
        let new = || WarmKey { job: job.clone(), last_read: now, due: Time::NEVER };
        state.keys.entry(key.clone()).or_insert_with(new);
        let had_task = std::mem::replace(&mut state.has_task, true);
        drop(state);
        self.set_due(key, Some(due));
        !had_task
    }

    /// Plans a key's next reload, or with `None` takes the key out. It never adds one.
    pub fn set_due(&self, key: &Key, due: Option<Time>) {
        let mut state = self.state.lock();
        let first_due = state.first_due();
        let _removed = state.set_due(key, due);
        if state.first_due() < first_due {
            self.changed.notify_one();
        }
        drop(state);
    }

    pub fn next(&self, now: Time) -> Next {
        let mut state = self.state.lock();
        match state.by_due.first() {
            Some((due, key)) if *due <= now => Next::Due(key.clone()),
            _ if !state.keys.is_empty() => Next::WaitUntil(state.first_due()),
            _ => {
                state.has_task = false;
                Next::Stop
            }
        }
    }

    /// The job of a key that is due. One that nobody has read for `keep_warm` is taken out instead.
    /// `last_hit` is the key's last read that was not noted here.
    pub fn take_job(&self, key: &Key, last_hit: Time, ttl: Duration, now: Time) -> Option<J> {
        let mut state = self.state.lock();
        let warm = state.keys.get_mut(key)?;
        warm.last_read = warm.last_read.max(last_hit);
        let job = (now - warm.last_read <= self.keep_warm).then(|| warm.job.clone());
        // A reload that succeeds plans the next. This is the retry for one that does not.
        let retry = now + (lead_time(ttl) / 4).max(SHORTEST_DELAY);
        let _removed = state.set_due(key, job.is_some().then_some(retry));
        drop(state);
        job
    }

    /// Tells it that its task was dropped before [`Next::Stop`], as when its runtime ends.
    pub fn lose_task(&self) {
        self.state.lock().has_task = false;
    }

    pub fn clear(&self) {
        let mut state = self.state.lock();
        state.by_due.clear();
        let _removed = std::mem::take(&mut state.keys);
        drop(state);
        self.changed.notify_one();
    }
}
