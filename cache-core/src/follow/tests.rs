use std::collections::HashMap;
use std::sync::Arc;

use super::history::History;
use crate::rows::{FollowedTable, Stamp, Table, WHOLE_TABLE};

const TABLE: u64 = 7;

fn history(bytes: usize) -> History {
    let mut history = History::new(bytes);
    history.restart(0);
    let table = Table { id: TABLE, ..Table::default() };
    history.add_table(Arc::new(FollowedTable { table, feed: 0, prefix: "".into() }), 0);
    history
}

/// Transactions commit out of order, and polls and stamps fall between any two. A roomy history that
/// is polled after each commit is exact, and no history ever passes a stamp that lacks a change.
#[test]
fn no_stamp_passes_a_change_that_it_does_not_see() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_exact = seed % 3 == 0;
        let mut history = history(if is_exact { 1 << 20 } else { 0 });
        let (mut next, mut open) = (1, Vec::new());
        let (mut stamps, mut unpolled, mut last_change) = (Vec::new(), Vec::new(), HashMap::new());
        for position in 1..=300 {
            while open.len() < random.usize(1..14) {
                open.push(next);
                next += 1;
            }
            unpolled.push((
                open.swap_remove(random.usize(..open.len())),
                random.u64(..40) << 6,
                position,
            ));
            stamps.push(Stamp::new(position, next, open.clone()));
            if !is_exact && random.u8(..if seed % 3 == 1 { 3 } else { 30 }) > 0 {
                continue;
            }
            for (id, row, committed) in unpolled.drain(..) {
                history.add(TABLE, Some(&[row]), position, &(id..=id));
                last_change.extend([(row, committed), (WHOLE_TABLE, committed)]);
            }
            for stamp in stamps.iter().rev().take(40) {
                for (row, committed) in &last_change {
                    let (passes, sees) =
                        (history.is_seen_by(TABLE, *row, stamp), stamp.position >= *committed);
                    assert!(if passes { sees } else { !(sees && is_exact) }, "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn a_change_by_a_very_old_transaction_keeps_its_range() {
    let mut history = history(1 << 10);
    history.add(TABLE, Some(&[64]), 1_000_000, &(5..=5));
    assert!(!history.is_seen_by(TABLE, 64, &Stamp::new(999_999, 1_000_000, vec![5])));
    assert!(history.is_seen_by(TABLE, 64, &Stamp::new(999_999, 999_999, Vec::new())));
    assert!(history.is_seen_by(TABLE, 128, &Stamp::at(0)));
    assert!(!history.is_seen_by(TABLE + 1, 128, &Stamp::at(u64::MAX)));
}
