//! What holds on every database. Each test program compiles it with its own `dialect`.

mod audit;
mod declared;
mod lag;
mod observing;
mod processes;
mod rows;
mod schema;
mod servers;
mod strategies;
mod transactions;
mod unfollowed;
pub mod world;

use super::dialect;
