//! Plays `scenes.txt` on the peer that its argument names, and prints what reached Redis.

mod recorder;
#[path = "../../../../redis/golden/scene.rs"]
mod scene;

use std::path::PathBuf;

use compatibility::Peer;
use test_servers::Server;

fn main() {
    let program = PathBuf::from(std::env::args_os().nth(1).expect("usage: capture PEER"));
    for scene in scene::parse(include_str!("scenes.txt")) {
        let server = Server::start();
        let start = || {
            let mut peer = Peer::start(&program, &server.url(), "tiered");
            move |command: &str| peer.ask(command)
        };
        print!("\n{}", recorder::record(&scene, &server, [start(), start()]));
    }
}
