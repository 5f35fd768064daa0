//! A value in memory, with its key and its lifetime. The local tier and the callers of a flight
//! share one allocation of it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::clock::{AtomicTime, ShortTime, Time};
use crate::deps::Basis;
use crate::key::Key;

pub(crate) type Value = dyn Any + Send + Sync;

/// The value's type is erased, so that the engine is compiled once for all functions.
#[repr(C)]
pub(crate) struct Entry<V: ?Sized = Value> {
    pub meta: Meta,
    pub key: Key,
    value: V,
}

/// All about an entry but its key and value. What a hit reads comes last, next to those two.
#[repr(C)]
pub(crate) struct Meta {
    pub keep_until: AtomicTime,
    /// Its name in the local tier, once it is there.
    pub id: AtomicU64,
    /// The short form of its record's token in the backend, or 0.
    pub record: u32,
    /// The value's own weight at first. Under `max_bytes` the local tier adds its overhead.
    pub weight: AtomicU32,
    /// Not set in a copy of a record, which doesn't say.
    pub loaded_at: ShortTime,
    /// Which of the eviction order's queues it is in.
    pub in_main_queue: AtomicBool,
    /// What the eviction order remembers of its reads.
    pub reads: AtomicU8,
    pub kind: Kind,
    pub fresh_until: AtomicTime,
    /// Until when it may be used without asking the backend.
    pub checked_until: AtomicTime,
    pub basis: Option<Arc<Basis>>,
}

/// Whether an entry is an absence, and whether it was put. It has room for one byte.
#[derive(Clone, Copy)]
pub(crate) struct Kind(u8);

impl Kind {
    const ABSENT: u8 = 1;
    const PUT: u8 = 2;

    #[inline]
    pub fn loaded(is_absent: bool) -> Self {
        Self(if is_absent { Self::ABSENT } else { 0 })
    }
}

impl Meta {
    #[inline]
    pub fn new(fresh_until: Time, keep_until: Time, absent: bool) -> Self {
        Self {
            keep_until: keep_until.into(),
            loaded_at: ShortTime::default(),
            record: 0,
            id: AtomicU64::new(0),
            fresh_until: fresh_until.into(),
            checked_until: Time::NEVER.into(),
            basis: None,
            weight: AtomicU32::new(1),
            kind: Kind::loaded(absent),
            reads: AtomicU8::new(0),
            in_main_queue: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn is_absent(&self) -> bool {
        self.kind.0 & Kind::ABSENT != 0
    }

    /// A value that was put may be the only copy, so nothing may drop or hide it as a precaution.
    pub fn is_put(&self) -> bool {
        self.kind.0 & Kind::PUT != 0
    }

    pub fn mark_as_put(&mut self) {
        self.kind.0 |= Kind::PUT;
    }

    /// Until when it is both fresh and checked.
    #[inline]
    pub fn usable_until(&self) -> Time {
        self.fresh_until.get().min(self.checked_until.get())
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        self.is_fresh_but_for_idle(now) && now < self.idle_until()
    }

    fn is_fresh_but_for_idle(&self, now: Time) -> bool {
        now < self.fresh_until.get() && self.input_expired_at().is_none()
    }

    /// How much longer it is fresh if nobody reads it.
    pub fn fresh_for(&self, now: Time) -> Duration {
        match self.is_fresh(now) && !self.is_invalidated() {
            true => self.fresh_until.get().min(self.idle_until()) - now,
            false => Duration::ZERO,
        }
    }

    #[inline]
    pub fn idle_until(&self) -> Time {
        self.basis.as_ref().map_or(Time::NEVER, |basis| basis.usage.idle_until.get())
    }

    pub fn is_checked(&self, now: Time) -> bool {
        now < self.checked_until.get()
    }

    /// Whether it is fresh, or stale and within `max_stale`.
    #[inline]
    pub fn is_kept(&self, now: Time) -> bool {
        now < self.kept_until()
    }

    #[inline]
    pub fn kept_until(&self) -> Time {
        let keep_until = self.keep_until.get().min(self.idle_until());
        self.input_expired_at().map_or(keep_until, |at| keep_until.min(at + self.stale_for()))
    }

    /// When an entry that it was computed from was expired.
    #[inline]
    fn input_expired_at(&self) -> Option<Time> {
        Some(self.basis.as_ref()?.expired()?.1)
    }

    /// How long it is kept once it is stale.
    pub fn stale_for(&self) -> Duration {
        match self.fresh_until.get() == self.keep_until.get() {
            true => Duration::ZERO,
            false => self.keep_until.get() - self.fresh_until.get(),
        }
    }

    /// Whether one of its tags was invalidated, or an entry that it was computed from.
    #[inline]
    pub fn is_invalidated(&self) -> bool {
        self.basis.as_ref().is_some_and(|basis| basis.invalidated().is_some())
    }

    #[inline]
    pub fn is_alive(&self, now: Time) -> bool {
        self.is_kept(now) && !self.is_invalidated()
    }

    pub fn is_provisional(&self) -> bool {
        self.basis.as_ref().is_some_and(|basis| basis.is_provisional())
    }

    #[inline]
    pub fn weight(&self) -> u64 {
        self.weight.load(Relaxed).into()
    }

    /// Makes it stale now, to be kept as long as it would have been once stale.
    pub fn expire(&self, now: Time) {
        // An idle entry too: a call that found it in time may note its read later, which revives it.
        if self.is_fresh_but_for_idle(now) {
            self.keep_until.set(now + self.stale_for());
            // Zero, since a reader may have read the clock before `now`.
            self.fresh_until.set(Time::ZERO);
        }
    }
}

impl Entry {
    #[inline]
    pub fn new<V: Any + Send + Sync>(key: Key, meta: Meta, value: V) -> Arc<Self> {
        Arc::new(Entry { meta, key, value })
    }

    #[inline]
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// `None` if the value is of another type.
    #[inline]
    pub fn cloned<V: Any + Clone>(&self) -> Option<V> {
        self.value.downcast_ref().cloned()
    }
}
