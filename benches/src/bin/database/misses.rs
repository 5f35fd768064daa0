//! A miss that follows rows beside the bare query: its round trips to the database, and its time.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use seawall::cached;
use serde::{Deserialize, Serialize};
use test_servers::Proxy;

use crate::background::{RATES, TITLE, beside_writes};
use crate::dialect::{ConnectOptions, Db, RATING, VISITS};
use crate::lab::{Lab, pool_options};
use crate::queries::{following, read, take_reads};
use crate::table::{heading, interleave, row};
use crate::worker::{self, Source, Worker};

#[cached(ttl = "1h")]
async fn rating(db: &Db, id: i64) -> sqlx::Result<i64> {
    read(db, RATING, id).await
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    is_join: bool,
    is_cached: bool,
    calls: i64,
}

impl Job {
    /// The mean microseconds of a call.
    pub async fn run(self, Source { db, pool }: &Source) -> Vec<f64> {
        static UNREAD: AtomicI64 = AtomicI64::new(0);
        let first = UNREAD.fetch_add(self.calls, Relaxed);
        take_reads();
        let started = Instant::now();
        for id in first..first + self.calls {
            let answer = match (self.is_join, self.is_cached) {
                (false, false) => read(pool, VISITS, id).await,
                (false, true) => following(db, id).await,
                (true, false) => read(pool, RATING, id).await,
                (true, true) => rating(db, id).await,
            };
            answer.unwrap();
        }
        let elapsed = started.elapsed();
        assert_eq!(take_reads(), self.calls as f64, "each call must be one load");
        let stats = db.stats();
        let others =
            stats.statements_by_table + stats.statements_unfollowed + stats.statements_private;
        assert_eq!(others, 0, "each load must be followed by rows");
        // The pool checks a returned connection in the background, which is part of this job.
        while pool.num_idle() < pool.size() as usize {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        vec![elapsed.as_secs_f64() * 1e6 / self.calls as f64]
    }
}

/// It goes through the proxy on `port`, and polls too seldom to be counted. With one connection, no
/// round trip can hide behind another.
pub async fn counted_source(url: &str, port: u16) -> Source {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    let options = url.parse::<ConnectOptions>().unwrap().port(port);
    let pool = pool_options().max_connections(1).connect_with(options).await.unwrap();
    let db = Db::builder(pool.clone()).poll_every(YEAR).max_lag(2 * YEAR).follow().await.unwrap();
    Source { db, pool }
}

pub fn print(lab: &Lab) {
    let (timed_calls, counted_calls) = (lab.size(150), lab.size(10));
    let proxy = Proxy::to(lab.server.port);
    proxy.delay_replies(Duration::from_millis(1));
    let mut timed = Worker::start(lab, "memory");
    let mut counted =
        Worker::with_variables(lab, "memory", &[("COUNTED_PORT", proxy.port.to_string())]);
    let columns = ["Bare, round trips", "Miss, round trips", "Bare, µs", "Miss, µs", "Ratio"];
    for (title, is_join) in [("by primary key", false), ("with a join", true)] {
        let job = |is_cached, calls| worker::Job::Misses(Job { is_join, is_cached, calls });
        // A statement is analysed once, and prepared once on each connection.
        for is_cached in [false, true] {
            timed.run(job(is_cached, timed_calls));
            counted.run(job(is_cached, counted_calls));
        }
        heading(&format!("A miss {title}, by {TITLE}"), &columns);
        for rate in RATES {
            let (rate, figures) = beside_writes(lab, rate, || {
                interleave(lab.rounds(9), &[false, true], |is_cached| {
                    let before = proxy.round_trips();
                    counted.run(job(is_cached, counted_calls));
                    let round_trips = (proxy.round_trips() - before) as f64 / counted_calls as f64;
                    vec![round_trips, timed.run(job(is_cached, timed_calls))[0]]
                })
            });
            let ratio = figures[1][1].over(&figures[1][0]);
            row(&rate, &[figures.concat(), vec![ratio]].concat());
        }
    }
    println!(
        "\nRound trips include the pool's checks of a connection, as it is taken and returned."
    );
}
