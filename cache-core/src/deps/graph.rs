//! Sources, what was computed from them, and how a change gets from one to the other.
//!
//! Dependents own their inputs, and inputs point back weakly. A change follows those pointers at
//! once, so it costs as much as there are dependents, and locks one node at a time.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;

use super::hearing::Hearing;
use super::inbox::Inbox;
use super::proof::{Moment, Proof, Serial};
use super::source::Source;
use super::table::{Name, Table};
use crate::backend::TagVersion;
use crate::clock::{AtomicTime, Time};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{Mutex, RandomState};

const UNCHANGED: Serial = Serial::MAX;

/// A source that something in this process depends on, from one invalidation to the next.
pub(crate) struct WatchedSource {
    pub source: Source,
    pub(super) is_for_puts: bool,
    invalidated: AtomicU64,
    pub(super) state: Mutex<SourceState>,
    table: Arc<Mutex<Table<Self>>>,
}

#[derive(Default)]
pub(super) struct SourceState {
    dependents: SmallVec<[Weak<Dependencies>; 2]>,
    /// The last token that the backend showed for it, and since when that has been there.
    pub token: Option<(TagVersion, Moment)>,
}

#[derive(Clone)]
pub(crate) struct Dependency {
    pub watched: Arc<WatchedSource>,
    pub proof: Proof,
}

/// What one value was computed from. It lists only its own sources, and points to the dependencies
/// of the values that it read, so a deep recursion takes linear space. What a hit reads comes first.
#[repr(C)]
pub(crate) struct Dependencies {
    /// The first invalidation that reached it.
    invalidated: AtomicU64,
    /// The first `expire` that reached it.
    expired: AtomicU64,
    /// That of the first database whose rows it has read, at any depth.
    pub(super) hearing: OnceLock<Arc<Hearing>>,
    /// Whether `overflow` has those of other databases.
    pub(super) has_more_hearings: AtomicBool,
    pub(super) is_provisional: AtomicBool,
    /// Set under the lock. A task that its load has spawned may go on, and adds no more.
    pub(super) is_finished: AtomicBool,
    pub(super) role: Role,
    expired_at: AtomicTime,
    /// The first `ttl_from` deadline among its inputs.
    pub deadline: AtomicTime,
    /// Until when all the copies that it read could be used without asking the backend.
    pub checked_until: AtomicTime,
    pub(super) state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// What a load or a record has read.
    Inputs,
    /// The tags that a function declares for one key.
    Tags,
    /// Nothing of its own: it joins the groups of one entry.
    Union,
}

#[derive(Default)]
pub(super) struct State {
    pub sources: SmallVec<[Dependency; 1]>,
    /// Boxed, since most values have few sources and nothing nested.
    pub overflow: Option<Box<Overflow>>,
    dependents: SmallVec<[Dependent; 1]>,
    /// How many entries share it.
    pub entries: u32,
    pub depth: u16,
    pub is_cut_short: bool,
}

#[derive(Default)]
pub(super) struct Overflow {
    pub nested: Vec<Arc<Dependencies>>,
    pub hearings: Vec<Arc<Hearing>>,
    /// These two find repeats while the load runs, by address. A source is listed once, and once
    /// more for each known token.
    pub places: HashMap<(usize, Option<TagVersion>), usize, RandomState>,
    pub nested_seen: HashSet<usize, RandomState>,
}

enum Dependent {
    Outer(Weak<Dependencies>),
    /// An entry in a local tier, by the number that the tier gave it.
    Entry(Weak<Inbox>, u64),
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    Invalidated(Serial),
    Expired(Serial, Time),
}

/// The nodes that a change has reached. Drop it outside the table's lock, which dropping a source takes.
pub(super) type Reached = Vec<Arc<Dependencies>>;

fn unless_unchanged(serial: &AtomicU64) -> Option<Serial> {
    Some(serial.load(Acquire)).filter(|serial| *serial != UNCHANGED)
}

/// Before the list grows, it loses those that are gone.
fn push_pruned<A: smallvec::Array>(
    list: &mut SmallVec<A>,
    item: A::Item,
    is_alive: fn(&A::Item) -> bool,
) {
    if list.len() == list.capacity() {
        list.retain(|item| is_alive(item));
        list.reserve(list.len());
    }
    list.push(item);
}

impl WatchedSource {
    pub(super) fn new(source: Source, is_for_puts: bool, table: Arc<Mutex<Table<Self>>>) -> Self {
        Self { source, is_for_puts, invalidated: UNCHANGED.into(), state: Mutex::default(), table }
    }

    pub fn is_invalidated(&self) -> bool {
        unless_unchanged(&self.invalidated).is_some()
    }

    pub fn has_token(&self) -> bool {
        self.state.lock().token.is_some()
    }

    /// Whether its token is known to have been `version` before `moment`.
    pub fn had_token_before(&self, version: TagVersion, moment: Moment) -> bool {
        self.state.lock().token.is_some_and(|(seen, since)| {
            seen == version && (since.time < moment.time || since.serial <= moment.serial)
        })
    }

    /// Passes later changes on to `dependent`, and an invalidation that has already come. That is not
    /// finished, so nothing depends on it yet.
    pub(super) fn link(&self, dependent: &Arc<Dependencies>) {
        let is_alive = |it: &Weak<_>| it.strong_count() > 0;
        push_pruned(&mut self.state.lock().dependents, Arc::downgrade(dependent), is_alive);
        // Read last. An invalidation marks first and then reads the list, so one finds the other.
        if let Some(serial) = unless_unchanged(&self.invalidated) {
            dependent.mark(Change::Invalidated(serial));
        }
    }

