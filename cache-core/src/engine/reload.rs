//! Background reloads: one for each key, a few at once, and rarer while they fail.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracing::Span;

use super::turn::{Patience, Request, Turn, Want};
use super::{Attempt, Engine};
use crate::clock::{AtomicTime, Time};
use crate::entry::Entry;
use crate::key::Key;
use cache_policy::Strategy;

/// The most keys that are queued, running or backing off. Others stay stale until there is room.
const MOST_KEYS: usize = 10_000;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// The pause after finding that another is already reloading.
const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Runs the body for an attempt, and gives the stored entry, or whether its error was a failure.
pub(crate) type Job =
    Box<dyn FnOnce(Attempt) -> BoxFuture<'static, Result<Arc<Entry>, bool>> + Send>;

#[derive(Default)]
struct Pace {
    /// `NEVER` while a reload is queued or running.
    not_before: Time,
    failures: u32,
}

pub(super) struct Reloads {
    keys: Mutex<HashMap<Key, Pace>>,
    next_purge: AtomicTime,
    slots: Arc<Semaphore>,
}

impl Reloads {
    pub fn new(slots: Arc<Semaphore>) -> Self {
        Self { keys: Mutex::default(), next_purge: AtomicTime::default(), slots }
    }
}

enum Ending {
    Done,
    Busy,
    Failed,
}

/// The one reload of a key. Unless it is told otherwise, dropping it counts as a failure.
pub(crate) struct Reload {
    engine: Arc<Engine>,
    request: Request,
    ending: Ending,
}

impl Engine {
    /// `Some` if an entry that answered a call needs the body: for a reload, or to be kept warm.
    pub fn tending(
        self: &Arc<Self>,
        request: &Request,
        entry: &Entry,
        is_stale: bool,
    ) -> Option<Option<Reload>> {
        let reload = is_stale.then(|| self.reserve_reload(request, Want::FRESH)).flatten();
        let warms = self.policy.strategy == Strategy::RefreshAhead
            && self.needs_warming(&request.key, entry);
        (warms || reload.is_some()).then_some(reload)
    }

    /// `None` if the key is being reloaded already, or is backing off.
    pub fn reserve_reload(self: &Arc<Self>, request: &Request, want: Want) -> Option<Reload> {
        let now = self.clock.now();
        let mut keys = self.reloads.keys.lock();
        if keys.len() >= MOST_KEYS && !keys.contains_key(&request.key) {
            if self.reloads.next_purge.claim_period(now, Duration::from_secs(1)) {
                keys.retain(|_, pace| now < pace.not_before);
            }
            if keys.len() >= MOST_KEYS {
                return None;
            }
        }
        let pace = keys.entry(request.key.clone()).or_default();
        if now < pace.not_before {
            return None;
        }
        if now - pace.not_before > LONGEST_BACKOFF {
            pace.failures = 0;
        }
        pace.not_before = Time::NEVER;
        let request = Request {
            want,
            patience: Patience { refusable: true, deadline: Time::NEVER, must_not_wait: false },
            returns_busy: true,
            failures: 0,
            ..request.clone()
        };
        Some(Reload { engine: Arc::clone(self), request, ending: Ending::Failed })
    }
}

impl Reload {
    pub fn spawn(mut self, job: Job, caused_by: Span) {
        let process = Arc::clone(&self.engine.process);
        process.spawn_here(async move {
            let ending = self.run(job, caused_by).await;
            self.end(ending);
        });
    }

    fn end(&mut self, ending: Ending) {
        self.ending = ending;
    }

    async fn run(&self, job: Job, caused_by: Span) -> Ending {
        let (engine, request) = (&self.engine, &self.request);
        let _slot = engine.reloads.slots.acquire().await;
        let entry = match engine.enter(request).await {
            Turn::Fresh(entry, _) => Some(entry),
            Turn::Load(_) if !engine.is_enabled() => None,
            Turn::Load(load) => {
                let mut attempt = Attempt::new(engine, [load]);
                attempt.caused_by = Some(caused_by);
                if attempt.admit(request.patience).await.is_err() {
                    return Ending::Failed;
                }
                match tokio::time::timeout(engine.policy.load_timeout, job(attempt)).await {
                    Ok(Ok(entry)) => Some(entry),
                    Ok(Err(false)) => None,
                    Ok(Err(true)) | Err(_) => return Ending::Failed,
                }
            }
            Turn::Filtered => None,
            _ => return Ending::Busy,
        };
        engine.reschedule(&request.key, entry.as_deref());
        Ending::Done
    }
}

impl Drop for Reload {
    fn drop(&mut self) {
        let now = self.engine.clock.now();
        let mut keys = self.engine.reloads.keys.lock();
        let Some(pace) = keys.get_mut(&self.request.key) else {
            return;
        };
        match self.ending {
            Ending::Done => drop(keys.remove(&self.request.key)),
            Ending::Busy => pace.not_before = now + BUSY_PAUSE,
            Ending::Failed => {
                let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(pace.failures));
                pace.not_before = now + backoff.min(LONGEST_BACKOFF);
                pace.failures = pace.failures.saturating_add(1);
            }
        }
    }
}
