//! Today's code writes what a release wrote, for the same calls.

use seawall::Mode;
use test_servers::Server;

use super::fields::{STAMP, TOKEN, change, is_cell, move_deadlines};
use super::peer::Peer;
use super::recorder::record;
use super::release::Release;
use super::scene::Scene;

const MINUTE: i64 = 60_000;

fn replay(scene: &Scene, server: &Server, mode: Mode) -> Scene {
    let start = || {
        let mut peer = Peer::start(server, mode);
        move |command: &str| peer.ask(command)
    };
    record(scene, server, [start(), start()])
}

fn is_hex(text: &str) -> bool {
    (1..=16).contains(&text.len()) && text.bytes().all(|byte| b"0123456789abcdef".contains(&byte))
}

fn hide_token(text: &str) -> String {
    if text.len() == 16 && is_hex(text) { "X".repeat(16) } else { text.into() }
}

/// A stamp or an origin, for which 0 means none.
fn hide_number(text: &str) -> String {
    if text != "0" && is_hex(text) { "X".into() } else { text.into() }
}

/// The scene with its times as whole minutes from its end, and with nothing random in it.
fn outline(mut scene: Scene) -> String {
    let end = std::mem::take(&mut scene.time);
    for key in &mut scene.keys {
        move_deadlines(key, |time| (time - end + MINUTE / 2) / MINUTE);
        if is_cell(key) {
            change(&mut key.bytes, TOKEN, hide_token);
            change(&mut key.bytes, STAMP, hide_number);
        } else {
            let place = if key.name.contains(":#bloom:") { 4 } else { 0 };
            change(&mut key.bytes, place, hide_token);
        }
    }
    for (_, message) in &mut scene.notices {
        let mut bytes = std::mem::take(message).into_bytes();
        change(&mut bytes, 2, hide_number);
        *message = String::from_utf8(bytes).unwrap();
    }
    scene.to_string()
}

#[test]
fn the_same_calls_write_the_same_keys_and_notices() {
    for scene in Release::all().into_iter().flat_map(|release| release.scenes) {
        let released = outline(scene.clone());
        for mode in [Mode::Tiered, Mode::Redis] {
            let mut today = replay(&scene, &Server::start(), mode);
            // These two end by removing tokens, which takes one more notice.
            if ["put", "clear"].contains(&&*scene.name) && today.notices.len() > scene.notices.len()
            {
                today.notices.pop();
            }
            let today = outline(today);
            assert!(today == released, "{mode:?}\nreleased:\n{released}\ntoday:\n{today}");
        }
    }
}

/// An outline hides stamps, since they are made from random tokens.
#[test]
fn the_same_tag_tokens_give_the_same_stamps() {
    let stamps = |scene: &Scene| -> Vec<String> {
        let cells = scene.keys.iter().filter(|key| is_cell(key));
        let texts = cells.map(|key| String::from_utf8_lossy(&key.bytes));
        texts.map(|text| text.split(' ').nth(STAMP).unwrap().into()).collect()
    };
    for release in Release::all() {
        let (server, scene) = (Server::start(), release.scene("tags"));
        let mut tokens = scene.clone();
        tokens.keys.retain(|key| !is_cell(key));
        tokens.plant(&server);
        assert_eq!(stamps(&replay(scene, &server, Mode::Tiered)), stamps(scene));
    }
}
