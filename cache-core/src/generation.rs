//! A cache's generation: one small record in the backend, on which all of its loaded records rest.
//!
//! To remove it ends them all in one step, and spares the values that were put. It also tells which
//! signature the cache's loads have had, so that a writer can tell when its keys would miss them.

use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Time;
use crate::key::Signature;

/// How long hits rely on the generation as it was last read. Normally a notice ends that sooner.
pub(crate) const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation {
    /// Random, so that one that has ended never comes back.
    pub id: u64,
    /// Changed to end only the absences.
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

/// What this process last read of a cache's generation. Hits rely on it, so they read only their key.
#[derive(Default)]
pub(crate) struct KnownGeneration(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// What was read, and when that read began.
    last: Option<(Option<Generation>, Time)>,
    /// When the newest read began, answered or not.
    asked_at: Option<Time>,
    /// How often it was forgotten. A read that began before the last time may be out of date.
    epoch: u64,
    /// The last generation that was found, even if it is forgotten, and when it replaced another.
    newest: Option<(Generation, Time)>,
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
    pub fn within(&self, age: Duration, now: Time) -> Option<Option<Generation>> {
        let (generation, asked_at) = self.0.lock().last?;
        (now - asked_at < age).then_some(generation)
    }

    /// As it was last read, however long ago.
    pub fn last(&self) -> Option<Generation> {
        self.0.lock().last?.0
    }

    /// Whether a recent read has told it, or is about to.
    pub fn was_asked_within(&self, age: Duration, now: Time) -> bool {
        self.0.lock().asked_at.is_some_and(|asked_at| now - asked_at < age)
    }

    /// The stamp of a loaded record that was accepted at `time`, unless the generation has changed since.
    pub fn stamp_at(&self, time: Time, is_absent: bool) -> Option<Stamp> {
        let (generation, _) = self.0.lock().newest.filter(|(_, since)| *since <= time)?;
        Some(Stamp { number: generation.stamp(is_absent), is_absent })
    }

    /// Call it before a read, and give the result what was read, and when it came.
    pub fn begin_read(&self, now: Time) -> impl FnOnce(Option<Generation>, Time) + Send {
        let mut known = self.0.lock();
        known.asked_at = Some(now);
        let epoch = known.epoch;
        move |generation, came_at| {
            let mut known = self.0.lock();
            if known.epoch == epoch && known.last.is_none_or(|(_, asked_at)| asked_at <= now) {
                known.last = Some((generation, now));
                known.note(generation, came_at);
            }
        }
    }

    pub fn forget(&self) {
        let mut known = self.0.lock();
        (known.last, known.asked_at, known.epoch) = (None, None, known.epoch + 1);
    }
}
