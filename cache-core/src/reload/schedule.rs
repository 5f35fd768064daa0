//! The keys that `refresh_ahead` keeps warm, in the order of their next reloads.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use cache_policy::Policy;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Time;
use crate::entry::{Entry, Meta};
use crate::key::Key;

const SHORTEST_DELAY: Duration = Duration::from_millis(5);
/// The limit on keys where `capacity` is not a number of entries.
const WEIGHTED_KEYS: u64 = 10_000;

/// The longest time between two noted reads of a key that is being read.
const LONGEST_NOTE_INTERVAL: Duration = Duration::from_secs(1);

/// When an entry is to be reloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Due {
    at: Time,
    /// When the entry expires.
    ends: Time,
}

impl Due {
    /// An entry is due when a fifth of its life is left. `None` for an absence, or for a value that
    /// was not kept.
    pub fn of(entry: &Entry, ttl: Duration, now: Time) -> Option<Self> {
        let ends = entry.meta.fresh_until.get();
        let delay = (ends - now) - (ends - now).min(ttl) / 5;
        (!entry.meta.is_absent() && entry.is_kept(now))
            .then(|| Self { at: now + delay.max(SHORTEST_DELAY), ends })
    }

    /// The pause between tries. It is also the tolerance for the entry's expiry time, which two
    /// reads of one record compute slightly differently.
    fn step(self, ttl: Duration) -> Duration {
        let when_stale = LONGEST_NOTE_INTERVAL.min(ttl / 20);
        let step = if self.ends > self.at { (self.ends - self.at) / 4 } else { when_stale };
        step.max(SHORTEST_DELAY)
    }
}

/// A reload that has come due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Planned {
    /// The earliest and the latest expiry time that still count as the old entry's.
    ends: (Time, Time),
    pub last_read: Time,
}

impl Planned {
    pub fn latest_end(self) -> Time {
        self.ends.1
    }

    /// Whether this is still the old entry. One that ends at another time was loaded since, perhaps
    /// by another process, and needs no reload yet however short its life is.
    pub fn is_for(self, meta: &Meta) -> bool {
        (self.ends.0..=self.ends.1).contains(&meta.fresh_until.get())
    }
}

/// `J` starts a key's reload. It owns the caller's arguments, whose `Drop` may use the cache, so
/// it is never dropped under the lock.
pub(crate) struct Schedule<J> {
    state: Mutex<State<J>>,
    /// Notified when the first due time becomes earlier.
    pub changed: Notify,
    most_keys: u64,
    keep_warm: Duration,
    note_interval: Duration,
}

struct State<J> {
    keys: HashMap<Key, WarmKey<J>>,
    by_due: BTreeSet<(Time, Key)>,
    has_task: bool,
}

struct WarmKey<J> {
    job: J,
    /// From then on a caller replaces the job, so that reloads use a recent caller's arguments.
    replace_job_at: Time,
    last_read: Time,
    due: Due,
    /// The due time, or after that the next try.
    next_try: Time,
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
    /// Moves a key to `next_try`. With `None` it removes the key and returns it, to be dropped
    /// outside the lock.
    fn move_to(&mut self, key: &Key, next_try: Option<Time>) -> Option<WarmKey<J>> {
        let warm = self.keys.get_mut(key)?;
        self.by_due.remove(&(warm.next_try, key.clone()));
        let Some(next_try) = next_try else {
            return self.keys.remove(key);
        };
        warm.next_try = next_try;
        self.by_due.insert((next_try, key.clone()));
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
            note_interval: LONGEST_NOTE_INTERVAL.min(policy.ttl.min(policy.keep_warm) / 20),
        }
    }

    /// Notes a read, and returns when the next one should be noted.
    pub fn note_read(&self, key: &Key, now: Time) -> Time {
        if let Some(warm) = self.state.lock().keys.get_mut(key) {
            warm.last_read = now;
        }
        now + self.note_interval
    }

    /// Notes a read. True if the key's job is old, or it has none and there is room for it.
    pub fn wants_job(&self, key: &Key, now: Time) -> bool {
        let mut state = self.state.lock();
        match state.keys.get_mut(key) {
            Some(warm) => {
                warm.last_read = now;
                now >= warm.replace_job_at
            }
            None => (state.keys.len() as u64) < self.most_keys,
        }
    }

    /// Adds a key, or replaces its job. True if the caller must start the schedule's task.
    pub fn add(&self, key: &Key, job: J, due: Due, now: Time) -> bool {
        let mut state = self.state.lock();
        let (_old_job, is_sooner) = match state.keys.get_mut(key) {
            Some(warm) => {
                warm.replace_job_at = now + self.note_interval / 2;
                (Some(std::mem::replace(&mut warm.job, job)), due.at < warm.next_try)
            }
            None => {
                let warm = WarmKey {
                    job,
                    replace_job_at: now,
                    last_read: now,
                    due,
                    next_try: Time::NEVER,
                };
                state.keys.insert(key.clone(), warm);
                (None, true)
            }
        };
        let had_task = std::mem::replace(&mut state.has_task, true);
        drop(state);
        if is_sooner {
            self.set_due(key, Some(due));
        }
        !had_task
    }

    /// Plans a key's next reload, or with `None` takes the key out. It never adds one.
    pub fn set_due(&self, key: &Key, due: Option<Due>) {
        let mut state = self.state.lock();
        let first_due = state.first_due();
        if let Some(warm) = state.keys.get_mut(key)
            && let Some(due) = due
        {
            warm.due = due;
        }
        let _removed = state.move_to(key, due.map(|due| due.at));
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
    pub fn take_job(&self, key: &Key, ttl: Duration, now: Time) -> Option<(J, Planned)> {
        let mut state = self.state.lock();
        let WarmKey { ref job, last_read, due, .. } = *state.keys.get(key)?;
        let job = (now - last_read <= self.keep_warm).then(|| job.clone());
        // A reload that succeeds plans the next. This is the retry for one that does not.
        let step = due.step(ttl);
        let _removed = state.move_to(key, job.is_some().then_some(now + step));
        drop(state);
        Some((job?, Planned { ends: (due.ends.minus(step), due.ends + step), last_read }))
    }

    /// Records that the schedule's task was dropped before [`Next::Stop`], as when its runtime
    /// ends.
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
