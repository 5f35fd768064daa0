//! The servers and processes of one drill, and the steps that drills share.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use test_servers::{Server, wait_for};

use crate::database::{DATABASE, Database};
use crate::process::Process;
use crate::report::{ROWS, Read, Report, Span, now};
use crate::truth::{FIRST_VERSION_AFTER_REPLACEMENT, Truth};
use crate::verdict::Verdict;

/// The default.
pub const MAX_LAG: Duration = Duration::from_secs(2);
/// How many hits of each kind every reader must get, before the fault and after it.
const HITS: u64 = 5;

fn versions(server: &impl Database, database: &str) -> Vec<i64> {
    let lines = server.run(database, "SELECT version FROM items WHERE id >= 0 ORDER BY id");
    lines.lines().map(|version| version.parse().unwrap()).collect()
}

fn reads(reports: &[Report]) -> impl Iterator<Item = &Read> {
    reports.iter().filter_map(|report| match report {
        Report::Read(read) => Some(read),
        _ => None,
    })
}

pub struct Drill {
    /// Each has a writer too.
    pub readers: [Process; 3],
    pub db_writers: Process,
    plain_writers: Process,
    pub redis: Server,
    urls: [String; 2],
    reports_of_killed: Vec<Report>,
    truth: Truth,
    downtime: Option<Span>,
}

impl Drill {
    /// The processes reach the database at `port`. It returns once all are at work.
    pub fn start(server: &impl Database, port: u16) -> Self {
        let redis = Server::start();
        let url = server.url().replace(&format!(":{}/", server.port()), &format!(":{port}/"));
        let urls = [url, redis.url()];
        let drill = Self {
            readers: std::array::from_fn(|_| Process::start("reader", 1, &urls)),
            db_writers: Process::start("db", 2, &urls),
            plain_writers: Process::start("plain", 3, &urls),
            redis,
            urls,
            reports_of_killed: Vec::new(),
            truth: Truth::default(),
            downtime: None,
        };
        drill.wait_for_work();
        drill
    }

    /// Waits until each process has reported something from now on.
    fn wait_for_each<'a>(
        what: &str,
        processes: impl IntoIterator<Item = &'a Process>,
        condition: impl Fn(&Process, &[Report]) -> bool,
    ) {
        let starts: Vec<_> = processes.into_iter().map(|it| (it, it.report_count())).collect();
        for (process, start) in starts {
            wait_for(what, || {
                let is_met = process.has_reported(start, |reports| condition(process, reports));
                // A look goes through many reports, and must leave the processes their time.
                sleep(if is_met { Duration::ZERO } else { Duration::from_millis(50) });
                is_met
            });
        }
    }

    pub fn wait_for_writes(&self) {
        let (since, all) =
            (now(), self.readers.iter().chain([&self.db_writers, &self.plain_writers]));
        Self::wait_for_each("every writer to write", all, |process, reports| {
            let writers = reports.iter().filter_map(|report| match report {
                Report::Write { writer, span, .. } if span.began > since => Some(writer),
                _ => None,
            });
            writers.collect::<HashSet<_>>().len() == process.writers
        });
    }

    /// Until every reader has read each row, alone and with its shelf.
    fn wait_for_reads(&self) {
        let since = now();
        Self::wait_for_each("every row to be read", &self.readers, |_, reports| {
            let new = reads(reports).filter(|read| read.span.began > since);
            let rows =
                new.flat_map(|read| read.rows.iter().map(|(row, _)| (*row, read.rows.len())));
            rows.collect::<HashSet<_>>().len() == 2 * ROWS as usize
        });
    }

    /// Until all writers write, and all readers get hits from both tiers.
    pub fn wait_for_work(&self) {
        self.wait_for_writes();
        self.wait_for_reads();
        Self::wait_for_each("hits from both tiers", &self.readers, |_, reports| {
            let (local, in_redis) = reports.iter().fold((0, 0), |sums, report| match report {
                Report::Hits { local, in_redis } => (sums.0 + local, sums.1 + in_redis),
                _ => sums,
            });
            local >= HITS && in_redis >= HITS
        });
    }

    /// Notes the writes that no process has reported.
    pub fn look_at(&mut self, server: &impl Database) {
        let (versions, at) = (versions(server, DATABASE), now());
        (0..).zip(versions).for_each(|(row, version)| self.truth.add(row, version, at));
    }

    /// Until every row has been read when only its present version, or a later one, would do.
    pub fn outlast_max_lag(&mut self, server: &impl Database) {
        self.look_at(server);
        sleep(MAX_LAG);
        self.wait_for_reads();
    }

    pub fn kill_and_replace_db_writers(&mut self) {
        let new = Process::start("db", self.db_writers.writers, &self.urls);
        self.reports_of_killed.extend(std::mem::replace(&mut self.db_writers, new).kill());
    }

    /// The database is up again when `strike` returns. Until then, calls may fail.
    pub fn take_down(&mut self, strike: impl FnOnce()) {
        let began = now();
        strike();
        self.downtime = Some(Span::since(began));
    }

    /// `switch` puts the tables of that database, which nobody has been writing to, in the place of
    /// the old ones.
    pub fn replace_tables(
        &mut self,
        server: &impl Database,
        database: &str,
        switch: impl FnOnce(),
    ) -> Span {
        let sql = format!("UPDATE new_versions SET lowest = {FIRST_VERSION_AFTER_REPLACEMENT}");
        server.run(database, &sql);
        let (kept, began) = (versions(server, database), now());
        switch();
        let span = Span::since(began);
        self.truth.replace(kept, span);
        span
    }

    /// The same, but calls may fail meanwhile.
    pub fn replace_database(
        &mut self,
        server: &impl Database,
        database: &str,
        switch: impl FnOnce(),
    ) {
        self.downtime = Some(self.replace_tables(server, database, switch));
    }

    /// That of each process that follows the database, in KiB.
    pub fn peak_memory(&self) -> Vec<u64> {
        self.readers.iter().chain([&self.db_writers]).map(Process::peak_memory).collect()
    }

    /// Judges all since the last fault, once this one is over. The next could hide what it has left.
    pub fn judge(&mut self, name: &str, server: &impl Database) {
        self.outlast_max_lag(server);
        self.wait_for_work();
        let processes = self.readers.iter().chain([&self.db_writers, &self.plain_writers]);
        let mut reports = std::mem::take(&mut self.reports_of_killed);
        reports.extend(processes.flat_map(Process::take_reports));
        let verdict = Verdict::of(&reports, &mut self.truth, self.downtime);
        verdict.print(name);
        verdict.assert_no_breach();
    }

    /// The same for the last fault.
    pub fn finish(mut self, name: &str, server: &impl Database) {
        self.judge(name, server);
        self.stop();
    }

    /// No process may have panicked.
    pub fn stop(self) {
        for process in self.readers.into_iter().chain([self.db_writers, self.plain_writers]) {
            process.kill();
        }
    }
}
