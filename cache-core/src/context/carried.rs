//! A caller's context, on its way to another task.

use std::sync::Arc;

use super::stack::{self, Frame};
use crate::deps::Dependencies;
use crate::invalidate::Transaction;
use crate::process::{self, Process};

/// The loads around a call, for a task that the call waits for. Without them, a call in that task
/// could wait for a flight or a permit that one of them holds. They don't depend on its calls.
pub(crate) struct Enclosing(Vec<Frame>);

impl Enclosing {
    pub fn of_caller() -> Self {
        Self(stack::copies_of_loads())
    }

    pub fn around<R>(&self, poll: impl FnOnce() -> R) -> R {
        stack::inside_all(&self.0, poll)
    }
}

/// The load and the transaction that a future was made in, for the task that it is spawned as.
pub(crate) struct Carried {
    load: Option<(Vec<Frame>, Arc<Dependencies>)>,
    transaction: Option<Arc<Transaction>>,
    /// Set in a test.
    process: Option<Arc<Process>>,
}

impl Carried {
    pub fn from_caller() -> Self {
        Self {
            load: stack::frames_for_spawned_task(),
            transaction: stack::transaction(),
            process: Process::isolated(),
        }
    }

    /// Runs `poll` inside whichever of the two have not ended.
    pub fn around<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        self.load.take_if(|(_, inputs)| inputs.is_finished());
        self.transaction.take_if(|transaction| transaction.has_ended());
        let in_load = || match &self.load {
            Some((frames, _)) => stack::inside_all(frames, poll),
            None => poll(),
        };
        process::inside(self.process.as_ref(), || match &self.transaction {
            Some(transaction) => Frame::CarriedTransaction(Arc::clone(transaction)).around(in_load),
            None => in_load(),
        })
    }
}
