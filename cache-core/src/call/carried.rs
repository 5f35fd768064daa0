//! The load and the transaction that a future was made in, for the task that it is spawned as.

use std::sync::Arc;

use super::context::{self, Enclosing, Frame};
use crate::deps::Lineage;
use crate::invalidate::Transaction;
use crate::process::{self, Process};

pub(crate) struct Carried {
    load: Option<(Enclosing, Arc<Lineage>)>,
    transaction: Option<Arc<Transaction>>,
    /// Set in a test.
    process: Option<Arc<Process>>,
}

impl Carried {
    pub fn from_caller() -> Self {
        let (load, transaction) = (Enclosing::of_load(), context::transaction());
        Self { load, transaction, process: Process::isolated() }
    }

    /// Runs `poll` inside whichever of the two have not ended.
    pub fn around<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        self.load.take_if(|(_, lineage)| lineage.is_finished());
        self.transaction.take_if(|transaction| transaction.has_ended());
        let in_load = || match &self.load {
            Some((loads, _)) => loads.around(poll),
            None => poll(),
        };
        process::inside(self.process.as_ref(), || match &self.transaction {
            Some(transaction) => Frame::CarriedTransaction(Arc::clone(transaction)).around(in_load),
            None => in_load(),
        })
    }
}
