//! Tells the load around a call what that call has read.

use std::sync::Arc;

use crate::clock::Time;
use crate::context::EnclosingLoad;
use crate::deps::{Dependencies, Evidence, Moment, Proof, Sources, WatchedSource};
use crate::engine::{Engine, LoadReport, Query};
use crate::entry::{Entry, Meta};
use crate::generation::TRUSTED_FOR;
use crate::key::{Key, encode};
use crate::process::Process;

/// One call's link to the load that depends on it. If it is dropped with no answer, the call has failed,
/// was refused or was given up, and the load has gone on without its input.
pub(super) struct Tracker {
    outer: EnclosingLoad,
    /// `None` unless the cache's invalidations reach the backend, which alone asks for proofs.
    in_backend: Option<Box<Watched>>,
    is_answered: bool,
}

struct Watched {
    cache: Arc<WatchedSource>,
    key: Arc<WatchedSource>,
    /// The same without its partition, if it has one.
    plain_key: Option<Arc<WatchedSource>>,
}

impl Tracker {
    /// Call it before the key is read, so that no invalidation falls between the read and the link.
    pub fn new(outer: EnclosingLoad, query: Query<'_>) -> Self {
        let engine = query.engine;
        let watch =
            |key: Option<&Key>| engine.process.sources.watch(&engine.scope.prefix, key, false);
        let cache = engine.scope.in_backend.then(|| watch(None));
        let key = watch(Some(&engine.public_key(query.key())));
        let plain_key = query.watch_plain_key(false);
        for watched in cache.iter().chain([&key]).chain(&plain_key) {
            outer.inputs.add(watched, engine.unread_proof());
        }
        let in_backend = cache.map(|cache| Box::new(Watched { cache, key, plain_key }));
        Self { outer, in_backend, is_answered: false }
    }

    /// Whether the load would rather wait for a reload than be made provisional by a stale value.
    pub fn awaits_stale_inputs(&self) -> bool {
        self.outer.awaits_stale_inputs && !self.outer.inputs.is_provisional()
    }

    /// Its sources, and those `tags`, that have no token which this process knows the age of.
    pub fn lacking_tokens(&self, tags: Option<&Dependencies>) -> Vec<Arc<WatchedSource>> {
        if !self.outer.reaches_backend {
            return Vec::new();
        }
        let own = self
            .in_backend
            .iter()
            .flat_map(|it| [&it.key, &it.cache].into_iter().chain(&it.plain_key));
        let tags = tags.map(Dependencies::own_sources).unwrap_or_default();
        own.cloned().chain(tags).filter(|watched| !watched.has_token()).collect()
    }

    pub fn mark_answered(&mut self) {
        self.is_answered = true;
    }

    /// The call returns this entry's value.
    pub fn note_entry(&mut self, engine: &Engine, entry: &Entry, is_fresh: bool) {
        let inputs = &self.outer.inputs;
        let validity = entry.validity();
        self.is_answered |= is_fresh;
        inputs.deadline.lower(engine.lifetimes.deadline_of(&entry.meta, validity));
        if !entry.meta.is_put() {
            inputs.checked_until.lower(entry.meta.checked_until.get());
        }
        if let Some(watched) = &self.in_backend {
            let time = match engine.client() {
                Some(_) => engine.lifetimes.checked_at(&entry.meta),
                None => validity.details.as_ref().map_or(Time::ZERO, |details| details.began_at),
            };
            inputs.add(&watched.key, proof_of_hit(engine, &entry.meta, time));
        }
        if let Some(nested) = &validity.dependencies {
            inputs.add_nested(nested, is_fresh);
        }
    }

    /// The call returns what this load gave, a value or an error.
    pub fn note_load(&mut self, load: &LoadReport) {
        let inputs = &self.outer.inputs;
        self.is_answered |= !load.has_failed;
        inputs.deadline.lower(load.deadline);
        if let Some(watched) = &self.in_backend {
            inputs.add(&watched.key, Proof::AsOf(load.began, Evidence::of_record(load.record)));
        }
        if let Some(nested) = &load.dependencies {
            inputs.checked_until.lower(nested.checked_until.get());
            inputs.add_nested(nested, true);
        }
    }

    /// The call returns `None`, since the Bloom filter has never seen its key.
    pub fn note_filtered(&mut self, engine: &Engine) {
        self.is_answered = true;
        for watched in self.in_backend.iter().flat_map(|it| it.plain_key.iter().chain([&it.key])) {
            let evidence = Evidence::Filtered(Arc::clone(&engine.scope));
            self.outer.inputs.add(watched, Proof::AsOf(Moment::default(), evidence));
        }
    }

    /// The call's value is for its caller alone.
    pub fn note_private_value(&self) {
        self.outer.inputs.make_private();
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if !self.is_answered && !self.outer.inputs.is_finished() {
            self.outer.inputs.make_provisional();
        }
    }
}

/// For an entry that was known to be current at `time`.
fn proof_of_hit(engine: &Engine, meta: &Meta, time: Time) -> Proof {
    let as_of = |time, evidence| Proof::AsOf(Moment { time, serial: 0 }, evidence);
    if meta.record == 0 || meta.is_put() {
        return as_of(time, Evidence::of_record(meta.record));
    }
    match engine.scope.generation.stamp_at(time, meta.is_absent()) {
        Some(stamp) => as_of(time, Evidence::Hit(meta.record, stamp)),
        None => as_of(time.minus(TRUSTED_FOR), Evidence::Record(meta.record)),
    }
}

/// The load around a refresh. A refresh ends whatever depends on its key, so that load must not depend
/// on the key yet, or it would never be stored. If this is dropped before the two are linked, the load
/// has used a value that it doesn't follow, and so is not stored.
pub(super) struct DeferredDependency {
    pub outer: EnclosingLoad,
    /// `None` once the two are linked.
    sources: Option<Arc<Sources>>,
}

impl DeferredDependency {
    pub fn new(outer: EnclosingLoad, engine: &Engine) -> Self {
        Self { outer, sources: Some(Arc::clone(&engine.process.sources)) }
    }

    pub fn mark_linked(mut self) {
        self.sources = None;
    }
}

impl Drop for DeferredDependency {
    fn drop(&mut self) {
        if let Some(sources) = &self.sources {
            self.outer.inputs.invalidate(sources.next_serial());
        }
    }
}

/// `depends_on`.
pub(crate) fn add_late_tag(process: &Process, load: &EnclosingLoad, tag: &str) {
    let tag = encode(tag, process.settings.max_key_bytes).unwrap_or(Key::UNUSABLE);
    let watched = process.sources.watch(&process.tag_scope.prefix, Some(&tag), false);
    load.inputs.add(&watched, Proof::AsOf(load.began, Evidence::LateTag));
    // Asked once the tag is watched, so that one of the two sees each invalidation.
    if process.sources.tag_may_have_changed_after(&tag, load.began.serial) {
        load.inputs.invalidate(load.began.serial + 1);
    }
}
