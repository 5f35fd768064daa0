//! Starts the program `drill_process`, and collects what it reports.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::report::Report;

pub struct Process {
    pub writers: usize,
    child: Child,
    reports: Arc<Mutex<Vec<Report>>>,
    /// It gives what the process wrote to its standard error.
    collector: Option<JoinHandle<String>>,
}

impl Process {
    pub fn start(role: &str, writers: usize, [database_url, redis_url]: &[String; 2]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drill_process"));
        command.args([role, &writers.to_string(), database_url, redis_url]).env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (output, mut errors) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let reports = Arc::<Mutex<Vec<_>>>::default();
        let shared = Arc::clone(&reports);
        let collector = thread::spawn(move || {
            for line in BufReader::new(output).lines() {
                let report = serde_json::from_str(&line.unwrap()).unwrap();
                shared.lock().push(report);
            }
            let mut text = String::new();
            errors.read_to_string(&mut text).unwrap();
            text
        });
        Self { writers, child, reports, collector: Some(collector) }
    }

    /// Has it run these statements on its `Db`, and does not wait for them.
    pub fn run(&mut self, sql: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{sql}").unwrap();
    }

    pub fn signal(&self, signal: &str) {
        let line = format!("kill -{signal} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    pub fn report_count(&self) -> usize {
        self.reports.lock().len()
    }

    /// Looks at its reports, apart from the first `skipped`.
    pub fn has_reported(&self, skipped: usize, condition: impl FnOnce(&[Report]) -> bool) -> bool {
        assert!(!self.collector.as_ref().unwrap().is_finished(), "a process has ended");
        condition(&self.reports.lock()[skipped..])
    }

    pub fn take_reports(&self) -> Vec<Report> {
        std::mem::take(&mut self.reports.lock())
    }

    /// The most that it has had resident, in KiB.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// `kill -9`. Returns the reports that have not been taken.
    pub fn kill(mut self) -> Vec<Report> {
        assert_eq!(self.stop(), "", "a process has panicked");
        self.take_reports()
    }

    fn stop(&mut self) -> String {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let collected = self.collector.take().map(JoinHandle::join);
        collected.unwrap_or(Ok(String::new())).unwrap_or_else(|_| "an unreadable report".into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        eprint!("{}", self.stop());
    }
}
