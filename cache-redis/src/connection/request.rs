//! What a caller asks of a connection.

use std::sync::Arc;

use futures_channel::oneshot::Sender;
use redis::Cmd;
use smallvec::SmallVec;

use crate::error::Fault;
use crate::reply::Reply;
use crate::share::{ShareId, Shares};

pub(super) enum Request {
    Get(Get),
    Commands(Commands),
}

/// A read of one key, which may be merged with its neighbours in the queue.
pub(super) struct Get {
    pub key: SmallVec<[u8; 48]>,
    pub share: ShareId,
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
    pub fn weight(&self, shares: &Shares) -> usize {
        match self {
            Self::Get(get) => shares.get(get.share).read_weight(),
            Self::Commands(commands) => commands.weight,
        }
    }

    /// It is then not sent. The engine queues an invalidation whose caller has left.
    pub fn is_unwanted(&self) -> bool {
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

/// A reply on its way to its caller. It is handed over with no lock held, since that wakes the caller.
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
