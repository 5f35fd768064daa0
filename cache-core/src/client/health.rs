//! The backend's breaker: after a run of failures nobody waits for it, until a probe succeeds.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;

use crate::backend::{BackendError, Result};
use crate::clock::{AtomicTime, Clock};

const FAILURES_TO_OPEN: u32 = 3;

#[derive(Default)]
pub(crate) struct Health {
    failures_in_a_row: AtomicU32,
    open: AtomicBool,
    opened: Notify,
    next_refusal_warning: AtomicTime,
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
            // A prompt refusal costs no wait, and reads may still work.
            Some(error @ BackendError::Refused(_)) => {
                let period = Duration::from_secs(60);
                if self.next_refusal_warning.claim_period(clock.now(), period) {
                    tracing::warn!(%error, "the cache backend is refusing calls");
                }
            }
            Some(error) => {
                if self.failures_in_a_row.fetch_add(1, Relaxed) >= FAILURES_TO_OPEN - 1 {
                    self.open(error);
                }
            }
        }
    }

    pub fn open(&self, error: &BackendError) {
        if !self.open.swap(true, Relaxed) {
            tracing::warn!(%error, "the cache backend is down; calls go on without it");
            self.opened.notify_one();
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
