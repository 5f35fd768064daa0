//! A value in memory, with its key and its lifetime. The local tier and the callers of a flight
//! share one allocation of it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::{AtomicTime, ShortTime, Time};
use crate::deps::Validity;
use crate::key::{Key, KeyRef};

pub(crate) type Value = dyn Any + Send + Sync;

static NO_VALIDITY: Validity = Validity::NONE;

/// The value's type is erased, so that the engine is compiled once for all functions.
#[repr(C)]
pub(crate) struct Entry<C: ?Sized = dyn Contents> {
    pub meta: Meta,
    contents: C,
}

/// What a hit reads comes last, next to the key and the value.
#[repr(C)]
pub(crate) struct Meta {
    pub keep_until: AtomicTime,
    /// The short form of its record's token in the backend, or 0.
    pub record: u32,
    /// For its cache's capacity. Under `max_bytes` the local tier makes it the same as `bytes`.
    pub weight: AtomicU32,
    /// What its value owns. The local tier adds its overhead.
    pub bytes: AtomicU32,
    /// Which of its reads the profile has heard of.
    pub reported: AtomicU16,
    /// The audit wants to see its next hit.
    pub is_suspect: AtomicBool,
    /// Not set in a copy of a record, which doesn't say.
    pub loaded_at: ShortTime,
    pub marks: Marks,
    kind: u8,
    pub fresh_until: AtomicTime,
    /// Until when it may be used without asking the backend.
    pub checked_until: AtomicTime,
}

/// What the eviction order remembers of one entry.
#[derive(Default)]
pub(crate) struct Marks {
    pub reads: AtomicU8,
    #[cfg_attr(all(feature = "moka", not(test)), expect(dead_code))]
    pub queue: AtomicU8,
}

/// The bits of [`Meta::kind`].
const ABSENT: u8 = 1;
const PUT: u8 = 2;
const COMPACT: u8 = 4;

pub(crate) trait Contents: Any + Send + Sync {
    fn parts(&self) -> (KeyRef<'_>, &Validity, &Value);
}

/// The commonest entry, under a number and with nothing more to check, is 32 bytes smaller.
struct Compact<V> {
    key: u64,
    value: V,
}

struct Full<V> {
    key: Key,
    validity: Validity,
    value: V,
}

impl<V: Any + Send + Sync> Contents for Compact<V> {
    fn parts(&self) -> (KeyRef<'_>, &Validity, &Value) {
        (KeyRef::Number(self.key), &NO_VALIDITY, &self.value)
    }
}

impl<V: Any + Send + Sync> Contents for Full<V> {
    fn parts(&self) -> (KeyRef<'_>, &Validity, &Value) {
        (self.key.as_ref(), &self.validity, &self.value)
    }
}

impl Meta {
    #[inline]
    pub fn new(fresh_until: Time, keep_until: Time, is_absent: bool) -> Self {
        Self {
            keep_until: keep_until.into(),
            record: 0,
            weight: 1.into(),
            bytes: 0.into(),
            reported: 0.into(),
            is_suspect: false.into(),
            loaded_at: ShortTime::default(),
            marks: Marks::default(),
            kind: if is_absent { ABSENT } else { 0 },
            fresh_until: fresh_until.into(),
            checked_until: Time::NEVER.into(),
        }
    }

    #[inline]
    pub fn is_absent(&self) -> bool {
        self.kind & ABSENT != 0
    }

    /// A value that was put may be the only copy, so nothing may drop or hide it as a precaution.
    pub fn is_put(&self) -> bool {
        self.kind & PUT != 0
    }

    pub fn mark_as_put(&mut self) {
        self.kind |= PUT;
    }

    /// Until when it is both fresh and checked.
    #[inline]
    pub fn usable_until(&self) -> Time {
        self.fresh_until.get().min(self.checked_until.get())
    }

    pub fn is_checked(&self, now: Time) -> bool {
        now < self.checked_until.get()
    }

