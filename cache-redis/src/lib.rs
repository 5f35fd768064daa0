//! The Redis backend of [Seawall](https://docs.rs/seawall). Depend on `seawall`, not on this crate.
//!
//! `backend` implements the `Backend` trait, with `tags`, `invalidation`, `clear`, `filters` and
//! `marks`. The protocol is `lua/cell.lua`, and `cutoffs` tells which of its cells are void.
//! Each command then takes four steps:
//!
//! 1. **Route.** `router` finds the key's master and follows redirects. It tries once more if the
//!    connection has just ended.
//! 2. **Choose.** `server` picks the common connection for reads or for writes, or a spare one if
//!    the cache's `traffic` is heavy. A read also asks `write_probe` whether the server still takes
//!    invalidations.
//! 3. **Queue.** `connection` queues the request and writes it, merged with other reads. `dial`
//!    opens the connection, if need be.
//! 4. **Answer, or give up.** The connection's driver hands out the replies. If the server stays
//!    silent for a timeout, it fails all of the connection's requests together.
//!
//! Every socket belongs to Seawall's own `thread`. No caller uses its own runtime's reactor, and on
//! a healthy connection none sets a timer.

mod address;
mod backend;
mod clear;
mod clock;
mod connection;
mod cutoffs;
mod dial;
mod error;
mod filters;
mod header;
mod identity;
mod invalidation;
mod marks;
mod permissions;
mod pool;
mod publisher;
mod reply;
mod resp;
mod router;
mod scripts;
mod server;
mod slots;
mod subscriber;
mod sweep;
mod sweeper;
mod tags;
mod thread;
mod tokens;
mod topology;
mod traffic;
mod write_probe;

pub use address::UrlError;
pub use backend::RedisBackend;
pub use dial::{Credentials, CredentialsSource, Options, SetupError};
