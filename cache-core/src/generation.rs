//! A cache's generation: one small record in the backend, on which all of its loaded records rest.
//!
//! To remove it ends them all in one step, and spares the values that were put. It also tells which
//! signature the cache's loads have had, so that a writer can tell when its keys would miss them.
//!
//! On several servers a cache has one on each, at that server's **anchor**, so that none needs another.
//! A record tells its generation's anchor by the stamp, and so stays valid when its slot moves.

use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Time;
use crate::key::Signature;

/// How long hits rely on the generation as it was last read. Normally a notice ends that sooner.
pub(crate) const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation {
    /// Random, so that one that has ended never comes back. Its lowest bits are its anchor.
    pub id: u64,
    /// Changed to end only the absences. Its lowest bits are zero.
    pub absences: u64,
    pub signature: Signature,
}

impl Generation {
    /// What a record of this generation carries.
    pub fn stamp(self, is_absent: bool) -> u64 {
        if is_absent { self.id ^ self.absences } else { self.id }
    }

    pub fn encode(self) -> Vec<u8> {
        format!("{:x} {:x} {}", self.id, self.absences, self.signature).into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(bytes).ok()?.split(' ');
        let mut number = || u64::from_str_radix(words.next()?, 16).ok();
        let (id, absences) = (number()?, number()?);
        Some(Self { id, absences, signature: Signature::parse(words.next()?)? })
    }
}

/// What a record carries of its generation. It is packed, since every dependency has room for one.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub(crate) struct Stamp {
    pub number: u64,
    pub is_absent: bool,
}

impl Stamp {
    pub fn is_of(self, generation: Option<Generation>) -> bool {
        generation.is_some_and(|it| it.stamp(self.is_absent) == self.number)
    }
}

/// What this process last read of a cache's generations. Hits rely on it, so they read only their key.
#[derive(Default)]
pub(crate) struct KnownGeneration(Mutex<State>);

#[derive(Default)]
struct State {
    by_anchor: Vec<Known>,
    /// How often all were forgotten. A read that began before the last time may be out of date.
    epoch: u64,
}

#[derive(Clone, Copy, Default)]
struct Known {
    /// What was read, and when that read began.
    last: Option<(Option<Generation>, Time)>,
    /// When the newest read began, answered or not.
    asked_at: Option<Time>,
    /// The last generation that was found, even if it is forgotten, and when it replaced another.
    newest: Option<(Generation, Time)>,
}

impl State {
    fn at(&mut self, anchor: usize) -> &mut Known {
        self.by_anchor.resize(self.by_anchor.len().max(anchor + 1), Known::default());
        &mut self.by_anchor[anchor]
    }
}

impl Known {
    fn note(&mut self, found: Option<Generation>, came_at: Time) {
        let Some(found) = found else { return };
        let (old, since) = self.newest.get_or_insert((found, Time::ZERO));
        if (old.id, old.absences) != (found.id, found.absences) {
            (*old, *since) = (found, came_at);
        }
    }
}

impl KnownGeneration {
    /// The outer `None` tells that it was not read within `age`, and the inner that there is none.
    pub fn within(&self, anchor: usize, age: Duration, now: Time) -> Option<Option<Generation>> {
        let (generation, asked_at) = self.0.lock().by_anchor.get(anchor)?.last?;
        (now - asked_at < age).then_some(generation)
    }

    /// Whether a recent read has told it, or is about to.
    pub fn was_asked_within(&self, anchor: usize, age: Duration, now: Time) -> bool {
        let asked_at = self.0.lock().by_anchor.get(anchor).and_then(|known| known.asked_at);
        asked_at.is_some_and(|asked_at| now - asked_at < age)
    }

    /// The stamp of a loaded record that was accepted at `time`, unless the generation has changed
    /// since, or the record may be of several.
    pub fn stamp_at(&self, time: Time, is_absent: bool) -> Option<Stamp> {
        let state = self.0.lock();
        let mut found = state.by_anchor.iter().filter_map(|known| known.newest);
        let (generation, _) = found.next().filter(|(_, since)| *since <= time)?;
        found.next().is_none().then(|| Stamp { number: generation.stamp(is_absent), is_absent })
    }

    /// Call it before a read, and give the result what was read, and when it came.
    pub fn begin_read(
        &self,
        anchor: usize,
        now: Time,
    ) -> impl FnOnce(Option<Generation>, Time) + Send {
        let mut state = self.0.lock();
        state.at(anchor).asked_at = Some(now);
        let epoch = state.epoch;
        move |generation, came_at| {
            let mut state = self.0.lock();
            let is_in_time = state.epoch == epoch;
            let known = state.at(anchor);
            if is_in_time && known.last.is_none_or(|(_, asked_at)| asked_at <= now) {
                known.last = Some((generation, now));
                known.note(generation, came_at);
            }
        }
    }

    pub fn forget(&self) {
        let mut state = self.0.lock();
        state.epoch += 1;
        for known in &mut state.by_anchor {
            (known.last, known.asked_at) = (None, None);
        }
    }
}
