//! The context of a call: the loads that it is inside, and futures such as `transaction` and `refresh`.
//!
//! A future polls the calls that it makes, so those are exactly the ones that this thread is polling
//! now. Each is on a stack for the length of a poll. A spawned task starts with an empty one,
//! unless it is carried (`carried.rs`).

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::audit_notes::AuditNotes;
use super::observer::Observer;
use crate::deps::{Dependencies, Moment};
use crate::invalidate::Transaction;
use crate::rows::ChangeCount;
use crate::sync::thread_local;

/// Loads below this depth are found by a scan, and deeper ones in a table. So a plain load pays for
/// no table, and a deep recursion stays linear.
const SCANNED_DEPTH: usize = 16;

thread_local! {
    /// All that a hit reads of its context.
    static MODE: Cell<Mode> = const { Cell::new(Mode::Outside) };
    /// Most loads are inside nothing and make no cached call. So such a load waits here, and is pushed
    /// only once somebody looks at the stack.
    static UNPUSHED: Cell<Option<LoneLoad>> = const { Cell::new(None) };
    static STACK: RefCell<Stack> = const { RefCell::new(Stack { levels: Vec::new(), deep: None }) };
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Outside,
    /// It is inside frames, but none has a say in a hit.
    Plain,
    Noted,
}

/// A [`Load`] of one key that has read nothing yet.
#[derive(Clone, Copy)]
struct LoneLoad {
    facts: LoadFacts,
    key: Option<u64>,
}

/// One future that changes the meaning of the calls inside it.
#[derive(Clone)]
pub(crate) enum Frame {
    Load(Load),
    Transaction(Arc<Transaction>),
    /// The transaction that a task was spawned in.
    CarriedTransaction(Arc<Transaction>),
    Untracked,
    Control(Control),
    Observe(Arc<Observer>),
    /// A run of a body for the audit. The calls inside it take no loaded entry, and store nothing.
    Audit(Arc<AuditNotes>),
}

/// What a call does with its entry. Where two meet, the later one wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Control {
    #[default]
    Usual,
    Refresh,
    Bypass,
}

/// One run of a body.
#[derive(Clone)]
pub(crate) struct Load {
    pub facts: LoadFacts,
    pub keys: KeyHashes,
    /// What it has read. It is made at its first cached call.
    pub inputs: Option<Arc<Dependencies>>,
}

#[derive(Clone, Copy)]
pub(crate) struct LoadFacts {
    /// The engine's address, which only tells engines apart.
    pub engine: usize,
    pub began: Moment,
    pub changes_before: ChangeCount,
    pub holds_permit: bool,
    /// Whether its value may go to the backend.
    pub has_lease: bool,
    pub awaits_stale_inputs: bool,
}

/// The keys whose flights a load leads. If two keys ever shared a hash, a call would load alone
/// where it could have waited.
#[derive(Clone)]
pub(crate) enum KeyHashes {
    One(Option<u64>),
    Batch(Arc<[u64]>),
}

struct Stack {
    levels: Vec<Level>,
    /// How many levels past [`SCANNED_DEPTH`] load each key, by engine and hash.
    deep: Option<HashMap<(usize, u64), u32>>,
}

struct Level {
    frame: Frame,
    inherited: Inherited,
}

/// What a frame and those around it mean for a call, so that no call has to scan them.
#[derive(Clone, Copy, Default)]
struct Inherited {
    /// The depth of the load that depends on the call.
    tracker: Option<u32>,
    /// The depth of the transaction.
    transaction: Option<u32>,
    /// The depth of the `observe` that the call is directly inside.
    observer: Option<u32>,
    /// The depth of the audit.
    audit: Option<u32>,
    control: Control,
    holds_permit: bool,
    /// Whether a value that depends on the call may go to the backend.
    reaches_backend: bool,
}

impl Inherited {
    #[inline]
    fn is_plain(self) -> bool {
        self.tracker.or(self.transaction).or(self.observer).or(self.audit).is_none()
            && self.control == Control::Usual
    }
}

/// A call's context.
#[derive(Default)]
pub(crate) struct Context {
    pub load: Option<EnclosingLoad>,
    pub transaction: Option<Arc<Transaction>>,
    pub observer: Option<Arc<Observer>>,
    /// With whether that has room for this call.
    pub audit: Option<(Arc<AuditNotes>, bool)>,
    pub control: Control,
    pub holds_permit: bool,
}

