//! The invalidations that wait in the outbox, and the two rules that bound them: how they merge, and
//! what happens when there are too many.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::Shard;
use crate::clock::Time;
use crate::deps::Source;
use crate::remote::{Part, Reach};
use crate::scope::{Action, Target};

/// A key's repeats that are due within this part of their delay are merged, so a busy key has few.
const MERGED_WITHIN: u32 = 8;

/// Why a row waits. Each cache has a queue for each kind and shard.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// It is applied in this process, and the backend has yet to take it.
    QueuedKey,
    /// The same for a clear. It waits apart, so that no key waits behind its scan.
    QueuedClear,
    /// Its transaction may commit at any time, so it is sent again and again until it is due.
    Held,
    /// A repeat that `shutdown` waits for.
    Delayed,
    /// A repeat that is probably needless. It spares puts, and `shutdown` sends it early.
    Precaution,
}

pub(super) const QUEUED: &[Kind] = &[Kind::QueuedKey, Kind::QueuedClear];
const REPEATS: &[Kind] = &[Kind::Delayed, Kind::Precaution];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueId {
    kind: Kind,
    prefix: Arc<str>,
    pub shard: Shard,
}

/// A row's place in its queue: whether it is for a key (clears sort first), its address, and its period.
type Slot = (bool, String, Time);
type Queue = BTreeMap<Slot, Row>;

#[derive(Clone)]
pub(super) struct Row {
    pub kind: Kind,
    pub part: Part,
    pub due: Time,
    /// For a repeat, the end of the span of time in which it merges with others.
    period: Time,
    /// Tells the row that was sent from one that has taken its slot meanwhile.
    serial: u64,
}

impl Row {
    pub fn new(kind: Kind, part: Part, now: Time, delay: Duration) -> Self {
        let due = now + delay;
        let is_repeat = REPEATS.contains(&kind);
        let period = if is_repeat { due.rounded_up(delay / MERGED_WITHIN) } else { Time::ZERO };
        Self { kind, part, due, period, serial: 0 }
    }

    pub fn action(&self) -> &Action {
        &self.part.target.action
    }

    fn queue(&self) -> QueueId {
        let Part { target, shard, .. } = &self.part;
        QueueId { kind: self.kind, prefix: Arc::clone(&target.scope.prefix), shard: shard.clone() }
    }

    fn slot(&self) -> Slot {
        let address = match &self.part.reach {
            Reach::Tags(start) => start.to_string(),
            _ => self.part.target.address(),
        };
        (self.action().key().is_some(), address, self.period)
    }

    /// Becomes a clear of its cache on its shard, which does the work of the `replaced` keys too.
    fn turn_into_clear(&mut self, replaced: Option<&Queue>) {
        let spares_puts = self.action().spares_puts()
            && replaced.is_none_or(|keys| keys.values().all(|row| row.action().spares_puts()));
        if replaced.is_some() {
            self.kind = Kind::QueuedClear;
        } else if REPEATS.contains(&self.kind) {
            // Those of one second merge.
            self.due = self.due.rounded_up(Duration::from_secs(1));
            self.period = self.due;
        }
        let clear = Target::new(&self.part.target.scope, Action::Clear);
        self.part = match spares_puts {
            // A record may rest on another shard's generation.
            true => Part::whole(clear.sparing_puts()),
            false => Part { target: clear, shard: self.part.shard.clone(), reach: Reach::All },
        };
    }
}

/// Takes out of a full queue of tags those with the longest start that half of them share, and gives
/// the clear for that start. The caches whose tags start otherwise keep their entries.
fn take_commonest_tags(queue: &mut Queue, model: &Row) -> Row {
    let addresses = || queue.keys().map(|(_, address, _)| address);
    let shared = |(one, other): (&String, &String)| {
        let same = one.chars().zip(other.chars()).take_while(|(one, other)| one == other);
        same.map(|(it, _)| it).collect::<String>()
    };
    let starts = addresses().zip(addresses().skip(queue.len() / 2)).map(shared);
    let start: Arc<str> = starts.max_by_key(String::len).unwrap_or_default().into();
    queue.retain(|(_, address, _), _| !address.starts_with(&*start));
    let target = Target::new(&model.part.target.scope, Action::Clear);
    let part = Part { target, shard: model.part.shard.clone(), reach: Reach::Tags(start) };
    Row { kind: Kind::QueuedClear, part, ..model.clone() }
}

/// Its maps are ordered, so that a simulation's seed decides the order of sending.
#[derive(Default)]
struct State {
    /// None of them is empty.
    queues: BTreeMap<QueueId, Queue>,
    /// The repeats of all queues, by due time and serial.
    by_due: BTreeMap<(Time, u64), Row>,
    last_serial: u64,
}

impl State {
    fn of_cache(&self, kinds: &[Kind], prefix: &Arc<str>) -> impl Iterator<Item = &Queue> {
        kinds.iter().flat_map(move |&kind| {
            let first = QueueId { kind, prefix: Arc::clone(prefix), shard: Shard::WHOLE };
            let own = move |(id, _): &(&QueueId, _)| id.kind == kind && id.prefix == *prefix;
            self.queues.range(first..).take_while(own).map(|(_, queue)| queue)
        })
    }

