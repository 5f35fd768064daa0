//! A breaker for each of the backend's shards: after a run of failures nobody waits for that shard,
//! until a probe succeeds.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::backend::{BackendError, Result, Shard};
use crate::clock::{AtomicTime, Clock};

const FAILURES_TO_OPEN: u32 = 3;
/// How many different causes are logged in one outage.
const MOST_CAUSES: usize = 8;

#[derive(Default)]
pub(crate) struct Health {
    /// Only the shards whose last call has failed.
    failing: RwLock<BTreeMap<Shard, Breaker>>,
    /// Lets calls skip the lock while all is well.
    has_failing: AtomicBool,
    /// Notified when a shard needs a look: its breaker has opened, or its connection is new.
    pub(super) attention: Notify,
    next_refusal_warning: AtomicTime,
}

#[derive(Clone, Default)]
struct Breaker {
    failures_in_a_row: u32,
    /// Empty while it is closed.
    logged_causes: Vec<BackendError>,
}

impl Breaker {
    fn is_open(&self) -> bool {
        !self.logged_causes.is_empty()
    }
}

pub(crate) fn breaker_is_open() -> BackendError {
    BackendError::Unavailable("its breaker is open".into())
}

impl Health {
    fn any_open(&self, counts: impl Fn(&Shard) -> bool) -> bool {
        self.has_failing.load(SeqCst)
            && self.failing.read().iter().any(|(shard, it)| it.is_open() && counts(shard))
    }

    /// Whether no breaker is open.
    pub fn is_up(&self) -> bool {
        !self.any_open(|_| true)
    }

    pub(super) fn is_up_at(&self, slot: impl Fn() -> u16) -> bool {
        !self.any_open(|shard| shard.has(slot()))
    }

    pub(super) fn is_open(&self, shard: &Shard) -> bool {
        self.any_open(|open| open.overlaps(shard))
    }

    pub(super) fn require_up(&self, slot: u16) -> Result<()> {
        if self.is_up_at(|| slot) { Ok(()) } else { Err(breaker_is_open()) }
    }

    fn change<R>(&self, change: impl FnOnce(&mut BTreeMap<Shard, Breaker>) -> R) -> R {
        let mut failing = self.failing.write();
        let result = change(&mut failing);
        self.has_failing.store(!failing.is_empty(), SeqCst);
        result
    }

    pub(super) fn record_success(&self, slot: u16) {
        let is_reset = |shard: &Shard, it: &Breaker| !it.is_open() && shard.has(slot);
        if self.has_failing.load(SeqCst)
            && self.failing.read().iter().any(|(shard, it)| is_reset(shard, it))
        {
            self.change(|failing| failing.retain(|shard, it| !is_reset(shard, it)));
        }
    }

    pub(super) fn record_failure(&self, shard: &Shard, error: &BackendError, clock: &Clock) {
        // Reads may still work.
        if let BackendError::Refused(_) = error {
            return self.warn_of_refusal(error, clock);
        }
        let failures = self.change(|failing| {
            let failures = &mut failing.entry(shard.clone()).or_default().failures_in_a_row;
            *failures = failures.saturating_add(1);
            *failures
        });
        if failures >= FAILURES_TO_OPEN {
            self.open(shard, error);
        }
    }

    pub(super) fn warn_of_refusal(&self, error: &BackendError, clock: &Clock) {
        if self.next_refusal_warning.claim_period(clock.now(), Duration::from_secs(60)) {
            tracing::warn!(%error, "the cache backend is refusing calls");
        }
    }

    pub fn open(&self, shard: &Shard, error: &BackendError) {
        let has_opened = self.change(|failing| {
            let breaker = failing.entry(shard.clone()).or_default();
            let was_closed = !breaker.is_open();
            breaker.logged_causes.extend(was_closed.then(|| error.clone()));
            was_closed
        });
        if has_opened {
            let slots = slots_of(shard);
            tracing::warn!(%error, slots, "the cache backend is down; calls go on without it");
            self.attention.notify_waiters();
        }
    }

    /// Logs why a probe failed, if that is news: a server that is back may refuse the password. A
    /// mistake is logged however many other causes came before it.
    pub(super) fn report_cause(&self, shard: &Shard, error: &BackendError) {
        let is_news = self.change(|failing| {
            let Some(Breaker { logged_causes: logged, .. }) = failing.get_mut(shard) else {
                return false;
            };
            let alike = logged.iter().filter(|it| discriminant(*it) == discriminant(error)).count();
            let is_news = !logged.is_empty() && alike < MOST_CAUSES && !logged.contains(error);
            logged.extend(is_news.then(|| error.clone()));
            is_news
        });
        if is_news {
            let slots = slots_of(shard);
            tracing::warn!(%error, slots, "the cache backend still can't be used");
        }
    }

    pub(super) fn close(&self, shard: &Shard) {
        if self.change(|failing| failing.remove(shard)).is_some_and(|it| it.is_open()) {
            tracing::info!(slots = slots_of(shard), "the cache backend is back");
        }
    }

    /// After slots have moved, each shard inherits the breaker that its slots had.
    pub(super) fn align_with(&self, shards: &[Shard]) {
        if self.any_open(|open| !shards.contains(open)) {
            self.change(|failing| {
                let gone: Vec<_> = failing.extract_if(.., |it, _| !shards.contains(it)).collect();
                for (old, breaker) in gone.iter().filter(|(_, it)| it.is_open()) {
                    let heirs = shards.iter().filter(|shard| shard.overlaps(old));
                    failing.extend(heirs.map(|shard| (shard.clone(), breaker.clone())));
                }
            });
        }
    }
}

/// How the log names a shard. `None` for the whole backend.
pub(super) fn slots_of(shard: &Shard) -> Option<String> {
    let ranges = shard.slots().take(4).map(|it| format!("{}-{}", it.start(), it.end()));
    (*shard != Shard::WHOLE).then(|| ranges.collect::<Vec<_>>().join(","))
}
