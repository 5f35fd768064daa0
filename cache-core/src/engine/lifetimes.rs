//! How long a new entry is fresh, kept and trusted.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cache_policy::Policy;
use parking_lot::RwLock;

use crate::clock::{ShortTime, Time, nanos};
use crate::deps::Validity;
use crate::entry::Meta;
use crate::environment::Environment;
use crate::hooks::Verdict;

/// The longest freshness of a value that lacked one of its inputs.
const PROVISIONAL_FOR: Duration = Duration::from_secs(1);
/// The whole life of a value that has read something from a database which can't be followed.
pub(crate) const UNFOLLOWED_FOR: Duration = Duration::from_secs(1);
/// After this many provisional values in a row, a cache's loads wait for the reloads of their
/// stale inputs. Of many inputs one has always just gone stale, so they would never settle otherwise.
const AWAIT_INPUTS_AFTER: u32 = 3;
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(crate) struct Lifetimes {
    env: Arc<Environment>,
    ttl: Duration,
    /// Empty until `set_ttl` is called, so that most caches take no lock for it.
    changed_ttl: OnceLock<RwLock<Duration>>,
    /// `jitter` over `ttl`. Every span gets that proportion.
    jitter_share: f64,
    null_ttl: Duration,
    max_stale: Duration,
    idle: Option<Duration>,
    has_ttl_from: bool,
    /// `None` without a backend to ask.
    local_ttl: Option<Duration>,
    provisional_in_a_row: AtomicU32,
}

impl Lifetimes {
    pub fn new(policy: &Policy, in_backend: bool, env: Arc<Environment>) -> Self {
        // Only run time can give a function a `ttl` of zero.
        let jitter_share =
            if policy.ttl.is_zero() { 0.0 } else { policy.jitter.div_duration_f64(policy.ttl) };
        Self {
            env,
            ttl: policy.ttl,
            changed_ttl: OnceLock::new(),
            jitter_share,
            null_ttl: policy.null_ttl,
            max_stale: policy.max_stale,
            idle: policy.idle,
            has_ttl_from: policy.has_ttl_from,
            local_ttl: in_backend.then_some(policy.local_ttl),
            provisional_in_a_row: AtomicU32::new(0),
        }
    }

    #[inline]
    pub fn ttl(&self) -> Duration {
        self.changed_ttl.get().map_or(self.ttl, |ttl| *ttl.read())
    }

    pub fn set_ttl(&self, ttl: Duration) {
        if ttl == self.ttl() {
            return;
        }
        *self.changed_ttl.get_or_init(|| RwLock::new(ttl)).write() = ttl;
    }

    /// The longest that any entry is kept, unless it is read under `idle`.
    pub fn longest(&self) -> Duration {
        let kept_for = self.longest_if_read();
        self.idle.map_or(kept_for, |idle| kept_for.min(idle.saturating_add(idle / 4)))
    }

    /// The longest that any entry is kept.
    pub fn longest_if_read(&self) -> Duration {
        self.ttl().max(self.null_ttl).saturating_add(self.max_stale)
    }

    /// Cuts a new entry's freshness short. It is kept as long as it would have been once stale.
    pub fn make_provisional(meta: &Meta, now: Time) {
        let fresh_until = now + PROVISIONAL_FOR;
        if fresh_until < meta.fresh_until.get() {
            meta.keep_until.set(fresh_until + meta.stale_for());
            meta.fresh_until.set(fresh_until);
        }
    }

    /// The `ttl_from` deadline of a value that is new at `now`. Its plain `ttl` doesn't shorten that.
    pub fn own_deadline(verdict: &Verdict, now: Time) -> Time {
        verdict.own_ttl.map_or(Time::NEVER, |own_ttl| now + own_ttl.min(CENTURY))
    }

