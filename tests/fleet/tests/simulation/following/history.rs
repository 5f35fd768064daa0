//! What happened in one run, in order.

use std::sync::Arc;
use std::time::Duration;

use cache_core::database::Depth;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::caches::Function;
use super::coverage::Case;
use super::database::{Seen, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    /// How many events came before it. That orders the moments of one millisecond.
    pub order: usize,
    pub time: Duration,
}

/// Why a process must know of earlier commits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    OwnWrite,
    Sync,
    Poll,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub process: u32,
    pub function: Function,
    pub began: Moment,
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A poll of this depth can find the change.
    Changed {
        row: usize,
        value: Value,
        depth: Depth,
    },
    /// From now on, the process gets nothing that such a change had replaced by `as_of`.
    CaughtUp {
        process: u32,
        cause: Cause,
        depth: Depth,
        as_of: Moment,
    },
    LoadFailed {
        process: u32,
        rows: Vec<usize>,
    },
    Read(Read),
    /// For the coverage, and for whoever reads a history.
    Met {
        process: Option<u32>,
        case: Case,
        times: u64,
    },
}

#[derive(Clone)]
pub struct History {
    started: Instant,
    events: Arc<Mutex<Vec<(Moment, Event)>>>,
}

impl History {
    pub fn new() -> Self {
        Self { started: Instant::now(), events: Arc::default() }
    }

    pub fn now(&self) -> Moment {
        Moment { order: self.events.lock().len(), time: self.started.elapsed() }
    }

    pub fn record(&self, event: Event) {
        let now = self.now();
        self.events.lock().push((now, event));
    }

    pub fn note(&self, process: Option<u32>, case: Case) {
        self.record(Event::Met { process, case, times: 1 });
    }

    pub fn take(&self) -> Vec<(Moment, Event)> {
        std::mem::take(&mut self.events.lock())
    }
}
