//! While a process is cut off from the backend, `local_ttl` still holds, and its reloads are paced.

use std::time::Duration;

use super::sorted::Outage;
use super::timing::TICK;
use super::{Coverage, Sorted, Verdict};
use crate::caches::siblings;
use crate::history::{Answer, Load, Read, Seen, Span};
use crate::policies::SOFT_TIMEOUT;

/// The shortest time between two reloads of a key.
const PACE: Duration = Duration::from_secs(1);

/// A gap is recorded as lasting until its subscription is sure to be back, which may be this much sooner.
const LATE_SUBSCRIPTION: Duration = Duration::from_millis(250);

/// A copy past `local_ttl` is served only if it was put, or its reload failed or had to wait.
pub fn check_read(run: &Sorted, read: &Read, coverage: &mut Coverage) -> Verdict {
    let Span { began, ended } = read.span;
    let (made_at, is_put, loads) = match (read.seen, read.answer) {
        (Seen::Itself, Answer::Value(it)) => (it.made_at, it.is_put, &run.rows[read.row].loads),
        (Seen::In { kind, key, made_at, .. }, _) if key == read.row => {
            (made_at, false, &run.rows[key].derived_loads[kind as usize])
        }
        _ => return Ok(()),
    };
    // Nothing has confirmed a copy since the outage began.
    let is_past = |it: &Outage| {
        let due = it.span.began.max(made_at) + run.of_read(read).local + TICK;
        it.process == read.process && due < began && ended < it.span.ended
    };
    // A flight that it joined may have had a late reply from before the outage.
    let lately = began.saturating_sub(run.bounds.settling);
    if !run.outages.iter().any(is_past) || (read.has_waited && run.timing.was_flaky(lately, began))
    {
        return Ok(());
    }
    let own =
        || loads.iter().filter(|it| it.process == read.process && it.span.began < ended + TICK);
    let is_recent = |time: Duration| began < time + PACE + TICK;
    let gave_it = |it: &Load| it.succeeded && it.span.began < made_at && is_recent(it.span.ended);
    let counts = &mut coverage.old_copies;
    *if is_put {
        &mut counts.put
    } else if own().any(gave_it) {
        &mut counts.just_loaded
    } else if own().any(|it| !it.succeeded && (is_recent(it.span.began) || began < it.span.ended)) {
        &mut counts.reload_failed
    } else if own().any(|it| is_recent(it.span.began) && may_be_overtaken(run, read, it)) {
        &mut counts.reload_was_overtaken
    } else if run.of_read(read).outlasts_callers
        && (SOFT_TIMEOUT < ended - began + TICK || own().any(|it| ended < it.span.ended + TICK))
    {
        &mut counts.reload_was_slow
    } else if own().any(|it| is_recent(it.span.began) && was_in_earlier_outage(run, read, it)) {
        &mut counts.reloaded_in_last_outage
    } else if read.seen == Seen::Itself && had_no_permit(run, read) {
        &mut counts.no_permit
    } else {
        return Err(format!("in an outage, a copy past `local_ttl` is reloaded: {read:?}"));
    } += 1;
    Ok(())
}

/// An invalidation, or the end of a gap, keeps a running load from being stored. It has used up its
/// key's turn all the same. So has one whose caller would take a stale value, and whose flight a batch
/// or a background reload replaced while it waited for the backend.
fn may_be_overtaken(run: &Sorted, read: &Read, load: &Load) -> bool {
    let (since, until) = (load.span.began.saturating_sub(run.bounds.settling), load.span.ended);
    let mut changes = siblings(load.row).flat_map(|it| &run.rows[it].changes);
    run.of_read(read).serves_stale
        || changes.any(|span| span.overlaps(since, until))
        || run
            .deaf
            .of(load.process)
            .any(|gap| since < gap.ended && gap.ended < until + LATE_SUBSCRIPTION)
}

/// A key's pace holds across two outages, though the backend's record may replace its copy in between.
fn was_in_earlier_outage(run: &Sorted, read: &Read, load: &Load) -> bool {
    // A process goes on without the backend for a moment after that is back.
    let (since, at) = (load.span.began.saturating_sub(run.bounds.settling), load.span.began);
    run.cut.of(load.process).any(|cut| cut.overlaps(since, at) && cut.ended < read.span.began)
}

