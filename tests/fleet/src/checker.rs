//! Holds a history against the guarantees, one row at a time.

use std::time::Duration;

use crate::caches::{Lifetimes, ROWS, lifetimes};
use crate::history::{Answer, Event, Invalidation, Load, Read, Span, exists_at};

/// How slow the run's surroundings can be.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// From a notice's publication to its arrival, while the subscription works.
    pub notice: Duration,
    /// From the end of a fault until the backend is trusted again; also the longest that a load
    /// and its store take.
    pub settling: Duration,
}

/// How often each rule had something to forbid. A run in which one never does proves nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub own_writes: u64,
    pub backend_reads: u64,
    pub heard_notices: u64,
    pub local_ttl: u64,
    pub single_loads: u64,
}

#[derive(Default)]
struct Row {
    reads: Vec<Read>,
    invalidations: Vec<Invalidation>,
    loads: Vec<Load>,
    /// Whatever may rightly cause another load.
    disturbances: Vec<Span>,
}

#[derive(Default)]
struct Fleet {
    deaf: Vec<(Option<u32>, Span)>,
    cut: Vec<(Option<u32>, Span)>,
    delivered: Vec<(u32, Duration)>,
    losses: Vec<Span>,
}

fn suffered(faults: &[(Option<u32>, Span)], process: u32, from: Duration, to: Duration) -> bool {
    faults.iter().any(|(who, span)| who.is_none_or(|it| it == process) && span.overlaps(from, to))
}

/// The first breach, as text.
pub fn check(history: &[Event], bounds: Bounds, coverage: &mut Coverage) -> Result<(), String> {
    let (mut rows, mut fleet) = (<[Row; ROWS]>::default(), Fleet::default());
    for event in history {
        match *event {
            Event::Read(read) => rows[read.row].reads.push(read),
            Event::Invalidation(it) => {
                rows[it.row].invalidations.push(it);
                // One that is not confirmed may be repeated much later.
                let ended = if it.confirmed { it.span.ended } else { Duration::MAX };
                rows[it.row].disturbances.push(Span { ended, ..it.span });
            }
            Event::Load(load) if load.succeeded => rows[load.row].loads.push(load),
            Event::GaveUp { stuck: true, .. } => return Err(format!("2, no stuck key: {event:?}")),
            Event::Load(Load { row, span, .. }) | Event::GaveUp { row, span, .. } => {
                rows[row].disturbances.push(span);
            }
            Event::Delivered { process, at } => fleet.delivered.push((process, at)),
            Event::Deaf { process, span } => fleet.deaf.push((process, span)),
            Event::Cut { process, span } => fleet.cut.push((process, span)),
            Event::Loss { at } => fleet.losses.push(Span { began: at, ended: at }),
        }
    }
    for (index, row) in rows.iter_mut().enumerate() {
        let lifetimes = lifetimes(index);
        row.disturbances.extend(fleet.cut.iter().map(|(_, span)| span).chain(&fleet.losses));
        if lifetimes.loads_per_process {
            // The end of a gap detaches flights, and no lease holds these callers back.
            row.disturbances.extend(fleet.deaf.iter().map(|(_, span)| span));
        }
        row.loads.sort_by_key(|load| load.span.began);
        check_loads(row, &lifetimes, bounds, coverage)?;
        for read in &row.reads {
            check_value(read, &lifetimes, bounds)?;
            for invalidation in &row.invalidations {
                let rule = binding_rule(read, invalidation, &fleet, &lifetimes, bounds, coverage);
                if let Some(rule) = rule.filter(|_| is_below(read.answer, invalidation.floor)) {
                    return Err(format!("{rule}: {read:?} after {invalidation:?}"));
                }
            }
        }
    }
    Ok(())
}

fn is_below(answer: Answer, floor: u64) -> bool {
    match answer {
        Answer::Value(value) => value.version < floor,
        Answer::Absent(latest) => (floor..=latest).all(exists_at),
    }
}

fn check_value(read: &Read, lifetimes: &Lifetimes, bounds: Bounds) -> Result<(), String> {
    match read.answer {
        Answer::Value(value) if value.row != read.row => {
            Err(format!("8, no wrong value: {read:?}"))
        }
        Answer::Value(value)
            if read.span.began > value.made_at + lifetimes.longest + bounds.settling =>
        {
            Err(format!("5, no lifetime is extended: {read:?}"))
        }
        _ => Ok(()),
    }
}

/// The guarantee by which `read` must reflect `invalidation`, if there is one.
fn binding_rule(
    read: &Read,
    invalidation: &Invalidation,
    fleet: &Fleet,
    lifetimes: &Lifetimes,
    bounds: Bounds,
    coverage: &mut Coverage,
) -> Option<&'static str> {
    let began = read.span.began;
    if began <= invalidation.span.ended {
        return None;
    }
    if read.process == invalidation.process {
        coverage.own_writes += 1;
        return Some("4 and 6, a process sees its own invalidation");
    }
    let in_backend_at = match invalidation.confirmed {
        true => invalidation.span.ended,
        false => fleet.delivered.iter().find(|(process, _)| *process == invalidation.process)?.1,
    };
    let age = began.checked_sub(in_backend_at)?;
    let lately = |span| began.saturating_sub(span);
    let (count, rule) = if read.from_backend {
        (&mut coverage.backend_reads, "4 and 6, the backend serves no old value")
    } else if age > bounds.notice
        && !suffered(&fleet.deaf, read.process, lately(bounds.notice), began)
    {
        (&mut coverage.heard_notices, "5, copies follow notices and gaps")
    } else if age > lifetimes.local + bounds.settling
        && !suffered(&fleet.cut, read.process, lately(bounds.settling * 2), read.span.ended)
    {
        (&mut coverage.local_ttl, "5, no copy is used past `local_ttl`")
    } else {
        return None;
    };
    *count += 1;
    Some(rule)
}

fn check_loads(
    row: &Row,
    lifetimes: &Lifetimes,
    bounds: Bounds,
    coverage: &mut Coverage,
) -> Result<(), String> {
    for (index, first) in row.loads.iter().enumerate() {
        let mut rivals = row.loads[index + 1..].iter();
        let second = rivals.find(|it| !lifetimes.loads_per_process || it.process == first.process);
        let quiet_until = first.span.ended + lifetimes.quiet;
        let until = second.map_or(quiet_until, |second| second.span.began.min(quiet_until));
        let since = first.span.began.saturating_sub(bounds.settling * 3);
        if row.disturbances.iter().any(|span| span.overlaps(since, until)) {
            continue;
        }
        coverage.single_loads += 1;
        if let Some(second) = second.filter(|second| second.span.began < quiet_until) {
            return Err(format!("1, one load: {first:?} and {second:?}"));
        }
    }
    Ok(())
}