/// The load that depends on a call.
#[derive(Clone)]
pub(crate) struct EnclosingLoad {
    pub inputs: Arc<Dependencies>,
    pub began: Moment,
    #[cfg_attr(not(feature = "databases"), expect(dead_code))]
    pub changes_before: ChangeCount,
    pub reaches_backend: bool,
    pub awaits_stale_inputs: bool,
}

impl KeyHashes {
    #[inline]
    pub fn new(mut hashes: impl ExactSizeIterator<Item = Option<u64>>) -> Self {
        if hashes.len() == 1 {
            return Self::One(hashes.next().flatten());
        }
        let mut hashes: Vec<u64> = hashes.flatten().collect();
        hashes.sort_unstable();
        Self::Batch(hashes.into())
    }
}

impl Load {
    fn share_inputs(&mut self) -> Arc<Dependencies> {
        Arc::clone(self.inputs.get_or_insert_with(Dependencies::new))
    }

    /// Sorted.
    fn hashes(&self) -> &[u64] {
        match &self.keys {
            KeyHashes::One(hash) => hash.as_slice(),
            KeyHashes::Batch(hashes) => hashes,
        }
    }
}

impl Load {
    /// Runs `poll` inside this load.
    #[inline(always)]
    pub fn around<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        match self {
            &mut Self { facts, keys: KeyHashes::One(key), inputs: None } if !is_inside_any() => {
                UNPUSHED.with(|it| it.set(Some(LoneLoad { facts, key })));
                MODE.with(|it| it.set(Mode::Noted));
            }
            _ => push(Frame::Load(self.clone())),
        }
        let _entered = EnteredLoad(self);
        poll()
    }
}

/// Leaves the load, after a panic too, and keeps the inputs that its copy on the stack has gained.
struct EnteredLoad<'a>(&'a mut Load);

impl Drop for EnteredLoad<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if UNPUSHED.with(Cell::take).is_some() {
            MODE.with(|it| it.set(Mode::Outside));
        } else if let Some(inputs) = pop() {
            self.0.inputs = Some(inputs);
        }
    }
}

impl Frame {
    /// Runs `poll` inside this frame.
    pub fn around<R>(&self, poll: impl FnOnce() -> R) -> R {
        inside_all(std::slice::from_ref(self), poll)
    }

    fn as_load(&self) -> Option<&Load> {
        if let Self::Load(load) = self { Some(load) } else { None }
    }
}

fn push(frame: Frame) {
    with_stack(|stack| stack.push(frame));
}

fn pop() -> Option<Arc<Dependencies>> {
    with_stack(Stack::pop)?
}

/// `None` while the thread is ending.
#[inline]
fn with_stack<R>(visit: impl FnOnce(&mut Stack) -> R) -> Option<R> {
    let visit = |stack: &RefCell<Stack>| {
        let stack = &mut stack.borrow_mut();
        if let Some(LoneLoad { facts, key }) = UNPUSHED.with(Cell::take) {
            stack.push(Frame::Load(Load { facts, keys: KeyHashes::One(key), inputs: None }));
        }
        visit(stack)
    };
    STACK.try_with(visit).ok()
}

impl Stack {
    #[inline]
    fn inherited(&self) -> Inherited {
        self.levels.last().map_or_else(Inherited::default, |level| level.inherited)
    }

    fn push(&mut self, frame: Frame) {
        let mut inherited = self.inherited();
        let depth = Some(self.levels.len() as u32);
        match &frame {
            Frame::Load(load) => {
                inherited.tracker = depth;
                inherited.observer = None;
                if inherited.control == Control::Refresh {
                    inherited.control = Control::Usual;
                }
                inherited.holds_permit |= load.facts.holds_permit;
                inherited.reaches_backend |= load.facts.has_lease;
            }
            Frame::Transaction(_) | Frame::CarriedTransaction(_) => inherited.transaction = depth,
            Frame::Untracked => {
                inherited.tracker = None;
                inherited.reaches_backend = false;
            }
            Frame::Control(control) => inherited.control = inherited.control.max(*control),
            Frame::Observe(_) => inherited.observer = depth,
            Frame::Audit(_) => {
                inherited.audit = depth;
                inherited.reaches_backend = false;
            }
        }
        self.levels.push(Level { frame, inherited });
        if self.levels.len() > SCANNED_DEPTH {
            self.count_deepest(1);
        }
        self.publish_mode();
    }

