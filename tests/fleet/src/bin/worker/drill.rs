//! Steady reads and writes, for a test that strikes Redis meanwhile. The origin has each row as the
//! list of its commits' times, so a row's version is that list's length.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use seawall::cached;
use tokio::task::JoinSet;
use tokio::time::interval;

use crate::database::Database;

/// An unoptimised build does a tenth of the work.
const SCALE: u32 = if cfg!(debug_assertions) { 1 } else { 10 };
const ROWS: u64 = 300 * SCALE as u64;
/// For each of two processes.
const WRITES_A_SECOND: u32 = 25 * SCALE;
const READS_A_SECOND: u32 = 50 * SCALE;
/// A read counts as old if it begins this long after the row's next commit, in milliseconds.
const OLD_AFTER: u64 = 1_000;

#[cached(name = "drill", ttl = "1h", skip(database), handle = rows)]
pub async fn version(database: &Database, row: u64) -> u64 {
    database.run(format!("LLEN {row}")).await
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

async fn next_commit(database: &Database, row: u64) -> Option<u64> {
    database.run(format!("LINDEX {row} {}", version(database, row).await)).await
}

pub async fn write(database: &Database, row: u64) {
    database.run::<u64>(format!("RPUSH {row} {}", now())).await;
    // What Redis doesn't take is queued.
    let _ = rows().invalidate(&row).await;
}

/// How many rows it gets in an old version.
pub async fn count_old(database: &Database) -> usize {
    let commits = stream::iter(0..ROWS).map(|row| next_commit(database, row)).buffered(100);
    commits.collect::<Vec<_>>().await.into_iter().flatten().count()
}

/// Calls at a steady rate, however long each takes.
async fn repeat<F: Future<Output = ()> + Send + 'static>(rate: u32, call: impl Fn(u64) -> F) {
    let mut ticks = interval(Duration::from_secs(1) / rate);
    for number in 0.. {
        ticks.tick().await;
        tokio::spawn(call(number));
    }
}

/// It writes the even rows or the odd ones. A line of input tells that Redis is whole again, and
/// from then on it writes other rows, so that no write mends an old value. After another it counts.
pub async fn run(database: Database, parity: u64) {
    let database = Arc::new(database);
    count_old(&database).await;
    let (is_whole, loads) = (Arc::new(AtomicBool::new(false)), rows().stats().loads);
    let counts = Arc::new([const { AtomicU64::new(0) }; 3]);
    let mut work = JoinSet::new();
    let (origin, has_moved_on, shared) = (database.clone(), is_whole.clone(), counts.clone());
    work.spawn(repeat(WRITES_A_SECOND, move |number| {
        let row = (2 * number + parity) % ROWS + ROWS * u64::from(has_moved_on.load(Relaxed));
        shared[0].fetch_add(1, Relaxed);
        let origin = origin.clone();
        async move { write(&origin, row).await }
    }));
    let (origin, shared) = (database.clone(), counts.clone());
    work.spawn(repeat(READS_A_SECOND, move |_| {
        let (origin, counts, began) = (origin.clone(), shared.clone(), now());
        async move {
            let next = next_commit(&origin, fastrand::u64(..ROWS)).await;
            counts[1].fetch_add(1, Relaxed);
            counts[2].fetch_add(next.is_some_and(|at| at + OLD_AFTER < began).into(), Relaxed);
        }
    }));
    println!("working");
    crate::next_line().await;
    is_whole.store(true, Relaxed);
    crate::next_line().await;
    let [writes, reads, old_reads] = counts.each_ref().map(|count| count.load(Relaxed));
    let loads = rows().stats().loads - loads;
    println!("{writes} {reads} {loads} {old_reads} {}", count_old(&database).await);
}
