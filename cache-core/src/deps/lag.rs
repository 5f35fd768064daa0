//! Whether this process still hears from each database that a value was read from.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use smallvec::SmallVec;

use super::graph::Dependencies;
use super::hearing::Hearing;
use crate::clock::{Clock, Time};
use crate::rows::ChangeCount;

impl Dependencies {
    /// Whether it has read from a followed database, at any depth.
    #[inline]
    pub fn follows_rows(&self) -> bool {
        cfg!(feature = "databases") && self.hearing.get().is_some()
    }

    pub fn add_hearing(&self, hearing: &Arc<Hearing>) {
        if Arc::ptr_eq(self.hearing.get_or_init(|| Arc::clone(hearing)), hearing) {
            return;
        }
        let mut state = self.state.lock();
        let others = &mut state.overflow.get_or_insert_default().hearings;
        if !others.iter().any(|other| Arc::ptr_eq(other, hearing)) {
            others.push(Arc::clone(hearing));
        }
        self.has_more_hearings.store(true, Release);
    }

    pub(super) fn hearings(&self) -> SmallVec<[Arc<Hearing>; 1]> {
        let mut all: SmallVec<_> = self.hearing.get().cloned().into_iter().collect();
        if self.has_more_hearings.load(Acquire) {
            all.extend(self.state.lock().overflow.iter().flat_map(|it| &it.hearings).cloned());
        }
        all
    }

    /// [`Dependencies::lapsed_for`] for the fast path.
    #[inline]
    pub fn is_heard(&self, clock: &Clock, recent: Time) -> bool {
        !cfg!(feature = "databases")
            || self.hearing.get().is_none_or(|first| match self.has_more_hearings.load(Acquire) {
                true => self.lapsed_for().is_none(),
                false => first.is_current(clock, recent),
            })
    }

    pub fn has_lapsed_since(&self, count: ChangeCount) -> bool {
        self.follows_rows() && self.hearings().iter().any(|it| it.has_lapsed_since(count))
    }

    /// For how long one of its databases has been silent past its `max_lag`, if one has.
    #[inline(never)]
    pub fn lapsed_for(&self) -> Option<Duration> {
        self.hearings().iter().filter_map(|hearing| hearing.lapsed_for()).max()
    }
}