    fn publish_mode(&self) {
        let mode = match self.levels.last() {
            None => Mode::Outside,
            Some(level) if level.inherited.is_plain() => Mode::Plain,
            Some(_) => Mode::Noted,
        };
        MODE.with(|it| it.set(mode));
    }

    fn pop(&mut self) -> Option<Arc<Dependencies>> {
        if self.levels.len() > SCANNED_DEPTH {
            self.count_deepest(-1);
        }
        let inputs = match &mut self.levels.last_mut()?.frame {
            Frame::Load(load) => load.inputs.take(),
            _ => None,
        };
        self.levels.truncate(self.levels.len() - 1);
        self.publish_mode();
        inputs
    }

    #[cold]
    fn count_deepest(&mut self, step: i32) {
        let Some(load) = self.levels.last().and_then(|level| level.frame.as_load()) else { return };
        let deep = self.deep.get_or_insert_default();
        for key in load.hashes().iter().map(|hash| (load.facts.engine, *hash)) {
            let count = deep.entry(key).or_default();
            *count = count.saturating_add_signed(step);
            if *count == 0 {
                deep.remove(&key);
            }
        }
    }

    fn frame(&mut self, depth: Option<u32>) -> Option<&mut Frame> {
        Some(&mut self.levels.get_mut(depth? as usize)?.frame)
    }

    fn enclosing_load(&mut self) -> Option<EnclosingLoad> {
        let Inherited { tracker, reaches_backend, .. } = self.inherited();
        let Frame::Load(load) = self.frame(tracker)? else { return None };
        Some(EnclosingLoad {
            inputs: load.share_inputs(),
            began: load.facts.began,
            changes_before: load.facts.changes_before,
            reaches_backend,
            awaits_stale_inputs: load.facts.awaits_stale_inputs,
        })
    }

    fn transaction(&mut self) -> Option<Arc<Transaction>> {
        match self.frame(self.inherited().transaction)? {
            Frame::Transaction(it) | Frame::CarriedTransaction(it) => Some(Arc::clone(it)),
            _ => None,
        }
    }

    fn observer(&mut self) -> Option<Arc<Observer>> {
        let Frame::Observe(it) = self.frame(self.inherited().observer)? else { return None };
        Some(Arc::clone(it))
    }

    fn audit(&mut self) -> Option<Arc<AuditNotes>> {
        let Frame::Audit(it) = self.frame(self.inherited().audit)? else { return None };
        Some(Arc::clone(it))
    }

    fn copies_of_loads(&self) -> Vec<Frame> {
        self.loads().map(|load| Frame::Load(Load { inputs: None, ..load.clone() })).collect()
    }

    fn loads(&self) -> impl Iterator<Item = &Load> {
        self.levels.iter().filter_map(|level| level.frame.as_load())
    }

    fn loads_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Load> {
        self.levels.iter_mut().filter_map(|level| match &mut level.frame {
            Frame::Load(load) => Some(load),
            _ => None,
        })
    }
}

/// Whether a hit may be returned with nothing noted, since no frame has a say in it.
#[inline]
pub(crate) fn is_plain() -> bool {
    MODE.with(Cell::get) != Mode::Noted
}

#[inline]
pub(crate) fn is_inside_any() -> bool {
    MODE.with(Cell::get) != Mode::Outside
}

pub(crate) fn current() -> Context {
    let read = |stack: &mut Stack| Context {
        load: stack.enclosing_load(),
        transaction: stack.transaction(),
        observer: stack.observer(),
        audit: stack.audit().map(|audit| {
            let depth = stack.levels.len() as u32 - stack.inherited().audit.unwrap_or(0);
            let has_room = audit.count_call(depth);
            (audit, has_room)
        }),
        control: stack.inherited().control,
        holds_permit: stack.inherited().holds_permit,
    };
    with_stack(read).unwrap_or_default()
}

