//! One run: a few processes, their clients and a series of faults, all drawn from a seed.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use fleet::{Bounds, CACHES, Client, Event, Mix, ROWS, Span, Surroundings};
use parking_lot::Mutex;
use seawall::testing::Process;
use seawall::{Config, Mode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::link::{Health, LONGEST_DELAY, LONGEST_FLAKY_DELAY, LONGEST_NOTICE, Link};
use crate::masters::{Masters, SLOTS, Snapshot};

pub const BOUNDS: Bounds = Bounds {
    // A call may come before a notice that is due in the same millisecond.
    notice: LONGEST_NOTICE.saturating_add(Duration::from_millis(1)),
    settling: Duration::from_millis(1_500),
};
/// One run in eight is long enough for every lifetime to end. The others are cheap, and have races.
const LONG_RUN: Duration = Duration::from_secs(6);
const SHORT_RUN: Duration = Duration::from_secs(1);
/// In another one of eight the backend is gone for this long, so that copies come due more than once.
const BLACKOUT: Duration = Duration::from_millis(2_200);
const RESUBSCRIBING: Duration = Duration::from_millis(250);
/// After a subscription, the longest wait for new connections to be checked, before the copies go.
const CHECKING_SERVERS: Duration = Duration::from_millis(250);
/// How long a backend counts as cold, and how long the copies then take to go.
const WARMING_UP: Duration = Duration::from_millis(3_000 + 4_000 + 500);
/// How long a process takes to find that a master has another anchor.
const FINDING_ANCHORS: Duration = Duration::from_millis(300);

/// How the link is, whether notices are lost, and the master if only one is struck.
type Fault = (Health, bool, Option<usize>);

struct World {
    started: Instant,
    masters: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ticks: u64,
    versions: Vec<u64>,
    being_written: HashSet<usize>,
    history: Vec<Event>,
}

#[async_trait]
impl Surroundings for World {
    /// The nanoseconds put the events of one millisecond in order.
    fn now(&self) -> Duration {
        let mut state = self.state.lock();
        state.ticks += 1;
        self.started.elapsed() + Duration::from_nanos(state.ticks)
    }

    fn record(&self, event: Event) {
        self.state.lock().history.push(event);
    }

    fn has_several_masters(&self) -> bool {
        self.masters > 1
    }

    async fn versions(&self) -> Vec<u64> {
        self.state.lock().versions.clone()
    }

    async fn begin_write(&self, row: usize) -> bool {
        self.state.lock().being_written.insert(row)
    }

    async fn commit(&self, row: usize) -> u64 {
        let version = &mut self.state.lock().versions[row];
        *version += 1;
        *version
    }

    async fn end_write(&self, row: usize) {
        self.state.lock().being_written.remove(&row);
    }
}

struct Node {
    client: Client,
    link: Link,
    clients: JoinSet<()>,
    process: Process,
}

struct Run {
    random: Rng,
    world: Arc<World>,
    store: Masters,
    /// The last that was saved, and when.
    snapshot: Option<(Snapshot, Duration)>,
    mix: Mix,
    busy_for: Duration,
    has_blackout: bool,
    /// How far the store's clock may run fast or slow. With none, lifetimes are checked most closely.
    drift: f64,
    /// The lower of the two versions that are deployed.
    version: u32,
    is_busy: Arc<AtomicBool>,
    started: u32,
}

impl Run {
    fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis(self.random.u64(..=millis))
    }

    async fn start_node(&mut self) -> Node {
        let store_rate = 1.0 + (self.random.f64() * 2.0 - 1.0) * self.drift;
        let [delay, flaky_delay] = [LONGEST_DELAY, LONGEST_FLAKY_DELAY].map(Duration::from_millis);
        self.world.record(Event::Link { store_rate, delay, flaky_delay });
        let link = Link::new(&self.store, store_rate, self.random.u64(..));
        let sees_backend = self.random.u8(..3) == 0;
        let mode = if sees_backend { Mode::Redis } else { Mode::Tiered };
        let config = Config::new().backend(link.clone()).mode(mode).lease(Duration::from_secs(1));
        let process = Process::start(config.into_settings().unwrap(), self.random.u64(..));
        let process = process.await.unwrap();
        self.started += 1;
        self.world.record(Event::Started { process: self.started, at: self.world.now() });
        let version = Some(self.version + self.random.u32(..2)).filter(|version| *version > 0);
        let client = Client {
            versioned: process.enter(|| fleet::versioned(version)),
            transaction: None,
            process: self.started,
            sees_backend,
            mix: self.mix,
            world: self.world.clone(),
            random: Arc::new(Mutex::new(self.random.fork())),
        };
        let mut clients = JoinSet::new();
        for _ in 0..3 {
            let (client, is_busy) = (client.clone(), Arc::clone(&self.is_busy));
            clients.spawn(process.run(async move {
                while is_busy.load(Relaxed) {
                    client.step().await;
                }
            }));
        }
        Node { client, link, clients, process }
    }

    async fn fault(&mut self, nodes: &mut [Node]) {
        let place = self.random.usize(..nodes.len());
        let began = self.world.now();
        let masters = self.store.count();
        let (health, deaf) = match self.random.u8(..if masters == 0 { 10 } else { 14 }) {
            10 => return self.snapshot = Some((self.store.snapshot(), began)),
            11 if masters > 1 => return self.move_slot().await,
            11..=13 => return self.roll_back(nodes).await,
            0 => {
                nodes[place].link.set_health(Health::Silent);
                self.world.record(Event::Loss { at: began });
                nodes[place].clients.abort_all();
                nodes[place] = self.start_node().await;
                return;
            }
            1 => {
                (0..8).for_each(|_| self.store.cells.evict(self.random.usize(..)));
                if self.random.bool() {
                    self.store.remove_filter().await;
                }
                return self.world.record(Event::Loss { at: began });
            }
            2 | 3 => (Health::Good, true),
            4 | 5 => (Health::Silent, true),
            6 => (Health::Refusing, false),
            _ => (Health::Flaky, self.random.bool()),
        };
        let struck = if self.random.u8(..4) == 0 { nodes } else { &nodes[place..=place] };
        let span = self.up_to(self.busy_for.as_millis() as u64 / 2);
        let master =
            (masters > 1 && self.random.u8(..3) != 0).then(|| self.random.usize(..masters));
        let deaf = deaf && (master.is_none() || health == Health::Good || self.random.bool());
        self.strike(struck, (health, deaf, master), span).await;
    }

    async fn move_slot(&mut self) {
        self.store.move_slot(self.random.u16(..SLOTS), self.random.usize(..self.store.count()));
        // No snapshot has the keys that a master gets later.
        self.snapshot = None;
        self.note_repeats(self.world.now());
        sleep(FINDING_ANCHORS).await;
    }

    /// A master loses its last writes, or all since an earlier snapshot, or everything.
    async fn roll_back(&mut self, nodes: &[Node]) {
        let (snapshot, saved_at) = match (self.random.u8(..8), self.snapshot.clone()) {
            (0, _) => (Snapshot::default(), Duration::ZERO),
            (1..=4, Some(saved)) => saved,
            _ => {
                let saved = (self.store.snapshot(), self.world.now());
                sleep(self.up_to(400)).await;
                saved
            }
        };
        let master = self.random.usize(..self.store.count());
        self.store.go_back(master, &snapshot).await;
        let at = self.world.now();
        self.world.record(Event::RolledBack(Span { began: saved_at, ended: at }));
        self.world.record(Event::Loss { at });
        let has_downtime = self.random.bool();
        let span = if has_downtime { self.up_to(500) } else { Duration::from_millis(1) };
        let health = if has_downtime { Health::Silent } else { Health::Good };
        let deaf = self.store.count() == 1 || self.random.bool();
        self.strike(nodes, (health, deaf, Some(master)), span).await;
        self.note_repeats(at);
    }

    /// Until it has settled, a process may find that a server has changed.
    fn note_repeats(&self, began: Duration) {
        self.world
            .record(Event::Repeats(Span { began, ended: self.world.now() + BOUNDS.settling }));
    }

    /// Once every master has been emptied, copies are given time to go.
    fn note_endings(&self) {
        let (world, mut ended_at) = (Arc::clone(&self.world), vec![None; self.store.count()]);
        self.store.state().on_ending = Some(Box::new(move |master| {
            let at = world.now();
            ended_at[master] = Some(at);
            world.record(Event::Loss { at });
            world.record(Event::Repeats(Span { began: at, ended: at + BOUNDS.settling }));
            if ended_at.iter().all(Option::is_some) {
                let span = Span { began: at, ended: at + WARMING_UP };
                world.record(Event::Deaf { process: None, span });
                world.record(Event::Repeats(span));
            }
        }));
    }

    async fn strike(&self, struck: &[Node], (health, deaf, master): Fault, span: Duration) {
        let began = self.world.now();
        let masters = master.map_or(0..3, |master| master..master + 1);
        for node in struck {
            masters.clone().for_each(|master| node.link.set_health_of(master, health));
            node.link.set_deaf(deaf);
        }
        let has_servers = self.store.count() > 0;
        sleep(span).await;
        let span = Span { began, ended: self.world.now() };
        for node in struck {
            node.link.set_health(Health::Good);
            node.link.set_deaf(false);
            let process = Some(node.client.process);
            if health == Health::Silent && has_servers {
                masters.clone().for_each(|master| node.link.reconnect(master));
                self.note_repeats(span.ended);
            }
            if deaf {
                let checking = if has_servers { CHECKING_SERVERS } else { Duration::ZERO };
                let span = Span { ended: span.ended + RESUBSCRIBING + checking, ..span };
                self.world.record(Event::Deaf { process, span });
            }
            if health != Health::Good {
                self.world.record(Event::Cut { process, span });
            }
            if matches!(health, Health::Silent | Health::Refusing)
                && masters.len() >= self.store.count()
            {
                let (process, keeps_copies) = (node.client.process, !node.client.sees_backend);
                self.world.record(Event::Severed { process, span, keeps_copies });
            }
        }
    }

    async fn play(&mut self) {
        self.note_endings();
        let mut nodes = Vec::new();
        for _ in 0..self.random.u8(2..=4) {
            nodes.push(self.start_node().await);
        }
        if self.has_blackout {
            sleep(SHORT_RUN / 2).await;
            let fault =
                self.random.choice([(Health::Silent, true, None), (Health::Refusing, false, None)]);
            self.strike(&nodes, fault.unwrap(), BLACKOUT).await;
        }
        let has_faults = self.random.u8(..5) != 0;
        while self.world.started.elapsed() < self.busy_for {
            sleep(self.up_to(self.busy_for.as_millis() as u64 / 10 + 100)).await;
            if has_faults {
                self.fault(&mut nodes).await;
            }
        }
        self.is_busy.store(false, Relaxed);
        for node in &mut nodes {
            std::mem::take(&mut node.clients).join_all().await;
        }
        sleep(BOUNDS.settling * 2).await;
        for node in &nodes {
            let (process, at) = (node.client.process, self.world.now());
            self.world.record(Event::Delivered { process, at });
        }
        sleep(BOUNDS.notice * 2).await;
        for node in &nodes {
            node.process.run(node.client.read_all()).await;
        }
    }
}

