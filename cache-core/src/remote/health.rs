//! The backend's breaker: after a run of failures nobody waits for it, until a probe succeeds.

use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backend::{BackendError, Result};
use crate::clock::{AtomicTime, Clock};

const FAILURES_TO_OPEN: u32 = 3;
/// How many different causes are logged in one outage.
const MOST_CAUSES: usize = 8;

#[derive(Default)]
pub(crate) struct Health {
    failures_in_a_row: AtomicU32,
    open: AtomicBool,
    opened: Notify,
    next_refusal_warning: AtomicTime,
    logged_causes: Mutex<Vec<BackendError>>,
}

impl Health {
    pub fn is_up(&self) -> bool {
        !self.open.load(Relaxed)
    }

    pub fn require_up(&self) -> Result<()> {
        match self.is_up() {
            true => Ok(()),
            false => Err(BackendError::Unavailable("its breaker is open".into())),
        }
    }

    pub(super) fn record(&self, error: Option<&BackendError>, clock: &Clock) {
        match error {
            // Reading first keeps the cache line shared while all is well.
            None if self.failures_in_a_row.load(Relaxed) == 0 => {}
            None => self.failures_in_a_row.store(0, Relaxed),
            // Reads may still work.
            Some(error @ BackendError::Refused(_)) => self.warn_of_refusal(error, clock),
            Some(error) if self.failures_in_a_row.fetch_add(1, Relaxed) >= FAILURES_TO_OPEN - 1 => {
                self.open(error);
            }
            Some(_) => {}
        }
    }

    pub(super) fn warn_of_refusal(&self, error: &BackendError, clock: &Clock) {
        if self.next_refusal_warning.claim_period(clock.now(), Duration::from_secs(60)) {
            tracing::warn!(%error, "the cache backend is refusing calls");
        }
    }

    pub fn open(&self, error: &BackendError) {
        if !self.open.swap(true, Relaxed) {
            tracing::warn!(%error, "the cache backend is down; calls go on without it");
            *self.logged_causes.lock() = vec![error.clone()];
            self.opened.notify_one();
        }
    }

    /// Logs why a probe failed, if that is news: a server that is back may refuse the password. A
    /// mistake is logged however many other causes came before it.
    pub(super) fn report_cause(&self, error: &BackendError) {
        let mut logged = self.logged_causes.lock();
        let alike = logged.iter().filter(|it| discriminant(*it) == discriminant(error)).count();
        if alike < MOST_CAUSES && !logged.contains(error) {
            logged.push(error.clone());
            drop(logged);
            tracing::warn!(%error, "the cache backend still can't be used");
        }
    }

    pub(super) async fn opened(&self) {
        self.opened.notified().await;
    }

    pub(super) fn close(&self) {
        self.failures_in_a_row.store(0, Relaxed);
        self.open.store(false, Relaxed);
        tracing::info!("the cache backend is back");
    }
}
