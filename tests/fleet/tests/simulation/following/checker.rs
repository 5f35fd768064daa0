//! Judges every read by the changes that came after the value which it got. No fault excuses anything,
//! be it of the backend or of the database, apart from a load that fails.

use std::collections::HashMap;

use cache_core::database::Depth;

use super::coverage::{Case, Coverage};
use super::database::Value;
use super::history::{Cause, Event, Moment, Read};
use super::poller::MAX_LAG;

struct Change {
    at: Moment,
    value: Value,
    depth: Depth,
}

struct CatchUp {
    at: Moment,
    cause: Cause,
    depth: Depth,
    as_of: Moment,
}

/// The history up to one read's end.
#[derive(Default)]
struct Past {
    changes_by_row: HashMap<usize, Vec<Change>>,
    catch_ups_by_process: HashMap<u32, Vec<CatchUp>>,
    last_failure_by_process_and_row: HashMap<(u32, usize), Moment>,
}

pub fn check(history: &[(Moment, Event)], coverage: &mut Coverage) -> Result<(), String> {
    let mut past = Past::default();
    for &(at, ref event) in history {
        match *event {
            Event::Changed { row, value, depth } => {
                past.changes_by_row.entry(row).or_default().push(Change { at, value, depth });
            }
            Event::CaughtUp { process, cause, depth, as_of } => {
                let catch_up = CatchUp { at, cause, depth, as_of };
                past.catch_ups_by_process.entry(process).or_default().push(catch_up);
            }
            Event::LoadFailed { process, ref rows } => {
                let failures = rows.iter().map(|row| ((process, *row), at));
                past.last_failure_by_process_and_row.extend(failures);
            }
            Event::Read(ref read) => {
                for &(row, value) in &read.seen.0 {
                    let breach = |rule| format!("{rule}: row {row} in {read:?}, ended at {at:?}");
                    past.check_row(read, row, value, coverage).map_err(breach)?;
                }
            }
            Event::Met { case, times, .. } => coverage.add(case, times),
        }
    }
    Ok(())
}

impl Past {
    fn check_row(
        &self,
        read: &Read,
        row: usize,
        value: Value,
        coverage: &mut Coverage,
    ) -> Result<(), String> {
        let changes = &self.changes_by_row[&row];
        // A row has a value again if it is deleted twice, or if the database goes back.
        let place = changes.iter().rposition(|change| change.value == value);
        let place = place.ok_or("the rule that a value was once committed")?;
        let later = &changes[place + 1..];
        if let Some(cause) = later.iter().find_map(|change| self.why_known(read, change)) {
            return Err(format!("the rule that nothing older is served after {cause:?}"));
        }
        let Some(replaced) = later.first().filter(|it| it.at.order < read.began.order) else {
            match self.why_known(read, &changes[place]) {
                Some(Cause::OwnWrite) => coverage.add(Case::ReadAfterOwnWrite, 1),
                Some(Cause::Sync) => coverage.add(Case::ReadAfterSync, 1),
                Some(Cause::Poll) | None => {}
            }
            return Ok(());
        };
        let age = read.began.time - replaced.at.time;
        let failure = self.last_failure_by_process_and_row.get(&(read.process, row));
        let has_failed = failure.is_some_and(|at| at.order >= read.began.order);
        if age <= MAX_LAG {
            coverage.add(Case::OldWithinLag, 1);
        } else if has_failed && age <= MAX_LAG + read.function.max_stale() {
            coverage.add(Case::OldAfterFailure, 1);
        } else {
            return Err(format!("`max_lag`, with a value that was replaced {age:?} earlier"));
        }
        Ok(())
    }

    /// Why the reader's process had to know of the change when the read began, if it had to. A write
    /// or a `sync` ends with a poll, and is named in its place.
    fn why_known(&self, read: &Read, change: &Change) -> Option<Cause> {
        let all = self.catch_ups_by_process.get(&read.process)?;
        let before = |moment: Moment| all.partition_point(|it| it.at.order < moment.order);
        let between = all.get(before(change.at)..before(read.began))?;
        let covers = |it: &&CatchUp| it.depth >= change.depth && it.as_of.order > change.at.order;
        let mut covering = between.iter().filter(covers).peekable();
        let first = *covering.peek()?;
        let mut at_once = covering.take_while(|it| it.at.time == first.at.time);
        Some(at_once.find(|it| it.cause != Cause::Poll).unwrap_or(first).cause)
    }
}