pub fn history(seed: u64) -> Vec<Event> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let mut random = Rng::with_seed(seed);
        let masters = random.choice([0, 1, 1, 3, 3, 3]).unwrap();
        let mut run = Run {
            mix: Mix {
                writes: random.choice([0, 1, 10, 30]).unwrap(),
                accidents: random.choice([0, 0, 3, 15]).unwrap(),
                refreshes: random.choice([0, 0, 1, 10]).unwrap(),
                derived: random.choice([0, 30, 70]).unwrap(),
                caches: match random.u8(..3) {
                    0 => u16::MAX,
                    _ => 1 << random.usize(..CACHES) | 1 << random.usize(..CACHES),
                },
            },
            busy_for: if seed.is_multiple_of(8) { LONG_RUN } else { SHORT_RUN },
            has_blackout: seed % 8 == 4,
            drift: random.choice([0.0, 0.1]).unwrap(),
            version: random.u32(..3),
            random,
            world: Arc::new(World { started: Instant::now(), masters, state: Mutex::default() }),
            store: Masters::new(masters),
            snapshot: None,
            is_busy: Arc::new(AtomicBool::new(true)),
            started: 0,
        };
        // Half of the rows exist at the start.
        run.world.state.lock().versions = (0..ROWS).map(|_| run.random.u64(..2)).collect();
        run.play().await;
        run.store.state().on_ending = None;
        std::mem::take(&mut run.world.state.lock().history)
    })
}
