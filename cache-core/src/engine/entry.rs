//! A value with its lifetime, as flights and callers share it.
#![cfg_attr(not(feature = "moka"), allow(dead_code))]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::time::Duration;

use crate::clock::{AtomicTime, Time};
use crate::tags::TagSet;

pub(crate) type Value = dyn Any + Send + Sync;

/// All about an entry but its value. What a hit reads comes first.
#[repr(C)]
pub(crate) struct Meta {
    pub fresh_until: AtomicTime,
    /// Until when it may be used without asking the backend.
    pub checked_until: AtomicTime,
    pub tags: Option<Arc<TagSet>>,
    /// The local tier's epoch in which its eviction order last heard of a read.
    pub reported_in: AtomicU16,
    pub absent: bool,
    pub weight: u32,
    pub keep_until: AtomicTime,
    /// Kept only under `refresh_ahead`.
    pub last_read: AtomicTime,
}

impl Clone for Meta {
    fn clone(&self) -> Self {
        Self {
            // Read first, since `expire` writes it last.
            fresh_until: self.fresh_until.clone(),
            checked_until: self.checked_until.clone(),
            tags: self.tags.clone(),
            reported_in: AtomicU16::new(0),
            absent: self.absent,
            weight: self.weight,
            keep_until: self.keep_until.clone(),
            last_read: self.last_read.clone(),
        }
    }
}

/// The value's type is erased, so that the engine is compiled once for all functions.
pub(crate) struct Entry<V: ?Sized = Value> {
    pub meta: Meta,
    value: V,
}

impl Meta {
    pub fn new(born: Time, fresh_for: Duration, keep_for: Duration, absent: bool) -> Self {
        Self {
            fresh_until: AtomicTime::new(born + fresh_for),
            keep_until: AtomicTime::new(born + keep_for),
            checked_until: AtomicTime::new(Time::NEVER),
            last_read: AtomicTime::default(),
            tags: None,
            weight: 1,
            reported_in: AtomicU16::new(0),
            absent,
        }
    }

    /// Until when it is both fresh and checked.
    #[inline]
    pub fn usable_until(&self) -> Time {
        self.fresh_until.get().min(self.checked_until.get())
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        now < self.fresh_until.get()
    }

    pub fn is_checked(&self, now: Time) -> bool {
        now < self.checked_until.get()
    }

    pub fn is_kept(&self, now: Time) -> bool {
        now < self.keep_until.get()
    }

    #[inline]
    pub fn has_invalidated_tag(&self) -> bool {
        self.tags.as_ref().is_some_and(|tags| tags.is_invalidated())
    }

    pub fn is_alive(&self, now: Time) -> bool {
        self.is_kept(now) && !self.has_invalidated_tag()
    }

    /// Makes it stale now, to be kept as long as it would have been once stale.
    pub fn expire(&self, now: Time) {
        if self.is_fresh(now) {
            let stale_for = match self.fresh_until.get() == self.keep_until.get() {
                true => Duration::ZERO,
                false => self.keep_until.get() - self.fresh_until.get(),
            };
            self.keep_until.set(now + stale_for);
            // Zero, since a reader may have read the clock before `now`.
            self.fresh_until.set(Time::ZERO);
        }
    }
}

impl Entry {
    pub fn new<V: Any + Send + Sync>(meta: Meta, value: V) -> Arc<Self> {
        Arc::new(Entry { meta, value })
    }

    #[inline]
    pub fn value(&self) -> &Value {
        &self.value
    }

    #[inline]
    pub fn cloned<V: Any + Clone>(&self) -> Option<V> {
        self.value.downcast_ref().cloned()
    }
}
