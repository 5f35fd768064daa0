//! Holds a history against the guarantees, one row at a time.

use std::time::Duration;

use crate::caches::{Lifetimes, ROWS};
use crate::derived::{self, partner};
use crate::history::{Answer, Event, Invalidation, Kind, Load, Read, Seen, Span, exists_at};

/// How long a value that was computed from a stale one is fresh at most.
const PROVISIONAL_FOR: Duration = Duration::from_secs(1);

const MOST_PROCESSES: usize = 4;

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
    /// Those of the first four that were of a derived value.
    pub derived_reads: u64,
    pub provisional_reads: u64,
    pub reads_of_own_writes_in_transactions: u64,
    /// Reads of a row that had gone idle.
    pub idle_reads: u64,
    /// Those of `single_loads` whose entry only reads kept from going idle.
    pub extended_loads: u64,
    pub refreshes: u64,
}

#[derive(Default)]
struct Row {
    reads: Vec<Read>,
    invalidations: Vec<Invalidation>,
    loads: Vec<Load>,
    pair_loads: Vec<Load>,
    failed_pair_loads: Vec<Span>,
    /// Whatever may rightly cause another load.
    disturbances: Vec<Span>,
    /// The calls that were cancelled, which may have cut a store short.
    given_up: Vec<Span>,
    /// Under `idle`: each call, and whether it is sure to have been a read.
    calls: Vec<(Span, bool)>,
}

impl Row {
    fn troubles(&self) -> impl Iterator<Item = Span> {
        self.disturbances.iter().chain(&self.given_up).copied()
    }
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
    let (mut rows, mut fleet) = ([(); ROWS].map(|()| Row::default()), Fleet::default());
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
            Event::PairLoad(load) if load.succeeded => rows[load.row].pair_loads.push(load),
            Event::PairLoad(load) => rows[load.row].failed_pair_loads.push(load.span),
            Event::GaveUp { stuck: true, .. } => return Err(format!("2, no stuck key: {event:?}")),
            Event::GaveUp { row, span, .. } => rows[row].given_up.push(span),
            Event::Load(Load { row, span, .. }) => rows[row].disturbances.push(span),
            Event::Call { row, span, counts } => rows[row].calls.push((span, counts)),
            Event::Refresh { answer: Some(answer), floor, .. } if is_below(answer, floor) => {
                return Err(format!("a refresh loads anew: {event:?}"));
            }
            Event::Refresh { row, span, answer, .. } => {
                coverage.refreshes += u64::from(answer.is_some());
                rows[row].disturbances.push(span);
            }
            Event::Delivered { process, at } => fleet.delivered.push((process, at)),
            Event::Deaf { process, span } => fleet.deaf.push((process, span)),
            Event::Cut { process, span } => fleet.cut.push((process, span)),
            Event::Loss { at } => fleet.losses.push(Span { began: at, ended: at }),
        }
    }
    let gaps: Vec<_> = fleet.deaf.iter().map(|(_, span)| *span).collect();
    let of_kinds = [Kind::Pair, Kind::View, Kind::Page, Kind::Private]
        .map(|kind| Lifetimes::of(&derived::cache_of(kind).policy()));
    for row in &mut rows {
        row.disturbances.extend(fleet.cut.iter().map(|(_, span)| span).chain(&fleet.losses));
        row.calls.sort_by_key(|(span, _)| span.began);
        row.loads.sort_by_key(|load| load.span.began);
        row.pair_loads.sort_by_key(|load| load.span.began);
    }
    for (index, row) in rows.iter().enumerate() {
        let lifetimes = Lifetimes::of_row(index);
        // The end of a gap counts as an invalidation of running loads. That costs a second one where
        // no lease holds callers back, and where a load's dependencies may have changed.
        let gaps_count = lifetimes.loads_per_process || lifetimes.has_late_tags;
        let mut disturbances =
            [&row.disturbances[..], if gaps_count { &gaps } else { &[] }].concat();
        disturbances.extend(row.given_up.iter().filter(|_| !lifetimes.outlasts_callers));
        if lifetimes.has_late_tags {
            // A batch gives each of its keys the tags of all.
            disturbances.extend(crate::caches::siblings(index).flat_map(|it| rows[it].troubles()));
        }
        check_loads((&row.loads, &row.calls), &disturbances, &lifetimes, bounds, coverage)?;
        if lifetimes.max_stale.is_zero() && !lifetimes.has_late_tags {
            let of_inputs: Vec<_> = row.troubles().chain(rows[partner(index)].troubles()).collect();
            let disturbances = [&of_inputs[..], &row.failed_pair_loads, &gaps].concat();
            // An input's record gets a new token when a read extends it, and may have gone idle. Then
            // only a process's second load is sure of the copy that it has read.
            let spare_loads = lifetimes.idle.map_or(0, |_| MOST_PROCESSES);
            let of_pair = Lifetimes { spare_loads, ..of_kinds[0] };
            check_loads((&row.pair_loads, &[]), &disturbances, &of_pair, bounds, coverage)?;
        }
        for read in &row.reads {
            check_value(read, &lifetimes, bounds, coverage)?;
            if let Some(idle) = lifetimes.idle.filter(|_| read.seen == Seen::Itself) {
                check_idle(read, row, idle, bounds, coverage)?;
            }
            let along = along_path(read.seen, lifetimes, &of_kinds);
            let may_stay_stale = |it: &&Invalidation| it.only_expires && !along.max_stale.is_zero();
            let binding = row.invalidations.iter().filter(|it| !may_stay_stale(it));
            for invalidation in binding.filter(|_| read.own_write.is_none()) {
                let rule = binding_rule(read, invalidation, &fleet, &along, bounds, coverage);
                coverage.derived_reads += u64::from(rule.is_some() && read.seen != Seen::Itself);
                if let Some(rule) = rule.filter(|_| is_below(read.answer, invalidation.floor)) {
                    return Err(format!("{rule}: {read:?} after {invalidation:?}"));
                }
            }
        }
    }
    Ok(())
}