    /// Has a new entry end at `deadline` at the latest, fresh or stale, and pass that on.
    pub fn end_by(&self, meta: &Meta, validity: &mut Validity, deadline: Time) {
        meta.fresh_until.lower(deadline);
        meta.keep_until.lower(deadline);
        // Most values with `ttl_from` end at their deadline, and so need nothing more to tell it.
        if self.deadline_of(meta, validity) != deadline {
            validity.details_mut().deadline = Some(deadline);
        }
    }

    /// When whatever is computed from the entry must end.
    pub fn deadline_of(&self, meta: &Meta, validity: &Validity) -> Time {
        let own = (self.has_ttl_from && !meta.is_absent()).then(|| meta.keep_until.get());
        validity.deadline().or(own).unwrap_or(Time::NEVER)
    }

    /// The least and the most that a fresh entry's age can be. For a copy of a record, only its end tells.
    pub fn age_of(&self, meta: &Meta, now: Time) -> Option<(Duration, Duration)> {
        if let Some(loaded_at) = meta.loaded_at.get() {
            return Some((now - loaded_at, now - loaded_at));
        }
        let span = if meta.is_absent() { self.null_ttl } else { self.ttl() };
        let end = Some(meta.fresh_until.get()).filter(|_| span < CENTURY)?;
        let most = span.saturating_sub(end - now) + (now - end);
        let is_regular = !self.has_ttl_from && self.changed_ttl.get().is_none();
        let jitter = if is_regular { span.mul_f64(self.jitter_share) } else { Duration::MAX };
        Some((most.saturating_sub(jitter), most))
    }

    /// Notes a load that has dependencies.
    pub fn count_derived(&self, is_provisional: bool) {
        let before = self.provisional_in_a_row.load(Relaxed);
        let after = if is_provisional { AWAIT_INPUTS_AFTER.min(before + 1) } else { 0 };
        if after != before {
            self.provisional_in_a_row.store(after, Relaxed);
        }
    }

    #[inline]
    pub fn should_await_stale_inputs(&self) -> bool {
        self.provisional_in_a_row.load(Relaxed) >= AWAIT_INPUTS_AFTER
    }

    /// The lifetime of a value that is new at `now`. One that is not to be stored gets none.
    #[inline(always)]
    pub fn of_value(&self, verdict: &Verdict, now: Time) -> Meta {
        let (fresh_until, stale_for) = match verdict.own_ttl {
            _ if !verdict.wanted => (now, Duration::ZERO),
            _ if verdict.absent => (self.after_jittered(self.null_ttl, now), Duration::ZERO),
            Some(own_ttl) => (now + own_ttl.min(self.ttl()), Duration::ZERO),
            None => (self.after_jittered(self.ttl(), now), self.max_stale),
        };
        // An entry knows how long it may be stale from the gap between its two ends, which it
        // needs when it is expired by hand.
        let needs_gap = fresh_until == Time::NEVER && !stale_for.is_zero();
        let fresh_until = if needs_gap { now + CENTURY } else { fresh_until };
        let mut meta = Meta::new(fresh_until, fresh_until + stale_for, verdict.absent);
        meta.weight = verdict.weight.into();
        meta.bytes = verdict.bytes.into();
        meta.loaded_at = ShortTime::new(now);
        meta
    }

    #[inline(always)]
    fn after_jittered(&self, span: Duration, now: Time) -> Time {
        let span = nanos(span);
        // Forever stays forever.
        let most = if span == u64::MAX { 0 } else { (span as f64 * self.jitter_share) as u64 };
        now.plus_nanos(span - self.env.random_nanos_up_to(most))
    }

    /// Until when a copy may be used without asking the backend, if it was current there at `time`.
    #[inline]
    pub fn checked_until(&self, time: Time) -> Time {
        self.local_ttl.map_or(Time::NEVER, |local_ttl| time + local_ttl)
    }

    /// When a copy was last known to be current in the backend, or earlier.
    pub fn checked_at(&self, meta: &Meta) -> Time {
        self.local_ttl.map_or(Time::ZERO, |local_ttl| meta.checked_until.get().minus(local_ttl))
    }
}
