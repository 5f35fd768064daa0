//! One real process of a fleet. It is set up by the environment, as a service would be, and does
//! the job that its first argument names.

use std::error::Error;
use std::io::stdin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use fleet::{Client, Event, Mix, ROWS, Surroundings};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use seawall::{Config, cached};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

async fn next_line() -> String {
    spawn_blocking(|| stdin().lines().next()?.ok()).await.unwrap().unwrap_or_default()
}

/// Its value is the next line of input, so that the test decides when the load ends.
#[cached(name = "hot", ttl = "1h", handle = hot)]
async fn gated(_id: u64) -> String {
    println!("loading");
    next_line().await
}

async fn stampede() {
    let callers: JoinSet<_> = (0..2_000).map(|_| gated(1)).collect();
    println!("started");
    let mut answers = callers.join_all().await;
    answers.dedup();
    println!("answers {answers:?}");
}

/// A second Redis, which no fault strikes, stands in for the database.
struct Database(MultiplexedConnection);

impl Database {
    async fn run<T: redis::FromRedisValue>(&self, line: String) -> T {
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>());
        command.query_async(&mut self.0.clone()).await.unwrap()
    }
}

#[async_trait]
impl Surroundings for Database {
    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap()
    }

    fn record(&self, event: Event) {
        println!("{}", serde_json::to_string(&event).unwrap());
    }

    async fn versions(&self) -> Vec<u64> {
        let rows: String = (0..ROWS).map(|row| format!(" {row}")).collect();
        let versions: Vec<Option<u64>> = self.run(format!("MGET{rows}")).await;
        versions.into_iter().map(Option::unwrap_or_default).collect()
    }

    async fn begin_write(&self, row: usize) -> bool {
        self.run::<Option<String>>(format!("SET writer:{row} 1 NX EX 20")).await.is_some()
    }

    async fn commit(&self, row: usize) -> u64 {
        self.run(format!("INCR {row}")).await
    }

    async fn end_write(&self, row: usize) {
        self.run(format!("DEL writer:{row}")).await
    }
}

fn report_health() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("0");
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    println!("health {} {tasks}", resident.trim_end_matches("kB").trim());
}

/// Works until a line of input, and reads every row after another.
async fn soak(database: &str) -> Result<(), Box<dyn Error>> {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let database = redis::Client::open(database)?;
    let database = database.get_multiplexed_async_connection_with_config(&config).await?;
    let client = Client {
        process: std::process::id(),
        sees_backend: std::env::var("SEAWALL_BACKEND")? == "redis",
        versioned: fleet::versioned(Some(1 + std::process::id() % 2)),
        transaction: None,
        mix: Mix { writes: 10, accidents: 3, derived: 30, caches: u8::MAX },
        world: Arc::new(Database(database)),
        random: Arc::new(Mutex::new(fastrand::Rng::new())),
    };
    let is_busy = Arc::new(AtomicBool::new(true));
    let work = |(client, is_busy): (Client, Arc<AtomicBool>)| async move {
        while is_busy.load(Relaxed) {
            client.step().await;
        }
    };
    let clients: JoinSet<_> = (0..16).map(|_| work((client.clone(), is_busy.clone()))).collect();
    let mut stop = std::pin::pin!(next_line());
    while tokio::time::timeout(Duration::from_secs(1), &mut stop).await.is_err() {
        report_health();
    }
    is_busy.store(false, Relaxed);
    clients.join_all().await;
    while seawall::shutdown().await.is_err() {
        sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(fleet::pending_invalidations(), 0);
    client.world.record(Event::Delivered { process: client.process, at: client.world.now() });
    println!("settled");
    next_line().await;
    client.read_all().await;
    Ok(())
}

async fn run(job: &[&str]) -> Result<(), Box<dyn Error>> {
    if let ["early" | "no-init"] = job {
        hot().peek(&1).await;
        hot().peek(&2).await;
    }
    if job != ["no-init"] {
        seawall::init(Config::from_env()?.lease(Duration::from_secs(1))).await?;
    }
    match job {
        ["stampede"] => stampede().await,
        ["soak", database] => soak(database).await?,
        ["twice"] => seawall::init(Config::from_env()?).await?,
        _ => {
            hot().put(&1, "put".into()).await?;
            println!("{:?}", hot().peek(&1).await);
        }
    }
    Ok(seawall::shutdown().await?)
}

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let Err(error) = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