/// The longest `max_stale` and `local_ttl` among the caches that a read may have gone through.
fn along_path(seen: Seen, of_row: Lifetimes, of_kinds: &[Lifetimes; 4]) -> Lifetimes {
    let kinds = match seen {
        Seen::Itself => Vec::new(),
        Seen::In { kind: Kind::Page, .. } => vec![Kind::Page],
        Seen::In { kind, .. } => vec![kind, Kind::Pair],
    };
    kinds.into_iter().map(|kind| of_kinds[kind as usize]).fold(of_row, |most, it| Lifetimes {
        max_stale: most.max_stale.max(it.max_stale),
        local: most.local.max(it.local),
        ..most
    })
}

fn is_below(answer: Answer, floor: u64) -> bool {
    match answer {
        Answer::Value(value) => value.version < floor,
        Answer::Absent(latest) => (floor..=latest).all(exists_at),
    }
}

fn check_value(
    read: &Read,
    lifetimes: &Lifetimes,
    bounds: Bounds,
    coverage: &mut Coverage,
) -> Result<(), String> {
    let breach = |rule| Err(format!("{rule}: {read:?}"));
    if let Some(written) = read.own_write {
        coverage.reads_of_own_writes_in_transactions += 1;
        let seen = if let Answer::Value(value) = read.answer { Some(value.version) } else { None };
        if seen != exists_at(written).then_some(written) {
            return breach("12, a transaction sees its own write");
        }
    }
    let Answer::Value(value) = read.answer else { return Ok(()) };
    let stale_from = value.made_at + lifetimes.longest_fresh + bounds.settling;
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
        Seen::In { kind: Kind::Page, made_at } if made_at > stale_from => {
            coverage.provisional_reads += 1;
            match read.span.began > made_at + PROVISIONAL_FOR + bounds.settling {
                true => breach("11, a provisional value is fresh for a second"),
                false => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// After a long enough gap between calls, a read gets no value from before the gap.
fn check_idle(
    read: &Read,
    row: &Row,
    idle: Duration,
    bounds: Bounds,
    coverage: &mut Coverage,
) -> Result<(), String> {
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
    (loads, calls): (&[Load], &[(Span, bool)]),
    disturbances: &[Span],
    lifetimes: &Lifetimes,
    bounds: Bounds,
    coverage: &mut Coverage,
) -> Result<(), String> {
    for (index, first) in loads.iter().enumerate() {
        let mut rivals = loads[index + 1..].iter().filter(|it| {
            (!lifetimes.loads_per_process || it.process == first.process)
                && (!lifetimes.loads_per_release || it.release == first.release)
        });
        let needless = rivals.nth(lifetimes.spare_loads);
        let reads = calls.iter().filter(|(span, counts)| *counts && span.began > first.span.ended);
        let unread_until = first.span.ended + lifetimes.quiet;
        let quiet_until = reads.fold(unread_until, |until, (span, _)| match span.ended < until {
            true => until.max(span.began + lifetimes.quiet),
            false => until,
        });
        let until = needless.map_or(quiet_until, |it| it.span.began.min(quiet_until));
        let since = first.span.began.saturating_sub(bounds.settling * 3);
        if disturbances.iter().any(|span| span.overlaps(since, until)) {
            continue;
        }
        coverage.single_loads += 1;
        coverage.extended_loads += u64::from(quiet_until > unread_until + 2 * lifetimes.quiet);
        if let Some(needless) = needless.filter(|it| it.span.began < quiet_until) {
            return Err(format!("1, one load: {first:?} and {needless:?}"));
        }
    }
    Ok(())
}