fn had_no_permit(run: &Sorted, read: &Read) -> bool {
    let Some(most) = run.rows[read.row].lifetimes.max_loads else { return false };
    // A permit changes hands within a tick.
    let widen = |it: Span| Span { began: it.began.saturating_sub(TICK), ended: it.ended + TICK };
    let held: Vec<_> = permits(run, read.process, read.row).into_iter().map(widen).collect();
    let starts = held.iter().map(|it| it.began.max(read.span.began));
    starts.filter(|at| *at <= read.span.ended).any(|at| running(&held, at) >= most)
}

/// When a process has run each load of the row's cache. A batch is one.
fn permits(run: &Sorted, process: u32, row: usize) -> Vec<Span> {
    let loads = siblings(row).flat_map(|it| &run.rows[it].loads);
    let mut spans: Vec<_> = loads.filter(|it| it.process == process).map(|it| it.span).collect();
    spans.sort_by_key(|span| span.began);
    spans.dedup();
    spans
}

fn running(spans: &[Span], at: Duration) -> usize {
    spans.iter().filter(|span| span.overlaps(at, at)).count()
}

pub fn check_loads(run: &Sorted, index: usize, coverage: &mut Coverage) -> Verdict {
    for outage in &run.outages {
        if index == siblings(index).start {
            check_limit(run, outage, index, coverage)?;
        }
        if outage.keeps_copies && !run.rows[index].lifetimes.evicts {
            check_pace(run, outage, index, coverage)?;
        }
    }
    Ok(())
}

fn check_limit(run: &Sorted, outage: &Outage, index: usize, coverage: &mut Coverage) -> Verdict {
    let lifetimes = &run.rows[index].lifetimes;
    let Some(most) = lifetimes.max_loads else { return Ok(()) };
    // A permit lapses at `load_timeout`.
    let lapse =
        |it: Span| Span { ended: it.ended.min(it.began + lifetimes.load_timeout - TICK), ..it };
    let held: Vec<_> = permits(run, outage.process, index).into_iter().map(lapse).collect();
    for at in held.iter().map(|it| it.began).filter(|at| outage.span.overlaps(*at, *at)) {
        let (count, process) = (running(&held, at), outage.process);
        coverage.loads_at_limit += u64::from(count == most);
        if count > most {
            return Err(format!(
                "in an outage, `max_loads` holds: {count} of row {index}'s cache in {process} at {at:?}"
            ));
        }
    }
    Ok(())
}

/// While a process has a fresh copy, it loads the key once a second at most, and never if that was put.
fn check_pace(run: &Sorted, outage: &Outage, index: usize, coverage: &mut Coverage) -> Verdict {
    let (row, process) = (&run.rows[index], outage.process);
    let mut last_reload: Option<&Load> = None;
    for load in row.loads.iter().filter(|it| it.process == process) {
        let at = load.span.began;
        if !outage.span.overlaps(at, at) {
            continue;
        }
        // A read that did not wait shows that there was a copy.
        let copy = row.reads.iter().find_map(|read| {
            let (Answer::Value(value), Seen::Itself) = (read.answer, read.seen) else {
                return None;
            };
            let shows_copy = read.process == process && !read.has_waited && !read.in_transaction;
            let Span { began, ended } = read.span;
            let is_in_time = outage.span.began < began && ended < at;
            let is_fresh = at.saturating_sub(value.made_at) + TICK < row.lifetimes.quiet;
            (shows_copy
                && is_in_time
                && is_fresh
                && !may_have_dropped(run, outage, index, began, at))
            .then_some((value, began))
        });
        let Some((copy, seen_at)) = copy else { continue };
        coverage.reloads += 1;
        let is_too_soon =
            |last: &Load| seen_at < last.span.began && at + TICK < last.span.began + PACE;
        if copy.is_put {
            return Err(format!(
                "in an outage, a value that was put is kept: {copy:?} and {load:?}"
            ));
        } else if let Some(last) = last_reload.replace(load).filter(|it| is_too_soon(it)) {
            return Err(format!("in an outage, one reload a second: {last:?} and {load:?}"));
        }
    }
    Ok(())
}

/// Whether an invalidation, or the end of an earlier gap, may have dropped a copy between two times.
fn may_have_dropped(
    run: &Sorted,
    outage: &Outage,
    index: usize,
    from: Duration,
    to: Duration,
) -> bool {
    // A batch gives each of its keys the tags of all.
    let rows =
        if run.rows[index].lifetimes.has_late_tags { siblings(index) } else { index..index + 1 };
    let since = from.saturating_sub(run.bounds.settling);
    rows.flat_map(|it| &run.rows[it].changes).any(|span| span.overlaps(since, to))
        || run.deaf.of(outage.process).any(|gap| gap.began < outage.span.began && from < gap.ended)
}
