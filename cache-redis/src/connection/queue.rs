//! The state that callers and the driver share: the queue of requests, and the open socket.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::request::{Answer, Request};
use super::wire::Wire;
use crate::error::Fault;

#[derive(Default)]
pub(super) struct Shared {
    pub queue: Mutex<Queue>,
    /// `Some` while the connection is open. It is locked before the queue.
    pub wire: Mutex<Option<Wire>>,
    pub driver: AtomicWaker,
    /// Whether [`Queue::ended`] is set, for reading without the lock.
    pub has_ended: AtomicBool,
}

#[derive(Default)]
pub(super) struct Queue {
    pub waiting: VecDeque<Request>,
    /// The length at which cancelled requests are next removed.
    pub purge_at: usize,
    /// True while no request is pending and the driver's timer is running. The next caller may then
    /// write its own request, which saves the time of waking the driver.
    pub is_idle: bool,
    /// True while a reply is about to arrive, which will wake the driver. Until then reads gather
    /// in the queue to be merged, and only a full group wakes the driver.
    pub is_gathering: bool,
    /// True once the connection should end as soon as all of its requests are answered.
    pub is_retired: bool,
    pub ended: Option<Ended>,
}

#[derive(Clone)]
pub(crate) struct Ended {
    pub fault: Fault,
    /// Set if the connection never opened.
    pub failed_to_open_at: Option<Instant>,
}

impl Shared {
    /// Does the driver's work for a request that is alone. `Break` once that is answered, or no longer alone.
    pub fn read_for_lone_caller(&self) -> ControlFlow<()> {
        let mut answers = Vec::new();
        let mut locked = self.wire.lock();
        let is_alone =
            |wire: &&mut Wire| wire.has_lone_request() && self.queue.lock().waiting.is_empty();
        let Some(wire) = locked.as_mut().filter(is_alone) else { return Break(()) };
        let read = wire.read_now(&mut answers);
        let is_idle = wire.is_idle();
        if is_idle {
            let mut queue = self.queue.lock();
            // The driver's timer still runs, since it stops only after a while with no request.
            queue.is_idle = queue.waiting.is_empty() && !queue.is_retired;
            queue.is_gathering = false;
            if !queue.is_idle {
                self.driver.wake();
            }
        }
        drop(locked);
        answers.into_iter().for_each(Answer::deliver);
        match read {
            Ok(()) if !is_idle => return Continue(()),
            Ok(()) => {}
            Err(fault) => {
                self.end(Ended { fault, failed_to_open_at: None });
                self.driver.wake();
            }
        }
        Break(())
    }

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
        if let Some(wire) = wire {
            wire.fail(&fault);
        }
        self.fail_waiting(&fault);
    }
}
