//! When a value must end: at its `ttl`, at a `ttl_from` deadline, after a second if it went without
//! an input, and when nobody reads it.

use std::time::Duration;

use super::sorted::Row;
use super::{Bounds, Coverage, Sorted, Verdict};
use crate::history::{Answer, Read, Seen, Value};

/// How long a value is fresh at most that went without an input, or had a stale one.
pub const PROVISIONAL_FOR: Duration = Duration::from_secs(1);

/// A `put` sends its lifetime after a round trip, whose request the network may repeat.
const LEGS_OF_PUT: u32 = 4;

pub fn check(run: &Sorted, read: &Read, coverage: &mut Coverage) -> Verdict {
    let (row, called) = (&run.rows[read.row], run.of_read(read));
    let value = if let Answer::Value(value) = read.answer { Some(value) } else { None };
    let (made_at, legs) = match (read.seen, value) {
        (Seen::In { made_at, .. }, _) => (made_at, 1),
        (Seen::Itself, Some(value)) => (value.made_at, legs_of(value)),
        // An absence doesn't tell its age.
        (Seen::Itself, None) => return check_idle(read, row, run.bounds, coverage),
    };
    let after = |life| run.timing.end((made_at, made_at), life, (1, legs));
    let fresh_for = |life| (after(life), after(life + called.max_stale));
    let ends = |rule, ends| match is_within(run, read, made_at, ends) {
        true => Ok(()),
        false => Err(format!("{rule}, here by {ends:?}: {read:?}")),
    };
    let (was_stored, path) = (made_at < read.span.began, read.seen.path());

    if called.idle.is_none() {
        let shown = read.fresh_for.or(called.max_stale.is_zero().then_some(Duration::ZERO));
        let is_near = |it| read.span.began.saturating_add(it) > made_at + called.ttl * 3 / 4;
        coverage.near_ttl += u64::from(shown.is_some_and(is_near));
        ends("nothing is fresh past its `ttl`", fresh_for(called.ttl))?;
    }
    if let Some(input) = value.filter(|_| row.lifetimes.has_ttl_from) {
        let outer = path.len() as u32;
        let way = (1 + outer, legs_of(input) + outer);
        let deadline = run.timing.end((input.made_at, made_at), input.lasts(), way);
        coverage.under_deadline += u64::from(was_stored && outer > 0);
        ends("a value ends at a `ttl_from` deadline", (deadline, deadline))?;
    }
    if let Seen::In { lacks_input: true, .. } = read.seen {
        coverage.lacking_input += u64::from(was_stored);
        let rule = "a value that went without an input is fresh for a second";
        ends(rule, fresh_for(PROVISIONAL_FOR))?;
    }
    check_idle(read, row, run.bounds, coverage)
}

fn legs_of(value: Value) -> u32 {
    if value.is_put { LEGS_OF_PUT } else { 1 }
}

/// A load answers those who wait for it, however long it has taken.
fn is_within(
    run: &Sorted,
    read: &Read,
    made_at: Duration,
    (fresh_until, kept_until): (Duration, Duration),
) -> bool {
    let claimed = read.fresh_for.map(|span| read.span.began.max(made_at).saturating_add(span));
    claimed.is_none_or(|until| until <= fresh_until)
        && run.timing.judged_from(read) <= kept_until.max(made_at)
}

/// After a long enough gap between calls, a read gets no value from before the gap.
fn check_idle(read: &Read, row: &Row, bounds: Bounds, coverage: &mut Coverage) -> Verdict {
    let (Some(idle), Seen::Itself) = (row.lifetimes.idle, read.seen) else { return Ok(()) };
    let earlier = row.calls.iter().take_while(|(span, _)| span.began < read.span.began);
    let Some(last_call) = earlier.map(|(span, _)| span.ended).max() else { return Ok(()) };
    let ends_by = |time: Duration| time + idle * 5 / 4 + bounds.settling;
    coverage.idle_reads += u64::from(read.span.began > ends_by(last_call));
    match read.answer {
        Answer::Value(value) if read.span.began > ends_by(last_call.max(value.made_at)) => {
            Err(format!("an entry that nobody reads ends: {read:?}"))
        }
        _ => Ok(()),
    }
}
