//! One real process of a fleet. It is set up by the environment, as a service would be, and does
//! the job that its first argument names.

mod churn;
mod database;
mod defaults;
mod drill;
#[path = "../../../../support/late_notices.rs"]
mod late_notices;
mod revocations;

use std::error::Error;
use std::io::stdin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fleet::{Client, Event, Mix};
use parking_lot::Mutex;
use seawall::{Config, cached};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use crate::database::Database;

async fn next_line() -> String {
    spawn_blocking(|| stdin().lines().next()?.ok()).await.unwrap().unwrap_or_default()
}

/// Its value is the next line of input, so that the test decides when the load ends.
#[cached(name = "hot", ttl = "1h", handle = hot)]
async fn gated(_id: u64) -> String {
    println!("loading");
    next_line().await
}

struct Repo<T>(std::marker::PhantomData<T>);

impl<T> Repo<T> {
    #[cached(name = "size", ttl = "1h")]
    async fn size() -> usize {
        println!("loading");
        size_of::<T>()
    }
}

async fn stampede() {
    let callers: JoinSet<_> = (0..2_000).map(|_| gated(1)).collect();
    println!("started");
    let mut answers = callers.join_all().await;
    answers.dedup();
    println!("answers {answers:?}");
}

/// Kilobytes of memory, tasks, open descriptors and threads.
fn report_health() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let [descriptors, threads] = ["/proc/self/fd", "/proc/self/task"]
        .map(|folder| std::fs::read_dir(folder).unwrap().count());
    println!("health {} {tasks} {descriptors} {threads}", resident.trim_end_matches("kB").trim());
}

/// Works until a line of input, and reads every row after another.
async fn soak(database: Database) {
    let client = Client {
        process: std::process::id(),
        sees_backend: std::env::var("SEAWALL_BACKEND").is_ok_and(|it| it == "redis"),
        versioned: fleet::versioned(Some(1 + std::process::id() % 2)),
        transaction: None,
        mix: Mix { writes: 10, accidents: 3, refreshes: 2, derived: 30, caches: u16::MAX },
        world: Arc::new(database),
        random: Arc::new(Mutex::new(fastrand::Rng::new())),
    };
    let is_busy = Arc::new(AtomicBool::new(true));
    let work = |(client, is_busy): (Client, Arc<AtomicBool>)| async move {
        while is_busy.load(Relaxed) {
            client.step().await;
        }
    };
    let mut clients: JoinSet<_> =
        (0..16).map(|_| work((client.clone(), is_busy.clone()))).collect();
    clients.spawn(churn::keep_on(is_busy.clone()));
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
}

async fn run(job: &[&str]) -> Result<(), Box<dyn Error>> {
    if job == ["late-init"] {
        return defaults::late_init().await;
    }
    if job != ["no-init"] {
        let mut config = Config::from_env()?.lease(Duration::from_secs(1));
        if let ["serve", _] = job {
            config = late_notices::with_late_notices(config, Duration::from_millis(5)).0;
        }
        seawall::init(config).await?;
    }
    match job {
        ["stampede"] => stampede().await,
        ["soak", database] => soak(Database::open(database).await?).await,
        ["serve", database] => revocations::serve(Database::open(database).await?).await,
        ["revoke", database, rounds] => {
            revocations::revoke(Database::open(database).await?, rounds.parse()?).await?;
        }
        ["drill", parity, origin] => {
            drill::run(Database::open(origin).await?, parity.parse()?).await
        }
        ["count-old", origin] => {
            println!("{}", drill::count_old(&Database::open(origin).await?).await)
        }
        ["read-on-request", origin] => {
            let origin = Database::open(origin).await?;
            println!("{}", drill::version(&origin, 0).await);
            stdin().lines().next();
            println!("{}", drill::version(&origin, 0).await);
        }
        ["write-many", origin] => {
            let origin = Database::open(origin).await?;
            for row in (0..2_000).rev() {
                drill::write(&origin, row).await;
            }
        }
        ["forked"] => hot().put(&u64::from(std::process::id()), "put".into()).await?,
        ["size", "u8"] => println!("{}", Repo::<u8>::size().await),
        ["size", "u16"] => println!("{}", Repo::<u16>::size().await),
        ["may-read"] => println!("{}", defaults::may_read(1, 2).await),
        ["revoke" | "no-init"] => defaults::revoke().await,
        ["twin", which] => println!("{}", defaults::twin(*which == "first").await),
        ["twice"] => seawall::init(Config::from_env()?).await?,
        _ => {
            hot().put(&1, "put".into()).await?;
            println!("{:?}", hot().peek(&1).await);
        }
    }
    Ok(seawall::shutdown().await?)
}

fn main() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments == ["forked"] {
        // This seeds the thread's hashers, as a server's set-up would before it forks its workers.
        std::hint::black_box(std::collections::HashSet::<u8>::new());
        fork::fork().unwrap();
    }
    let job: Vec<_> = arguments.iter().map(String::as_str).collect();
    if let Err(error) = tokio::runtime::Runtime::new().unwrap().block_on(run(&job)) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
