//! What a caller asks of a connection.

use std::sync::Arc;

use futures_channel::oneshot::Sender;
use redis::Cmd;
use smallvec::SmallVec;

use crate::error::Fault;
use crate::reply::Reply;
use crate::traffic::{ClassId, TrafficClasses};

pub(super) enum Request {
    Get(Get),
    Commands(Commands),
}

/// A read of one key, which may be merged with its neighbours in the queue.
pub(super) struct Get {
    pub key: SmallVec<[u8; 48]>,
    pub class: ClassId,
    pub caller: Sender<Result<Reply, Fault>>,
}

/// Commands that are sent with no other between them. They are written out only when their turn comes.
pub(crate) trait Pipeline: Send {
    fn count(&self) -> usize;

    fn write(&self, output: &mut Vec<u8>);
}

impl Pipeline for Vec<Arc<Cmd>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn write(&self, output: &mut Vec<u8>) {
        self.iter().for_each(|command| command.write_packed_command(output));
    }
}

pub(super) struct Commands {
    pub commands: Box<dyn Pipeline>,
    /// The bytes that they and their replies are expected to take.
    pub weight: usize,
    pub caller: Sender<Result<Vec<Reply>, Fault>>,
}

impl Request {
    pub fn weight(&self, classes: &TrafficClasses) -> usize {
        match self {
            Self::Get(get) => classes.get(get.class).read_weight(),
            Self::Commands(commands) => commands.weight,
        }
    }

    /// A cancelled request is not sent. That loses no invalidation, since the engine queues one
    /// whose caller has left.
    pub fn is_cancelled(&self) -> bool {
        match self {
            Self::Get(get) => get.caller.is_canceled(),
            Self::Commands(commands) => commands.caller.is_canceled(),
        }
    }

    pub fn fail(self, fault: &Fault) {
        match self {
            Self::Get(get) => drop(get.caller.send(Err(fault.clone()))),
            Self::Commands(commands) => drop(commands.caller.send(Err(fault.clone()))),
        }
    }
}

/// A reply for a caller. Delivering it wakes the caller, so no lock may be held then.
pub(super) enum Answer {
    Get(Get, Reply),
    Commands(Commands, Vec<Reply>),
}

impl Answer {
    pub fn deliver(self) {
        match self {
            Self::Get(get, reply) => drop(get.caller.send(Ok(reply))),
            Self::Commands(commands, replies) => drop(commands.caller.send(Ok(replies))),
        }
    }
}
