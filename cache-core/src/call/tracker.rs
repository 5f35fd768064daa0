//! Tells the load around a call what that call has read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::context::Tracking;
use super::engine::Engine;
use super::outcome::Loaded;
use crate::clock::Time;
use crate::deps::{Basis, Evidence, Flag, Flags, Lineage, Moment, Proof, Source};
use crate::entry::{Entry, Meta};
use crate::generation::TRUSTED_FOR;
use crate::key::{Key, encode};
use crate::process::Process;

/// One call's link to the load that depends on it. If it is dropped with no answer, the call has failed,
/// was refused or was given up, and the load has gone on without its input.
pub(super) struct Tracker {
    lineage: Arc<Lineage>,
    key: Arc<Flag>,
    /// The same without its partition, if it has one.
    plain_key: Option<Arc<Flag>>,
    /// `None` unless the cache's invalidations reach the backend.
    cache: Option<Arc<Flag>>,
    reaches_backend: bool,
    is_patient: bool,
    is_answered: AtomicBool,
}

impl Tracker {
    /// Call it before the key is read, so that no invalidation falls between the read and the link.
    pub fn new(
        load: Tracking,
        engine: &Engine,
        key: &Key,
        plain_key: Option<Arc<Flag>>,
    ) -> Box<Self> {
        let (Tracking { lineage, reaches_backend, is_patient, .. }, scope) = (load, &engine.scope);
        let flag = |key: Option<&Key>| engine.process.flags.flag(Source::new(scope, key));
        let cache = scope.in_backend.then(|| flag(None));
        let key = flag(Some(&engine.public_key(key)));
        for flag in cache.iter().chain([&key]).chain(&plain_key) {
            lineage.add(flag, if scope.in_backend { Proof::Unneeded } else { Proof::LocalOnly });
        }
        let is_answered = AtomicBool::new(false);
        Box::new(Self { lineage, key, plain_key, cache, reaches_backend, is_patient, is_answered })
    }

    /// Whether the load would rather wait for a reload than be made provisional by a stale value.
    pub fn is_patient(&self) -> bool {
        self.is_patient && !self.lineage.is_provisional()
    }

    /// The sources whose tokens are worth taking now, before a load that would be newer than they.
    pub fn lacking_tokens(&self) -> Vec<Arc<Flag>> {
        self.lacking_among(
            self.cache
                .iter()
                .flat_map(|cache| [&self.key, cache].into_iter().chain(&self.plain_key)),
        )
    }

    pub fn lacking_among<'f>(&self, flags: impl Iterator<Item = &'f Arc<Flag>>) -> Vec<Arc<Flag>> {
        flags.filter(|flag| self.reaches_backend && !flag.has_token()).cloned().collect()
    }

    /// The call returns this entry's value.
    pub fn read(&self, engine: &Engine, entry: &Entry, is_fresh: bool) {
        let basis = entry.meta.basis.as_deref();
        let time = match engine.client() {
            Some(_) => engine.lifetimes.checked_at(&entry.meta),
            None => basis.map(|basis| basis.began_at).unwrap_or_default(),
        };
        if is_fresh {
            self.answered();
        }
        self.end_by(engine.lifetimes.deadline_of(&entry.meta));
        if !entry.meta.is_put() {
            self.lineage.checked_until.lower(entry.meta.checked_until.get());
        }
        let (time, evidence) = hit(engine, &entry.meta, time);
        self.add(Moment { time, serial: 0 }, evidence, basis, is_fresh);
    }

    /// The call returns what this load gave, a value or an error.
    pub fn loaded(&self, load: &Loaded) {
        if !load.has_failed {
            self.answered();
        }
        self.end_by(load.deadline);
        if let Some(nested) = load.basis.as_ref().and_then(|basis| basis.lineage.as_ref()) {
            self.lineage.checked_until.lower(nested.checked_until.get());
        }
        self.add(load.began, record(load.record), load.basis.as_deref(), true);
    }

    /// The call returns `None`, since the Bloom filter has never seen its key.
    pub fn filtered(&self, engine: &Engine) {
        let evidence = Evidence::Filtered(Arc::clone(&engine.scope));
        if let Some(plain_key) = self.plain_key.as_ref().filter(|_| self.cache.is_some()) {
            self.lineage.add(plain_key, Proof::AsOf(Moment::default(), evidence.clone()));
        }
        self.add(Moment::default(), evidence, None, true);
        self.answered();
    }

    pub fn answered(&self) {
        self.is_answered.store(true, Relaxed);
    }

    /// The call has its value, but may yet be dropped before it returns that.
    pub fn not_answered_yet(&self) {
        self.is_answered.store(false, Relaxed);
    }

    /// The call's value must not be used past `deadline`.
    pub fn end_by(&self, deadline: Time) {
        self.lineage.deadline.lower(deadline);
    }

    /// The call's value is for its caller alone. Event 0 is before any waiter came, so none gets it.
    pub fn read_private(&self, engine: &Engine) {
        if !self.lineage.is_finished() {
            self.lineage.invalidate(&engine.process.flags, 0);
        }
    }

    fn add(&self, as_of: Moment, evidence: Evidence, basis: Option<&Basis>, is_fresh: bool) {
        if self.cache.is_some() {
            self.lineage.add(&self.key, Proof::AsOf(as_of, evidence));
        }
        if let Some(basis) = basis {
            basis.pass_on(&self.lineage, as_of, is_fresh);
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if !*self.is_answered.get_mut() && !self.lineage.is_finished() {
            self.lineage.make_provisional();
        }
    }
}

/// The load around a refresh, until `late_link.rs` has linked it. If that never happens, the load has
/// used a value that it doesn't follow, and so is not stored.
pub(super) struct Unlinked {
    load: Option<Tracking>,
    flags: Arc<Flags>,
}

impl Unlinked {
    pub fn new(load: Tracking, engine: &Engine) -> Box<Self> {
        Box::new(Self { load: Some(load), flags: Arc::clone(&engine.process.flags) })
    }

    pub fn load(&self) -> Option<Tracking> {
        self.load.clone()
    }

    pub fn dismiss(mut self) {
        self.load = None;
    }
}

impl Drop for Unlinked {
    fn drop(&mut self) {
        if let Some(load) = &self.load {
            load.lineage.invalidate(&self.flags, self.flags.next_serial());
        }
    }
}

/// The evidence for an entry that the backend confirmed at `time`, and a time at which it was current.
fn hit(engine: &Engine, meta: &Meta, time: Time) -> (Time, Evidence) {
    if meta.record == 0 || meta.is_put() {
        return (time, record(meta.record));
    }
    match engine.scope.generation.stamp_at(time, meta.is_absent()) {
        Some(stamp) => (time, Evidence::Hit(meta.record, stamp)),
        None => (time.minus(TRUSTED_FOR), Evidence::Record(meta.record)),
    }
}

fn record(short_token: u32) -> Evidence {
    if short_token == 0 { Evidence::None } else { Evidence::Record(short_token) }
}

/// `depends_on`.
pub(crate) fn add_late_tag(process: &Process, load: &Tracking, tag: &str) {
    let tag = encode(tag, process.settings.max_key_bytes).unwrap_or(Key::UNUSABLE);
    let flag = process.flags.flag(Source::new(&process.tag_scope, Some(&tag)));
    load.lineage.add(&flag, Proof::AsOf(load.began, Evidence::LateTag));
    // Asked after the flag was taken, so that one of the two sees each invalidation.
    if process.flags.may_have_changed_after(&tag, load.began.serial) {
        load.lineage.invalidate(&process.flags, load.began.serial + 1);
    }
}