    pub(super) fn change(&self, change: Change) -> Reached {
        if let Change::Invalidated(serial) = change {
            self.invalidated.fetch_min(serial, AcqRel);
        }
        let dependents = self.state.lock().dependents.iter().filter_map(Weak::upgrade).collect();
        spread(dependents, change)
    }
}

impl Drop for WatchedSource {
    fn drop(&mut self) {
        let name = Name { key: self.source.key.take(), is_for_puts: self.is_for_puts };
        self.table.lock().forget_dropped(&self.source.prefix, &name);
    }
}

impl Dependencies {
    pub(super) fn with_role(role: Role) -> Arc<Self> {
        Arc::new(Self {
            invalidated: UNCHANGED.into(),
            expired: UNCHANGED.into(),
            expired_at: Time::NEVER.into(),
            deadline: Time::NEVER.into(),
            checked_until: Time::NEVER.into(),
            hearing: OnceLock::new(),
            has_more_hearings: AtomicBool::new(false),
            is_provisional: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
            role,
            state: Mutex::default(),
        })
    }

    #[inline]
    pub fn invalidated(&self) -> Option<Serial> {
        unless_unchanged(&self.invalidated)
    }

    #[inline]
    pub fn expired(&self) -> Option<Moment> {
        unless_unchanged(&self.expired).map(|serial| Moment { serial, time: self.expired_at.get() })
    }

    #[inline]
    pub fn has_changed(&self) -> bool {
        self.invalidated.load(Acquire) & self.expired.load(Acquire) != UNCHANGED
    }

    /// Ends it and all that depends on it, for a reason that no source shows.
    pub fn invalidate(self: &Arc<Self>, serial: Serial) {
        spread(vec![Arc::clone(self)], Change::Invalidated(serial));
    }

    /// Its value is for its caller alone, and so is whatever is computed from it. Event 0 is before
    /// any waiter came, so none gets that.
    pub fn make_private(self: &Arc<Self>) {
        if !self.is_finished.load(Acquire) {
            self.invalidate(0);
        }
    }

    /// Has `inbox` told of a change, also of one that has already come.
    pub fn report_changes_to(&self, inbox: &Arc<Inbox>, entry: u64) {
        self.add_dependent(Dependent::Entry(Arc::downgrade(inbox), entry));
        if self.has_changed() {
            inbox.add(entry);
        }
    }

    /// As [`WatchedSource::link`]. An earlier `expire` counts only if the value was taken for fresh.
    pub(super) fn link(&self, dependent: &Arc<Self>, was_fresh: bool) {
        self.add_dependent(Dependent::Outer(Arc::downgrade(dependent)));
        if let Some(serial) = self.invalidated() {
            dependent.mark(Change::Invalidated(serial));
        }
        if let Some(Moment { serial, time }) = self.expired().filter(|_| was_fresh) {
            dependent.mark(Change::Expired(serial, time));
        }
    }

    fn add_dependent(&self, dependent: Dependent) {
        push_pruned(&mut self.state.lock().dependents, dependent, |it| match it {
            Dependent::Outer(outer) => outer.strong_count() > 0,
            Dependent::Entry(..) => true,
        });
    }

    /// False if the same kind of change had reached it before.
    fn mark(&self, change: Change) -> bool {
        let before = match change {
            Change::Invalidated(serial) => self.invalidated.fetch_min(serial, AcqRel),
            Change::Expired(serial, time) => {
                self.expired_at.lower(time);
                self.expired.fetch_min(serial, AcqRel)
            }
        };
        before == UNCHANGED
    }
}

/// Marks these nodes and all that depend on them. A loop, since a chain may be thousands deep.
///
/// It also goes on from a node that is marked already, or it could return too early:
///
/// ```text
/// invalidate a:  mark inner                               mark outer
/// invalidate b:             find inner marked, return
/// its caller:                                        hit outer
/// ```
fn spread(mut reached: Reached, change: Change) -> Reached {
    // Only a node with outer ones is noted, so a change that reaches just entries needs no set.
    let mut expanded = HashSet::<_, RandomState>::default();
    let mut next = 0;
    while let Some(node) = reached.get(next).cloned() {
        next += 1;
        let is_news = node.mark(change);
        if expanded.contains(&Arc::as_ptr(&node)) {
            continue;
        }
        let known = reached.len();
        for dependent in &node.state.lock().dependents {
            match dependent {
                Dependent::Outer(outer) => reached.extend(outer.upgrade()),
                Dependent::Entry(inbox, entry) => {
                    if let Some(inbox) = inbox.upgrade().filter(|_| is_news) {
                        inbox.add(*entry);
                    }
                }
            }
        }
        if reached.len() > known {
            expanded.insert(Arc::as_ptr(&node));
        }
    }
    // All are marked now, so no later change has to come this way. Expired ones stay linked.
    if let Change::Invalidated(_) = change {
        for node in reached.iter().filter(|node| expanded.contains(&Arc::as_ptr(node))) {
            node.state.lock().dependents.retain(|it| matches!(it, Dependent::Entry(..)));
        }
    }
    reached
}

/// A loop, since dropping a deep chain by recursion would overflow the stack.
impl Drop for Dependencies {
    fn drop(&mut self) {
        let take_nested =
            |node: &mut Self| node.state.get_mut().overflow.take().map(|it| it.nested);
        let Some(mut open) = take_nested(self) else { return };
        while let Some(nested) = open.pop() {
            if let Some(mut last_owner) = Arc::into_inner(nested) {
                open.extend(take_nested(&mut last_owner).unwrap_or_default());
            }
        }
    }
}
