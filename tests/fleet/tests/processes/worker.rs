//! Starts the `worker` program and collects what it prints.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

pub fn command(job: &[&str], variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
    command.args(job).env_clear().env("SEAWALL_NAMESPACE", "cache").envs(variables.iter().copied());
    command
}

pub struct Worker {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
    reader: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(job: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = command(job, variables);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let (output, lines) = (child.stdout.take().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let shared = Arc::clone(&lines);
        let reader = std::thread::spawn(move || {
            BufReader::new(output).lines().for_each(|line| shared.lock().push(line.unwrap()));
        });
        Self { child, lines, reader: Some(reader) }
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: &str) {
        let line = format!("kill -{signal} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    pub fn has_said(&self, line: &str) -> bool {
        self.lines.lock().iter().rev().any(|said| said == line)
    }

    /// All that it printed, once it has ended well.
    pub fn finish(mut self) -> Vec<String> {
        test_servers::wait_for("a worker to end", || self.has_ended());
        assert!(self.child.wait().unwrap().success());
        self.kill()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Vec<String> {
        self.child.kill().unwrap();
        self.reader.take().unwrap().join().unwrap();
        std::mem::take(&mut self.lines.lock())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
