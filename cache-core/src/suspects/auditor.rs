//! One cache's audit: whether it may run now, and its suspects.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::evidence::{Evidence, Trust};
use crate::clock::{AtomicTime, Time};
use crate::deps::Dependencies;
use crate::key::Key;

const MOST_WAITING: u32 = 32;
const MOST_SUSPECTS: usize = 256;
/// For a body that has disagreed with itself lately, since each suspect costs further runs.
const MOST_SUSPECTS_IF_UNSTEADY: usize = 4;
const DISTRUSTED_FOR: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(crate) struct Auditor {
    /// An audit that is no longer polled holds others back only until then.
    busy_until: AtomicTime,
    waiting: AtomicU32,
    distrusted_until: AtomicTime,
    has_outlasted_tick: AtomicBool,
    /// Set in a test once the body is known to be unsteady, since each difference costs a wait there.
    has_stopped: AtomicBool,
    has_suspects: AtomicBool,
    suspects: Mutex<HashMap<Key, Arc<Suspect>>>,
    /// In a test: the message for each difference that no later hit has confirmed.
    unconfirmed: Mutex<BTreeMap<Key, String>>,
}

/// An entry that has differed from its body, and awaits the verdict.
pub(crate) struct Suspect {
    /// Any invalidation that would have reached the entry changes this, also once the entry is gone.
    pub watch: Arc<Dependencies>,
    /// When a hit on its key is to run the body again.
    pub next_call: AtomicTime,
    /// No caller waits for this lock, under which values are compared.
    pub evidence: Mutex<Evidence>,
}

impl Auditor {
    /// False while another audit runs.
    pub fn begin(&self, now: Time, longest: Duration) -> bool {
        self.busy_until.claim_period(now, longest)
    }

    pub fn end(&self) {
        self.busy_until.set(Time::ZERO);
    }

    /// False if too many wait already.
    pub fn begin_waiting(&self) -> bool {
        let add = |waiting| (waiting < MOST_WAITING).then_some(waiting + 1);
        self.waiting.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub fn end_waiting(&self) {
        self.waiting.fetch_sub(1, Relaxed);
    }

    pub fn trust(&self, now: Time) -> Trust {
        Trust {
            has_disagreed_lately: now < self.distrusted_until.get(),
            has_outlasted_tick: self.has_outlasted_tick.load(Relaxed),
        }
    }

    /// True if it had not disagreed lately.
    pub fn note_disagreement(&self, now: Time) -> bool {
        let is_news = !self.trust(now).has_disagreed_lately;
        self.distrusted_until.raise(now + DISTRUSTED_FOR);
        is_news
    }

    pub fn note_outlasted_tick(&self) {
        self.has_outlasted_tick.store(true, Relaxed);
    }

    pub fn stop(&self) {
        self.has_stopped.store(true, Relaxed);
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(Relaxed)
    }

    /// The key's suspect, unless an invalidation has cleared it.
    pub fn suspect(&self, key: &Key) -> Option<Arc<Suspect>> {
        let suspect =
            self.has_suspects.load(Relaxed).then(|| self.suspects.lock().get(key).cloned());
        suspect.flatten().filter(|it| !it.watch.has_changed())
    }

    /// False if it has too many.
    pub fn add(&self, key: &Key, suspect: &Arc<Suspect>, now: Time) -> bool {
        let is_unsteady = self.trust(now).has_disagreed_lately;
        let most = if is_unsteady { MOST_SUSPECTS_IF_UNSTEADY } else { MOST_SUSPECTS };
        // Declared first, so that their values are dropped after the lock.
        let _cleared: Vec<_>;
        let mut suspects = self.suspects.lock();
        _cleared = suspects.extract_if(|_, it| it.watch.has_changed()).collect();
        let has_room = suspects.len() < most && !suspects.contains_key(key);
        if has_room {
            suspects.insert(key.clone(), Arc::clone(suspect));
            self.has_suspects.store(true, Relaxed);
        }
        has_room
    }

    pub fn holds(&self, key: &Key, suspect: &Arc<Suspect>) -> bool {
        self.suspect(key).is_some_and(|held| Arc::ptr_eq(&held, suspect))
    }

    pub fn remove(&self, key: &Key, suspect: &Arc<Suspect>) {
        let mut suspects = self.suspects.lock();
        if suspects.get(key).is_some_and(|held| Arc::ptr_eq(held, suspect)) {
            suspects.remove(key);
        }
        self.has_suspects.store(!suspects.is_empty(), Relaxed);
    }

    pub fn set_unconfirmed(&self, key: &Key, message: Option<String>) {
        match message {
            Some(message) => self.unconfirmed.lock().insert(key.clone(), message),
            None => self.unconfirmed.lock().remove(key),
        };
    }

    #[cfg(feature = "testing")]
    pub fn unconfirmed(&self) -> Option<String> {
        self.unconfirmed.lock().values().next().cloned().filter(|_| !self.has_stopped())
    }
}
