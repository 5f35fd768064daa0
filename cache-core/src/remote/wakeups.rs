//! Wakes the callers that wait for another process's lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Remote;
use crate::clock::Time;

/// Polling only catches lost notices and leases that lapse.
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Wakeups(Mutex<HashMap<Arc<str>, Vec<Arc<Notify>>>>);

impl Wakeups {
    pub fn wake(&self, key: &str) {
        for waiter in self.0.lock().get(key).into_iter().flatten() {
            waiter.notify_one();
        }
    }
}

/// One caller's interest in one key.
pub(crate) struct Wakeup {
    wakeups: Arc<Wakeups>,
    key: Arc<str>,
    signal: Arc<Notify>,
}

impl Remote {
    /// Pauses between two claims of a busy key, at most until `deadline`.
    ///
    /// The first call only subscribes: the lease may have ended before it did, so the caller must
    /// claim again at once.
    pub async fn pause(&self, wakeup: &mut Option<Wakeup>, key: &Arc<str>, deadline: Time) {
        if let Some(wakeup) = wakeup {
            let poll = self.env.now() + POLL + self.env.random_up_to(POLL);
            let woken = wakeup.signal.notified();
            self.env.clock.before(poll.min(deadline), woken).await;
            return;
        }
        let signal = Arc::new(Notify::new());
        let mut waiters = self.wakeups.0.lock();
        waiters.entry(Arc::clone(key)).or_default().push(Arc::clone(&signal));
        *wakeup = Some(Wakeup { wakeups: Arc::clone(&self.wakeups), key: Arc::clone(key), signal });
    }

    /// The longest that one claim and one pause take.
    pub fn longest_round(&self) -> Duration {
        self.timeout + 2 * POLL
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let mut waiters = self.wakeups.0.lock();
        if let Some(signals) = waiters.get_mut(&self.key) {
            signals.retain(|signal| !Arc::ptr_eq(signal, &self.signal));
            if signals.is_empty() {
                waiters.remove(&self.key);
            }
        }
    }
}
