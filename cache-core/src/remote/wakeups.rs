//! Wakes the callers that wait for another process's lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Time;
use crate::environment::Environment;

/// A notice normally ends a pause. Polling only catches lost notices and leases that lapse.
const POLL: Duration = Duration::from_millis(50);
pub(crate) const LONGEST_PAUSE: Duration = POLL.saturating_mul(2);

pub(crate) struct Wakeups {
    env: Arc<Environment>,
    waiters: Mutex<HashMap<Arc<str>, Vec<Arc<Notify>>>>,
}

impl Wakeups {
    pub fn new(env: Arc<Environment>) -> Self {
        Self { env, waiters: Mutex::default() }
    }

    pub fn wake(&self, key: &str) {
        for waiter in self.waiters.lock().get(key).into_iter().flatten() {
            waiter.notify_one();
        }
    }

    pub fn watch<'a>(&'a self, key: &'a Arc<str>) -> Watch<'a> {
        Watch { wakeups: self, key, signal: None }
    }
}

/// One caller's interest in one key. It costs nothing until the first pause.
pub(crate) struct Watch<'a> {
    wakeups: &'a Wakeups,
    key: &'a Arc<str>,
    signal: Option<Arc<Notify>>,
}

impl Watch<'_> {
    /// Pauses between two claims of a busy key, at most until `deadline`.
    ///
    /// The first call only subscribes: the lease may have ended before it did, so the caller must
    /// claim again at once.
    pub async fn pause(&mut self, deadline: Time) {
        let env = &self.wakeups.env;
        if let Some(signal) = &self.signal {
            let poll = env.now() + POLL + env.random_up_to(POLL);
            env.clock.before(poll.min(deadline), signal.notified()).await;
            return;
        }
        self.subscribe();
    }

    /// The result is notified by each notice about the key.
    pub(super) fn subscribe(&mut self) -> &Notify {
        let signal = self.signal.insert(Arc::default());
        let mut waiters = self.wakeups.waiters.lock();
        waiters.entry(Arc::clone(self.key)).or_default().push(Arc::clone(signal));
        signal
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Some(own) = &self.signal else { return };
        let mut waiters = self.wakeups.waiters.lock();
        if let Some(signals) = waiters.get_mut(self.key) {
            signals.retain(|signal| !Arc::ptr_eq(signal, own));
            if signals.is_empty() {
                waiters.remove(self.key);
            }
        }
    }
}
