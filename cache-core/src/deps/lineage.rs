//! What one load has read through cached calls.
//!
//! It lists only its own calls, and points to the lineages of the values that they gave. So a deep
//! recursion takes linear space in memory. Only a record for the backend lists them all.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::flags::{Flag, Flags, Moment};
use super::signal::{Serial, Signal};
use crate::backend::TagVersion;
use crate::clock::{AtomicTime, Time};
use crate::generation::Stamp;
use crate::scope::Scope;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicBool;

/// The bound on one load's own dependencies, on their depth, and on all that a record lists.
pub(crate) const MOST_DEPENDENCIES: usize = 8_192;

/// A source that a value was computed from.
#[derive(Clone)]
pub(crate) struct Dependency {
    pub flag: Arc<Flag>,
    pub proof: Proof,
}

/// What shows that the backend's token for a source stands for the state that was read.
#[derive(Clone)]
pub(crate) enum Proof {
    /// The backend knows nothing of the source, so what is computed from it can't go there.
    LocalOnly,
    /// No value came from it, so any token will do.
    Unneeded,
    /// This token does.
    Token(TagVersion),
    /// The value was current at this moment, so an older token does. A newer one needs evidence.
    AsOf(Moment, Evidence),
}

/// What, if it is still so after a token was taken, shows that no invalidation came before it.
#[derive(Clone)]
pub(crate) enum Evidence {
    None,
    /// Nothing either: this is a tag from `depends_on`.
    LateTag,
    /// The key's cell has the token with this [`Token::short`](crate::backend::Token) form.
    Record(u32),
    /// The same for a hit, which relied on a generation that was read up to a second before.
    Hit(u32, Stamp),
    /// Its cache's generation still has this stamp.
    Generation(Stamp),
    /// This cache's Bloom filter rejects the key.
    Filtered(Arc<Scope>),
}

pub(crate) struct Lineage {
    pub(super) signal: Arc<Signal>,
    is_provisional: AtomicBool,
    /// Set under the lock of `inputs`. A task that its load has spawned may go on, and adds no more.
    is_finished: AtomicBool,
    /// The first `ttl_from` deadline among its inputs.
    pub deadline: AtomicTime,
    /// Until when all the copies that it read could be used without asking the backend.
    pub checked_until: AtomicTime,
    inputs: Mutex<Inputs>,
}

impl Default for Lineage {
    fn default() -> Self {
        let (signal, is_provisional, is_finished, inputs) = Default::default();
        let (deadline, checked_until) = (Time::NEVER.into(), Time::NEVER.into());
        Self { signal, is_provisional, is_finished, deadline, checked_until, inputs }
    }
}

#[derive(Default)]
struct Inputs {
    dependencies: Vec<Dependency>,
    nested: Vec<Arc<Lineage>>,
    /// Finds repeats while the load runs. A flag has one place, and one more for each known token.
    places: HashMap<(usize, Option<TagVersion>), usize>,
    nested_seen: HashSet<usize>,
    depth: usize,
    is_cut_short: bool,
    /// How many entries it was made for.
    entries: usize,
}

