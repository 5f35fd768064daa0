//! What the triggers cost those who write, with durable commits and a follower running.

use std::time::{Duration, Instant};

use seawall::postgres::Db;
use tokio::task::JoinSet;

use crate::background::{RATES, TITLE, beside_writes};
use crate::lab::{Lab, SHOPS};
use crate::queries::{UNWATCHED_VISIT, VISIT, write};
use crate::table::{grouped, heading, interleave, row};

#[derive(Clone, Copy)]
enum Way {
    Unwatched,
    Watched,
    /// Each write also waits for a poll.
    ThroughDb,
}

async fn writes_a_second(lab: &Lab, db: &Db, way: Way, writers: usize) -> f64 {
    let (started, window) = (Instant::now(), Duration::from_millis(lab.size(250) as u64));
    let writer = |_| {
        let (db, pool) = (db.clone(), lab.pool.clone());
        async move {
            let mut writes = 0.0;
            while started.elapsed() < window {
                let id = fastrand::i64(0..SHOPS);
                match way {
                    Way::Unwatched => write(&pool, UNWATCHED_VISIT, id).await,
                    Way::Watched => write(&pool, VISIT, id).await,
                    Way::ThroughDb => write(&db, VISIT, id).await,
                };
                writes += 1.0;
            }
            writes
        }
    };
    let writes = (0..writers).map(writer).collect::<JoinSet<f64>>().join_all().await;
    writes.iter().sum::<f64>() / started.elapsed().as_secs_f64()
}

fn print_single_rows(lab: &Lab, db: &Db, writers: usize) {
    let ways = [Way::Unwatched, Way::Watched, Way::ThroughDb];
    let measure = |way| {
        // No window pays for reading the changes of the one before.
        lab.runtime.block_on(db.sync()).unwrap();
        vec![lab.runtime.block_on(writes_a_second(lab, db, way, writers))]
    };
    // This opens the connections, and prepares the statements.
    interleave(1, &ways, measure);
    let columns =
        ["Unwatched", "Watched", "Through a `Db`", "Watched ÷ unwatched", "`Db` ÷ unwatched"];
    heading(&format!("Single-row writes a second, {writers} at a time, by {TITLE}"), &columns);
    for rate in RATES {
        let (rate, figures) =
            beside_writes(lab, rate, || interleave(lab.rounds(9), &ways, measure));
        let [unwatched, watched, through_db] = &figures[0][..] else { unreachable!() };
        let ratios = [watched.over(unwatched), through_db.over(unwatched)];
        row(&rate, &[&figures[0][..], &ratios].concat());
    }
}

fn print_bulk(lab: &Lab) {
    let rows = lab.size(SHOPS);
    let statements = [
        "UPDATE unwatched_shops SET visits = visits + 1 WHERE id < $1",
        "UPDATE shops SET visits = visits + 1 WHERE id < $1",
    ];
    let figures = interleave(lab.rounds(5), &statements, |sql| {
        lab.postgres.run("postgres", "VACUUM shops, unwatched_shops");
        let started = Instant::now();
        lab.runtime.block_on(sqlx::query(sql).bind(rows).execute(&lab.pool)).unwrap();
        vec![started.elapsed().as_secs_f64() * 1e3]
    });
    let [unwatched, watched] = &figures[0][..] else { unreachable!() };
    heading("One update in ms", &["Unwatched", "Watched", "Ratio"]);
    let cells = [unwatched.clone(), watched.clone(), watched.over(unwatched)];
    row(&format!("{} rows", grouped(rows as u64)), &cells);
}

pub fn print(lab: &Lab) {
    let db = lab.runtime.block_on(Db::follow(lab.pool.clone())).unwrap();
    print_single_rows(lab, &db, 1);
    print_single_rows(lab, &db, 8);
    print_bulk(lab);
}
