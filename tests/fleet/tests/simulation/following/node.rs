//! One process, with its poller and its callers. Dropping it is a crash.

use std::sync::Arc;
use std::time::Duration;

use cache_core::database::{FeedOptions, simulated_feed};
use fastrand::Rng;
use parking_lot::Mutex;
use seawall::testing::Process;
use seawall::{Config, Mode, Stats};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::caches::all_stats;
use super::client::Client;
use super::coverage::Case;
use super::history::Event;
use super::line::Line;
use super::poller::{MAX_LAG, Poller};
use super::run::World;
use crate::link::{Health, Link};

const CALLERS: usize = 3;

pub struct Node {
    pub client: Client,
    pub link: Link,
    pub poll_line: Arc<Line>,
    tasks: JoinSet<()>,
    process: Process,
}

impl Node {
    pub async fn start(world: &World, number: u32, random: &mut Rng) -> Self {
        let link = Link::new(&world.store, 1.0, random.u64(..));
        let config = match *random.choice(world.modes).unwrap() {
            Mode::Memory => Config::new().mode(Mode::Memory),
            mode => Config::new().backend(link.clone()).mode(mode).lease(Duration::from_secs(1)),
        };
        let process = Process::start(config.into_settings().unwrap(), random.u64(..));
        let process = process.await.unwrap();
        // The least is one bucket.
        let history_bytes = random.choice([0, 1 << 20]).unwrap();
        let options = FeedOptions { name: "model".into(), max_lag: MAX_LAG, history_bytes };
        let client = Client {
            process: number,
            feed: process.enter(|| simulated_feed(options)),
            tables: Arc::default(),
            line: Arc::new(Line::new(&world.database, random.fork())),
            history: world.history.clone(),
            mix: Arc::clone(&world.mix),
            random: Arc::new(Mutex::new(random.fork())),
        };
        let poll_line = Arc::new(Line::new(&world.database, random.fork()));
        let poll_every = Duration::from_millis(random.choice([20, 40, 70]).unwrap());
        let mut tasks = JoinSet::new();
        tasks.spawn(Poller { client: client.clone(), line: poll_line.clone(), poll_every }.run());
        // `Db::follow` returns after the first poll.
        while !client.feed.is_current() {
            sleep(Duration::from_millis(1)).await;
        }
        for _ in 0..CALLERS {
            let client = client.clone();
            tasks.spawn(process.run(async move {
                loop {
                    client.step().await;
                }
            }));
        }
        Self { client, link, poll_line, tasks, process }
    }

    pub fn crash(mut self) {
        // No task ends, but by a panic.
        assert!(self.tasks.try_join_next().is_none(), "a task has panicked");
        self.link.set_health(Health::Silent);
        let (caches, feed) = (self.process.enter(all_stats), self.client.feed.stats());
        let sum = |count: fn(&Stats) -> u64| caches.iter().map(count).sum();
        for (case, times) in [
            (Case::LocalHit, sum(|stats| stats.local_hits)),
            (Case::BackendHit, sum(|stats| stats.backend_hits)),
            (Case::SharedFlight, sum(|stats| stats.coalesced)),
            (Case::Reset, feed.resets),
            (Case::FailedPoll, feed.failed_polls),
        ] {
            self.client.history.record(Event::Met {
                process: Some(self.client.process),
                case,
                times,
            });
        }
    }
}
