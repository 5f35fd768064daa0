//! Today's code reads what a release wrote.

use seawall::Mode;
use test_servers::{Server, wait_for};

use super::peer::Peer;
use super::release::Release;

/// Runs `check` on a planted scene, for each release that has it and in both modes.
fn with_scene(name: &str, check: impl Fn(&Release, &Server, &mut Peer)) {
    for release in Release::all_with(name) {
        for mode in [Mode::Tiered, Mode::Redis] {
            let server = Server::start();
            release.scene(name).plant(&server);
            check(&release, &server, &mut Peer::start(&server, mode));
        }
    }
}

#[test]
fn every_entry_is_a_hit() {
    for name in ["entries", "tags", "derived", "digest", "idle"] {
        with_scene(name, |release, _, peer| {
            for step in &release.scene(name).steps {
                let (call, row) = step.strip_prefix("a ").unwrap().rsplit_once(' ').unwrap();
                let row: Option<String> = serde_json::from_str(row).unwrap();
                let answer = format!("{} redis", row.as_deref().unwrap_or("absent"));
                peer.expect(&format!(r#"{call} "unread""#), &answer);
            }
            peer.expect("loads", "0");
        });
    }
}

#[test]
fn an_entry_that_was_put_is_a_hit() {
    with_scene("put", |_, _, peer| peer.expect(r#"get plain 1 "unread""#, "coffee redis"));
    with_scene("put-session", |_, _, peer| {
        peer.expect(r#"get session "s3" "unread""#, "coffee redis");
    });
}

#[test]
fn an_entry_goes_with_what_it_depends_on() {
    for (name, entry, invalidation) in [
        ("derived", "derived 1", "invalidate plain 1"),
        ("derived", "derived 1", "clear plain"),
        ("late-tag", "late 1", r#"invalidate_tag "owner:1""#),
    ] {
        with_scene(name, |_, _, peer| {
            peer.expect(&format!(r#"get {entry} "unread""#), "tea redis");
            peer.expect(invalidation, "ok");
            peer.expect(&format!(r#"get {entry} "new""#), "new loaded");
        });
    }
    with_scene("invalidate-input", |_, _, peer| {
        peer.expect(r#"get derived 1 "new""#, "new loaded")
    });
}

#[test]
fn an_expired_entry_is_only_served_when_its_load_fails() {
    with_scene("expire", |_, _, peer| peer.expect("get plain 1 false", "tea loaded"));
    with_scene("expire", |_, _, peer| peer.expect(r#"get plain 1 "new""#, "new loaded"));
}

#[test]
fn an_entry_goes_with_its_tag() {
    with_scene("invalidate-tag", |_, _, peer| peer.expect("get tagged 1 false", "failed loaded"));
    with_scene("tags", |_, _, peer| {
        peer.expect(r#"invalidate_tag "shop:1""#, "ok");
        peer.expect(r#"get tagged 1 "new""#, "new loaded");
        peer.expect(r#"get tagged 2 "unread""#, "coffee redis");
    });
}

#[test]
fn the_filter_passes_only_its_keys() {
    for (name, last) in [("filter", 5), ("announcement", 6)] {
        with_scene(name, |_, _, peer| {
            for id in 1..=20 {
                let answer = if id <= last { "tea loaded" } else { "absent filtered" };
                peer.expect(&format!(r#"get filtered {id} "tea""#), answer);
            }
        });
    }
}

#[test]
fn a_lease_is_waited_for() {
    for name in ["lease", "lease-on-a-stale-value"] {
        with_scene(name, |release, server, peer| {
            peer.expect(r#"begin get plain 1 "unread""#, "ok");
            let cell = || server.get("cache:peer.plain:1").unwrap();
            wait_for("the lease to be marked", || cell().starts_with("sw1 W "));
            release.scene("settle").plant(server);
            peer.expect("join", "tea redis");
            peer.expect("loads", "0");
        });
    }
}

#[test]
fn a_lock_is_waited_for() {
    const KEY: &str = "cache:#lock:nightly%20report";
    with_scene("lock", |_, server, peer| {
        peer.expect(r#"begin lock "nightly report""#, "ok");
        wait_for("the lock to be marked", || server.get(KEY).unwrap().starts_with("sw1 W "));
        peer.expect("locks", "0");
        server.run(&format!("DEL {KEY}"));
        peer.until("locks", "1");
    });
}
