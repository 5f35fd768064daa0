//! One run: a database, its writers, a few processes and their faults, all drawn from a seed.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{OptionFuture, join4};
use parking_lot::Mutex;
use seawall::Mode;
use tokio::time::{sleep, timeout};

use super::caches::Function;
use super::client::Mix;
use super::database::{Database, Logged, ROWS};
use super::faults::Faults;
use super::history::{Event, History, Moment};
use super::node::Node;
use crate::masters::Masters;

const RUN: Duration = Duration::from_millis(1_500);
const MARK_EVERY: Duration = Duration::from_millis(60);

pub struct World {
    pub history: History,
    pub database: Arc<Mutex<Database>>,
    pub store: Masters,
    /// Each process has one of these.
    pub modes: &'static [Mode],
    pub mix: Arc<Mix>,
}

impl World {
    fn new(random: &mut Rng) -> Self {
        let history = History::new();
        let first_id = random.choice([3, 1 << 40]).unwrap();
        let functions = match random.u8(..4) {
            0 => Function::ALL.to_vec(),
            count => (0..count).map(|_| random.choice(Function::ALL).unwrap()).collect(),
        };
        let mix = Mix {
            functions,
            hot_rows: (0..random.u8(1..=4)).map(|_| random.usize(..ROWS)).collect(),
            own_writes: random.choice([0, 1, 5]).unwrap(),
            syncs: random.choice([0, 2]).unwrap(),
            slow_loads: random.choice([0, 5, 40]).unwrap(),
        };
        let modes: &[Mode] = match random.u8(..6) {
            0 => &[Mode::Memory],
            1 => &[Mode::Redis],
            2 => &[Mode::Tiered],
            _ => &[Mode::Tiered, Mode::Redis],
        };
        Self {
            database: Arc::new(Mutex::new(Database::new(history.clone(), first_id))),
            history,
            store: Masters::new(random.choice([0, 1, 3]).unwrap()),
            modes,
            mix: Arc::new(mix),
        }
    }

    /// Writers that no process knows of. Their transactions overlap, and some stay open for long.
    async fn write(&self, mut random: Rng) {
        let longest_pause = random.choice([8, 30, 100]).unwrap();
        let hot_share = random.choice([0, 20, 60]).unwrap();
        loop {
            sleep(Duration::from_millis(random.u64(1..=longest_pause))).await;
            // The others are on tables that nobody watches.
            let count = random.choice([0, 0, 0, 1, 1, 1, 1, 2, 6]).unwrap();
            let rows = (0..count).map(|_| self.mix.row(&mut random, hot_share)).collect();
            let open_for = random.choice([0, 10, 10, 100, 100, 1_000]).unwrap();
            let open_for = Duration::from_millis(random.u64(..=open_for));
            let logged = match random.u8(..100) {
                0 => Some(Logged::Anything),
                1 | 2 => Some(Logged::Tables),
                3..10 => None,
                _ => Some(Logged::Rows),
            };
            let database = Arc::clone(&self.database);
            let transaction = database.lock().begin(rows);
            tokio::spawn(async move {
                sleep(open_for).await;
                match logged {
                    Some(logged) => database.lock().commit(transaction, logged),
                    None => database.lock().abort(transaction),
                }
            });
        }
    }

    async fn prune(&self, kept_marks: usize) {
        loop {
            sleep(MARK_EVERY).await;
            self.database.lock().mark_and_prune(kept_marks);
        }
    }
}

pub fn history(seed: u64) -> Vec<(Moment, Event)> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let mut random = Rng::with_seed(seed);
        let world = World::new(&mut random);
        let mut nodes = Vec::new();
        for number in 0..random.u32(2..=3) {
            nodes.push(Node::start(&world, number, &mut random).await);
        }
        let nodes = RefCell::new(nodes);
        // Each series of faults is left out of some runs, in which entries then live longer.
        let mut faults = |share| {
            let faults = Faults { world: &world, nodes: &nodes, random: random.fork() };
            (random.u8(..100) < share).then_some(faults)
        };
        let (of_backend, of_database) = (faults(60), faults(90));
        let all = join4(
            OptionFuture::from(of_backend.map(Faults::strike_backend)),
            OptionFuture::from(of_database.map(Faults::strike_database)),
            world.write(random.fork()),
            world.prune(random.choice([3, 10, usize::MAX]).unwrap()),
        );
        let _ = timeout(RUN, all).await;
        nodes.take().into_iter().for_each(Node::crash);
        world.history.take()
    })
}
