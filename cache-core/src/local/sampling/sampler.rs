//! Decides, for each call, whether the audit or the profile is to see it.
//!
//! A hit on the fast path counts down in its thread's view, so that it draws no random number and
//! writes to no shared memory. Any other call draws one.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use foldhash::quality::FixedState;
use parking_lot::Mutex;

use super::curve::{Curve, ROOMS, Room};
use super::hot_keys::HotKeys;
use crate::entry::Entry;
use crate::environment::Environment;
use crate::key::{Key, KeyRef};
use crate::local::eviction::Eviction;

/// The profile counts every call at first, and after each so many samples half as many.
const SAMPLES_PER_HALVING: u64 = 4096;
const MOST_CALLS_PER_SAMPLE: u32 = 1024;
/// The models hear of an entry's first few reads in each epoch. Later ones would change nothing in
/// them, and so a hot key takes no lock. An entry keeps its epoch above these bits.
const READS: u16 = 3;
const NOT_SAMPLED: u16 = 0;
const NO_READS_YET: u16 = READS + 1;
const STORES_PER_FIT: f64 = 64.0;
const MOST_DUE_AUDITS: u32 = 1024;

pub(crate) struct Sampler<E: Eviction> {
    /// What an entry has once the models need no more of its reads in this epoch.
    fully_reported: AtomicU16,
    /// As [`Curve::mask`]. With no profile it has every bit.
    mask: AtomicU64,
    /// For the hot keys, or 0 with no profile.
    calls_per_sample: AtomicU32,
    audit_share: f64,
    /// Hits that have left the fast path to be audited.
    due_audits: AtomicU32,
    hasher: FixedState,
    env: Arc<Environment>,
    profile: OnceLock<Box<Profiled<E>>>,
}

struct Profiled<E: Eviction> {
    hot_keys: Mutex<HotKeys>,
    curve: Mutex<Curve<E>>,
}

