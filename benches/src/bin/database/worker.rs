//! A process has one backend, so cached calls are measured in worker processes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::dialect::{Db, Pool};
use crate::lab::{Lab, NAMESPACE, patient, pool_options};
use crate::{effect, hits, hot_key, misses, service};

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Answered once the worker has applied every commit so far.
    Sync,
    Hits(hits::Job),
    Misses(misses::Job),
    Effect(effect::Job),
    HotKey(hot_key::Job),
    Service(service::Job),
}

/// A worker's two ways to the database. They share the connections.
#[derive(Clone)]
pub struct Source {
    pub db: Db,
    pub pool: Pool,
}

/// Answers each line of input, a job, with that job's figures.
pub fn serve() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let source = runtime.block_on(async {
        seawall::init(patient(seawall::Config::from_env().unwrap())).await.unwrap();
        let url = std::env::var("DATABASE_URL").unwrap();
        match std::env::var("COUNTED_PORT") {
            Ok(port) => misses::counted_source(&url, port.parse().unwrap()).await,
            Err(_) => {
                let pool = pool_options().connect(&url).await.unwrap();
                Source { db: Db::follow(pool.clone()).await.unwrap(), pool }
            }
        }
    });
    for line in std::io::stdin().lines() {
        let figures = runtime.block_on(async {
            match serde_json::from_str(&line.unwrap()).unwrap() {
                Job::Sync => source.db.sync().await.map(|()| Vec::new()).unwrap(),
                Job::Hits(job) => job.run(&source).await,
                Job::Misses(job) => job.run(&source).await,
                Job::Effect(job) => job.run(&source).await,
                Job::HotKey(job) => job.run(&source).await,
                Job::Service(job) => job.run(&source).await,
            }
        });
        println!("{}", serde_json::to_string(&figures).unwrap());
    }
}

pub struct Worker {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(lab: &Lab, backend: &str) -> Self {
        Self::with_variables(lab, backend, &[])
    }

    pub fn with_variables(lab: &Lab, backend: &str, variables: &[(&str, String)]) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("--worker").env("SEAWALL_BACKEND", backend).env("SEAWALL_NAMESPACE", NAMESPACE);
        command.env("DATABASE_URL", lab.url()).env("REDIS_URL", lab.redis.url());
        command.envs(variables.iter().cloned());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut worker = Self { answers: BufReader::new(child.stdout.take().unwrap()), child };
        worker.run(Job::Sync);
        worker
    }

    #[cfg(feature = "mysql")]
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn begin(&mut self, job: Job) {
        let line = serde_json::to_string(&job).unwrap();
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn finish(&mut self) -> Vec<f64> {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the worker failed")
    }

    pub fn run(&mut self, job: Job) -> Vec<f64> {
        self.begin(job);
        self.finish()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
