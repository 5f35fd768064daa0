//! The shop as its users meet it: a real process, over HTTP.

mod admin;
mod browser;
mod callers;
#[cfg(feature = "redis")]
mod fleet;
#[cfg(feature = "redis-tls")]
mod hosted;
mod lab;
mod page;
mod process;
#[cfg(feature = "redis-tls")]
#[path = "../../examples/replay/replay.rs"]
mod replay;
mod routes;
mod storage;
