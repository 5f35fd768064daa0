//! Plays a scene's steps, and records what reaches Redis.

use std::time::Duration;

use test_servers::{Server, redis, wait_for};

use super::scene::{Key, Scene, first_word, now};

/// Each of `peers` runs a command and gives its answer.
pub fn record(scene: &Scene, server: &Server, mut peers: [impl FnMut(&str) -> String; 2]) -> Scene {
    let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let mut listener = connection.as_pubsub();
    listener.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    listener.psubscribe("*").unwrap();

    for step in &scene.steps {
        match first_word(step) {
            ("until", condition) => {
                let (key, start) = first_word(condition);
                wait_for(step, || server.get(key).is_some_and(|text| text.starts_with(start)));
            }
            (peer, command) => drop(peers[usize::from(peer == "b")](command)),
        }
    }

    // Messages keep their order, so none comes after this one.
    server.run("PUBLISH end end");
    let notices = std::iter::repeat_with(|| listener.get_message().unwrap())
        .map(|message| (message.get_channel_name().to_owned(), message.get_payload().unwrap()))
        .take_while(|(channel, _)| channel != "end")
        .collect();
    let read = |name: String| Key {
        expiry: server.query(&["PEXPIRETIME", &name]),
        bytes: server.query(&["GET", &name]),
        name,
    };
    let keys = server.keys().into_iter().map(read).collect();
    Scene { time: now(server), keys, notices, ..scene.clone() }
}
