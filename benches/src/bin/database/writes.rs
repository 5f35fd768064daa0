//! What following costs those who write, with durable commits.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::background::{RATES, TITLE, beside_writes};
use crate::dialect::{BASELINE_VISIT, BASELINE_VISIT_ALL, Db, VISIT, VISIT_ALL};
use crate::lab::{Lab, SHOPS};
use crate::queries::write;
use crate::table::{grouped, heading, interleave, row};

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// No triggers, and nobody follows.
    Baseline,
    Followed,
    /// Each write also waits for a poll.
    ThroughDb,
}

impl Way {
    /// It lasts for one measurement, since a reader of a binlog would weigh on the baseline too.
    fn follower(self, lab: &Lab) -> Option<Db> {
        (self != Self::Baseline)
            .then(|| lab.runtime.block_on(Db::follow(lab.pool.clone())).unwrap())
    }
}

/// Each writer runs `sql` on random rows, at least once and until `window` is over. Gives the count.
pub fn write_for(
    lab: &Lab,
    window: Duration,
    writers: usize,
    sql: &'static str,
    through: Option<&Db>,
) -> f64 {
    let started = Instant::now();
    let writer = |_| {
        let (db, pool) = (through.cloned(), lab.pool.clone());
        async move {
            let mut writes = 0.0;
            while writes == 0.0 || started.elapsed() < window {
                let id = fastrand::i64(0..SHOPS);
                match &db {
                    None => write(&pool, sql, id).await,
                    Some(db) => write(db, sql, id).await,
                }
                writes += 1.0;
            }
            writes
        }
    };
    let all = async { (0..writers).map(writer).collect::<JoinSet<f64>>().join_all().await };
    lab.runtime.block_on(all).iter().sum()
}

fn writes_a_second(lab: &Lab, way: Way, writers: usize) -> f64 {
    let follower = way.follower(lab);
    let sql = if way == Way::Baseline { BASELINE_VISIT } else { VISIT };
    let through = follower.as_ref().filter(|_| way == Way::ThroughDb);
    // This opens the connections, and has the statement analysed and prepared.
    write_for(lab, Duration::from_millis(10), writers, sql, through);
    if let Some(db) = &follower {
        // No window pays for reading the changes of those before it.
        lab.runtime.block_on(db.sync()).unwrap();
    }
    let (started, window) = (Instant::now(), Duration::from_millis(lab.size(250) as u64));
    write_for(lab, window, writers, sql, through) / started.elapsed().as_secs_f64()
}

fn print_single_rows(lab: &Lab, writers: usize) {
    let ways = [Way::Baseline, Way::Followed, Way::ThroughDb];
    let columns =
        ["Not followed", "Followed", "Through a `Db`", "Followed ÷ not", "`Db` ÷ not followed"];
    heading(&format!("Single-row writes a second, {writers} at a time, by {TITLE}"), &columns);
    for rate in RATES {
        lab.tidy();
        let (rate, figures) = beside_writes(lab, rate, || {
            interleave(lab.rounds(9), &ways, |way| vec![writes_a_second(lab, way, writers)])
        });
        let [baseline, followed, through_db] = &figures[0][..] else { unreachable!() };
        let ratios = [followed.over(baseline), through_db.over(baseline)];
        row(&rate, &[&figures[0][..], &ratios].concat());
    }
}

fn print_bulk(lab: &Lab) {
    let rows = lab.size(SHOPS);
    let ways = [(Way::Baseline, BASELINE_VISIT_ALL), (Way::Followed, VISIT_ALL)];
    let figures = interleave(lab.rounds(5), &ways, |(way, sql)| {
        lab.tidy();
        let _follower = way.follower(lab);
        let started = Instant::now();
        lab.runtime.block_on(write(&lab.pool, sql, rows));
        vec![started.elapsed().as_secs_f64() * 1e3]
    });
    let [baseline, followed] = &figures[0][..] else { unreachable!() };
    heading("One update in ms", &["Not followed", "Followed", "Ratio"]);
    let cells = [baseline.clone(), followed.clone(), followed.over(baseline)];
    row(&format!("{} rows", grouped(rows as u64)), &cells);
}

pub fn print(lab: &Lab) {
    print_single_rows(lab, 1);
    print_single_rows(lab, 8);
    print_bulk(lab);
}
