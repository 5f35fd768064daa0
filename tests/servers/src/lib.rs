//! Real Redis, PostgreSQL, PgBouncer and MySQL servers on free loopback ports, which stop when they
//! are dropped or when the process ends. `REDIS_SERVER`, `PGBOUNCER` and `MYSQLD` name those programs,
//! and `POSTGRES_BIN` the folder of PostgreSQL's. `scripts/install-tools` gets any that are missing.
#![allow(missing_docs)]

mod account;
#[cfg(feature = "hosts")]
mod certificates;
#[cfg(feature = "hosts")]
mod host;
mod keeper;
mod mysql;
mod mysql_programs;
mod pgbouncer;
mod postgres;
mod programs;
mod proxy;
#[cfg(feature = "hosts")]
mod rules;
mod server;
mod topologies;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

#[cfg(feature = "hosts")]
pub use certificates::Certificates;
#[cfg(feature = "hosts")]
pub use host::Host;
pub use mysql::MySql;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use redis;
pub use server::Server;
pub use topologies::{Cluster, Sentinels};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn database_url(scheme: &str, port: u16, user: &str, database: &str) -> String {
    let escape = |name: &str| -> String {
        let escape = |byte: u8| match byte {
            b'_' | b'-' | b'.' => char::from(byte).to_string(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        name.bytes().map(escape).collect()
    };
    format!("{scheme}://{}@127.0.0.1:{port}/{}", escape(user), escape(database))
}

fn new_database_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("test_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Blocks until `condition` holds, and fails after a minute.
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
