//! The requests that wait their turn, which callers and the driver share.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::request::Request;
use super::wire::Wire;
use crate::error::Fault;

#[derive(Default)]
pub(super) struct Shared {
    pub queue: Mutex<Queue>,
    /// `Some` while the connection is open. It is locked before the queue.
    pub wire: Mutex<Option<Wire>>,
    pub driver: AtomicWaker,
    /// Tells the same as [`Queue::ended`], without the lock.
    pub has_ended: AtomicBool,
}

#[derive(Default)]
pub(super) struct Queue {
    pub waiting: VecDeque<Request>,
    /// The length at which requests without a caller are next removed.
    pub purge_at: usize,
    /// Nothing is under way, and the driver's timer is running, so the next caller may write its own
    /// request. That spares a lone caller the time that waking the driver takes.
    pub is_idle: bool,
    /// A reply is due at once, and will bring the driver back. Until then callers gather, so that they
    /// are merged, and wake it only when there are enough for a whole group.
    pub is_gathering: bool,
    /// It is to end once all of its requests are answered.
    pub is_retired: bool,
    pub ended: Option<Ended>,
}

#[derive(Clone)]
pub(crate) struct Ended {
    pub fault: Fault,
    /// When, if it never opened.
    pub failed_to_open_at: Option<Instant>,
}

impl Shared {
    /// Fails what is waiting, and leaves the connection as it is.
    pub fn fail_waiting(&self, fault: &Fault) {
        let waiting = std::mem::take(&mut self.queue.lock().waiting);
        waiting.into_iter().for_each(|request| request.fail(fault));
    }

    /// Fails every request, now and later. Only the first call counts.
    pub fn end(&self, ended: Ended) {
        let fault = self.queue.lock().ended.get_or_insert(ended).fault.clone();
        self.has_ended.store(true, Relaxed);
        let wire = self.wire.lock().take();
        wire.into_iter().for_each(|wire| wire.fail(&fault));
        self.fail_waiting(&fault);
    }
}
