//! One process of a drill, with the default `poll_every` and `max_lag`. It ends with its input.
//!
//! Usage: `drill_process <reader|db|plain> <writers> <database's URL> <Redis's URL>`

mod database;
mod reads;
mod report;
mod writes;

use seawall::Config;

use self::database::Pool;
use self::report::Report;
use self::writes::Writer;

fn tell(report: Report) {
    println!("{}", serde_json::to_string(&report).unwrap());
}

async fn next_line() -> Option<String> {
    tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.unwrap()
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [role, writers, database_url, redis_url] = &arguments[..] else { panic!("four arguments") };
    let writers = 0..writers.parse().unwrap();
    let pool = Pool::connect(database_url);
    if role == "plain" {
        writers.for_each(|number| drop(tokio::spawn(Writer::Plain(pool.clone()).run(number))));
        next_line().await;
        return;
    }

    seawall::init(Config::new().redis_url(redis_url).namespace("drill")).await.unwrap();
    let db = pool.follow().await;
    for number in writers {
        // A reader may be frozen, and must then hold no lock.
        let writer = if role == "reader" { Writer::Statements } else { Writer::Transactions };
        tokio::spawn(writer(db.clone()).run(number));
    }
    if role == "reader" {
        tokio::spawn(reads::read_rows(db.clone()));
        tokio::spawn(reads::read_shelves(db.clone()));
        tokio::spawn(reads::report_hits(db.clone()));
    }
    // Each line is SQL.
    while let Some(sql) = next_line().await {
        let db = db.clone();
        tokio::spawn(async move { db.run(sql).await.unwrap() });
    }
}
