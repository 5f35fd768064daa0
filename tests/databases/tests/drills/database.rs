//! What a drill needs of either database's server.

use test_servers::{MySql, Postgres};

pub const DATABASE: &str = "shop";

pub trait Database {
    /// A statement that takes ten minutes.
    const SLEEP: &str;
    /// A query that counts the sessions which are in that statement.
    const SLEEPERS: &str;

    fn port(&self) -> u16;
    fn url(&self) -> String;
    fn run(&self, database: &str, sql: &str) -> String;
    fn crash(&mut self);
    fn restart(&mut self);
    fn promote(&self);
}

macro_rules! database {
    ($server:ty, $sleep:literal, $sleepers:literal) => {
        impl Database for $server {
            const SLEEP: &str = $sleep;
            const SLEEPERS: &str = $sleepers;

            fn port(&self) -> u16 {
                self.port
            }

            fn url(&self) -> String {
                <$server>::url(self, DATABASE)
            }

            fn run(&self, database: &str, sql: &str) -> String {
                <$server>::run(self, database, sql)
            }

            fn crash(&mut self) {
                <$server>::crash(self);
            }

            fn restart(&mut self) {
                <$server>::restart(self);
            }

            fn promote(&self) {
                <$server>::promote(self);
            }
        }
    };
}

database!(
    Postgres,
    "SELECT pg_sleep(600)",
    "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
);
database!(
    MySql,
    "DO SLEEP(600)",
    "SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User sleep'"
);
