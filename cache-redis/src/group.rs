//! Claims that wait on one connection, to be sent as one command. `glance` sends them.

use std::time::Duration;

use cache_core::backend::{Result, Token};
use redis::Cmd;
use tokio::sync::oneshot;

use crate::header::Millis;

/// What a claim's first step found.
pub(crate) enum Glance {
    Granted(Token),
    /// The key's text, and the server's time.
    Text(Vec<u8>, Millis),
    /// The full script must decide.
    Unclear,
}

pub(crate) struct Group {
    pub lease: Duration,
    /// `MGET` and the keys.
    pub read: Cmd,
    pub callers: Vec<oneshot::Sender<Result<Glance>>>,
}
