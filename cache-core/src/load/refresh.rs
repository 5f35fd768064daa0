//! The commit of a load inside `seawall::refresh`.
//!
//! Its value takes the place of one that may still be fresh. So, as after a `put`, other processes
//! must drop their copies, and entries that were computed from the old value must end. Where the new
//! value can't be stored, the key is invalidated instead.

use std::sync::Arc;

use super::guard::{KeyLoad, LoadGuard};
use crate::backend::{self, Claim, ClaimMode, Token};
use crate::clock::Time;
use crate::engine::{CopyChange, Outcome};
use crate::entry::Entry;
use crate::invalidate::InvalidationGuard;
use crate::records::{SharedValidation, Stored};
use crate::remote::{Client, ReplayCount};
use crate::scope::Target;

/// Invalidates the key when it is dropped. Inside a transaction it is empty, and that does it instead.
pub(super) fn invalidation(guard: &KeyLoad<'_>) -> InvalidationGuard {
    let outbox = &guard.query.engine.process.outbox;
    let mut invalidation = InvalidationGuard::new(outbox, vec![guard.query.removal()]);
    if let Some(transaction) = guard.transaction() {
        transaction.keep(&mut invalidation);
    }
    invalidation
}

/// Puts the entry in place of the old one, and ends the flight. False if it was not stored.
pub(super) async fn replace(
    mut guard: LoadGuard<'_>,
    entry: Option<&Arc<Entry>>,
    shared: &SharedValidation,
    now: Time,
) -> bool {
    let query = guard.query;
    // Whatever fails below leaves it to this, which is queued and retried.
    let invalidation = invalidation(&guard);
    let Some(entry) = entry else {
        drop(guard);
        let _ = invalidation.send().await;
        return false;
    };
    let outcome = || Outcome::Fresh(Arc::clone(entry));
    if query.engine.client().is_none() && entry.is_kept(now) {
        let old = guard.stale();
        let is_stored = guard.complete(outcome, CopyChange::Replace(entry));
        let is_newer = |copy: Arc<Entry>| old.is_none_or(|old| !Arc::ptr_eq(&old, &copy));
        // A later `put` has done all that is needed here, and its value must stay.
        if is_stored || query.local_copy(now).is_some_and(is_newer) {
            let _ = invalidation.send_to_others().await;
        }
        return is_stored;
    }
    let held = guard.lease.as_ref().map(|it| &it.held).filter(|held| !held.is_lost());
    let lease = held.map(|held| (held.token(), held.replays));
    let stored = guard.store_in_backend(entry, shared, now).await;
    let told = match query.engine.client().zip(lease) {
        Some((client, lease)) => {
            tell_others(client, &query.removal(), stored, lease, entry.meta.is_absent()).await
        }
        None => Ok(false),
    };
    match told {
        Ok(true) => invalidation.mark_sent(),
        Ok(false) => drop(invalidation.send().await),
        Err(_) => drop(invalidation),
    }
    guard.complete(outcome, CopyChange::Leave);
    matches!(stored, Stored::Yes | Stored::AsHint) && told == Ok(true)
}

/// The rest of an invalidation, after a store under `token`. False if the cell may still hold the old
/// record, and so needs a whole one.
async fn tell_others(
    Client { link, leases, .. }: &Client,
    target: &Target,
    stored: Stored,
    (token, replays): (Token, ReplayCount),
    is_absent: bool,
) -> backend::Result<bool> {
    let address: Arc<str> = target.address().into();
    match stored {
        Stored::No | Stored::Overtaken => return Ok(false),
        // A fresh record is that of a later `put` or load, and must stay.
        Stored::Fenced => {
            if link.read(&address).await?.is_some_and(|found| found.record.fresh_for.is_zero()) {
                return Ok(false);
            }
        }
        // The old record was under this token during the load, and a copy of it would pass for the new
        // one (`records/validate.rs`). A claim gives the cell another.
        Stored::Yes | Stored::AsHint => {
            let claim =
                Claim { reject: Some(token), ..Claim::new(ClaimMode::Exclusive, leases.length) };
            if let (_, Some(lease)) = leases.claim(&address, &claim).await? {
                lease.release().await?;
            }
        }
    }
    let announced = if is_absent { Ok(()) } else { link.announce_to_filter(target).await };
    link.deliver_after_seizing(target, None, announced, replays).await.map(|()| true)
}
