//! What many following processes cost MySQL's writers. Each gets the whole binlog, and writes markers.

use std::time::{Duration, Instant};

use crate::dialect::VISIT;
use crate::effect;
use crate::lab::Lab;
use crate::table::{heading, interleave, row};
use crate::worker::{Job, Worker};
use crate::writes::write_for;

const PROCESSES: [usize; 4] = [0, 1, 10, 50];
const WRITERS: [usize; 2] = [1, 8];

/// All that a process has used so far. It is no number on a system without Linux's `/proc`.
fn processor_seconds(pid: u32) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let Ok(status) = std::fs::read_to_string(format!("/proc/{pid}/stat")) else { return f64::NAN };
    let (_, after_name) = status.rsplit_once(") ").unwrap();
    let user_and_system = after_name.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}

/// Running totals.
struct Usage {
    rows_updated: f64,
    followers_seconds: f64,
    server_seconds: f64,
}

impl Usage {
    fn now(lab: &Lab, followers: &[Worker]) -> Self {
        let sql = "SHOW GLOBAL STATUS WHERE Variable_name = 'Handler_update'";
        let counters: Vec<(String, String)> =
            lab.runtime.block_on(sqlx::query_as(sql).fetch_all(&lab.pool)).unwrap();
        let seconds = followers.iter().map(|follower| processor_seconds(follower.pid()));
        Self {
            rows_updated: counters.iter().map(|(_, n)| n.parse::<f64>().unwrap()).sum(),
            followers_seconds: seconds.fold(0.0, |sum, seconds| sum + seconds),
            server_seconds: processor_seconds(lab.server.pid()),
        }
    }
}

fn start_follower(lab: &Lab) -> Worker {
    let mut follower = Worker::start(lab, "memory");
    // It has entries of the table, and so a reason to read the rows that change.
    follower.run(Job::Effect(effect::Job::Load { rows: 10 }));
    follower
}

fn sync(followers: &mut [Worker]) {
    for follower in &mut *followers {
        follower.begin(Job::Sync);
    }
    for follower in followers {
        follower.finish();
    }
}

fn measure(lab: &Lab, followers: &mut [Worker], writers: usize) -> [f64; 5] {
    write_for(lab, Duration::from_millis(10), writers, VISIT, None);
    sync(followers);
    let (before, started) = (Usage::now(lab, followers), Instant::now());
    let writes = write_for(lab, Duration::from_millis(lab.size(750) as u64), writers, VISIT, None);
    let (ended, after) = (Instant::now(), Usage::now(lab, followers));
    // Followers that fell behind would flatter the writers.
    sync(followers);
    let seconds = (ended - started).as_secs_f64();
    [
        writes / seconds,
        (after.rows_updated - before.rows_updated - writes) / seconds,
        100.0 * (after.followers_seconds - before.followers_seconds) / seconds,
        100.0 * (after.server_seconds - before.server_seconds) / seconds,
        ended.elapsed().as_secs_f64() * 1e3,
    ]
}

pub fn print(lab: &Lab) {
    let mut followers = Vec::new();
    let figures = interleave(lab.rounds(5), &PROCESSES, |processes| {
        followers.truncate(processes);
        if followers.len() < processes {
            lab.tidy();
            followers.resize_with(processes, || start_follower(lab));
        }
        WRITERS.map(|writers| measure(lab, &mut followers, writers)).concat()
    });
    let columns = [
        "Writes a second",
        "÷ none",
        "Markers a second",
        "Followers, % of a core",
        "Server, % of a core",
        "All have caught up, ms",
    ];
    for (writers, figures) in WRITERS.iter().zip(figures.chunks(figures.len() / WRITERS.len())) {
        heading(
            &format!("Single-row writes, {writers} at a time, by following processes"),
            &columns,
        );
        for (index, processes) in PROCESSES.iter().enumerate() {
            let mut cells: Vec<_> = figures.iter().map(|figure| figure[index].clone()).collect();
            cells.insert(1, cells[0].over(&figures[0][0]));
            row(&processes.to_string(), &cells);
        }
    }
    println!("\nThe followers take their processor time from the same cores as the server.");
}
