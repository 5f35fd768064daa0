//! Notes reads for `idle` and `refresh_ahead`.
//!
//! Few reads need noting. An entry says when the next one does, and until then hits write nothing.

use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use super::request::Request;
use super::tags;
use super::want::Want;
use crate::clock::Time;
use crate::deps::{Basis, Usage};
use crate::entry::{Entry, Meta};
use crate::remote::Extension;

/// A noted read keeps an entry for `idle` and this share more, and so stands for the reads in that
/// share. It is under the quarter that is promised, which leaves room for delays.
const SPARE_SHARE: u32 = 5;

fn end_after(read_at: Time, idle: Duration) -> Time {
    read_at + idle + idle / SPARE_SHARE
}

/// Whether the cache's entries have a [`Usage`].
#[inline]
pub(super) fn is_followed(Engine { policy, .. }: &Engine) -> bool {
    policy.idle.is_some() || policy.strategy.plan().keeps_warm
}

/// Starts to follow the reads of a value that the request has loaded or put.
#[inline]
pub(super) fn follow_new(request: &Request<'_>, meta: &mut Meta, now: Time) {
    if !is_followed(request.engine) {
        return;
    }
    let idle_until = match (request.engine.policy.idle, request.want) {
        (None, _) => Time::NEVER,
        // No read has caused this reload, so the entry goes idle when the old one would have.
        (Some(idle), Want::Replacing(planned)) => {
            let old = request.stale().into_iter().chain(request.local_copy(now));
            let ends = old.map(|old| old.meta.idle_until()).filter(|end| *end < Time::NEVER);
            ends.fold(end_after(planned.last_read, idle), Time::max)
        }
        (Some(idle), _) => end_after(now, idle),
    };
    follow(request.engine, meta, (request.began_at, idle_until));
}

/// Starts to follow the reads of an entry that is no older than `began_at`.
pub(super) fn follow(engine: &Engine, meta: &mut Meta, (began_at, idle_until): (Time, Time)) {
    let note_at = match engine.policy.strategy.plan().keeps_warm && !meta.is_absent() {
        true => Time::ZERO,
        false if idle_until == Time::NEVER => return,
        false => next_note(engine, idle_until),
    };
    let usage = Usage { note_at: note_at.into(), idle_until: idle_until.into() };
    meta.basis = Some(Basis::changed(meta.basis.as_deref(), began_at, |it| it.usage = usage));
}

/// From then on a read would leave the entry less than `idle` to live.
fn next_note(engine: &Engine, idle_until: Time) -> Time {
    engine.policy.idle.map_or(Time::NEVER, |idle| idle_until.minus(idle))
}

/// A caller gets this entry.
#[inline]
pub(super) fn note_read(request: &Request<'_>, entry: &Entry) {
    if let Some(basis) = entry.meta.basis.as_ref().filter(|_| is_followed(request.engine)) {
        note_if_due(request, &entry.meta, &basis.usage);
    }
}

fn note_if_due(request: &Request<'_>, meta: &Meta, Usage { note_at, idle_until }: &Usage) {
    let (engine, now) = (request.engine, request.engine.clock().now());
    if now < note_at.get() {
        return;
    }
    if let Some(idle) = engine.policy.idle.filter(|idle| idle_until.get() <= now + *idle) {
        let could_last_longer = idle_until.get() < meta.keep_until.get();
        idle_until.raise(end_after(now, idle));
        if could_last_longer {
            tell_backend(request, idle, now);
        }
    }
    let for_schedule = match engine.policy.strategy.plan().keeps_warm {
        true => engine.schedule.note_read(request.key, now),
        false => Time::NEVER,
    };
    note_at.set(for_schedule.min(next_note(engine, idle_until.get())));
}

fn tell_backend(request: &Request<'_>, idle: Duration, now: Time) {
    let Some(client) = request.trusted_client() else { return };
    let extension = Extension {
        until: end_after(now, idle),
        slack: idle / 1000,
        give_up_at: now + idle.min(request.engine.policy.load_timeout),
        longest_pause: idle / 10,
        tags: tags::keys_of(request).collect(),
    };
    client.extensions.request(Arc::from(request.engine.scope.whole_key(request.key)), extension);
}
