//! The common scenarios on MySQL, and its own. Most share one server, so a test that changes a global
//! setting, or writes what ends every entry, starts another.

#[macro_use]
mod dialect;
#[path = "../common/mod.rs"]
mod common;

mod analysis;
mod cascades;
mod columns;
mod events;
mod format;
mod grants;
mod installing;
mod marker;
mod positions;
mod race;
mod replay;
mod schema;
mod sessions;
mod steps;
mod tls;
mod transactions;
mod unfollowed;

use self::common::world;
