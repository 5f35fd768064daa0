//! The three groups of one key's dependencies. They are known at different times and a record stores
//! them differently, but an entry has them as one.

use std::sync::Arc;

use super::graph::{Dependencies, Dependency, Role, WatchedSource};
use super::proof::Proof;

#[derive(Clone, Default)]
pub(crate) struct DependencyGroups {
    /// The tags that the function declares. A record has only a digest of their tokens.
    pub tags: Option<Arc<Dependencies>>,
    /// For an entry under registered task-locals: its key without them, which invalidations name.
    pub plain_key: Option<Arc<Dependencies>>,
    /// What the body has read. The keys of a batch share it.
    pub inputs: Option<Arc<Dependencies>>,
}

impl DependencyGroups {
    #[inline]
    fn all(&self) -> impl Iterator<Item = &Arc<Dependencies>> {
        [&self.tags, &self.plain_key, &self.inputs].into_iter().flatten()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tags.is_none() && self.plain_key.is_none() && self.inputs.is_none()
    }

    #[inline]
    pub fn have_changed(&self) -> bool {
        !self.is_empty() && self.all().any(|group| group.has_changed())
    }

    /// All of them as one, once each is finished.
    pub fn union(&self) -> Option<Arc<Dependencies>> {
        let mut groups = self.all();
        let first = groups.next()?;
        if groups.next().is_none() {
            return Some(Arc::clone(first));
        }
        let union = Dependencies::with_role(Role::Union);
        for group in self.all() {
            union.add_nested(group, true);
            union.checked_until.lower(group.checked_until.get());
        }
        union.finish();
        Some(union)
    }
}

impl Dependencies {
    /// A finished node with exactly these sources, in this order.
    pub fn of(sources: impl IntoIterator<Item = (Arc<WatchedSource>, Proof)>) -> Arc<Self> {
        Self::listing(Role::Inputs, sources)
    }

    /// The same for a key's declared tags.
    pub fn of_tags(tags: impl IntoIterator<Item = (Arc<WatchedSource>, Proof)>) -> Arc<Self> {
        Self::listing(Role::Tags, tags)
    }

    fn listing(
        role: Role,
        sources: impl IntoIterator<Item = (Arc<WatchedSource>, Proof)>,
    ) -> Arc<Self> {
        let node = Self::with_role(role);
        sources.into_iter().for_each(|(watched, proof)| node.push(watched, proof));
        node.finish();
        node
    }

    /// Adds a source to such a node, before anything depends on that.
    pub fn push(self: &Arc<Self>, watched: Arc<WatchedSource>, proof: Proof) {
        watched.link(self);
        self.state.lock().sources.push(Dependency { watched, proof });
    }

    pub fn is_declared_tags(&self) -> bool {
        self.role == Role::Tags
    }

    /// Of an entry's dependencies, the group of its own declared tags.
    pub fn declared_tags(self: &Arc<Self>) -> Option<Arc<Self>> {
        match self.role {
            Role::Inputs => None,
            Role::Tags => Some(Arc::clone(self)),
            Role::Union => {
                self.state.lock().nested().iter().find(|it| it.is_declared_tags()).cloned()
            }
        }
    }
}
