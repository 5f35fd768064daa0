//! One bound on the memory of all local tiers in a process, and whose entries go when it is reached.
//!
//! Room is taken from the tier that has had the fewest recent hits for each of its bytes. Values that
//! nothing could bring back, such as sessions, go last, as long as they take half the budget at most.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::clock::{Clock, Time};

/// A hit counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(60);
/// The tiers are ranked anew whenever one such part of the budget has been freed.
const PARTS: u64 = 64;
/// Together the tiers keep one such part of the budget in equal shares. Without any room, a new one
/// could never show that it would have hits.
const KEPT_PART: u64 = 8;
/// A store frees this much more than it must, so that the next few need not.
const MOST_SPARE_BYTES: u64 = 64 << 10;

/// Entries count one such part more than they take. As values of different sizes come and go, the
/// allocator is left with gaps that it can neither fill nor give back. The benchmark `budget` shows them.
const GAPS_PART: u64 = 4;

/// How much memory the local tiers of all caches may take together, and how much they take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Budget {
    /// `Config::max_bytes`, or its default.
    pub max_bytes: u64,
    /// What counts against that now: the caches' own `bytes`, and a quarter more for the gaps that they
    /// leave in the heap.
    pub bytes: u64,
}

/// A quarter of the container's limit, or else of the machine's memory.
pub(crate) fn default_max_bytes() -> u64 {
    static DEFAULT: LazyLock<u64> = LazyLock::new(|| memory_limit().map_or(1 << 30, |it| it / 4));
    *DEFAULT
}

/// `None` on a system that doesn't tell.
fn memory_limit() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    system.refresh_memory();
    // Asked of the process, since a limit may be on its own control group, as under systemd.
    let limits = system.process(pid).and_then(|process| process.cgroup_limits());
    Some(limits.map_or(system.total_memory(), |it| it.total_memory)).filter(|bytes| *bytes > 0)
}

/// A local tier, as the budget sees it.
pub(crate) trait Member: Send + Sync {
    fn reserved_bytes(&self) -> u64;
    fn hits(&self) -> u64;
    /// Whether most of its bytes are values that were put, and that no backend has.
    fn is_mostly_irreplaceable(&self) -> bool;
    /// Evicts at least so many bytes, or all that it has.
    fn give_up(&self, bytes: u64);
}

pub(crate) struct SharedBudget {
    pub max_bytes: u64,
    /// The part of that which may be reserved.
    pub for_entries: u64,
    reserved: AtomicU64,
    clock: Clock,
    ranking: Mutex<Ranking>,
}

#[derive(Default)]
struct Ranking {
    members: Vec<Ranked>,
    ranked_at: Time,
    /// Who is to give up how many bytes, the last one first.
    turns: Vec<(Weak<dyn Member>, u64)>,
}

struct Ranked {
    member: Weak<dyn Member>,
    hits_seen: u64,
    recent_hits: f64,
}

/// A member that has entries, while they are ranked.
struct Holder {
    member: Weak<dyn Member>,
    bytes: u64,
    worth: f64,
    is_protected: bool,
}

impl SharedBudget {
    pub fn new(max_bytes: u64, clock: Clock) -> Arc<Self> {
        let for_entries = max_bytes / (GAPS_PART + 1) * GAPS_PART;
        Arc::new(Self {
            max_bytes,
            for_entries,
            reserved: AtomicU64::new(0),
            clock,
            ranking: Mutex::default(),
        })
    }

    pub fn read(&self) -> Budget {
        let reserved = self.reserved.load(Relaxed);
        Budget { max_bytes: self.max_bytes, bytes: reserved + reserved / GAPS_PART }
    }

    pub fn join(&self, member: Weak<dyn Member>) {
        let members = &mut self.ranking.lock().members;
        if members.len() == members.capacity() {
            members.retain(|it| it.member.strong_count() > 0);
            members.reserve(members.len());
        }
        members.push(Ranked { member, hits_seen: 0, recent_hits: 0.0 });
    }

    /// Changes one reservation.
    pub fn reserve(&self, before: u64, after: u64) {
        self.reserved.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    /// Call it after a store, under no lock, since it drops values.
    #[inline]
    pub fn enforce(&self) {
        if self.reserved.load(Relaxed) > self.for_entries {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(&self) {
        let spare = (self.max_bytes / 256).min(MOST_SPARE_BYTES);
        while let excess @ 1.. = self.reserved.load(Relaxed).saturating_sub(self.for_entries) {
            let Some((member, bytes)) = self.take_turn(excess + spare) else { return };
            if let Some(member) = member.upgrade() {
                member.give_up(bytes);
            }
        }
    }

    /// Who is to free how many of the `wanted` bytes.
    fn take_turn(&self, wanted: u64) -> Option<(Weak<dyn Member>, u64)> {
        // Declared first, so that the last owner of a tier never drops it under the lock.
        let _alive;
        let mut ranking = self.ranking.lock();
        if ranking.turns.is_empty() {
            _alive = ranking.plan_turns(self.max_bytes, self.clock.recent());
        }
        let (member, bytes) = ranking.turns.pop()?;
        if bytes > wanted {
            ranking.turns.push((Weak::clone(&member), bytes - wanted));
        }
        Some((member, bytes.min(wanted)))
    }
}

impl Ranking {
    /// Shares out the next part of the budget. Returns the members that it has looked at.
    fn plan_turns(&mut self, max_bytes: u64, now: Time) -> Vec<Arc<dyn Member>> {
        let elapsed = now - std::mem::replace(&mut self.ranked_at, now);
        let decay = 0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        let mut alive = Vec::new();
        let mut holders = Vec::new();
        for ranked in &mut self.members {
            let Some(member) = ranked.member.upgrade() else { continue };
            let (hits, bytes) = (member.hits(), member.reserved_bytes());
            let new_hits = hits.saturating_sub(std::mem::replace(&mut ranked.hits_seen, hits));
            // As if the new ones had come evenly since the last ranking.
            let new_share = if decay < 0.99 { (decay - 1.0) / decay.max(1e-300).ln() } else { 1.0 };
            ranked.recent_hits = ranked.recent_hits * decay + new_hits as f64 * new_share;
            // With no hits anywhere, the largest goes first.
            let worth = (ranked.recent_hits + 1.0) / bytes as f64;
            let is_protected = member.is_mostly_irreplaceable();
            let holder = Holder { member: Weak::clone(&ranked.member), bytes, worth, is_protected };
            holders.extend((bytes > 0).then_some(holder));
            alive.push(member);
        }
        holders.sort_by(|left, right| left.worth.total_cmp(&right.worth));
        let mut protected_bytes = 0;
        for holder in holders.iter_mut().rev().filter(|holder| holder.is_protected) {
            protected_bytes += holder.bytes;
            holder.is_protected = protected_bytes <= max_bytes / 2;
        }
        holders.sort_by_key(|holder| holder.is_protected);
        let kept = max_bytes / KEPT_PART / holders.len().max(1) as u64;
        let mut wanted = (max_bytes / PARTS).max(1);
        for Holder { member, bytes, .. } in holders {
            let taken = bytes.saturating_sub(kept).min(wanted);
            wanted -= taken;
            self.turns.extend((taken > 0).then_some((member, taken)));
        }
        self.turns.reverse();
        alive
    }
}
