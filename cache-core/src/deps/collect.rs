//! Collects a value's dependencies while it is computed, and lists them afterwards.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::graph::{Dependencies, Dependency, Role, State, WatchedSource};
use super::proof::Proof;
use crate::backend::TagVersion;
use crate::sync::RandomState;

/// The bound on one load's own dependencies, on their depth, and on all that a record lists.
pub(crate) const MOST_DEPENDENCIES: usize = 8_192;
/// Up to this many sources, a repeat is found by a scan.
const SCANNED: usize = 8;

/// For `max_bytes`: a node, and a source with its place in the table if nothing else watches it.
const BYTES_PER_NODE: usize = 192;
const BYTES_PER_SOURCE: usize = 256;

fn identity(watched: &Arc<WatchedSource>, proof: &Proof) -> (usize, Option<TagVersion>) {
    let token = if let Proof::Token(version) = proof { Some(*version) } else { None };
    (Arc::as_ptr(watched).addr(), token)
}

impl State {
    fn place_of(&mut self, wanted: (usize, Option<TagVersion>)) -> Option<usize> {
        let identity_at =
            |place: usize| identity(&self.sources[place].watched, &self.sources[place].proof);
        if self.sources.len() <= SCANNED {
            return (0..self.sources.len()).find(|place| identity_at(*place) == wanted);
        }
        let places = &mut self.overflow.get_or_insert_default().places;
        places.extend((places.len()..self.sources.len()).map(|place| (identity_at(place), place)));
        places.get(&wanted).copied()
    }

    pub(super) fn nested(&self) -> &[Arc<Dependencies>] {
        self.overflow.as_ref().map_or(&[], |overflow| &overflow.nested)
    }
}

impl Dependencies {
    pub fn new() -> Arc<Self> {
        Self::with_role(Role::Inputs)
    }

    /// From now on the source's changes reach this. Add it before reading from the source.
    pub fn add(self: &Arc<Self>, watched: &Arc<WatchedSource>, proof: Proof) {
        let mut state = self.state.lock();
        if self.is_finished() {
            return;
        }
        if let Some(place) = state.place_of(identity(watched, &proof)) {
            let earlier = &mut state.sources[place].proof;
            // What holds for the oldest read holds for later ones.
            match (&*earlier, &proof) {
                (Proof::Unneeded, _) => *earlier = proof,
                (Proof::AsOf(kept, _), Proof::AsOf(new, _)) if new < kept => *earlier = proof,
                _ => {}
            }
        } else if state.sources.len() < MOST_DEPENDENCIES {
            state.sources.push(Dependency { watched: Arc::clone(watched), proof });
            // Under the lock, since another task of the load that finds it listed relies on the link.
            watched.link(self);
        } else {
            state.is_cut_short = true;
        }
    }

    /// Adds all that another value was computed from. If that value was taken for fresh, an
    /// `expire` that has reached it since reaches this too.
    pub fn add_nested(self: &Arc<Self>, nested: &Arc<Self>, was_fresh: bool) {
        let depth = nested.state.lock().depth + u16::from(self.role != Role::Union);
        if nested.follows_rows() && !self.is_finished() {
            nested.hearings().iter().for_each(|hearing| self.add_hearing(hearing));
        }
        let mut state = self.state.lock();
        if self.is_finished() {
            return;
        }
        if nested.is_provisional() {
            self.make_provisional();
        }
        self.deadline.lower(nested.deadline.get());
        let overflow = state.overflow.get_or_insert_default();
        if usize::from(depth) > MOST_DEPENDENCIES || overflow.nested.len() >= MOST_DEPENDENCIES {
            state.is_cut_short = true;
        } else if overflow.nested_seen.insert(Arc::as_ptr(nested).addr()) {
            overflow.nested.push(Arc::clone(nested));
            state.depth = state.depth.max(depth);
            nested.link(self, was_fresh);
        }
    }

    /// Nothing more is added. That frees what only the search for repeats needed.
    pub fn finish(&self) {
        self.finish_for(0);
    }

    /// The same, for a load of so many entries. True if it went past the bound.
    pub fn finish_for(&self, entries: usize) -> bool {
        let state = &mut *self.state.lock();
        self.is_finished.store(true, Relaxed);
        if state.is_cut_short {
            self.make_provisional();
        }
        state.entries = entries.try_into().unwrap_or(u32::MAX);
        state.sources.shrink_to_fit();
        state
            .overflow
            .take_if(|overflow| overflow.nested.is_empty() && overflow.hearings.is_empty());
        if let Some(overflow) = &mut state.overflow {
            overflow.places = Default::default();
            overflow.nested_seen = Default::default();
        }
        state.is_cut_short
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    pub fn make_provisional(&self) {
        self.is_provisional.store(true, Relaxed);
    }

    /// Whether it went without an input: one was stale, failed or was refused, or isn't followed.
    pub fn is_provisional(&self) -> bool {
        self.is_provisional.load(Relaxed)
    }

    /// Whether its load went past the bound.
    pub fn is_cut_short(&self) -> bool {
        self.state.lock().is_cut_short
    }

    /// Notes that one more entry shares it.
    pub fn add_entry(&self) {
        let entries = &mut self.state.lock().entries;
        *entries = entries.saturating_add(1);
    }

    /// One entry's share of its memory.
    pub fn bytes_per_entry(&self) -> usize {
        let state = self.state.lock();
        let groups = state.nested().iter().filter(|_| self.role == Role::Union);
        let own = BYTES_PER_NODE + state.sources.len() * BYTES_PER_SOURCE;
        own.div_ceil(state.entries.max(1) as usize)
            + groups.map(|group| group.bytes_per_entry()).sum::<usize>()
    }

    /// Whether any of its sources, at any depth, passes `test`.
    pub fn any(self: &Arc<Self>, test: impl Fn(&Dependency) -> bool) -> bool {
        self.try_visit(|dependency, _| if test(dependency) { Break(()) } else { Continue(()) })
            .is_break()
    }

    /// Lets `visit` see and change each dependency, at every depth and nearest first. It is also
    /// given the node that lists it, which is locked meanwhile.
    pub fn try_visit(
        self: &Arc<Self>,
        mut visit: impl FnMut(&mut Dependency, &Arc<Self>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut nodes = vec![Arc::clone(self)];
        let mut seen = HashSet::<_, RandomState>::default();
        let mut next = 0;
        while let Some(node) = nodes.get(next).cloned() {
            let state = &mut *node.state.lock();
            state.sources.iter_mut().try_for_each(|dependency| visit(dependency, &node))?;
            nodes.extend(state.nested().iter().filter(|it| seen.insert(Arc::as_ptr(it))).cloned());
            next += 1;
        }
        Continue(())
    }

    #[cfg(feature = "databases")]
    pub fn own_count(&self) -> usize {
        self.state.lock().sources.len()
    }

    /// The sources that it lists itself.
    pub fn own_sources(&self) -> Vec<Arc<WatchedSource>> {
        self.state.lock().sources.iter().map(|it| Arc::clone(&it.watched)).collect()
    }

    /// Gives each of those the proof for its place in that list. Rows come last, and keep theirs.
    pub fn set_proofs(&self, proof_at: impl Fn(usize) -> Proof) {
        let sources = &mut self.state.lock().sources;
        let with_tokens = sources.iter_mut().take_while(|it| !matches!(it.proof, Proof::Row(..)));
        for (place, dependency) in with_tokens.enumerate() {
            dependency.proof = proof_at(place);
        }
    }
}
