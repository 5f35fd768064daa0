//! One load serves all, unless something may rightly have caused another.

use std::time::Duration;

use super::{Bounds, Coverage, Sorted, Verdict};
use crate::caches::siblings;
use crate::derived::partner;
use crate::history::{Kind, Load, Span};
use crate::policies::Lifetimes;

const MOST_PROCESSES: usize = 4;

pub fn check(run: &Sorted, index: usize, coverage: &mut Coverage) -> Verdict {
    let (row, lifetimes) = (&run.rows[index], &run.rows[index].lifetimes);
    // The end of a gap counts as an invalidation of running loads. That costs a second one where
    // no lease holds callers back, and where a load's dependencies may have changed.
    let gaps_count = lifetimes.loads_per_process || lifetimes.has_late_tags;
    let mut excuses: Vec<_> = disturbances(run, index).collect();
    excuses.extend(run.deaf.spans().filter(|_| gaps_count));
    excuses.extend(row.given_up.iter().filter(|_| !lifetimes.outlasts_callers));
    // The guarantee ends at `load_timeout`, where a load in its caller goes on without its lease.
    let is_overdue = |span: &Span| span.ended - span.began > lifetimes.load_timeout;
    excuses.extend(row.loads.iter().map(|load| load.span).filter(is_overdue));
    if lifetimes.has_late_tags {
        // A batch gives each of its keys the tags of all.
        excuses.extend(siblings(index).flat_map(|it| troubles(run, it)));
    }
    check_loads((&succeeded(&row.loads), &row.calls), &excuses, lifetimes, run.bounds, coverage)?;
    if !lifetimes.max_stale.is_zero() || lifetimes.has_late_tags || lifetimes.has_ttl_from {
        return Ok(());
    }
    let loads = &row.derived_loads[Kind::Pair as usize];
    let of_inputs = troubles(run, index).chain(troubles(run, partner(index)));
    let excuses: Vec<_> = of_inputs.chain(failed(loads)).chain(run.deaf.spans()).collect();
    // An input's record gets a new token when a read extends it, and may have gone idle or expired.
    // Then only a process's second load is sure of the copy that it has read.
    let may_end = lifetimes.idle.is_some() || lifetimes.ttl < Duration::from_secs(1);
    let spare_loads = if may_end { MOST_PROCESSES } else { 0 };
    let of_pair = Lifetimes { spare_loads, ..*run.of_kind(Kind::Pair) };
    check_loads((&succeeded(loads), &[]), &excuses, &of_pair, run.bounds, coverage)
}

fn succeeded(loads: &[Load]) -> Vec<Load> {
    loads.iter().filter(|load| load.succeeded).copied().collect()
}

fn failed(loads: &[Load]) -> impl Iterator<Item = Span> {
    loads.iter().filter(|load| !load.succeeded).map(|load| load.span)
}

/// Whatever may rightly cause another load of the row, apart from a cancelled call.
fn disturbances(run: &Sorted, index: usize) -> impl Iterator<Item = Span> {
    let row = &run.rows[index];
    row.changes.iter().chain(&run.losses).copied().chain(failed(&row.loads)).chain(run.cut.spans())
}

fn troubles(run: &Sorted, index: usize) -> impl Iterator<Item = Span> {
    disturbances(run, index).chain(run.rows[index].given_up.iter().copied())
}

fn check_loads(
    (loads, calls): (&[Load], &[(Span, bool)]),
    disturbances: &[Span],
    lifetimes: &Lifetimes,
    bounds: Bounds,
    coverage: &mut Coverage,
) -> Verdict {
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