    /// The merge rule: two rows in one slot become one, as strong as both and as late as the later.
    /// True if its slot was empty.
    fn merge(&mut self, mut row: Row) -> bool {
        let slot = row.slot();
        let queue = self.queues.entry(row.queue()).or_default();
        if let Some(earlier) = queue.get(&slot) {
            row.part.absorb(&earlier.part);
            row.due = row.due.max(earlier.due);
            self.by_due.remove(&(earlier.due, earlier.serial));
        }
        self.last_serial += 1;
        row.serial = self.last_serial;
        if REPEATS.contains(&row.kind) {
            self.by_due.insert((row.due, row.serial), row.clone());
        }
        queue.insert(slot, row).is_none()
    }
}

#[derive(Default)]
pub(super) struct Table {
    state: Mutex<State>,
    /// These let readers skip the lock. They change only under it.
    pub has_queued: AtomicBool,
    pub has_held: AtomicBool,
}

impl Table {
    /// False if it is a repeat that comes after another, so that the sender need not be woken.
    pub fn add(&self, mut row: Row, limit: usize) -> bool {
        let scope = Arc::clone(&row.part.target.scope);
        let kind = row.kind;
        let mut state = self.state.lock();

        // The overflow rule: a key that finds its queue full becomes a clear of its cache on that shard.
        let is_full = |queue: &Queue| queue.len() >= limit && !queue.contains_key(&row.slot());
        let overflows =
            row.action().key().is_some() && state.queues.get(&row.queue()).is_some_and(is_full);
        // If that clear is sent at once, it does the work of the other keys too.
        let replaces_keys = overflows && kind == Kind::QueuedKey;
        if replaces_keys && row.part.target.is_tag() {
            let clear = take_commonest_tags(state.queues.entry(row.queue()).or_default(), &row);
            state.merge(clear);
        } else if overflows {
            let replaced = if replaces_keys { state.queues.remove(&row.queue()) } else { None };
            row.turn_into_clear(replaced.as_ref());
        }

        let is_next = !REPEATS.contains(&kind)
            || state.by_due.values().next().is_none_or(|first| row.due < first.due);
        match kind {
            Kind::QueuedKey | Kind::QueuedClear => self.has_queued.store(true, SeqCst),
            Kind::Held => self.has_held.store(true, SeqCst),
            Kind::Delayed | Kind::Precaution => {}
        }
        let is_new = state.merge(row);
        drop(state);

        if replaces_keys || (overflows && is_new) {
            scope.report_forced_clear(match kind {
                Kind::Held => "too many of its keys are written outside `seawall::transaction`",
                Kind::Delayed | Kind::Precaution => "too many of its keys wait for `again_after`",
                _ => "too many of its invalidations are queued for the backend",
            });
        }
        is_next
    }

    /// Call it once the row is sent. If another has merged with it since, that one stays.
    pub fn remove(&self, row: &Row) {
        let slot = row.slot();
        let State { queues, by_due, .. } = &mut *self.state.lock();
        by_due.remove(&(row.due, row.serial));
        let Some(queue) = queues.get_mut(&row.queue()) else { return };
        if queue.get(&slot).is_some_and(|current| current.serial == row.serial) {
            queue.remove(&slot);
        }
        if queue.is_empty() {
            queues.remove(&row.queue());
            self.has_queued.store(queues.keys().any(|id| QUEUED.contains(&id.kind)), SeqCst);
            self.has_held.store(queues.keys().any(|id| id.kind == Kind::Held), SeqCst);
        }
    }

    pub fn queues(&self, kinds: &[Kind]) -> Vec<QueueId> {
        self.state.lock().queues.keys().filter(|id| kinds.contains(&id.kind)).cloned().collect()
    }

    /// A copy of a queue, in the order of its addresses.
    pub fn rows(&self, id: &QueueId) -> Vec<Row> {
        self.state.lock().queues.get(id).into_iter().flat_map(Queue::values).cloned().collect()
    }

    pub fn first_repeat(&self) -> Option<Row> {
        self.state.lock().by_due.values().next().cloned()
    }

    pub fn last_repeat(&self, counts: impl Fn(&Row) -> bool) -> Option<Row> {
        self.state.lock().by_due.values().rfind(|row| counts(row)).cloned()
    }

    /// An invalidation counts once for each shard that lacks it.
    pub fn count(&self, kinds: &[Kind], prefix: &Arc<str>) -> usize {
        self.state.lock().of_cache(kinds, prefix).map(Queue::len).sum()
    }

    /// Whether any row names the source or its whole cache, in whichever period it is due.
    pub fn names(&self, kinds: &[Kind], source: &Source) -> bool {
        let slots = (true, source.address(), Time::ZERO)..=(true, source.address(), Time::NEVER);
        self.state.lock().of_cache(kinds, &source.prefix).any(|queue| {
            let has_clear = queue.keys().next().is_some_and(|(is_key, ..)| !is_key);
            has_clear || queue.range(slots.clone()).next().is_some()
        })
    }

    /// Whether a queued or held row that `counts` names the source, or its whole cache.
    pub fn covers(&self, kinds: &[Kind], source: &Source, counts: impl Fn(&Row) -> bool) -> bool {
        let slot = (true, source.address(), Time::ZERO);
        let reaches = |row: &&Row| match &row.part.reach {
            Reach::Tags(start) => slot.1.starts_with(&**start),
            _ => true,
        };
        self.state.lock().of_cache(kinds, &source.prefix).any(|queue| {
            let clears = queue.values().take_while(|row| row.action().key().is_none());
            clears.filter(reaches).chain(queue.get(&slot)).any(&counts)
        })
    }
}
