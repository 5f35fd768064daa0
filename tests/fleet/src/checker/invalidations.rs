//! Which invalidations a read must reflect.

use std::time::Duration;

use super::rollbacks::restored_at;
use super::{Coverage, Sorted, Verdict};
use crate::history::{Answer, Invalidation, Reach, Read, Seen, Span, exists_at};
use crate::policies::Lifetimes;

/// How long an old row lasts at most after a commit that Seawall can't see.
const AFTER_UNSEEN_COMMIT: Duration = Duration::from_secs(1);

pub fn check(run: &Sorted, read: &Read, coverage: &mut Coverage) -> Verdict {
    let along = along_path(run, read);
    for invalidation in run.rows[read.row].invalidations.iter().filter(|_| read.own_write.is_none())
    {
        let invalidation = &match invalidation.reach {
            Reach::Expires if !along.max_stale.is_zero() => continue,
            Reach::Absences if invalidation.floor == 0 || was_put_absent(run, read) => continue,
            Reach::Held | Reach::Absences => in_background(run, invalidation),
            _ => *invalidation,
        };
        let Some(rule) = binding_rule(read, invalidation, run, &along, coverage) else { continue };
        coverage.derived_reads += u64::from(read.seen != Seen::Itself);
        let (reach, floor) = (invalidation.reach, invalidation.floor);
        coverage.after_unseen_commits += u64::from(reach == Reach::Held && floor > 0);
        coverage.after_cut_off_inserts += u64::from(reach == Reach::Absences && exists_at(floor));
        let is_spared = reach == Reach::Absences && matches!(read.answer, Answer::Value(_));
        if !is_spared && is_below(read.answer, floor) {
            return Err(format!("{rule}: {read:?} after {invalidation:?}"));
        }
    }
    Ok(())
}

/// Such an absence outlasts a write that was cut off, and an answer doesn't tell where it came from.
fn was_put_absent(run: &Sorted, read: &Read) -> bool {
    let puts_absence = |it: &Invalidation| {
        it.reach == Reach::Puts && !exists_at(it.floor) && it.span.began < read.span.ended
    };
    run.rows[read.row].invalidations.iter().any(puts_absence)
}

/// Nobody waits for what follows an unseen commit. It has a second, its notice included.
fn in_background(run: &Sorted, planned: &Invalidation) -> Invalidation {
    let (Span { began, ended }, bounds) = (planned.span, run.bounds);
    let ended = ended + run.timing.widened(AFTER_UNSEEN_COMMIT) - bounds.notice;
    let since = began.saturating_sub(bounds.settling);
    // A process that has died sends nothing.
    let confirmed = !run.cut.struck(planned.process, since, ended)
        && run.delivered.iter().any(|(process, _)| *process == planned.process);
    Invalidation { span: Span { began, ended }, confirmed, ..*planned }
}

/// The longest `max_stale` and `local_ttl` among the caches that a read may have gone through.
fn along_path(run: &Sorted, read: &Read) -> Lifetimes {
    let outer = read.seen.path().iter().map(|kind| run.of_kind(*kind));
    outer.fold(run.rows[read.row].lifetimes, |most, it| Lifetimes {
        max_stale: most.max_stale.max(it.max_stale),
        local: most.local.max(it.local),
        ..most
    })
}

pub fn is_below(answer: Answer, floor: u64) -> bool {
    match answer {
        Answer::Value(value) => value.version < floor,
        Answer::Absent(latest) => (floor..=latest).all(exists_at),
    }
}

/// The guarantee by which `read` must reflect `invalidation`, if there is one.
fn binding_rule(
    read: &Read,
    invalidation: &Invalidation,
    run: &Sorted,
    lifetimes: &Lifetimes,
    coverage: &mut Coverage,
) -> Option<&'static str> {
    let (began, bounds) = (read.span.began, run.bounds);
    if began <= invalidation.span.ended {
        return None;
    }
    if read.process == invalidation.process {
        coverage.own_writes += 1;
        return Some("4 and 6, a process sees its own invalidation");
    }
    let in_backend_at = match invalidation.confirmed {
        true => invalidation.span.ended,
        false => run.delivered.iter().find(|(process, _)| *process == invalidation.process)?.1,
    };
    let in_backend_at = restored_at(run, (invalidation, in_backend_at), read, coverage)?;
    let age = began.checked_sub(in_backend_at)?;
    let lately = |span| began.saturating_sub(span);
    let (count, rule) = if read.from_backend {
        (&mut coverage.backend_reads, "4 and 6, the backend serves no old value")
    } else if age > bounds.notice && !run.deaf.struck(read.process, lately(bounds.notice), began) {
        (&mut coverage.heard_notices, "5, copies follow notices and gaps")
    } else if age > lifetimes.local + bounds.settling
        && !run.cut.struck(read.process, lately(bounds.settling * 2), read.span.ended)
    {
        (&mut coverage.local_ttl, "5, no copy is used past `local_ttl`")
    } else {
        return None;
    };
    *count += 1;
    Some(rule)
}
