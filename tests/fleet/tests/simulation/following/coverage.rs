//! How often the runs met each case, so that they can't pass by never meeting it.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    LocalHit,
    BackendHit,
    SharedFlight,
    /// A read got a change that its process had learnt of by a write of its own, or by a `sync`.
    ReadAfterOwnWrite,
    ReadAfterSync,
    OldWithinLag,
    OldAfterFailure,
    ReadDuringLapse,
    UnheardWrite,
    Reset,
    FailedPoll,
    PartialPage,
    BelowFloor,
    CommitOutOfOrder,
    LostCommit,
    NewEpoch,
    Migration,
    BackendRollback,
    BackendOutage,
    ProcessCrash,
}

/// About a third of what the default seeds give.
const MINIMUMS: [(Case, u64); 20] = [
    (Case::LocalHit, 500),
    (Case::BackendHit, 500),
    (Case::SharedFlight, 130),
    (Case::ReadAfterOwnWrite, 300),
    (Case::ReadAfterSync, 40),
    (Case::OldWithinLag, 200),
    (Case::OldAfterFailure, 1),
    (Case::ReadDuringLapse, 300),
    (Case::UnheardWrite, 5),
    (Case::Reset, 40),
    (Case::FailedPoll, 100),
    (Case::PartialPage, 50),
    (Case::BelowFloor, 5),
    (Case::CommitOutOfOrder, 600),
    (Case::LostCommit, 50),
    (Case::NewEpoch, 6),
    (Case::Migration, 8),
    (Case::BackendRollback, 12),
    (Case::BackendOutage, 18),
    (Case::ProcessCrash, 3),
];

#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<Case, u64>);

impl Coverage {
    pub fn add(&mut self, case: Case, times: u64) {
        *self.0.entry(case).or_default() += times;
    }

    pub fn assert_enough(&self) {
        for (case, minimum) in MINIMUMS {
            let count = self.0.get(&case).copied().unwrap_or_default();
            assert!(count >= minimum, "{case:?} was met {count} times, and not {minimum}");
        }
    }
}
