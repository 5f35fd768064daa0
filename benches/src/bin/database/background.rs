//! Others' writes: durable single-row updates of followed rows that no measurement reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use sqlx::Connection as _;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::dialect::{Connection, VISIT};
use crate::lab::{Lab, SHOPS};
use crate::queries::write;
use crate::table::grouped;

/// Writes a second.
pub const RATES: [u32; 3] = [0, 1_000, 10_000];
/// The title of the column that holds what [`beside_writes`] says of the rate.
pub const TITLE: &str = "others' writes a second";
/// Enough for commits to share a flush.
const WRITERS: usize = 16;

#[derive(Default)]
struct Progress {
    begun: AtomicU32,
    committed: AtomicU32,
    is_over: AtomicBool,
}

/// Runs `measure` during such writes. The text has the rate that was reached, and the one asked for.
pub fn beside_writes<T>(lab: &Lab, rate: u32, measure: impl FnOnce() -> T) -> (String, T) {
    if rate == 0 {
        return ("none".into(), measure());
    }
    let connect = |_| lab.runtime.block_on(Connection::connect(&lab.url())).unwrap();
    let connections: Vec<_> = (0..WRITERS).map(connect).collect();
    let (progress, started) = (Arc::<Progress>::default(), Instant::now());
    let mut writers = JoinSet::new();
    for mut connection in connections {
        let progress = Arc::clone(&progress);
        let writer = async move {
            while !progress.is_over.load(Relaxed) {
                let turn = progress.begun.fetch_add(1, Relaxed);
                sleep_until(started + Duration::from_secs(turn.into()) / rate).await;
                write(&mut connection, VISIT, SHOPS + fastrand::i64(1..=SHOPS)).await;
                progress.committed.fetch_add(1, Relaxed);
            }
            connection.close().await.unwrap();
        };
        writers.spawn_on(writer, lab.runtime.handle());
    }
    let measured = measure();
    let reached = f64::from(progress.committed.load(Relaxed)) / started.elapsed().as_secs_f64();
    progress.is_over.store(true, Relaxed);
    lab.runtime.block_on(writers.join_all());
    (format!("{} of {}", grouped(reached.round() as u64), grouped(rate.into())), measured)
}
