//! The step of a caller that has joined another's flight.

use super::begin::{Next, begin};
use super::caller::{AnsweredBy, Caller, Waits};
use super::peek;
use crate::clock::Time;
use crate::engine::Outcome;
use crate::error::Refusal;
use crate::local::Waiter;

/// What a caller does if another caller or process is loading its key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnBusy {
    Wait,
    /// A batch first loads the keys that it has got, and a reload leaves the key to the other.
    Return,
}

/// `None` only under [`OnBusy::Return`].
pub(super) async fn wait<'a>(
    caller: &mut Caller<'a>,
    waiter: Waiter<'a, Outcome>,
    on_busy: OnBusy,
) -> Option<Next<'a>> {
    // Such a leader won't hand on the old value that would do for this caller.
    let old_will_do = waiter.leader_refresh.is_some()
        || (waiter.leader_wants_fresh && caller.accept.takes_stale());
    if old_will_do || caller.wait.must_not_wait {
        let declared = caller.query.watch_declared(false);
        if let Some((outcome, by)) = Box::pin(peek::find(caller, &declared, None)).await {
            return Some(caller.ready(outcome, by));
        }
    }
    // A wait that ends at `soft_timeout` can't deadlock.
    let could_deadlock = caller.wait.must_not_wait && caller.soft_deadline == Time::NEVER;
    if could_deadlock || waiter.may_load_too(caller.waits.as_ref().map_or(0, |it| it.failures)) {
        return Some(caller.load_alone(caller.query.watch_declared(false)));
    } else if on_busy == OnBusy::Return {
        return None;
    }

    let clock = caller.query.engine.clock();
    let deadline = caller.deadline();
    let Waits { since, changes_before, .. } = *caller.begin_waiting();
    let outcome = waiter.outcome(clock, deadline).await;
    let is_first = outcome.is_some()
        && !std::mem::replace(&mut caller.begin_waiting().has_outlasted_flight, true);
    let outcome = match outcome {
        // Nothing tells whether its rows had changed before this caller came.
        Some(outcome) if is_first && outcome.was_unheard_since(changes_before) => None,
        Some(_) if caller.accept.excludes_load(waiter.leader_refresh) => None,
        Some(outcome) if outcome.was_overtaken_by(since) => None,
        Some(Outcome::Stale(_)) if !caller.accept.takes_stale() => None,
        Some(Outcome::Refused(..)) if !caller.wait.can_be_refused => None,
        Some(outcome) => Some(outcome),
        None => {
            let last_stale = &mut caller.begin_waiting().last_stale;
            *last_stale = waiter.stale().or(last_stale.take());
            (clock.now() >= deadline)
                .then(|| Outcome::Refused(Refusal::WaitedTooLong, last_stale.take()))
        }
    };
    Some(match outcome {
        Some(outcome) => caller.ready(outcome, AnsweredBy::Flight),
        None => begin(caller),
    })
}
