//! Notes reads for `idle` and `refresh_ahead`.
//!
//! Few reads need noting. An entry says when the next one does, and until then hits write nothing.

use std::sync::Arc;
use std::time::Duration;

use super::cache::Engine;
use super::query::Query;
use crate::clock::Time;
use crate::deps::{Usage, Validity};
use crate::entry::{Entry, Meta};
use crate::remote::Extension;

/// A noted read keeps an entry for `idle` and this share more, and so stands for the reads in that
/// share. It is under the quarter that is promised, which leaves room for delays.
const SPARE_SHARE: u32 = 5;

/// When an entry that was last read then goes idle.
pub(crate) fn idle_after(engine: &Engine, read_at: Time) -> Time {
    engine.policy.idle.map_or(Time::NEVER, |idle| read_at + idle + idle / SPARE_SHARE)
}

/// Whether the cache's entries have a [`Usage`].
#[inline]
pub(crate) fn is_followed(Engine { policy, .. }: &Engine) -> bool {
    policy.idle.is_some() || policy.strategy.plan().keeps_warm
}

/// Starts to follow the reads of a new entry.
pub(crate) fn follow(engine: &Engine, meta: &Meta, validity: &mut Validity, idle_until: Time) {
    let note_at = match engine.policy.strategy.plan().keeps_warm && !meta.is_absent() {
        true => Time::ZERO,
        false if idle_until == Time::NEVER => return,
        false => next_note(engine, idle_until),
    };
    validity.details_mut().usage = Usage { note_at: note_at.into(), idle_until: idle_until.into() };
}

/// From then on a read would leave the entry less than `idle` to live.
fn next_note(engine: &Engine, idle_until: Time) -> Time {
    engine.policy.idle.map_or(Time::NEVER, |idle| idle_until.minus(idle))
}

/// A caller gets this entry.
pub(crate) fn note_read(query: Query<'_>, entry: &Entry) {
    let engine = query.engine;
    let Some(details) = entry.validity().details.as_ref().filter(|_| is_followed(engine)) else {
        return;
    };
    let Usage { note_at, idle_until } = &details.usage;
    let now = engine.clock().now();
    if now < note_at.get() {
        return;
    }
    if let Some(idle) = engine.policy.idle.filter(|idle| idle_until.get() <= now + *idle) {
        let could_last_longer = idle_until.get() < entry.meta.keep_until.get();
        idle_until.raise(idle_after(engine, now));
        if could_last_longer {
            tell_backend(query, idle, now);
        }
    }
    let for_schedule = match engine.policy.strategy.plan().keeps_warm {
        true => engine.schedule.note_read(query.key(), now),
        false => Time::NEVER,
    };
    note_at.set(for_schedule.min(next_note(engine, idle_until.get())));
}

fn tell_backend(query: Query<'_>, idle: Duration, now: Time) {
    let Some(client) = query.trusted_client() else { return };
    let extension = Extension {
        until: idle_after(query.engine, now),
        slack: idle / 1000,
        give_up_at: now + idle.min(query.engine.policy.load_timeout),
        longest_pause: idle / 10,
        tags: query.tag_keys(),
    };
    client.extensions.request(Arc::from(query.engine.scope.whole_key(query.key())), extension);
}
