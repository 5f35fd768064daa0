//! A service that mostly reads. Its reads and writes fall on the same Zipf keys, and each contender
//! reads its own writes.

use std::time::Instant;

use seawall::cached;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::dialect::{BASELINE_VISIT, BASELINE_VISITS, Db, Pool, VISIT, VISITS};
use crate::lab::Lab;
use crate::queries::{CAPACITY, following, read, take_reads, write};
use crate::skew::skewed;
use crate::table::{heading, interleave, row};
use crate::worker::{self, Source, Worker};

const CALLERS: usize = 16;

#[cached(name = "by_hand", ttl = "1h", capacity = CAPACITY, skip(pool), handle = by_hand_entries)]
async fn by_hand(pool: &Pool, id: i64) -> sqlx::Result<i64> {
    read(pool, BASELINE_VISITS, id).await
}

#[cached(ttl = "1h", capacity = CAPACITY, skip(pool))]
async fn whole_table(db: &Db, pool: &Pool, id: i64) -> sqlx::Result<i64> {
    db.depends_on_table("shops").await?;
    read(pool, VISITS, id).await
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Contender {
    NoCache,
    ByHand,
    Rows,
    WholeTable,
}

#[derive(Clone, Copy)]
struct Request {
    key: i64,
    is_write: bool,
}

impl Contender {
    async fn answer(self, Source { db, pool }: &Source, Request { key, is_write }: Request) {
        // The two that share a table each have their own rows.
        let apart = key + CAPACITY as i64;
        if !is_write {
            let visits = match self {
                Self::NoCache => read(pool, BASELINE_VISITS, apart).await,
                Self::ByHand => by_hand(pool, key).await,
                Self::Rows => following(db, key).await,
                Self::WholeTable => whole_table(db, pool, apart).await,
            };
            visits.unwrap();
            return;
        }
        match self {
            Self::NoCache => write(pool, BASELINE_VISIT, apart).await,
            Self::ByHand => {
                write(pool, BASELINE_VISIT, key).await;
                by_hand_entries().invalidate(&key).await.unwrap();
            }
            Self::Rows => write(db, VISIT, key).await,
            Self::WholeTable => write(db, VISIT, apart).await,
        }
    }

    async fn serve(self, source: &Source, requests: &[Request]) {
        let caller = |requests: &[Request]| {
            let (source, requests) = (source.clone(), requests.to_vec());
            async move {
                for request in requests {
                    self.answer(&source, request).await;
                }
            }
        };
        let shares = requests.chunks(requests.len().div_ceil(CALLERS).max(1));
        shares.map(caller).collect::<JoinSet<()>>().join_all().await;
    }
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    contender: Contender,
    keys: i64,
    percent_writes: u8,
    seed: u64,
    /// `None` brings the cache to its steady state.
    requests: Option<i64>,
}

impl Job {
    /// The percentage of reads that ran no query, and thousands of requests a second.
    pub async fn run(self, source: &Source) -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(!self.seed);
        let mut request = |key| Request { key, is_write: random.u8(..100) < self.percent_writes };
        let Some(count) = self.requests else {
            // In the long run, a key's last request is a write as often as any request is.
            let reads: Vec<_> =
                (0..self.keys).map(|key| Request { key, is_write: false }).collect();
            let writes: Vec<_> = (0..self.keys).map(request).filter(|it| it.is_write).collect();
            self.contender.serve(source, &reads).await;
            self.contender.serve(source, &writes).await;
            return Vec::new();
        };
        let keys = skewed(self.keys as u64, count as usize, self.seed);
        let requests: Vec<_> = keys.into_iter().map(|key| request(key as i64)).collect();
        let reads = requests.iter().filter(|request| !request.is_write).count() as f64;
        take_reads();
        let started = Instant::now();
        self.contender.serve(source, &requests).await;
        let thousands_a_second = count as f64 / started.elapsed().as_secs_f64() / 1e3;
        vec![100.0 * (1.0 - take_reads() / reads), thousands_a_second]
    }
}

pub fn print(lab: &Lab) {
    use Contender::{ByHand, NoCache, Rows, WholeTable};
    let (contenders, keys) = ([NoCache, ByHand, Rows, WholeTable], lab.size(10_000));
    let mut results = Vec::new();
    for (title, backend) in [("Memory", "memory"), ("Two tiers", "tiered")] {
        let mut worker = Worker::start(lab, backend);
        for percent_writes in [1, 10] {
            let job = |contender, seed, requests| {
                worker::Job::Service(Job { contender, keys, percent_writes, seed, requests })
            };
            for contender in [ByHand, Rows] {
                worker.run(job(contender, 0, None));
            }
            // A write ends all of its entries, so only the first call's look-up of the table is spared.
            worker.run(job(WholeTable, 0, Some(1)));
            let mut turns = 0;
            let figures = interleave(lab.rounds(5), &contenders, |contender| {
                // Within a round, all get the same requests. The slow two get only the first of them.
                let seed = 1 + (turns / contenders.len()) as u64;
                turns += 1;
                let requests = match contender {
                    ByHand | Rows => 80_000 / i64::from(percent_writes),
                    NoCache | WholeTable => 4_000,
                };
                worker.run(job(contender, seed, Some(lab.size(requests))))
            });
            results.push((format!("{title}, {percent_writes}% writes"), figures));
        }
    }
    let columns = ["No cache", "By hand", "Following rows", "Whole table"];
    heading("Reads that ran no query, in %", &[&columns[1..], &["By hand − rows"]].concat());
    for (title, figures) in &results {
        row(title, &[&figures[0][1..], &[figures[0][1].minus(&figures[0][2])]].concat());
    }
    let title = format!("Thousands of requests a second, {CALLERS} at a time");
    heading(&title, &[&columns[..], &["Rows ÷ by hand"]].concat());
    for (title, figures) in &results {
        row(title, &[&figures[1][..], &[figures[1][2].over(&figures[1][1])]].concat());
    }
    println!(
        "\nThe process follows the database throughout, so the first two pay for its polls too."
    );
}
