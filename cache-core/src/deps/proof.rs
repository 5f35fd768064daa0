//! Which state of a source a value was computed from. Only the backend needs to be told.

use std::sync::Arc;

use crate::backend::TagVersion;
use crate::clock::Time;
use crate::generation::Stamp;
use crate::rows::{FollowedTable, RowHash};
use crate::scope::Scope;

/// Numbers the events of one process, which the clock can't order when they are close.
pub(crate) type Serial = u64;

/// A point in this process's life. The serial is 0 where only the time is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub time: Time,
    pub serial: Serial,
}

/// Tells which of the backend's tokens for a source stand for the state that was read.
#[derive(Clone)]
pub(crate) enum Proof {
    /// No token is valid: the backend doesn't know the source, so what is computed from it stays here.
    LocalOnly,
    /// Any token is valid, since no value came from the source.
    Unneeded,
    /// Only this token is valid.
    Token(TagVersion),
    /// The value was current at this moment, so an older token is valid. A newer one needs the evidence.
    AsOf(Moment, Evidence),
    /// It has no token. Each process hears of its changes from the database.
    Row(Arc<FollowedTable>, RowHash),
}

/// Something that an invalidation changes before it removes the token. If it is still so after a
/// token was taken, no invalidation came in between.
#[derive(Clone)]
pub(crate) enum Evidence {
    None,
    /// There is none, since this is a tag from `depends_on`.
    LateTag,
    /// The key's record has the token with this [`Token::short`](crate::backend::Token) form.
    Record(u32),
    /// The same for a hit, which relied on a generation that was read up to a second before.
    Hit(u32, Stamp),
    /// The cache's generation has this stamp.
    Generation(Stamp),
    /// This cache's Bloom filter rejects the key.
    Filtered(Arc<Scope>),
}

impl Evidence {
    /// `short_token` is 0 for a value that has no record.
    pub fn of_record(short_token: u32) -> Self {
        if short_token == 0 { Self::None } else { Self::Record(short_token) }
    }
}
