//! What a call inside `seawall::refresh` does beyond a load.
//!
//! Its value takes the place of one that may still be fresh. So, as after a `put`, other processes
//! must drop their copies, and entries that were computed from the old value must end. Where the new
//! value can't be stored, the key is invalidated instead.

use std::sync::Arc;

use super::outcome::Outcome;
use super::request::{LocalCopy, Request};
use super::store::{self, Stored};
use crate::backend;
use crate::client::Client;
use crate::clock::Time;
use crate::entry::Entry;
use crate::process::{Unsent, Write};
use crate::scope::{Action, Target};

fn removal(Request { engine, key, .. }: &Request<'_>) -> Target {
    Target::new(&engine.scope, Action::Remove((*key).clone()))
}

/// Takes the lease from a load that began before this call. The cell's record is stale or missing,
/// so to expire it changes nothing else.
pub(super) async fn end_older_load(
    request: &Request<'_>,
    Client { link, .. }: &Client,
) -> backend::Result<()> {
    let target = Target::new(&request.engine.scope, Action::Expire(request.key.clone()));
    link.call(link.backend.invalidate(&link.notice(&target))).await
}

/// Invalidates the key without waiting, since the load has shown that its entry is out of date.
pub(super) fn discard(request: &Request<'_>) {
    let mut write = Write::new(Arc::clone(&request.engine.process), None);
    write.targets.push(removal(request));
    request.transaction.iter().for_each(|transaction| transaction.hold(&mut write));
    write.defer();
}

/// Puts the entry in place of the old one, and ends the flight. False if it was not stored.
pub(super) async fn replace(
    request: &mut Request<'_>,
    entry: Option<&Arc<Entry>>,
    now: Time,
) -> bool {
    if request.transaction.is_some() {
        discard(request);
        return false;
    }
    let (engine, target) = (request.engine, removal(request));
    let unsent = Unsent::new(&engine.process.invalidator, vec![target.clone()]);
    let Some(entry) = entry else {
        // A failure is queued and retried.
        let _ = unsent.send().await;
        return false;
    };
    let outcome = || Outcome::Fresh(Arc::clone(entry));
    if !engine.scope.in_backend && entry.meta.is_kept(now) {
        let is_stored = request.land(outcome, LocalCopy::Replace(entry));
        // A flight that was detached leaves the key to the write that did so, unless that only expired it.
        let has_changed = entry.meta.basis.as_ref().is_some_and(|basis| basis.has_changed());
        if is_stored
            || (!has_changed && request.local_copy(now).is_none_or(|it| it.meta.is_fresh(now)))
        {
            unsent.dismiss();
        }
        return is_stored;
    }
    let was_held = request.lease.as_ref().is_some_and(|grant| !grant.held.is_lost());
    let stored = store::in_backend(request, entry, now).await;
    let is_old_record_gone = match (stored, engine.client()) {
        // The cell may hold the value of a later `put`, which must stay.
        (Stored::Fenced, Some(Client { link, .. })) if was_held => {
            let found = link.call(link.backend.read(&target.address())).await;
            found.is_ok_and(|found| found.is_none_or(|it| !it.record.fresh_for.is_zero()))
        }
        _ => stored == Stored::Yes,
    };
    match engine.client().filter(|_| is_old_record_gone) {
        Some(Client { link, .. }) => {
            let is_announced = entry.meta.absent || link.announce_to_filter(&target).await.is_ok();
            if is_announced && link.deliver_after_seizing(&target).await.is_ok() {
                unsent.mark_sent();
            } else {
                drop(unsent);
            }
        }
        None => drop(unsent.send().await),
    }
    request.land(outcome, LocalCopy::Leave);
    stored == Stored::Yes
}
