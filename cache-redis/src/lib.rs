//! The Redis backend of [Seawall](https://docs.rs/seawall). Depend on `seawall`, not on this crate.
//!
//! From the top: `backend` and `filters` speak in cells and scripts, `router` finds a key's server
//! on any topology, and `connection` talks to one server.

mod address;
mod backend;
mod clear;
mod connection;
mod error;
mod filters;
mod glance;
mod group;
mod header;
mod permissions;
mod pool;
mod router;
mod scripts;
mod sequence;
mod subscriber;
mod tags;
mod tokens;
mod topology;

pub use address::UrlError;
pub use backend::RedisBackend;
