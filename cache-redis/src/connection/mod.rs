//! One connection to one server.
//!
//! Callers queue requests and await replies (`handle`). On an idle connection the caller writes its
//! request at once. Otherwise the `driver` does, a task on Seawall's own thread, and merges reads
//! (`wire`). If the server is near, reads gather while a reply is due, so that more are merged.
//!
//! Only the driver ends a connection, and that fails all of its requests together. It does so once
//! `silence` has counted a timeout in which no byte came.
//!
//! The `redis` crate's connection is not used, because it belongs to a runtime, and shows only
//! whole replies, so a slow transfer would look like silence.

mod driver;
mod handle;
mod queue;
mod request;
mod silence;
mod wire;

pub(crate) use self::driver::ConnectionConfig;
pub(crate) use self::handle::{Connection, PendingReply};
pub(crate) use self::request::Pipeline;
pub(crate) use self::silence::Liveness;
