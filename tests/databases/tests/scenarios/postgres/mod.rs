//! The common scenarios on PostgreSQL, and its own.

#[macro_use]
mod dialect;
#[path = "../common/mod.rs"]
mod common;

mod analysis;
mod format;
mod installing;
mod log;
mod monitoring;
mod schema;
mod servers;
mod sessions;
mod transactions;
mod unfollowed;

use self::common::world;

impl world::World {
    async fn watch(&self, tables: &[&str]) {
        seawall::postgres::watch(&self.outside, tables).await.unwrap();
        self.db.sync().await.unwrap();
    }
}
