//! A process has one backend and one build of Seawall, so each is measured in a worker process of
//! its own. The workers take turns, and only one runs at a time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::builds::Build;
use crate::{Result, cases};

/// Answers each line of input, a case and its arguments, with that case's figures.
pub fn serve() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(seawall::init(seawall::Config::from_env()?))?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let figures = cases::run(&runtime, &line.trim_end().split(' ').collect::<Vec<_>>());
        println!("{}", serde_json::to_string(&figures)?);
    }
    Ok(())
}

pub struct Worker {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(build: &Build, backend: &str, redis_url: &str) -> Self {
        Self::start_with(build, backend, redis_url, &[])
    }

    pub fn start_with(
        build: &Build,
        backend: &str,
        redis_url: &str,
        variables: &[(&str, &str)],
    ) -> Self {
        let mut command = Command::new(&build.program);
        command.envs(variables.iter().copied());
        command.arg("--worker").env("SEAWALL_BACKEND", backend).env("SEAWALL_NAMESPACE", "cache");
        command.env("REDIS_URL", redis_url).env("CACHED_REDIS_CONNECTION_STRING", redis_url);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn in_memory(build: &Build) -> Self {
        Self::start(build, "memory", "")
    }

    pub fn begin(&mut self, case: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{case}").unwrap();
    }

    pub fn finish(&mut self) -> Vec<f64> {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the worker failed")
    }

    pub fn run(&mut self, case: &str) -> Vec<f64> {
        self.begin(case);
        self.finish()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
