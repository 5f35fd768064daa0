//! The recordings of one release, and their way back into a Redis.

use test_servers::Server;

use super::fields::move_deadlines;
use super::scene::{Scene, now, parse};

pub struct Release {
    pub scenes: Vec<Scene>,
}

impl Release {
    pub fn all() -> Vec<Self> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/redis/golden/releases");
        let files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
        let texts = files.map(|path| std::fs::read_to_string(path).unwrap());
        let all: Vec<_> = texts.map(|text| Self { scenes: parse(&text) }).collect();
        assert!(!all.is_empty() && all.iter().all(|release| !release.scenes.is_empty()));
        all
    }

    /// A recording has no scene for what came after its release.
    pub fn all_with(name: &str) -> Vec<Self> {
        let mut all = Self::all();
        all.retain(|release| release.scenes.iter().any(|scene| scene.name == name));
        assert!(!all.is_empty(), "no release has the scene {name}");
        all
    }

    pub fn scene(&self, name: &str) -> &Scene {
        let scene = self.scenes.iter().find(|scene| scene.name == name);
        scene.unwrap_or_else(|| panic!("there is no scene {name}"))
    }
}

impl Scene {
    /// Makes the scene's keys the only ones, as if it had just ended. It is one step, so that no
    /// waiter finds Redis empty.
    pub fn plant(&self, server: &Server) {
        let age = now(server) - self.time;
        let mut commands = test_servers::redis::pipe();
        commands.atomic().cmd("FLUSHALL");
        for mut key in self.keys.iter().cloned() {
            move_deadlines(&mut key, |time| time + age);
            commands.cmd("SET").arg(&key.name).arg(&key.bytes);
            if key.expiry != -1 {
                commands.arg("PXAT").arg(key.expiry);
            }
        }
        let client = test_servers::redis::Client::open(server.url()).unwrap();
        commands.exec(&mut client.get_connection().unwrap()).unwrap();
    }

    pub fn publish(&self, server: &Server) {
        assert!(!self.notices.is_empty());
        for (channel, message) in &self.notices {
            let listeners: u64 = server.query(&["PUBLISH", channel, message]);
            assert_eq!(listeners, 1, "on {channel}");
        }
    }
}