fn address<T>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl Lineage {
    /// From now on the source's invalidation reaches this. Add it before reading from the source.
    pub fn add(&self, flag: &Arc<Flag>, proof: Proof) {
        let inputs = &mut *self.inputs.lock();
        if self.is_finished() {
            return;
        }
        let known = if let Proof::Token(version) = proof { Some(version) } else { None };
        if let Some(&place) = inputs.places.get(&(address(flag), known)) {
            let earlier = &mut inputs.dependencies[place].proof;
            // What holds for the oldest read holds for later ones.
            match (&*earlier, &proof) {
                (Proof::Unneeded, _) => *earlier = proof,
                (Proof::AsOf(kept, _), Proof::AsOf(new, _)) if new < kept => *earlier = proof,
                _ => {}
            }
        } else if inputs.dependencies.len() < MOST_DEPENDENCIES {
            inputs.places.insert((address(flag), known), inputs.dependencies.len());
            inputs.dependencies.push(Dependency { flag: Arc::clone(flag), proof });
            flag.signal.add_dependent(&self.signal);
        } else {
            inputs.is_cut_short = true;
        }
    }

    /// Adds all that another value was computed from. If that value was taken for fresh, an
    /// `expire` that has reached it since reaches this too.
    pub fn add_nested(&self, nested: &Arc<Self>, was_fresh: bool) {
        let depth = nested.inputs.lock().depth + 1;
        let inputs = &mut *self.inputs.lock();
        if self.is_finished() {
            return;
        }
        if nested.is_provisional() {
            self.make_provisional();
        }
        self.deadline.lower(nested.deadline.get());
        if depth > MOST_DEPENDENCIES || inputs.nested.len() >= MOST_DEPENDENCIES {
            inputs.is_cut_short = true;
        } else if inputs.nested_seen.insert(address(nested)) {
            inputs.depth = inputs.depth.max(depth);
            inputs.nested.push(Arc::clone(nested));
            nested.signal.add_dependent(&self.signal);
            if let Some((serial, time)) = nested.signal.expired().filter(|_| was_fresh) {
                self.signal.expire(serial, time);
            }
        }
    }

    /// Ends it and all that rests on it, for a reason that no flag shows.
    pub fn invalidate(&self, flags: &Flags, serial: Serial) {
        flags.invalidate_signal(&self.signal, serial);
    }

    #[inline]
    pub fn has_changed(&self) -> bool {
        self.signal.invalidated().is_some() || self.signal.expired().is_some()
    }

    pub fn make_provisional(&self) {
        self.is_provisional.store(true, Relaxed);
    }

    /// Whether it went without an input: one was stale, failed or was refused, or isn't followed.
    pub fn is_provisional(&self) -> bool {
        self.is_provisional.load(Relaxed)
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    /// Its load has ended. That frees what only the load needed.
    pub fn finish(&self) {
        let inputs = &mut *self.inputs.lock();
        self.is_finished.store(true, Relaxed);
        if inputs.is_cut_short {
            self.make_provisional();
        }
        (inputs.places, inputs.nested_seen) = Default::default();
        inputs.dependencies.shrink_to_fit();
    }

    /// Whether its load went past the bound.
    pub fn is_cut_short(&self) -> bool {
        self.inputs.lock().is_cut_short
    }

    /// Each entry's share of its own dependencies.
    pub fn dependencies_per_entry(&self) -> usize {
        let inputs = self.inputs.lock();
        inputs.dependencies.len().div_ceil(inputs.entries.max(1))
    }

    pub fn add_entries(&self, count: usize) {
        self.inputs.lock().entries += count;
    }

    /// Whether any of its dependencies, at any depth, passes `test`.
    pub fn any(self: &Arc<Self>, test: impl Fn(&Dependency) -> bool) -> bool {
        let mut is_found = false;
        self.visit(|dependency, _| {
            is_found = test(dependency);
            !is_found
        });
        is_found
    }

    /// Lets `visit` see and change the proofs of the dependencies, at every depth and nearest first,
    /// until it returns false. It is also given the lineage that lists each.
    pub fn visit(self: &Arc<Self>, mut visit: impl FnMut(&mut Dependency, &Arc<Self>) -> bool) {
        let (mut lineages, mut seen) = (vec![Arc::clone(self)], HashSet::new());
        let mut next = 0;
        while let Some(lineage) = lineages.get(next).cloned() {
            let inputs = &mut *lineage.inputs.lock();
            if !inputs.dependencies.iter_mut().all(|dependency| visit(dependency, &lineage)) {
                return;
            }
            lineages.extend(inputs.nested.iter().filter(|it| seen.insert(address(it))).cloned());
            next += 1;
        }
    }
}

/// A loop, since dropping a deep chain by recursion would overflow the stack.
impl Drop for Lineage {
    fn drop(&mut self) {
        let mut open = std::mem::take(&mut self.inputs.get_mut().nested);
        while let Some(nested) = open.pop() {
            if let Some(mut last_owner) = Arc::into_inner(nested) {
                open.append(&mut last_owner.inputs.get_mut().nested);
            }
        }
    }
}
