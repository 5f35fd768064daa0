//! The columns of a table. Each has a worker to itself, so that none inherits another's heap.

use crate::builds::{Build, Builds};
use crate::table::{Samples, interleave};
use crate::worker::Worker;

#[derive(Default)]
pub struct Lineup {
    titles: Vec<String>,
    /// Each worker, and the name by which the cases know its contender.
    workers: Vec<(Worker, &'static str)>,
}

impl Lineup {
    /// Every build of Seawall, with the default one first.
    pub fn of(builds: &Builds) -> Self {
        let add = |lineup: Self, build: &Build| {
            lineup.with(&build.title, "Seawall", Worker::in_memory(build))
        };
        builds.tiers().fold(Self::default(), add)
    }

    pub fn with(mut self, title: &str, name: &'static str, worker: Worker) -> Self {
        self.titles.push(title.into());
        self.workers.push((worker, name));
        self
    }

    /// Adds a column for each title and name.
    pub fn with_peers(self, builds: &Builds, peers: &[(&str, &'static str)]) -> Self {
        peers.iter().fold(self, |lineup, (title, name)| {
            lineup.with(title, name, Worker::in_memory(&builds.current))
        })
    }

    pub fn titles(&self) -> Vec<&str> {
        self.titles.iter().map(String::as_str).collect()
    }

    pub fn column(&self, title: &str) -> usize {
        self.titles.iter().position(|it| it == title).unwrap()
    }

    /// Each column's samples of a case that gives one figure.
    pub fn measure(&mut self, rounds: u16, case: &str, arguments: &str) -> Vec<Samples> {
        let columns: Vec<_> = (0..self.workers.len()).collect();
        let run = |column: usize| {
            let (worker, name) = &mut self.workers[column];
            worker.run(&format!("{case} {name} {arguments}"))
        };
        interleave(rounds, &columns, run).remove(0)
    }
}
