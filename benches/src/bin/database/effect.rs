//! How long after a write another process reads the new value.
//!
//! The clock starts when the write is sent, so it includes the commit. A writer may hear of its
//! commit late on a busy machine, and starting then would flatter the figures.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::background::{RATES, TITLE, beside_writes};
use crate::dialect::{VISIT, VISITS};
use crate::lab::Lab;
use crate::queries::{following, read, write};
use crate::table::{heading, interleave};
use crate::worker::{self, Source, Worker};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Caches the first rows, and gives their values.
    Load { rows: i64 },
    /// Gives the time at which each of them was first read with a later value.
    Await { old_values: Vec<f64>, is_cached: bool },
}

fn milliseconds_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3
}

/// Reads about once a millisecond, until the value is past `old`.
pub async fn until_past(old: i64, read: impl AsyncFn() -> sqlx::Result<i64>) {
    let wait = async {
        while read().await.unwrap() <= old {
            tokio::time::sleep(Duration::from_micros(100)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("a write never took effect");
}

impl Job {
    pub async fn run(self, Source { db, pool }: &Source) -> Vec<f64> {
        let mut figures = Vec::new();
        match self {
            Self::Load { rows } => {
                db.sync().await.unwrap();
                for id in 0..rows {
                    figures.push(following(db, id).await.unwrap() as f64);
                }
            }
            Self::Await { old_values, is_cached } => {
                for (id, old) in (0..).zip(old_values) {
                    match is_cached {
                        true => until_past(old as i64, async || following(db, id).await).await,
                        false => {
                            until_past(old as i64, async || read(pool, VISITS, id).await).await
                        }
                    }
                    figures.push(milliseconds_now());
                }
            }
        }
        figures
    }
}

/// Each write has a row of its own, so that no load which an earlier one caused can find it.
fn delays(lab: &Lab, reader: &mut Worker, is_cached: bool) -> Vec<f64> {
    let rows = lab.size(200);
    let old_values = reader.run(worker::Job::Effect(Job::Load { rows }));
    reader.begin(worker::Job::Effect(Job::Await { old_values, is_cached }));
    let mut connection = lab.runtime.block_on(lab.pool.acquire()).unwrap();
    let send = |id| {
        // At random, so that writes fall anywhere between two polls.
        std::thread::sleep(Duration::from_micros(fastrand::u64(..8_000)));
        let sent = milliseconds_now();
        lab.runtime.block_on(write(&mut *connection, VISIT, id));
        sent
    };
    let sent: Vec<_> = (0..rows).map(send).collect();
    lab.runtime.block_on(async { drop(connection) });
    reader.finish().iter().zip(sent).map(|(seen, sent)| seen - sent).collect()
}

fn percentile(delays: &mut [f64], percent: usize) -> f64 {
    delays.sort_by(f64::total_cmp);
    delays[(delays.len() * percent).div_ceil(100) - 1]
}

pub fn print(lab: &Lab) {
    let mut reader = Worker::start(lab, "tiered");
    let columns = ["Reader", "Writes timed", "p50", "p99", "Max", "p99 of a round"];
    heading(&format!("From a write to its effect in another process in ms, by {TITLE}"), &columns);
    for rate in &RATES[1..] {
        let mut all = [Vec::new(), Vec::new()];
        let (rate, figures) = beside_writes(lab, *rate, || {
            interleave(lab.rounds(5), &[false, true], |is_cached| {
                let mut delays = delays(lab, &mut reader, is_cached);
                all[usize::from(is_cached)].extend_from_slice(&delays);
                vec![percentile(&mut delays, 99)]
            })
        });
        for ((title, all), rounds) in
            ["No cache", "Following"].iter().zip(&mut all).zip(&figures[0])
        {
            let [p50, p99, max] = [50, 99, 100].map(|percent| percentile(all, percent));
            let (count, rounds) = (all.len(), rounds.text());
            println!("| {rate} | {title} | {count} | {p50:.1} | {p99:.1} | {max:.1} | {rounds} |");
        }
    }
}
