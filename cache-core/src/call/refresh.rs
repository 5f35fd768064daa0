//! What a call inside `seawall::refresh` does beyond a load.
//!
//! Its value takes the place of one that may still be fresh. So, as after a `put`, other processes
//! must drop their copies, and entries that were computed from the old value must end. Where the new
//! value can't be stored, the key is invalidated instead.

use std::sync::Arc;

use super::leading::LocalCopy;
use super::outcome::Outcome;
use super::request::Request;
use super::store::{self, Stored};
use crate::backend::{self, Claim, ClaimMode, Token};
use crate::clock::Time;
use crate::entry::Entry;
use crate::invalidate::InvalidationGuard;
use crate::remote::Client;
use crate::scope::{Action, Target};

fn removal(Request { engine, key, .. }: &Request<'_>) -> Target {
    Target::new(&engine.scope, Action::Remove(engine.public_key(key)))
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
    let mut guard = InvalidationGuard::new(&request.engine.process.outbox, vec![removal(request)]);
    if let Some(transaction) = &request.transaction {
        transaction.keep(&mut guard);
    }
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
    // Whatever fails below leaves it to this, which is queued and retried.
    let unsent = InvalidationGuard::new(&engine.process.outbox, vec![target.clone()]);
    let Some(entry) = entry else {
        let _ = unsent.send().await;
        return false;
    };
    let outcome = || Outcome::Fresh(Arc::clone(entry));
    if engine.client().is_none() && entry.meta.is_kept(now) {
        let old = request.stale();
        let is_stored = request.land(outcome, LocalCopy::Replace(entry));
        let is_newer = |copy: Arc<Entry>| old.is_none_or(|old| !Arc::ptr_eq(&old, &copy));
        // A later `put` has done all that is needed here, and its value must stay.
        if is_stored || request.local_copy(now).is_some_and(is_newer) {
            let _ = unsent.send_to_others().await;
        }
        return is_stored;
    }
    let token = request.lease.as_ref().filter(|it| !it.held.is_lost()).map(|it| it.held.token());
    let stored = store::in_backend(request, entry, now).await;
    let spread = match engine.client().zip(token) {
        Some((client, token)) => {
            spread(client, &target, (stored, token), entry.meta.is_absent()).await
        }
        None => Ok(false),
    };
    match spread {
        Ok(true) => unsent.mark_sent(),
        Ok(false) => drop(unsent.send().await),
        Err(_) => drop(unsent),
    }
    request.land(outcome, LocalCopy::Leave);
    stored == Stored::Yes && spread == Ok(true)
}

/// The rest of an invalidation, after a store under `token`. False if the cell may still hold the old
/// record, and so needs a whole one.
async fn spread(
    Client { link, leases, .. }: &Client,
    target: &Target,
    (stored, token): (Stored, Token),
    is_absent: bool,
) -> backend::Result<bool> {
    let address: Arc<str> = target.address().into();
    match stored {
        Stored::No | Stored::Overtaken => return Ok(false),
        // A fresh record is that of a later `put` or load, and must stay.
        Stored::Fenced => {
            let found = link.call(link.backend.read(&address)).await?;
            if found.is_some_and(|found| found.record.fresh_for.is_zero()) {
                return Ok(false);
            }
        }
        // The old record was under this token during the load, and a copy of it would pass for the new
        // one (`vouch.rs`). A claim gives the cell another.
        Stored::Yes => {
            let claim =
                Claim { reject: Some(token), ..Claim::new(ClaimMode::Exclusive, leases.length) };
            if let (_, Some(lease)) = leases.claim(&address, &claim).await? {
                lease.release().await?;
            }
        }
    }
    if !is_absent {
        link.announce_to_filter(target).await?;
    }
    link.deliver_after_seizing(target).await.map(|()| true)
}
