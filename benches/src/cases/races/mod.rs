//! Audited hits that race with writes, on threads.
//!
//! Each row is written only once. A second write's invalidation would come within the grace, and
//! so clear a suspicion that the first one had wrongly left.

mod ways;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

pub use self::ways::WAYS;
use self::ways::Way;

pub const FIGURES: [&str; 6] = [
    "Writes",
    "Not invalidated",
    "Audited hits",
    "Old values read",
    "Mismatches",
    "Wrong at the end",
];

const READERS_FOR_EACH_WAY: usize = 2;
/// An audit that sees a difference keeps others out for some milliseconds. So writers that don't wait
/// for it leave few hits audited, and few of their writes seen.
const AUDITS_FOR_EACH_WRITE: u64 = 50;
const LONGEST_RACE: Duration = Duration::from_secs(60);
/// The default grace of 3 s, and time for the audit's further runs.
const SHORTEST_WAIT: Duration = Duration::from_secs(6);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Race {
    is_over: AtomicBool,
    /// Reads between a write and its invalidation, which are what might fool the audit.
    old_values: [AtomicU64; WAYS.len()],
}

impl Race {
    async fn write(&self, way: Way, skips: u64) {
        while way.written() < skips {
            way.read(way.written()).await;
            way.commit();
        }
        let mut due = 0;
        while !self.is_over.load(Relaxed) {
            let audited = way.count(|it| it.audited);
            if audited >= due {
                due = audited + AUDITS_FOR_EACH_WRITE;
                way.write().await;
            }
            thread::sleep(Duration::from_micros(200));
        }
    }

    /// Three reads in four are of the row that was last written, or of the next.
    async fn read(self: Arc<Self>, way: Way) {
        while !self.is_over.load(Relaxed) {
            let written = way.written();
            let oldest = if fastrand::u8(..4) == 0 { 0 } else { written.saturating_sub(1) };
            let id = fastrand::u64(oldest..=written);
            if !way.read(id).await && id < written {
                self.old_values[way as usize].fetch_add(1, Relaxed);
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Reads every row until the grace has passed and none is wrong, and returns how many still are.
async fn settle() -> [u64; WAYS.len()] {
    let started = Instant::now();
    loop {
        let is_last = started.elapsed() > SHORTEST_WAIT;
        let mut wrong = [0; WAYS.len()];
        for (way, _) in WAYS {
            for id in 0..way.written() {
                wrong[way as usize] += u64::from(!way.read(id).await);
            }
        }
        if is_last && wrong == [0; WAYS.len()] || started.elapsed() > LONGEST_WAIT {
            return wrong;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The [`FIGURES`] of each way, whose first `skips` writes invalidate nothing. Only the hits that
/// were audited while the writers ran are counted.
pub fn run(runtime: &Runtime, audits: u64, skips: u64) -> Vec<f64> {
    let race = &Arc::new(Race::default());
    let readers = WAYS.repeat(READERS_FOR_EACH_WAY).into_iter();
    let readers: Vec<_> = readers.map(|(way, _)| runtime.spawn(race.clone().read(way))).collect();
    let audited = || WAYS.map(|(way, _)| way.count(|it| it.audited));
    let audited = thread::scope(|scope| {
        for (way, _) in WAYS {
            scope.spawn(move || runtime.block_on(race.write(way, skips)));
        }
        let (started, share) = (Instant::now(), audits.div_ceil(WAYS.len() as u64));
        while audited().iter().any(|it| *it < share) && started.elapsed() < LONGEST_RACE {
            thread::sleep(Duration::from_millis(20));
        }
        let audited = audited();
        race.is_over.store(true, Relaxed);
        audited
    });
    readers.into_iter().for_each(|reader| runtime.block_on(reader).unwrap());
    let wrong = runtime.block_on(settle());
    let figures = WAYS.map(|(way, _)| {
        let (index, mismatches) = (way as usize, way.count(|it| it.audit_mismatches));
        let old_values = race.old_values[index].load(Relaxed);
        [way.written(), skips, audited[index], old_values, mismatches, wrong[index]]
    });
    figures.as_flattened().iter().map(|it| *it as f64).collect()
}
