//! Each guarantee of a followed database, on a real server. `POSTGRES_BIN` chooses which.

#[macro_use]
mod world;

mod analysis;
mod audit;
mod declared;
mod format;
mod installing;
mod lag;
mod log;
#[path = "../../../support/logs.rs"]
#[allow(dead_code)]
mod logs;
mod monitoring;
mod observing;
mod processes;
mod rows;
mod schema;
mod servers;
mod sessions;
mod strategies;
mod transactions;
mod unfollowed;
