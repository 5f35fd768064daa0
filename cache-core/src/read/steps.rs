//! Takes a read from step to step.

use super::begin::{Next, Read, begin};
use super::caller::Caller;
use super::peek;
use super::wait::{self, OnBusy};
use crate::context::yield_to_audit;
use crate::records::SharedChecks;

/// A whole read, for a caller that waits for others' loads.
pub(crate) async fn read<'a>(
    caller: &mut Caller<'a>,
    mut next: Next<'a>,
    checks: Option<&SharedChecks>,
) -> Read<'a> {
    loop {
        match finish(caller, next, OnBusy::Wait, checks).await {
            Some(read) => return read,
            None => next = begin(caller),
        }
    }
}

/// It may wait for another's load, but runs none. `None` only under [`OnBusy::Return`].
///
/// The reads of one batch pass the same `checks`.
pub(crate) async fn finish<'a>(
    caller: &mut Caller<'a>,
    mut next: Next<'a>,
    on_busy: OnBusy,
    checks: Option<&SharedChecks>,
) -> Option<Read<'a>> {
    // Round trips are boxed, so that a waiter's future is small.
    loop {
        next = match next {
            Next::Done(read) => return Some(read),
            Next::Wait(waiter) => wait::wait(caller, waiter, on_busy).await?,
            Next::Lead(leader) => Box::pin(leader.fetch(caller, on_busy, checks)).await?,
            Next::CatchUp => match Box::pin(caller.catch_up()).await {
                true => begin(caller),
                false => caller.give_up(None),
            },
            Next::YieldToAudit => {
                yield_to_audit().await;
                begin(caller)
            }
            Next::ReadPrivately => Box::pin(peek::read_privately(caller, checks)).await,
        };
    }
}
