//! Starts a build of the `peer` program, and talks to it.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(15);

/// A running peer, which is killed when this is dropped.
pub struct Peer {
    child: Child,
    answers: Receiver<String>,
}

impl Peer {
    /// Returns once the peer hears notices. `backend` is `tiered` or `redis`.
    pub fn start(program: &Path, url: &str, backend: &str) -> Self {
        let mut command = Command::new(program);
        command.env_clear().env("REDIS_URL", url).env("SEAWALL_BACKEND", backend);
        command.env("SEAWALL_NAMESPACE", "cache");
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("{}: {error}", program.display()));
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, answers) = channel();
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line.ok()?).ok()));
        let mut peer = Self { child, answers };
        peer.expect("loads", "0");
        peer
    }

    /// The answer to a command.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
        match self.answers.recv_timeout(PATIENCE) {
            Ok(answer) => answer,
            Err(error) => panic!("no answer to `{command}`: {error}"),
        }
    }

    /// Asserts a command's answer.
    #[track_caller]
    pub fn expect(&mut self, command: &str, answer: &str) {
        assert_eq!(self.ask(command), answer, "the answer to `{command}`");
    }

    /// Runs a command whose answer is `ok`.
    #[track_caller]
    pub fn tell(&mut self, command: &str) {
        self.expect(command, "ok");
    }

    /// Repeats a command until it has this answer.
    #[track_caller]
    pub fn until(&mut self, command: &str, answer: &str) {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            if self.ask(command) == answer {
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.expect(command, answer);
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
