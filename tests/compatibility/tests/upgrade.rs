//! A rolling upgrade: a process of the released commit beside today's, on one Redis.
//!
//! The released one may take what today's has loaded for a miss. It may lose no invalidation and no `put`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use compatibility::Peer;
use test_servers::Server;

/// `scripts/test` builds it beforehand, and names it.
fn released_program() -> PathBuf {
    if let Some(path) = std::env::var_os("RELEASED_PEER") {
        return path.into();
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/build-released-peer");
    let built = Command::new(script).stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "the released commit was not built");
    String::from_utf8(built.stdout).unwrap().trim().into()
}

#[test]
fn a_rolling_upgrade_loses_no_entry_invalidation_or_put() {
    let (released, today) = (released_program(), Path::new(env!("CARGO_BIN_EXE_peer")));
    for backend in ["tiered", "redis"] {
        let server = Server::start();
        let [old, new] = &mut [&released, today].map(|it| Peer::start(it, &server.url(), backend));
        entries_are_hits(old, new);
        invalidations_cross(old, new, 10);
        invalidations_cross(new, old, 20);
        puts_are_read(old, new, 30);
        puts_are_read(new, old, 40);
    }
}

fn entries_are_hits(writer: &mut Peer, reader: &mut Peer) {
    for entry in ["plain 1", "tagged 1", "packed 1", "derived 2", "digested 1", r#"session "1""#] {
        writer.expect(&format!(r#"get {entry} "tea""#), "tea loaded");
        reader.expect(&format!(r#"get {entry} "unread""#), "tea redis");
    }
    writer.expect("get plain 404 null", "absent loaded");
    reader.expect(r#"get plain 404 "unread""#, "absent redis");
}

/// With two tiers, the reader has a copy that only the writer's notice can end.
fn invalidations_cross(writer: &mut Peer, reader: &mut Peer, id: u64) {
    let input = id + 1;
    for (entry, invalidation) in [
        (format!("plain {id}"), format!("invalidate plain {id}")),
        (format!("tagged {id}"), format!(r#"invalidate_tag "shop:{id}""#)),
        (format!("derived {input}"), format!("invalidate plain {input}")),
        (format!(r#"session "{id}""#), format!(r#"invalidate session "{id}""#)),
        (format!("packed {id}"), "clear packed".into()),
    ] {
        reader.expect(&format!(r#"get {entry} "old""#), "old loaded");
        reader.expect(&format!("peek {entry}"), "old");
        writer.tell(&invalidation);
        reader.until(&format!("peek {entry}"), "nothing");
        reader.expect(&format!(r#"get {entry} "new""#), "new loaded");
    }
}

/// A value that was put may be the only copy, so the reader must not load in its place.
fn puts_are_read(writer: &mut Peer, reader: &mut Peer, id: u64) {
    for entry in [format!("plain {id}"), format!(r#"session "{id}""#)] {
        writer.tell(&format!(r#"put {entry} "first""#));
        reader.expect(&format!(r#"get {entry} "unread""#), "first redis");
        writer.tell(&format!(r#"put {entry} "second""#));
        reader.until(&format!("peek {entry}"), "second");
    }
}
