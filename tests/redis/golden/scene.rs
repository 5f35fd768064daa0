//! Some calls and what they left in Redis, and the text form of that.
//!
//! | Line | Meaning |
//! |---|---|
//! | `scene NAME` | Begins a scene |
//! | `a COMMAND`, `b COMMAND` | A command for one of two peers |
//! | `until KEY TEXT` | Waits until the key begins with the text |
//! | `time MILLIS` | Redis's clock afterwards |
//! | `key NAME EXPIRY BYTES` | A key, with its `PEXPIRETIME`. `\xNN` is a byte. |
//! | `notice CHANNEL MESSAGE` | Something that was published |

use std::fmt::{self, Display, Formatter};

use test_servers::Server;

#[derive(Clone, Default)]
pub struct Scene {
    pub name: String,
    pub steps: Vec<String>,
    pub time: i64,
    pub keys: Vec<Key>,
    /// Channels and messages, in order.
    pub notices: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Key {
    pub name: String,
    /// -1 is never.
    pub expiry: i64,
    pub bytes: Vec<u8>,
}

/// Redis's clock, in milliseconds.
pub fn now(server: &Server) -> i64 {
    let (seconds, micros): (i64, i64) = server.query(&["TIME"]);
    seconds * 1000 + micros / 1000
}

pub fn first_word(line: &str) -> (&str, &str) {
    line.split_once(' ').unwrap_or((line, ""))
}

pub fn parse(text: &str) -> Vec<Scene> {
    let mut scenes = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (kind, rest) = first_word(line);
        if kind == "scene" {
            scenes.push(Scene::default());
        }
        let scene = scenes.last_mut().expect("a line before the first scene");
        match (kind, first_word(rest)) {
            ("scene", _) => scene.name = rest.into(),
            ("a" | "b" | "until", _) => scene.steps.push(line.into()),
            ("time", _) => scene.time = rest.parse().unwrap(),
            ("key", (name, rest)) => {
                let (expiry, text) = first_word(rest);
                let (name, expiry) = (name.into(), expiry.parse().unwrap());
                scene.keys.push(Key { name, expiry, bytes: unescape(text) });
            }
            ("notice", (channel, message)) => scene.notices.push((channel.into(), message.into())),
            _ => panic!("not a line of a scene: {line}"),
        }
    }
    scenes
}

impl Display for Scene {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "scene {}", self.name)?;
        for step in &self.steps {
            writeln!(out, "{step}")?;
        }
        writeln!(out, "time {}", self.time)?;
        for Key { name, expiry, bytes } in &self.keys {
            writeln!(out, "key {name} {expiry} {}", escape(bytes))?;
        }
        for (channel, message) in &self.notices {
            writeln!(out, "notice {channel} {message}")?;
        }
        Ok(())
    }
}

/// A last space is escaped too, since editors strip it.
fn escape(bytes: &[u8]) -> String {
    let show = |(place, &byte): (usize, &u8)| match byte {
        b' ' if place + 1 < bytes.len() => " ".into(),
        b'!'..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    bytes.iter().enumerate().map(show).collect()
}

fn unescape(text: &str) -> Vec<u8> {
    let mut parts = text.split("\\x");
    let mut bytes = Vec::from(parts.next().unwrap());
    for part in parts {
        let (hex, plain) = part.split_at(2);
        bytes.push(u8::from_str_radix(hex, 16).unwrap());
        bytes.extend(plain.bytes());
    }
    bytes
}
