//! Hits that follow rows beside plain ones, in memory and in Redis.

use std::hint::black_box;
use std::time::{Duration, Instant};

use seawall::cached;
use serde::{Deserialize, Serialize};
use test_servers::Proxy;

use crate::background::{RATES, TITLE, beside_writes};
use crate::dialect::{Db, Pool, VISITS};
use crate::lab::Lab;
use crate::queries::{CAPACITY, following, plain, read, take_reads};
use crate::skew::skewed;
use crate::table::{heading, interleave, row};
use crate::worker::{self, Source, Worker};

/// Short enough for the sequence of keys to stay in the processor's cache.
const LONGEST_SEQUENCE: i64 = 50_000;

#[cached(ttl = "1h", capacity = CAPACITY, skip(db))]
async fn following_skipped(db: &Db, id: i64) -> sqlx::Result<i64> {
    read(db, VISITS, id).await
}

#[cached(ttl = "1h", capacity = CAPACITY, skip(pool))]
async fn two_numbers(pool: &Pool, database: u64, id: i64) -> sqlx::Result<i64> {
    black_box(database);
    read(pool, VISITS, id).await
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Function {
    Plain,
    DbSkipped,
    TwoNumbers,
    DbInKey,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    function: Function,
    keys: i64,
    /// `None` loads every key.
    calls: Option<i64>,
}

impl Job {
    /// The mean nanoseconds of a call, and how many of the calls were no hits.
    pub async fn run(self, Source { db, pool }: &Source) -> Vec<f64> {
        // As wide as the number that a `Db` stands for.
        let database = black_box((1 << 48) - 1);
        match self.function {
            Function::Plain => self.time(async |id| plain(pool, id).await).await,
            Function::DbSkipped => self.time(async |id| following_skipped(db, id).await).await,
            Function::TwoNumbers => {
                self.time(async |id| two_numbers(pool, database, id).await).await
            }
            Function::DbInKey => self.time(async |id| following(db, id).await).await,
        }
    }

    async fn time(&self, call: impl AsyncFn(i64) -> sqlx::Result<i64>) -> Vec<f64> {
        let (sequence, passes) = match self.calls {
            None => ((0..self.keys as u64).collect(), 1),
            Some(calls) => {
                let length = calls.min(LONGEST_SEQUENCE);
                (skewed(self.keys as u64, length as usize, 0), calls / length)
            }
        };
        take_reads();
        let started = Instant::now();
        for _ in 0..passes {
            for id in &sequence {
                black_box(call(black_box(*id as i64)).await.unwrap());
            }
        }
        let calls = passes as f64 * sequence.len() as f64;
        vec![started.elapsed().as_nanos() as f64 / calls, take_reads()]
    }
}

fn job(function: Function, keys: i64, calls: Option<i64>) -> worker::Job {
    worker::Job::Hits(Job { function, keys, calls })
}

pub fn print_local(lab: &Lab) {
    let functions = [Function::Plain, Function::DbSkipped, Function::TwoNumbers, Function::DbInKey];
    let (keys, calls) = (lab.size(10_000), lab.size(250_000));
    let mut worker = Worker::start(lab, "memory");
    for function in functions {
        worker.run(job(function, keys, None));
    }
    let columns = [
        "Plain, pool skipped",
        "`Db` skipped",
        "Plain, two numbers",
        "`Db` in the key",
        "`Db` skipped ÷ plain",
        "In the key ÷ plain",
        "In the key ÷ two numbers",
    ];
    heading(&format!("A local hit in ns, by {TITLE}"), &columns);
    let mut loads = 0.0;
    for rate in RATES {
        let (rate, figures) = beside_writes(lab, rate, || {
            interleave(lab.rounds(31), &functions, |function| {
                let figures = worker.run(job(function, keys, Some(calls)));
                loads += figures[1];
                figures
            })
        });
        let [plain, skipped, two_numbers, in_key] = &figures[0][..] else { unreachable!() };
        let ratios = [skipped.over(plain), in_key.over(plain), in_key.over(two_numbers)];
        row(&rate, &[&figures[0][..], &ratios].concat());
    }
    println!("\nTimed calls that were no hits: {loads}.");
}

pub fn print_redis(lab: &Lab) {
    let functions = [Function::Plain, Function::DbInKey];
    let (keys, timed_calls, counted_calls) = (lab.size(1_000), lab.size(500), lab.size(20));
    let proxy = Proxy::to(lab.redis.port);
    let mut timed = Worker::start(lab, "redis");
    let mut counted = Worker::with_variables(lab, "redis", &[("REDIS_URL", proxy.url())]);
    for function in functions {
        timed.run(job(function, keys, None));
        counted.run(job(function, keys, None));
    }
    proxy.delay_replies(Duration::from_millis(2));
    let columns =
        ["Plain, round trips", "Following, round trips", "Plain, µs", "Following, µs", "Ratio"];
    heading(&format!("A hit with Redis alone, by {TITLE}"), &columns);
    let mut loads = 0.0;
    for rate in RATES {
        let (rate, figures) = beside_writes(lab, rate, || {
            interleave(lab.rounds(11), &functions, |function| {
                let before = proxy.round_trips();
                loads += counted.run(job(function, keys, Some(counted_calls)))[1];
                let round_trips = (proxy.round_trips() - before) as f64 / counted_calls as f64;
                let figures = timed.run(job(function, keys, Some(timed_calls)));
                loads += figures[1];
                vec![round_trips, figures[0] / 1e3]
            })
        });
        let ratio = figures[1][1].over(&figures[1][0]);
        row(&rate, &[figures.concat(), vec![ratio]].concat());
    }
    println!("\nMeasured calls that were no hits: {loads}.");
}
