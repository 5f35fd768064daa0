//! Today's code obeys what a release published.

use std::sync::mpsc::channel;

use seawall::Mode;
use test_servers::{Server, wait_for};

use super::commands::Interpreter;
use super::peer::{Peer, isolate};
use super::release::Release;
use crate::support::secs;

/// Takes a copy of `entry`, lets Redis change as in the scene, and only then publishes.
fn expect_copy_to_end(name: &str, entry: &str, afterwards: &str) {
    for release in Release::all() {
        let server = Server::start();
        let mut peer = Peer::start(&server, Mode::Tiered);
        for entry in [entry, "plain 2"] {
            peer.expect(&format!(r#"get {entry} "copy""#), "copy loaded");
        }
        release.scene(name).plant(&server);
        peer.expect(&format!(r#"get {entry} "unread""#), "copy local");
        release.scene(name).publish(&server);
        peer.until(&format!("peek {entry}"), afterwards);
        peer.expect(r#"get plain 2 "unread""#, "copy local");
    }
}

#[test]
fn invalidate_ends_a_copy() {
    expect_copy_to_end("invalidate", "plain 1", "nothing");
}

#[test]
fn put_ends_a_copy() {
    expect_copy_to_end("put", "plain 1", "coffee");
}

#[test]
fn expire_ends_a_copy() {
    expect_copy_to_end("expire", "plain 1", "nothing");
}

#[test]
fn a_tag_ends_a_copy() {
    expect_copy_to_end("invalidate-tag", "tagged 1", "nothing");
}

#[test]
fn clear_ends_a_copy() {
    expect_copy_to_end("clear", "packed 1", "nothing");
}

/// The clock stands still, so the waiter never polls.
#[tokio::test]
async fn the_end_of_a_lease_wakes_its_waiter() {
    for release in Release::all() {
        let server = Server::start();
        release.scene("lease").plant(&server);
        let _isolation = isolate(&server, Mode::Redis).await;
        let (answered, answer) = channel();
        tokio::time::pause();
        // While a blocking task runs, tokio does not move a paused clock.
        let holder = tokio::task::spawn_blocking(move || {
            let cell = || server.get("cache:peer.plain:1").unwrap();
            wait_for("the lease to be marked", || cell().starts_with("sw1 W "));
            release.scene("settle").plant(&server);
            release.scene("settle").publish(&server);
            answer.recv_timeout(secs(30))
        });
        let _ = answered.send(Interpreter::default().answer(r#"get plain 1 "unread""#).await);
        assert_eq!(holder.await.unwrap().as_deref(), Ok("tea redis"));
        tokio::time::resume();
    }
}
