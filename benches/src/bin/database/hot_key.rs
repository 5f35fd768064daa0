//! How many loads one write causes, when eight processes with Redis keep reading its row.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::background::{RATES, TITLE, beside_writes};
use crate::dialect::{VISIT, VISITS};
use crate::effect::until_past;
use crate::lab::{Lab, SHOPS};
use crate::queries::{following, plain, plain_entries, read, take_reads, write};
use crate::table::{heading, interleave};
use crate::worker::{self, Source, Worker};

const PROCESSES: usize = 8;
/// Longer than a poll, since a process may get the new value before it hears of the write.
const READ_ON_FOR: Duration = Duration::from_millis(75);

#[derive(Serialize, Deserialize)]
pub struct Job {
    is_following: bool,
    old: i64,
}

/// Each contender has its own, so that it doesn't hear of the other's writes.
fn hot_row(is_following: bool) -> i64 {
    SHOPS - i64::from(is_following)
}

impl Job {
    /// The loads of this process.
    pub async fn run(self, Source { db, pool }: &Source) -> Vec<f64> {
        let id = hot_row(self.is_following);
        let call = async || match self.is_following {
            true => following(db, id).await,
            false => plain(pool, id).await,
        };
        until_past(self.old, &call).await;
        let seen = Instant::now();
        while seen.elapsed() < READ_ON_FOR {
            call().await.unwrap();
            tokio::time::sleep(Duration::from_micros(100)).await;
        }
        vec![take_reads()]
    }
}

/// The loads of all processes, from before `change` until each has read a value past `old`.
fn loads(workers: &mut [Worker], is_following: bool, old: i64, change: impl FnOnce()) -> f64 {
    for worker in &mut *workers {
        worker.begin(worker::Job::HotKey(Job { is_following, old }));
    }
    change();
    workers.iter_mut().map(|worker| worker.finish()[0]).sum()
}

fn loads_for_a_write(lab: &Lab, workers: &mut [Worker], is_following: bool) -> f64 {
    let id = hot_row(is_following);
    let old = lab.runtime.block_on(read(&lab.pool, VISITS, id)).unwrap();
    loads(workers, is_following, old, || {
        // So that writes fall anywhere between two polls.
        std::thread::sleep(Duration::from_millis(fastrand::u64(5..55)));
        lab.runtime.block_on(write(&lab.pool, VISIT, id));
        if !is_following {
            lab.runtime.block_on(plain_entries().invalidate(&id)).unwrap();
        }
    })
}

pub fn print(lab: &Lab) {
    let mut workers: Vec<_> = (0..PROCESSES).map(|_| Worker::start(lab, "tiered")).collect();
    for is_following in [false, true] {
        loads(&mut workers, is_following, -1, || ());
    }
    let columns = ["Writes", "By hand, mean", "By hand, max", "Following, mean", "Following, max"];
    heading(&format!("Loads for a write among {PROCESSES} processes, by {TITLE}"), &columns);
    for rate in RATES {
        let (writes, mut all) = (lab.rounds(30), [Vec::new(), Vec::new()]);
        let (rate, _) = beside_writes(lab, rate, || {
            interleave(writes, &[false, true], |is_following| {
                let loads = loads_for_a_write(lab, &mut workers, is_following);
                all[usize::from(is_following)].push(loads);
                vec![loads]
            })
        });
        let cells = all.map(|loads| {
            let mean = loads.iter().sum::<f64>() / f64::from(writes);
            format!("{mean:.2} | {}", loads.into_iter().fold(0.0, f64::max))
        });
        println!("| {rate} | {writes} | {} |", cells.join(" | "));
    }
}