    /// How long it is kept once it is stale.
    pub fn stale_for(&self) -> Duration {
        match self.fresh_until.get() == self.keep_until.get() {
            true => Duration::ZERO,
            false => self.keep_until.get() - self.fresh_until.get(),
        }
    }

    /// Makes it stale now, to be kept as long as it would have been once stale.
    pub fn expire(&self, now: Time) {
        if now < self.fresh_until.get() {
            self.keep_until.set(now + self.stale_for());
            // Zero, since a reader may have read the clock before `now`.
            self.fresh_until.set(Time::ZERO);
        }
    }

    #[inline]
    pub fn weight(&self) -> u64 {
        self.weight.load(Relaxed).into()
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed).into()
    }
}

impl Entry {
    #[inline]
    pub fn new<V>(key: &Key, mut meta: Meta, validity: Validity, value: V) -> Arc<Self>
    where
        V: Any + Send + Sync,
    {
        match *key {
            Key::Number(key) if validity.is_empty() => {
                meta.kind |= COMPACT;
                Arc::new(Entry { meta, contents: Compact { key, value } })
            }
            _ => Arc::new(Entry { meta, contents: Full { key: key.clone(), validity, value } }),
        }
    }

    #[inline]
    pub fn key(&self) -> KeyRef<'_> {
        self.contents.parts().0
    }

    #[inline]
    pub fn validity(&self) -> &Validity {
        if self.meta.kind & COMPACT != 0 { &NO_VALIDITY } else { self.contents.parts().1 }
    }

    pub fn value(&self) -> &Value {
        self.contents.parts().2
    }

    /// `None` if the value is of another type.
    #[inline]
    pub fn cloned<V: Any + Clone>(&self) -> Option<V> {
        self.value().downcast_ref().cloned()
    }

    /// The value, if it is a `V` under this key, and its validity unless that is known to be empty.
    #[inline(always)]
    pub fn open<V: Any>(&self, key: KeyRef<'_>) -> Option<(&V, Option<&Validity>)> {
        let contents: &dyn Any = &self.contents;
        if self.meta.kind & COMPACT != 0 {
            let compact = contents.downcast_ref::<Compact<V>>()?;
            return (key == KeyRef::Number(compact.key)).then_some((&compact.value, None));
        }
        let full = contents.downcast_ref::<Full<V>>()?;
        (key == full.key.as_ref()).then_some((&full.value, Some(&full.validity)))
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        let validity = self.validity();
        now < self.meta.fresh_until.get().min(validity.idle_until())
            && validity.input_expired_at().is_none()
    }

    /// How much longer it is fresh if nobody reads it.
    pub fn fresh_for(&self, now: Time) -> Duration {
        match self.is_fresh(now) && !self.validity().is_invalidated() {
            true => self.meta.fresh_until.get().min(self.validity().idle_until()) - now,
            false => Duration::ZERO,
        }
    }

    /// Whether it is fresh, or stale and within `max_stale`.
    #[inline]
    pub fn is_kept(&self, now: Time) -> bool {
        now < self.kept_until()
    }

    #[inline]
    pub fn kept_until(&self) -> Time {
        let keep_until = self.meta.keep_until.get();
        if self.meta.kind & COMPACT != 0 {
            return keep_until;
        }
        let validity = self.validity();
        let after_expiry = validity.input_expired_at().map(|time| time + self.meta.stale_for());
        keep_until.min(validity.idle_until()).min(after_expiry.unwrap_or(Time::NEVER))
    }

    #[inline]
    pub fn is_alive(&self, now: Time) -> bool {
        self.is_kept(now) && !self.validity().is_invalidated()
    }

    /// As [`Meta::expire`]. That includes an idle entry, which a call that found it in time may yet
    /// revive. One that has gone stale through an input keeps the end that it got then.
    pub fn expire(&self, now: Time) {
        if self.validity().input_expired_at().is_none() {
            self.meta.expire(now);
        }
    }
}
