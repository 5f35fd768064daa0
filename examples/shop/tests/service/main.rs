//! The shop as its users meet it: a real process, over HTTP.

mod admin;
mod browser;
#[cfg(feature = "redis")]
mod fleet;
mod lab;
mod page;
mod process;
mod routes;
mod storage;
