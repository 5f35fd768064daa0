//! Tells one server from another at the same address.
//!
//! Its replication id changes when it restarts or is promoted. Where that can't be had, each new
//! connection counts as another server.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use parking_lot::Mutex;
use redis::cmd;

use crate::reply::Reply;
use crate::scripts::Step;

/// An id that changes this often in a row on one connection is a proxy's, with many servers behind it.
const MOST_CHANGES: u8 = 3;

#[derive(Default)]
pub(crate) struct Identity(Mutex<State>);

#[derive(Default)]
struct State {
    is_unavailable: bool,
    /// The last id, and the connection on which it came.
    last: (u64, u64),
    changes_in_a_row: u8,
}

impl Identity {
    /// `None` once the server has shown that it gives no answer to it.
    pub fn question(&self) -> Option<Step<'static>> {
        let question = || Step::plain("", cmd("INFO").arg("replication").take());
        (!self.0.lock().is_unavailable).then(question)
    }

    /// The replication id in the answer.
    pub fn read(&self, answer: Reply) -> Option<u64> {
        let is_transient = answer.error().is_some_and(|error| error.is_transient());
        let text: String = answer.parse().unwrap_or_default();
        let id = text.lines().find(|line| line.starts_with("master_replid:"));
        self.0.lock().is_unavailable |= id.is_none() && !is_transient;
        id.map(|id| FixedState::default().hash_one(id))
    }

    /// Names the server that gave `answer`, if it was asked, while `connection` was the one for reads.
    pub fn of(&self, answer: Option<Reply>, connection: u64) -> u64 {
        let Some(id) = answer.and_then(|answer| self.read(answer)) else { return connection };
        let mut state = self.0.lock();
        let (last_id, last_connection) = std::mem::replace(&mut state.last, (id, connection));
        let has_changed = last_id != id && last_connection == connection;
        state.changes_in_a_row =
            if has_changed { state.changes_in_a_row.saturating_add(1) } else { 0 };
        state.is_unavailable |= state.changes_in_a_row >= MOST_CHANGES;
        id
    }
}
