//! The two builds and their Redis.

use std::path::PathBuf;

use compatibility::Peer;
use test_servers::{Server, wait_for};

pub enum Direction {
    OldToNew,
    NewToOld,
}

pub struct Pair {
    /// The build that acts.
    pub writer: Peer,
    /// The build that must follow.
    pub reader: Peer,
    /// Where a repeated read is answered.
    pub nearest: &'static str,
    server: Server,
}

impl Pair {
    pub fn start(direction: Direction, backend: &str) -> Self {
        let old = std::env::var_os("RELEASED_PEER");
        let old = old.expect("RELEASED_PEER is not set; run scripts/check-compatibility");
        let (old, new) = (PathBuf::from(old), PathBuf::from(env!("CARGO_BIN_EXE_peer")));
        let programs = match direction {
            Direction::OldToNew => [old, new],
            Direction::NewToOld => [new, old],
        };
        let server = Server::start();
        let [writer, reader] = programs.map(|path| Peer::start(&path, &server.url(), backend));
        Self {
            writer,
            reader,
            nearest: if backend == "tiered" { "local" } else { "redis" },
            server,
        }
    }

    /// Gives the reader an entry with the row `old`, and with two tiers a copy of it.
    #[track_caller]
    pub fn fill(&mut self, entry: &str) {
        self.reader.expect(&format!(r#"get {entry} "old""#), "old loaded");
        self.expect_kept(entry);
    }

    #[track_caller]
    pub fn expect_kept(&mut self, entry: &str) {
        self.reader.expect(&format!(r#"get {entry} "unread""#), &format!("old {}", self.nearest));
    }

    /// Returns once one process has found the other's lease on `key`.
    pub fn until_awaited(&self, key: &str) {
        let is_awaited = || self.server.get(key).is_some_and(|cell| cell.starts_with("sw1 W "));
        wait_for("a waiter to mark the lease", is_awaited);
    }

    pub fn stored(&self, key: &str) -> String {
        self.server.get(key).unwrap_or_else(|| panic!("no {key} in {:?}", self.server.keys()))
    }
}
