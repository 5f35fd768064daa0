//! One server, and which of its connections a request takes.
//!
//! All caches share one connection for reads and one for writes, so that reads go on while writes are
//! paused. A cache with large values or a long queue moves to a spare one, and holds up no other.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use cache_core::backend::BackendError;
use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::{Cmd, cmd};
use tokio::sync::mpsc;

use crate::address::Endpoint;
use crate::clock::Clock;
use crate::connection::{Awaited, Connection, Pipeline, Pulse, Setup};
use crate::dial::Dialer;
use crate::error::{Fault, retrying, unexpected};
use crate::reply::Reply;
use crate::scripts::Step;
use crate::share::{Kind, Share, ShareId, Shares, UnderWay};
use crate::slots::hash_tag;
use crate::thread;
use crate::trust::{Doubt, Probe, Trust};

/// For reads, and as many for writes. More heavy caches than this share them.
const SPARES: usize = 4;
const RECONNECT_AFTER: Duration = Duration::from_millis(50);
/// The same after a mistake in the set-up, and for a spare connection, which can be done without.
const RECONNECT_LATER: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, Fault>;

/// What a pool's servers have in common.
pub(crate) struct Terms {
    pub dialer: Arc<Dialer>,
    pub timeout: Duration,
    /// `None` for sentinels, which have no keys and no `TIME`.
    pub namespace: Option<String>,
    pub is_cluster: bool,
    pub shares: Arc<Shares>,
}

/// Which connection a request may take.
#[derive(Clone, Copy)]
pub(crate) enum Lane<'a> {
    /// The one that all caches use, however much is under way.
    Common(Kind),
    /// That one, unless this cache is heavy.
    Of(&'a Share, Kind),
}

type Place = ArcSwapOption<Connection>;

pub(crate) struct Server {
    pub endpoint: Arc<Endpoint>,
    pub terms: Arc<Terms>,
    /// For each kind, the common connection and then the spare ones.
    places: [[Place; 1 + SPARES]; 2],
    choosing: Mutex<()>,
    opening: Mutex<()>,
    /// When the connection that carried the last probe was opened.
    probed_writes: Mutex<Option<Instant>>,
    pulse: Arc<Pulse>,
    clock: Option<Arc<Clock>>,
    trust: Trust,
    this: Weak<Self>,
}