impl<E: Eviction> Sampler<E> {
    pub fn new(audit_share: f64, env: Arc<Environment>) -> Self {
        Self {
            fully_reported: AtomicU16::new(READS),
            mask: AtomicU64::new(u64::MAX),
            calls_per_sample: AtomicU32::new(0),
            audit_share,
            due_audits: AtomicU32::new(0),
            hasher: FixedState::with_seed(if env.is_test() { 0 } else { env.random() }),
            env,
            profile: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.audits() || self.is_profiling()
    }

    /// For a hit on the fast path. True if it is to leave that, for the audit.
    #[inline(always)]
    pub(in crate::local) fn diverts(&self, countdown: &AtomicU32, entry: &Entry) -> bool {
        let left = countdown.load(Relaxed);
        if left <= 1 || self.is_unreported(entry) || entry.meta.is_suspect.load(Relaxed) {
            return self.look_at_hit(countdown, entry);
        }
        countdown.store(left - 1, Relaxed);
        false
    }

    #[inline(always)]
    fn is_unreported(&self, entry: &Entry) -> bool {
        let reported = entry.meta.reported.load(Relaxed);
        reported != NOT_SAMPLED && reported != self.fully_reported.load(Relaxed)
    }

    /// The sampler's own, so that a hit need not keep the tier's at hand.
    fn hash(&self, key: KeyRef<'_>) -> u64 {
        self.hasher.hash_one(key)
    }

    /// A hit that is diverted tells the profile of itself on the slow path.
    #[cold]
    #[inline(never)]
    fn look_at_hit(&self, countdown: &AtomicU32, entry: &Entry) -> bool {
        let calls_per_sample = self.calls_per_sample.load(Relaxed);
        let hot_share = if calls_per_sample > 0 { 1.0 / f64::from(calls_per_sample) } else { 0.0 };
        // Drawn at the greater of the two rates, and then thinned for the other.
        let share = self.audit_share.max(hot_share);
        let draw = || (((1.0 - self.random()).ln() / (-share).ln_1p()) as u32).saturating_add(1);
        let left = Some(countdown.load(Relaxed)).filter(|left| *left > 0).unwrap_or_else(draw);
        let is_drawn = left == 1;
        countdown.store(if is_drawn { draw() } else { left - 1 }, Relaxed);
        if entry.meta.is_suspect.load(Relaxed) {
            return true;
        } else if is_drawn && self.random() * share < self.audit_share {
            let add = |due| (due < MOST_DUE_AUDITS).then_some(due + 1);
            let _ = self.due_audits.fetch_update(Relaxed, Relaxed, add);
            return true;
        } else if is_drawn && self.random() * share < hot_share {
            self.count_key(entry.key(), calls_per_sample);
        }
        self.note_read(entry);
        false
    }

    fn random(&self) -> f64 {
        const STEPS: u64 = 1 << 53;
        self.env.random_nanos_up_to(STEPS - 1) as f64 / STEPS as f64
    }

    #[inline]
    pub fn audits(&self) -> bool {
        self.audit_share > 0.0
    }

    /// For a hit on the slow path.
    pub fn picks_for_audit(&self) -> bool {
        self.due_audits.fetch_update(Relaxed, Relaxed, |due| due.checked_sub(1)).is_ok()
            || self.random() < self.audit_share
    }

    /// For any call on the slow path.
    #[inline]
    pub fn note_call(&self, key: &Key) {
        let calls = self.calls_per_sample.load(Relaxed);
        if calls > 0 && self.random() * f64::from(calls) < 1.0 {
            self.count_key(key.as_ref(), calls);
        }
    }

    fn count_key(&self, key: KeyRef<'_>, calls: u32) {
        // A sample that is lost to another thread's changes no share.
        let Some(mut hot_keys) = self.profile.get().and_then(|it| it.hot_keys.try_lock()) else {
            return;
        };
        hot_keys.add(self.hash(key), key, calls);
        if hot_keys.samples.is_multiple_of(SAMPLES_PER_HALVING) {
            self.calls_per_sample.store((calls * 2).min(MOST_CALLS_PER_SAMPLE), Relaxed);
        }
    }

    #[inline]
    pub(in crate::local) fn note_read(&self, entry: &Entry) {
        if self.is_unreported(entry) {
            let full = self.fully_reported.load(Relaxed);
            let before = entry.meta.reported.load(Relaxed);
            let reads = if before | READS == full { (before & READS) + 1 } else { 1 };
            self.report(entry, full & !READS | reads.min(READS), true);
        }
    }

    /// For a new entry. With `counts`, it is a miss in each model that lacks it.
    pub(in crate::local) fn take_in(&self, entry: &Entry, counts: bool) {
        self.report(entry, NO_READS_YET, counts);
    }

    fn report(&self, entry: &Entry, reported: u16, counts: bool) {
        let hash = self.sampled_hash(entry.key());
        entry.meta.reported.store(hash.map_or(NOT_SAMPLED, |_| reported), Relaxed);
        if let Some(hash) = hash {
            self.with_curve(|curve| curve.add_use(hash, entry, self.env.clock.recent(), counts));
        }
    }

    /// Call it for each store. `room` is asked now and then. True if more keys are sampled from now on.
    pub(in crate::local) fn follow_room(&self, room: impl FnOnce() -> Room) -> bool {
        self.random() < 1.0 / STORES_PER_FIT && {
            let (room, mask) = (room(), self.mask.load(Relaxed));
            self.with_curve(|curve| curve.fit(room));
            self.mask.load(Relaxed) < mask
        }
    }

    #[inline]
    pub(in crate::local) fn forget(&self, key: &Key) {
        if let Some(hash) = self.is_profiling().then(|| self.sampled_hash(key.as_ref())).flatten() {
            self.with_curve(|curve| curve.forget(hash));
        }
    }

    pub(in crate::local) fn forget_all(&self) {
        self.with_curve(Curve::clear);
    }

    #[inline]
    pub(in crate::local) fn is_profiling(&self) -> bool {
        self.profile.get().is_some()
    }

    fn sampled_hash(&self, key: KeyRef<'_>) -> Option<u64> {
        Some(self.hash(key)).filter(|hash| hash & self.mask.load(Relaxed) == 0)
    }

    fn with_curve<R>(&self, visit: impl FnOnce(&mut Curve<E>) -> R) -> Option<R> {
        let mut curve = self.profile.get()?.curve.lock();
        let result = visit(&mut curve);
        // Every hit reads these, so they are written only when they change.
        let (mask, full) = (curve.mask(), curve.epoch << READS.count_ones() | READS);
        if (mask, full) != (self.mask.load(Relaxed), self.fully_reported.load(Relaxed)) {
            self.mask.store(mask, Relaxed);
            self.fully_reported.store(full, Relaxed);
        }
        Some(result)
    }

    /// Switches the profile on. Call [`Sampler::take_in`] next.
    pub(in crate::local) fn start_profile(&self, room: Room, serves_stale: bool) {
        let curve = Curve::new(room, serves_stale);
        self.profile.get_or_init(|| {
            Box::new(Profiled { hot_keys: Mutex::default(), curve: Mutex::new(curve) })
        });
        self.with_curve(|_| ());
        self.calls_per_sample.store(1, Relaxed);
    }

    /// Each with its share of the calls.
    pub fn hot_keys(&self, most: usize) -> Vec<(Key, f64)> {
        self.profile.get().map(|it| it.hot_keys.lock().hottest(most)).unwrap_or_default()
    }

    /// How many misses there would have been with each of [`ROOMS`].
    pub fn modelled_misses(&self) -> [u64; ROOMS.len()] {
        self.with_curve(|curve| curve.misses).unwrap_or_default()
    }
}
