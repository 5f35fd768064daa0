//! A loaded entry's way into the backend.

use std::time::Duration;

use futures_util::future::join;

use super::engine::Engine;
use super::grant::{Grant, Vouching};
use super::lifetimes::Lifetimes;
use super::request::Request;
use super::vouch::{self, Vouched};
use super::{record, signature, tags};
use crate::clock::Time;
use crate::codec::{Origin, Signed};
use crate::entry::Entry;
use crate::remote::Client;

/// What became of an entry on its way to the backend.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stored {
    /// The cell has its record, or its hint.
    Yes,
    /// The backend can't take it, but it is as good as any local copy.
    No,
    /// Its lease was taken away, as an invalidation or a `put` does.
    Fenced,
    /// Something that it was computed from has changed.
    Overtaken,
}

/// Stores the entry under the request's lease.
pub(super) async fn in_backend(request: &mut Request<'_>, entry: &Entry, now: Time) -> Stored {
    let engine = request.engine;
    request.hold_through(engine.process.settings.timeout);
    let (Some(client), Some(grant)) = (engine.client(), request.lease.take()) else {
        return Stored::No;
    };
    let lineage = entry.meta.basis.as_ref().and_then(|basis| basis.lineage.as_ref());
    if lineage.is_some_and(|lineage| lineage.has_changed()) {
        return Stored::Overtaken;
    }
    let record = entry.meta.is_kept(now).then(|| record::encode(engine, &**request.values, entry));
    let Some(mut record) = record.and_then(Result::ok) else {
        grant.held.discard_record();
        return Stored::No;
    };
    let vouched = vouched(engine, client, &grant, entry, entry.meta.kept_until() - now).await;
    let meta = &entry.meta;
    let deadline = meta.basis.as_ref().and_then(|basis| basis.deadline);
    if meta.is_provisional() {
        Lifetimes::make_provisional(meta, now);
    }
    let signed = Signed {
        omissions: request.values.omissions(entry.value()),
        deadline_after: deadline.map(|deadline| deadline - meta.keep_until.get()),
        ..signature::sign(request, grant.generation, meta.is_absent())
    };
    let mut extras = record::extras_of(entry, Origin::Loaded(signed));
    match vouched {
        None => {}
        Some(Vouched::Yes(listed)) => extras.dependencies.clone_from(listed),
        Some(Vouched::NotYet { listed, has_new_tag }) => {
            if grant.follows_hint && *has_new_tag {
                engine.report.new_tags_again();
            }
            (extras.dependencies, extras.is_hint) = (listed.clone(), true);
            (record.payload, record.compressed) = Default::default();
        }
        Some(Vouched::Overtaken) => return Stored::Overtaken,
        Some(Vouched::LocalOnly) => {
            grant.held.discard_record();
            return Stored::No;
        }
    }
    extras.reserve = record::set_lifetime(&mut record, entry, engine.clock().now());
    if extras.is_hint {
        record.fresh_for = Duration::ZERO;
    }
    record.stamp = record::stamp(&grant.tag_tokens, &extras.origin);
    extras.add_to(&mut record);
    let life = tags::life_for(engine, &record);
    let stored = join(grant.held.store(&record), tags::take(request, client, life)).await.0;
    match stored {
        Ok(true) if extras.is_hint => {}
        // The store shows that the key was not invalidated until now. A tag or a dependency may have
        // been, since that takes no lease away, so such a copy still counts from the start of its load.
        Ok(true) => {
            let has_flags = meta.basis.as_ref().is_some_and(|basis| basis.has_flags());
            let confirmed_at = if has_flags { request.began_at } else { now };
            meta.checked_until.set(engine.lifetimes.checked_until(confirmed_at));
        }
        Ok(false) => return Stored::Fenced,
        Err(_) => {
            engine.report.counts().backend_errors.increment();
            return Stored::No;
        }
    }
    Stored::Yes
}

/// `None` for an entry that depends on nothing. The keys of one batch share the answer.
async fn vouched<'g>(
    engine: &Engine,
    client: &Client,
    grant: &'g Grant,
    entry: &Entry,
    keep_for: Duration,
) -> Option<&'g Vouched> {
    let lineage = entry.meta.basis.as_ref()?.lineage.as_ref()?;
    let Vouching { keys, answer } = &**grant.vouching.as_ref()?;
    // A token must outlast its records. One that goes earlier causes misses, and nothing worse.
    let life = if *keys == 1 { keep_for } else { engine.lifetimes.longest() };
    let life = life.saturating_add(engine.policy.load_timeout);
    let ask = || async {
        vouch::vouch(engine, client, lineage, (*keys, life)).await.unwrap_or_else(|_| {
            engine.report.counts().backend_errors.increment();
            Vouched::LocalOnly
        })
    };
    Some(Box::pin(answer.get_or_init(ask)).await)
}
