//! Counts what a drill's processes have reported, and finds each breach of a guarantee.

use std::sync::Once;
use std::time::Duration;

use crate::drill::MAX_LAG;
use crate::report::{Read, Report, Span};
use crate::truth::Truth;

#[derive(Default)]
pub struct Verdict {
    writes: usize,
    reads: usize,
    reads_of_own_writes: usize,
    loads: usize,
    /// The longest that a value had been overwritten when a read that got it began.
    oldest_value: Duration,
    failed_writes: usize,
    breaches: Vec<String>,
}

impl Verdict {
    pub fn of(reports: &[Report], truth: &mut Truth, downtime: Option<Span>) -> Self {
        for report in reports {
            if let Report::Write { span, row, version, .. } = report {
                truth.add(*row, *version, span.ended);
            }
        }
        let mut verdict = Self::default();
        for report in reports {
            match report {
                Report::Read(read) => verdict.check_read(read, truth),
                Report::Hits { .. } => {}
                Report::Load => verdict.loads += 1,
                Report::Write { .. } => verdict.writes += 1,
                Report::FailedRead { span, error } | Report::FailedWrite { span, error } => {
                    verdict.failed_writes +=
                        usize::from(matches!(report, Report::FailedWrite { .. }));
                    let was_down = |it: Span| span.began <= it.ended && span.ended >= it.began;
                    if !downtime.is_some_and(was_down) || error.contains("seawall") {
                        verdict.breaches.push(format!("not for want of a database: {report:?}"));
                    }
                }
            }
        }
        verdict
    }

    fn check_read(&mut self, read: &Read, truth: &Truth) {
        self.reads += 1;
        self.reads_of_own_writes += usize::from(read.own_write.is_some());
        if read.rows.is_empty() {
            self.breaches.push(format!("no row: {read:?}"));
        }
        for &(row, version) in &read.rows {
            let overwritten = truth.overwritten_by(row, version, read.span);
            let age = overwritten.map_or(Duration::ZERO, |at| read.span.began.saturating_sub(at));
            self.oldest_value = self.oldest_value.max(age);
            if age > MAX_LAG {
                self.breaches.push(format!("row {row} was overwritten {age:?} before {read:?}"));
            }
            if read.own_write.is_some_and(|own| !truth.may_follow(row, own, version, read.span)) {
                self.breaches.push(format!("older than its own write: {read:?}"));
            }
        }
    }

    pub fn print(&self, name: &str) {
        static HEAD: Once = Once::new();
        HEAD.call_once(|| {
            println!("| Drill | Writes | Reads | Loads | Oldest stale value | Failed writes |");
            println!("|---|---|---|---|---|---|");
        });
        let Self { writes, reads, loads, failed_writes, .. } = self;
        let oldest = self.oldest_value.as_millis();
        println!("| {name} | {writes} | {reads} | {loads} | {oldest} ms | {failed_writes} |");
    }

    pub fn assert_no_breach(&self) {
        let first = self.breaches[..self.breaches.len().min(5)].join("\n");
        assert!(self.breaches.is_empty(), "{} breaches:\n{first}", self.breaches.len());
        assert!(self.reads_of_own_writes > 0);
    }
}