pub(crate) fn enclosing_load() -> Option<EnclosingLoad> {
    with_stack(Stack::enclosing_load)?
}

/// What the innermost load has read, also from inside `untracked`.
#[cfg(feature = "databases")]
pub(crate) fn inputs_of_innermost_load() -> Option<Arc<Dependencies>> {
    with_stack(|stack| stack.loads_mut().next_back().map(Load::share_inputs))?
}

#[cfg(feature = "databases")]
pub(crate) fn inputs_of_all_loads() -> Vec<Arc<Dependencies>> {
    with_stack(|stack| stack.loads_mut().map(Load::share_inputs).collect()).unwrap_or_default()
}

pub(crate) fn transaction() -> Option<Arc<Transaction>> {
    with_stack(Stack::transaction)?
}

/// Whether the caller's own task has begun one. Another task's may end before the caller's commit.
pub(crate) fn is_in_own_transaction() -> bool {
    with_stack(|stack| {
        matches!(stack.frame(stack.inherited().transaction), Some(Frame::Transaction(_)))
    }) == Some(true)
}

pub(crate) fn audit() -> Option<Arc<AuditNotes>> {
    with_stack(Stack::audit)?
}

pub(crate) fn observer() -> Option<Arc<Observer>> {
    with_stack(Stack::observer)?
}

/// Whether a `put` must invalidate instead: its value may not be committed, or is not to be stored.
pub(crate) fn forbids_stores() -> bool {
    let forbids = |it: Inherited| it.transaction.is_some() || it.control == Control::Bypass;
    with_stack(|stack| forbids(stack.inherited())) == Some(true)
}

/// The loads around the caller, as copies that depend on nothing.
pub(super) fn copies_of_loads() -> Vec<Frame> {
    with_stack(|stack| stack.copies_of_loads()).unwrap_or_default()
}

/// The frames for a task that a body spawns, and the dependencies of that body, which tell when it
/// has ended. It depends on the task's calls as it would on its own.
pub(super) fn frames_for_spawned_task() -> Option<(Vec<Frame>, Arc<Dependencies>)> {
    with_stack(|stack| {
        let mut frames = stack.copies_of_loads();
        let inherited = stack.inherited();
        let innermost = stack.loads_mut().next_back()?;
        let inputs = innermost.share_inputs();
        *frames.last_mut()? = Frame::Load(innermost.clone());
        // A body may spawn any number of tasks, so each must wait for its permits as others do.
        for frame in &mut frames {
            if let Frame::Load(load) = frame {
                load.facts.holds_permit = false;
            }
        }
        frames.extend(inherited.tracker.is_none().then_some(Frame::Untracked));
        frames.extend(
            (inherited.control == Control::Bypass).then_some(Frame::Control(Control::Bypass)),
        );
        frames.extend(stack.audit().map(Frame::Audit));
        Some((frames, inputs))
    })?
}

/// Runs `poll` inside all of `frames`.
pub(super) fn inside_all<R>(frames: &[Frame], poll: impl FnOnce() -> R) -> R {
    struct PopTo(usize);

    impl Drop for PopTo {
        fn drop(&mut self) {
            with_stack(|stack| (self.0..stack.levels.len()).for_each(|_| drop(stack.pop())));
        }
    }

    let _entered = with_stack(|stack| {
        let depth = PopTo(stack.levels.len());
        frames.iter().for_each(|frame| stack.push(frame.clone()));
        depth
    });
    poll()
}

pub(crate) fn is_inside_load_of(engine: usize) -> bool {
    with_stack(|stack| stack.loads().any(|load| load.facts.engine == engine)) == Some(true)
}

/// Whether the call is inside its own key's load, and so would wait for itself.
#[inline]
pub(crate) fn is_loading(engine: usize, key_hash: impl FnOnce() -> u64) -> bool {
    let search = |stack: &mut Stack| {
        !stack.levels.is_empty() && {
            let hash = key_hash();
            let has_key =
                |it: &Load| it.facts.engine == engine && it.hashes().binary_search(&hash).is_ok();
            stack.loads().take(SCANNED_DEPTH).any(has_key)
                || stack.deep.as_ref().is_some_and(|deep| deep.contains_key(&(engine, hash)))
        }
    };
    with_stack(search) == Some(true)
}
