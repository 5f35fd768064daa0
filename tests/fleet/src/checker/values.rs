//! What one answer shows by itself.

use super::invalidations::is_below;
use super::lifetimes::PROVISIONAL_FOR;
use super::{Coverage, Sorted, Verdict};
use crate::history::{Answer, Event, Kind, Read, Seen, exists_at};

pub fn check_event(event: &Event, coverage: &mut Coverage) -> Verdict {
    match *event {
        Event::GaveUp { stuck: true, .. } => Err(format!("2, no stuck key: {event:?}")),
        Event::Refresh { answer: Some(answer), floor, .. } if is_below(answer, floor) => {
            Err(format!("a refresh loads anew: {event:?}"))
        }
        Event::Refresh { answer: Some(_), .. } => {
            coverage.refreshes += 1;
            Ok(())
        }
        _ => Ok(()),
    }
}

pub fn check(run: &Sorted, read: &Read, coverage: &mut Coverage) -> Verdict {
    let (lifetimes, bounds) = (&run.rows[read.row].lifetimes, run.bounds);
    let breach = |rule| Err(format!("{rule}: {read:?}"));
    if let Some(written) = read.own_write {
        coverage.reads_of_own_writes_in_transactions += 1;
        let seen = if let Answer::Value(value) = read.answer { Some(value.version) } else { None };
        if seen != exists_at(written).then_some(written) {
            return breach("12, a transaction sees its own write");
        }
    }
    let Answer::Value(value) = read.answer else { return Ok(()) };
    let stale_from = value.made_at + lifetimes.ttl + bounds.settling;
    match read.seen {
        _ if value.row != read.row => breach("8, no wrong value"),
        _ if value.is_from_transaction
            && (!read.in_transaction || value.made_at < read.span.began) =>
        {
            breach("12, a transaction's load is its caller's alone")
        }
        Seen::Itself if read.span.began > stale_from + lifetimes.max_stale => {
            breach("5, no lifetime is extended")
        }
        // A page reads its row last, or just before a pause that is well within `settling`.
        Seen::In { kind: Kind::Page, made_at, .. } if made_at > stale_from => {
            coverage.provisional_reads += 1;
            match read.span.began > made_at + PROVISIONAL_FOR + bounds.settling {
                true => breach("11, a provisional value is fresh for a second"),
                false => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
