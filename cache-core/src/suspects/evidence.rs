//! Whether the runs of a body show that an entry is wrong, and not that the body is unsteady.
//!
//! A random body disagrees with itself within one call. So does one that reads a fine clock, since the
//! runs of a call span some milliseconds. One that reads whole seconds is told by later calls: it never
//! gives one value a second apart, never goes back to the entry's, and has no three in a second.
//!
//! Calls that disagree with each other show no unsteadiness, since they may differ in an argument that
//! the key lacks. That is one of the mistakes to be found.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::entry::{Entry, Value};
use crate::hooks::AnyValueHooks;

/// Longer than the tick of a clock that counts seconds.
pub(crate) const TICK: Duration = Duration::from_millis(1050);
/// Longer than that of one that counts milliseconds, on a system whose timer is coarse.
pub(crate) const SPAN: Duration = Duration::from_millis(10);
/// The first calls follow each other closely, and the others a tick apart.
const QUICK_CALLS: u32 = 3;
const MOST_CALLS: u32 = 8;
const AGREEMENTS: u32 = 2;
/// For a body that has disagreed with itself lately, and so may agree by chance.
const AGREEMENTS_IF_UNSTEADY: u32 = 20;

/// What a run gave for one key.
#[derive(Clone)]
pub(crate) enum Found {
    Value(Arc<Value>),
    /// An error that is an answer, since `failure_if` doesn't count it.
    Error,
}

impl Found {
    /// `None` if that can't be told.
    pub fn is(&self, value: &Value, values: &dyn AnyValueHooks) -> Option<bool> {
        match self {
            Self::Value(own) => values.are_equal(&**own, value),
            Self::Error => Some(false),
        }
    }

    pub fn agrees_with(&self, other: &Self, values: &dyn AnyValueHooks) -> bool {
        match other {
            Self::Value(other) => self.is(&**other, values) == Some(true),
            Self::Error => matches!(self, Self::Error),
        }
    }
}

/// The runs of one call, which all gave the same.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub found: Found,
    /// When its first run ended, and when its last began.
    pub first: Time,
    pub last: Time,
    /// The runs after the first.
    pub agreements: u32,
}

/// What is known of the body from other keys.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trust {
    pub has_disagreed_lately: bool,
    /// It has given one value a tick apart.
    pub has_outlasted_tick: bool,
}

pub(crate) struct Evidence {
    pub entry: Arc<Entry>,
    /// One for each result other than the entry's.
    pub sightings: Vec<Sighting>,
    calls: u32,
    /// The entry's load and the first run were within one second of the wall clock.
    is_within_second: bool,
    rules_out_clock: bool,
    /// The body was handed a connection, whose transaction may see older rows than the entry has. Only
    /// the same result in a later call is proof then.
    pub may_be_from_snapshot: bool,
}

impl Evidence {
    pub fn new(entry: Arc<Entry>, first: Sighting, is_within_second: bool) -> Self {
        Self {
            entry,
            sightings: vec![first],
            calls: 1,
            is_within_second,
            rules_out_clock: false,
            may_be_from_snapshot: false,
        }
    }

    pub fn add(&mut self, new: Sighting, values: &dyn AnyValueHooks) {
        self.calls += 1;
        if new.found.is(self.entry.value(), values) == Some(true) {
            self.rules_out_clock = true;
        } else if let Some(known) =
            self.sightings.iter_mut().find(|it| it.found.agrees_with(&new.found, values))
        {
            known.last = new.last;
            known.agreements += new.agreements + 1;
        } else {
            self.sightings.push(new);
        }
    }

    /// A call that gave nothing to compare.
    pub fn add_failure(&mut self) {
        self.calls += 1;
    }

    /// Whether no clock can explain it, whatever later calls give.
    fn excludes_clock(&self) -> bool {
        let lasted = |it: &Sighting, span| it.last - it.first >= span;
        let are_within_tick = |three: &[Sighting]| {
            three.iter().all(|it| lasted(it, SPAN))
                && three[2].last - three[0].first < TICK - SPAN * 6
        };
        self.sightings.iter().any(|it| lasted(it, TICK - SPAN))
            || (!self.may_be_from_snapshot
                && (self.rules_out_clock || self.sightings.windows(3).any(are_within_tick)))
    }

    fn has_agreed(&self, trust: Trust) -> bool {
        let needed = if trust.has_disagreed_lately { AGREEMENTS_IF_UNSTEADY } else { AGREEMENTS };
        self.sightings.iter().map(|it| it.agreements).sum::<u32>() >= needed
    }

    /// A key that is not called again has only its first call to go by.
    pub fn is_conclusive(&self, trust: Trust) -> bool {
        let is_clock_unlikely = matches!(&self.sightings[..], [only] if only.last - only.first >= SPAN)
            && (self.is_within_second || trust.has_outlasted_tick)
            && !self.may_be_from_snapshot;
        self.has_agreed(trust) && (self.excludes_clock() || is_clock_unlikely)
    }

    pub fn is_used_up(&self) -> bool {
        self.calls >= MOST_CALLS
    }

    /// How long after the last call another would add to it, if any would.
    pub fn next_call_in(&self, trust: Trust) -> Option<Duration> {
        let is_settled = self.is_used_up() || (self.has_agreed(trust) && self.excludes_clock());
        (!is_settled).then_some(if self.calls < QUICK_CALLS { SPAN } else { TICK })
    }
}
