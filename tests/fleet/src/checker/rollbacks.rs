//! When an invalidation that a server has lost must hold again.

use std::time::Duration;

use super::{Coverage, Sorted};
use crate::history::{Invalidation, Read, Span};

/// Since when the backend must have had the invalidation, which it first took at `taken_at`, for a
/// read by another process. `None` if no process that knew of it has lived through its loss.
pub fn restored_at(
    run: &Sorted,
    (invalidation, taken_at): (&Invalidation, Duration),
    read: &Read,
    coverage: &mut Coverage,
) -> Option<Duration> {
    let mut restored_at = taken_at;
    for lost in run.rollbacks.iter().filter(|lost| lost.ended <= read.span.ended) {
        if lost.overlaps(invalidation.span.began, restored_at) {
            let witnesses = run.delivered.iter().map(|(process, _)| *process);
            let witnesses = witnesses.filter(|it| knows_of(run, *it, invalidation, lost));
            restored_at =
                witnesses.map(|it| calm_after(run, it, lost.ended)).min()?.max(restored_at);
        }
    }
    if restored_at > taken_at && restored_at < read.span.began {
        coverage.after_rollbacks += 1;
        let has_died = run.delivered.iter().all(|(it, _)| *it != invalidation.process);
        coverage.after_rollbacks_by_witnesses += u64::from(has_died);
    }
    Some(restored_at)
}

/// It made the invalidation, or has heard of it and been in touch with the backend until its loss.
fn knows_of(run: &Sorted, process: u32, invalidation: &Invalidation, lost: &Span) -> bool {
    let Span { began, ended } = invalidation.span;
    let has_begun = |it: &(u32, Duration)| it.0 == process && it.1 < began;
    process == invalidation.process
        || (run.starts.iter().any(has_begun)
            && ended + run.bounds.notice < lost.ended
            && !run.deaf.struck(process, began, ended + run.bounds.notice)
            && !run.cut.struck(process, began.saturating_sub(run.bounds.settling), lost.ended))
}

/// When the process has first had `settling` with no fault, from `time` on.
fn calm_after(run: &Sorted, process: u32, time: Duration) -> Duration {
    let mut cuts: Vec<_> = run.cut.of(process).collect();
    cuts.sort_by_key(|cut| cut.began);
    let settling = run.bounds.settling;
    let prolong = |from: Duration, cut: &Span| match cut.overlaps(from, from + settling) {
        true => cut.ended.max(from),
        false => from,
    };
    cuts.iter().fold(time, prolong) + settling
}
