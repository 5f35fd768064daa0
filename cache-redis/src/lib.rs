//! The Redis backend of [Seawall](https://docs.rs/seawall). Depend on `seawall`, not on this crate.
//!
//! From the top: `backend`, `tags` and `filters` speak in cells and scripts, `router` finds a key's
//! server on any topology, `server` chooses one of that server's connections, `connection` keeps it
//! busy and judges its silence, and `dial` opens it.

mod address;
mod backend;
mod clear;
mod clock;
mod connection;
mod dial;
mod error;
mod fences;
mod filters;
mod header;
mod permissions;
mod pool;
mod reply;
mod resp;
mod router;
mod scripts;
mod server;
mod share;
mod slots;
mod subscriber;
mod tags;
mod thread;
mod tokens;
mod topology;
mod trust;

pub use address::UrlError;
pub use backend::RedisBackend;
pub use dial::{Credentials, CredentialsSource, Options, SetupError};
