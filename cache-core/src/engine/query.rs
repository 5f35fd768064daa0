//! What one call asks of one cache. It never changes, and every step of the call has a copy.

use std::sync::Arc;

use super::cache::Engine;
use super::call_key::CallKey;
use crate::clock::Time;
use crate::deps::{Dependencies, DependencyGroups, Proof, Source, Validity, WatchedSource};
use crate::entry::Entry;
use crate::hooks::AnyValueHooks;
use crate::key::{FunctionId, Key};
use crate::process::Process;
use crate::remote::Client;
use crate::scope::{Action, Target};

#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub engine: &'a Arc<Engine>,
    pub values: &'a Arc<dyn AnyValueHooks>,
    pub call_key: &'a CallKey,
}

/// A [`Query`] that can outlive its call.
pub(crate) struct OwnedQuery {
    pub engine: Arc<Engine>,
    pub values: Arc<dyn AnyValueHooks>,
    pub call_key: CallKey,
}

/// Why a query can't have the copy under its key, whatever it accepts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unfit {
    Ended,
    Invalidated,
    /// It is for other arguments, or another function.
    Clash,
}

impl OwnedQuery {
    pub fn query(&self) -> Query<'_> {
        Query { engine: &self.engine, values: &self.values, call_key: &self.call_key }
    }
}

impl<'a> Query<'a> {
    pub fn to_owned(self) -> OwnedQuery {
        OwnedQuery {
            engine: Arc::clone(self.engine),
            values: Arc::clone(self.values),
            call_key: self.call_key.clone(),
        }
    }

    #[inline]
    pub fn key(self) -> &'a Key {
        &self.call_key.key
    }

    /// The invalidation of exactly its entry.
    pub fn removal(self) -> Target {
        Target::new(&self.engine.scope, Action::Remove(self.engine.public_key(self.key())))
    }

    /// The key as users' invalidations name it, which is without its partition.
    fn plain_key(self) -> Key {
        self.engine.public_key(&self.key().without_partition())
    }

    /// All that an invalidation can name it by: its tags and its key.
    pub fn sources(self) -> impl Iterator<Item = Source> {
        let tag_scope = &self.engine.process.tag_scope;
        let tags = self.call_key.tags().iter().map(|tag| Source::new(tag_scope, Some(tag)));
        tags.chain([Source::new(&self.engine.scope, Some(&self.plain_key()))])
    }

    /// An invalidation must reach a key's entries in every partition. So each of those is stored under
    /// a key of its own, and depends on the plain one.
    pub fn watch_plain_key(self, is_for_puts: bool) -> Option<Arc<WatchedSource>> {
        let Engine { process, scope, .. } = &**self.engine;
        let watch = || process.sources.watch(&scope.prefix, Some(&self.plain_key()), is_for_puts);
        self.call_key.has_partition().then(watch)
    }

    /// Whether its value has dependencies even if its body reads nothing.
    #[inline]
    pub fn declares_dependencies(self) -> bool {
        !self.call_key.tags().is_empty() || self.call_key.has_partition()
    }

    /// Those dependencies. Their invalidations reach whatever is read, loaded or put from now on.
    #[inline]
    pub fn watch_declared(self, is_for_puts: bool) -> DependencyGroups {
        match self.declares_dependencies() {
            true => self.watch_tags_and_plain_key(is_for_puts),
            false => DependencyGroups::default(),
        }
    }

    fn watch_tags_and_plain_key(self, is_for_puts: bool) -> DependencyGroups {
        let Process { sources, tag_scope, .. } = &*self.engine.process;
        let tags = self.call_key.tags();
        let watch =
            |tag| (sources.watch(&tag_scope.prefix, Some(tag), is_for_puts), Proof::Unneeded);
        let plain_key = self.watch_plain_key(is_for_puts);
        DependencyGroups {
            tags: (!tags.is_empty()).then(|| Dependencies::of_tags(tags.iter().map(watch))),
            plain_key: plain_key.map(|key| Dependencies::of([(key, self.engine.unread_proof())])),
            inputs: None,
        }
    }

    /// For a new entry of this query's.
    #[inline]
    pub fn validity(self, dependencies: Option<Arc<Dependencies>>) -> Validity {
        let mut validity = Validity { dependencies, details: None };
        let function = self.call_key.function().id;
        if self.call_key.digest().is_some() || function != FunctionId::OWNER {
            let details = validity.details_mut();
            details.digest = self.call_key.digest();
            details.function = function;
        }
        validity
    }

    /// Whether it may have this copy, fresh or stale, however long ago the backend confirmed that.
    #[inline]
    pub fn judge(self, copy: &Entry, now: Time) -> Result<(), Unfit> {
        let validity = copy.validity();
        if !copy.is_kept(now) {
            Err(Unfit::Ended)
        } else if validity.function() != self.call_key.function().id && !copy.meta.is_put() {
            Err(Unfit::Clash)
        } else if validity.is_invalidated() {
            Err(Unfit::Invalidated)
        } else if !validity.is_for(self.call_key.digest()) {
            Err(Unfit::Clash)
        } else {
            Ok(())
        }
    }

    /// The key's copy, if it may have that.
    pub fn local_copy(self, now: Time) -> Option<Arc<Entry>> {
        self.engine.local.get(self.key()).filter(|copy| self.judge(copy, now).is_ok())
    }

    /// The backend, unless it is down or lacks an invalidation that this process made.
    #[inline]
    pub fn trusted_client(self) -> Option<&'a Client> {
        let Engine { scope, process, .. } = &**self.engine;
        let trusts = |scope, key| process.outbox.trusts_backend_for(scope, key);
        self.engine.client().filter(|_| {
            trusts(scope, self.key())
                && self.call_key.tags().iter().all(|tag| trusts(&process.tag_scope, tag))
        })
    }

    /// Whether the call may be inside a transaction that has written its key, a tag of it or one of
    /// these dependencies. It may then see rows that are never committed, and must not get older ones.
    #[inline]
    pub fn is_held(self, dependencies: Option<&Arc<Dependencies>>) -> bool {
        self.call_key.function().has_connection
            && self.engine.process.outbox.has_holds()
            && self.is_among_holds(dependencies)
    }

    fn is_among_holds(self, dependencies: Option<&Arc<Dependencies>>) -> bool {
        let now = self.engine.clock().now();
        let is_held = |source: &Source| self.engine.process.outbox.is_held(source, now);
        self.sources().any(|source| is_held(&source))
            || dependencies.is_some_and(|all| all.any(|it| is_held(&it.watched.source)))
    }

    /// The keys of its tags' tokens in the backend.
    pub fn tag_keys(self) -> Vec<String> {
        let tag_scope = &self.engine.process.tag_scope;
        self.call_key.tags().iter().map(|tag| tag_scope.whole_key(tag)).collect()
    }
}