impl Server {
    pub fn new(endpoint: Arc<Endpoint>, terms: Arc<Terms>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            clock: terms.namespace.is_some().then(Arc::default),
            endpoint,
            terms,
            places: Default::default(),
            choosing: Mutex::default(),
            opening: Mutex::default(),
            probed_writes: Mutex::default(),
            pulse: Arc::default(),
            trust: Trust::new(),
            this: this.clone(),
        })
    }

    /// Reads a key, together with others that are waiting.
    pub async fn get(&self, share: &Share, key: &str) -> Result<Reply> {
        let under_way = share.begin(Kind::Read, 0);
        let reply = self.choose(share, Kind::Read, &under_way)?.get(key, share);
        self.trusted(key, reply).await
    }

    /// The same for the usual hit, which takes no lock and counts no reference on the way. It is
    /// `None` for any other.
    pub fn get_quickly<'s>(
        &self,
        share: &'s Share,
        key: &str,
    ) -> Option<(Awaited<Reply>, UnderWay<'s>)> {
        let under_way = share.begin(Kind::Read, 0);
        let common = self.places[Kind::Read as usize][0].load();
        let is_fit =
            |it: &&Connection| !under_way.is_heavy && !it.has_ended() && self.trust.is_sure();
        Some((common.as_deref().filter(is_fit)?.get(key, share), under_way))
    }

    /// Runs commands of about `bytes` that only read `key`.
    pub async fn read(
        &self,
        (share, key): (&Share, &str),
        commands: impl Pipeline + 'static,
        bytes: usize,
    ) -> Result<Vec<Reply>> {
        let under_way = share.begin(Kind::Read, bytes);
        let replies =
            self.choose(share, Kind::Read, &under_way)?.send(commands, under_way.weight());
        self.trusted(key, replies).await
    }

    /// Gives what `read` does, unless the server refuses invalidations.
    async fn trusted<T>(&self, key: &str, read: impl Future<Output = Result<T>>) -> Result<T> {
        let doubt = self.trust.doubt(|| self.start_probe(key));
        let reply = read.await?;
        if let Some(doubt) = doubt {
            Box::pin(Doubt::settle(doubt)).await;
        }
        self.trust.verdict()?;
        Ok(reply)
    }

    /// Sends the steps with no other between them, and gives each reply.
    pub async fn send(&self, lane: Lane<'_>, steps: &[Step<'_>]) -> Result<Vec<Reply>> {
        let bytes = steps.iter().map(Step::bytes).sum();
        let (connection, under_way) = match lane {
            Lane::Common(kind) => (self.connection(kind, 0)?, None),
            Lane::Of(share, kind) => {
                let under_way = share.begin(kind, bytes);
                (self.choose(share, kind, &under_way)?, Some(under_way))
            }
        };
        let command = |step: &Step<'_>| match step.script {
            Some(script) if connection.is_first_with_script(script.bit) => {
                step.with_source().command
            }
            _ => Arc::clone(&step.command),
        };
        let weight = under_way.as_ref().map_or(bytes, UnderWay::weight);
        let replies = connection.send(steps.iter().map(command).collect::<Vec<_>>(), weight);
        drop(connection);
        let replies = replies.await?;
        if let Some(refusal) =
            replies.iter().filter_map(Reply::error).find(|it| it.refuses_writes())
        {
            self.trust.refuse(&refusal.words());
            if refusal.code() == "READONLY" {
                // The name may lead to the new master now.
                self.places.iter().flatten().for_each(|place| place.store(None));
            }
        }
        Ok(replies)
    }

    pub async fn send_one(&self, lane: Lane<'_>, step: &Step<'_>) -> Result<Reply> {
        Ok(self.send(lane, std::slice::from_ref(step)).await?.pop().ok_or_else(unexpected)?)
    }

    /// Whether it takes invalidations now, for keys in the slot of `hash_tag`.
    pub async fn probe(&self, hash_tag: &str) -> Result<()> {
        let namespace = self.terms.namespace.as_deref().unwrap_or_default();
        let (key, probed_at) = (format!("{namespace}:#probe:{{{hash_tag}}}"), Instant::now());
        let step = Step::plain(&key, Cmd::del(&key));
        let outcome = retrying(|| self.send_one(Lane::Common(Kind::Write), &step)).await;
        if outcome.is_ok() {
            self.close_older_than_writes();
        }
        self.trust.note(&outcome, probed_at);
        outcome?;
        Ok(self.trust.verdict()?)
    }

    /// The name may lead to another server by now, and a probe speaks only for the one that it reached.
    fn close_older_than_writes(&self) {
        let writes = self.places[Kind::Write as usize][0].load();
        let Some(opened_at) = writes.as_ref().map(|it| it.opened_at) else { return };
        if self.probed_writes.lock().replace(opened_at).is_some_and(|last| last != opened_at) {
            let is_older = |place: &&Place| place.load().iter().any(|it| it.opened_at < opened_at);
            self.places.iter().flatten().filter(is_older).for_each(|place| place.store(None));
        }
    }

    fn start_probe(&self, key: &str) -> Probe {
        // Only a Cluster's node needs a key of its own, and a key may be personal.
        let hash_tag = if self.terms.is_cluster { hash_tag(key) } else { "0" };
        let (server, hash_tag) = (self.this.upgrade(), hash_tag.to_owned());
        let probe = async move {
            if let Some(server) = server {
                let _ = server.probe(&hash_tag).await;
            }
        };
        let (done, is_done) = futures_channel::oneshot::channel::<()>();
        // Run by Seawall's own thread, so that it ends whatever becomes of the reader.
        thread::spawn(probe.map(|()| drop(done)));
        is_done.map(drop).boxed().shared()
    }

    /// A connection of its own, for a subscription, and the messages that come on it.
    pub fn open_for_messages(&self, room: usize) -> (Connection, mpsc::Receiver<Vec<u8>>) {
        let (sender, messages) = mpsc::channel(room);
        let setup = Setup {
            messages: Some(sender),
            clock: None,
            needs_master: false,
            ping: None,
            // Ending it drops every local copy, so it is given longer.
            timeout: self.terms.timeout * 4,
            pulse: Arc::default(),
            ..self.setup(Kind::Read, 0)
        };
        (Connection::open(setup), messages)
    }

    /// Opens the spare connection that a cache's first reads take.
    pub fn prepare(&self) {
        let _ = self.connection(Kind::Read, 1);
    }

    fn choose(
        &self,
        share: &Share,
        kind: Kind,
        under_way: &UnderWay<'_>,
    ) -> Result<Arc<Connection>> {
        if !under_way.is_heavy {
            return self.connection(kind, 0);
        }
        // One at a time, or two caches could both take a connection that looked free.
        let choosing = self.choosing.lock();
        let first = |is_fit: &dyn Fn(&Connection) -> bool, takes_empty: bool| {
            let places = &self.places[kind as usize];
            (1..=SPARES).find(|&index| places[index].load().as_deref().map_or(takes_empty, is_fit))
        };
        let owner = |it: &Connection| self.terms.shares.get(ShareId(it.owner.load(Relaxed)));
        let index = first(&|it| owner(it).id == share.id, false)
            .or_else(|| first(&|it| owner(it).is_idle(kind) && !it.is_busy(), true))
            .or_else(|| first(&|it| !it.is_busy(), true))
            .unwrap_or(1 + share.id.0 % SPARES);
        let spare = self.connection(kind, index).inspect(|it| it.owner.store(share.id.0, Relaxed));
        drop(choosing);
        spare.or_else(|_| self.connection(kind, 0))
    }

    fn connection(&self, kind: Kind, index: usize) -> Result<Arc<Connection>> {
        let place = &self.places[kind as usize][index];
        if let Some(connection) = place.load_full().filter(|it| !it.has_ended()) {
            return Ok(connection);
        }
        let _opening = self.opening.lock();
        match place.load_full().map(|connection| (connection.ended(), connection)) {
            Some((None, connection)) => return Ok(connection),
            Some((Some(ended), _)) => {
                let is_mistake =
                    matches!(ended.fault, Fault::Failed(BackendError::Misconfigured(_)));
                let pause = if index > 0 || is_mistake { RECONNECT_LATER } else { RECONNECT_AFTER };
                if ended.failed_to_open_at.is_some_and(|at| at.elapsed() < pause) {
                    return Err(ended.fault);
                }
            }
            None => {}
        }
        let connection = Arc::new(Connection::open(self.setup(kind, index)));
        place.store(Some(Arc::clone(&connection)));
        Ok(connection)
    }

    fn setup(&self, kind: Kind, index: usize) -> Setup {
        let server = self.this.clone();
        let ping = move || server.upgrade().iter().for_each(|server| server.ping());
        let is_pinged = (kind, index) == (Kind::Read, 0);
        Setup {
            dialer: Arc::clone(&self.terms.dialer),
            endpoint: Arc::clone(&self.endpoint),
            timeout: self.terms.timeout,
            shares: Arc::clone(&self.terms.shares),
            pulse: Arc::clone(&self.pulse),
            ping: (!is_pinged).then(|| Box::new(ping) as _),
            clock: self.clock.clone(),
            needs_master: self.clock.is_some() && !self.terms.is_cluster,
            messages: None,
            only_reads: kind == Kind::Read,
            merges_reads: !self.terms.is_cluster,
            is_spare: index > 0,
        }
    }

    /// Any reply shows that the server is alive, so a busy connection needs no `PING`.
    fn ping(&self) {
        if let Some(connection) = self.connection(Kind::Read, 0).ok().filter(|it| !it.is_busy()) {
            thread::spawn(connection.send(vec![Arc::new(cmd("PING"))], 0).map(drop));
        }
    }
}
