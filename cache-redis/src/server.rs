//! One server, and which of its connections a request takes.
//!
//! All caches use one common connection for reads and one for writes, so that reads go on while
//! writes are paused. A cache with large values or a long queue moves to a spare connection, so
//! that it holds up no other cache.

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
use crate::connection::{Connection, ConnectionConfig, Liveness, PendingReply, Pipeline};
use crate::cutoffs::cutoffs_key;
use crate::dial::Dialer;
use crate::error::{Fault, retrying, unexpected};
use crate::header::Millis;
use crate::identity::Identity;
use crate::reply::Reply;
use crate::scripts::Step;
use crate::slots::hash_tag;
use crate::thread;
use crate::traffic::{Access, ClassId, PendingRequest, TrafficClass, TrafficClasses};
use crate::write_probe::{RunningProbe, WriteProbe};

/// The number of spare connections for reads, and again for writes. If more caches than this are
/// heavy, they share them.
const SPARES: usize = 4;
const RECONNECT_AFTER: Duration = Duration::from_millis(50);
/// The pause after a misconfiguration, and for a spare connection, which requests can do without.
const RECONNECT_LATER: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, Fault>;

/// What a pool's servers have in common.
pub(crate) struct ServerConfig {
    pub dialer: Arc<Dialer>,
    pub timeout: Duration,
    pub largest_reply: usize,
    /// `None` for sentinels, which have no keys and no `TIME`.
    pub namespace: Option<String>,
    pub is_cluster: bool,
    pub classes: Arc<TrafficClasses>,
}

/// Which connection a request may take.
#[derive(Clone, Copy)]
pub(crate) enum Via<'a> {
    /// The common connection, however busy it is.
    Common(Access),
    /// The common connection, or a spare one if this class is heavy.
    ByClass(&'a TrafficClass, Access),
}

/// Empty until the first request, and replaced when its connection has ended.
type CurrentConnection = ArcSwapOption<Connection>;

pub(crate) struct Server {
    pub endpoint: Arc<Endpoint>,
    pub config: Arc<ServerConfig>,
    /// For reads and for writes: the common connection, and then the spare ones.
    connections: [[CurrentConnection; 1 + SPARES]; 2],
    choosing: Mutex<()>,
    opening: Mutex<()>,
    /// When the connection that carried the last probe was opened.
    probed_writes: Mutex<Option<Instant>>,
    liveness: Arc<Liveness>,
    clock: Option<Arc<Clock>>,
    write_probe: WriteProbe,
    pub identity: Identity,
    /// The key of the list of cut-offs that it has, if it has one.
    cutoffs_key: Arc<ArcSwapOption<String>>,
    this: Weak<Self>,
}

impl Server {
    pub fn new(endpoint: Arc<Endpoint>, config: Arc<ServerConfig>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            clock: config.namespace.is_some().then(Arc::default),
            endpoint,
            config,
            connections: Default::default(),
            choosing: Mutex::default(),
            opening: Mutex::default(),
            probed_writes: Mutex::default(),
            liveness: Arc::default(),
            write_probe: WriteProbe::new(),
            identity: Identity::default(),
            cutoffs_key: Arc::default(),
            this: this.clone(),
        })
    }

    pub fn set_anchor(&self, anchor: Option<&str>) {
        let key = self.config.namespace.as_deref().zip(anchor);
        self.cutoffs_key
            .store(key.map(|(namespace, anchor)| cutoffs_key(namespace, anchor).into()));
    }

    pub fn cutoffs_key(&self) -> Option<Arc<String>> {
        self.cutoffs_key.load_full()
    }

    /// The serial of its common connection for reads, or 0 if that is not open.
    pub fn read_connection(&self) -> u64 {
        let common = self.connections[Access::Read as usize][0].load();
        common.as_deref().filter(|it| !it.has_ended()).map_or(0, |it| it.serial)
    }

    pub fn close_read_connection(&self) {
        self.connections[Access::Read as usize][0].store(None);
    }

    /// A connection for work that must stay on one.
    pub fn spare_for(&self, class: &TrafficClass) -> Result<Arc<Connection>> {
        self.choose(class, Access::Write, &class.begin(Access::Write, 0))
    }

    /// That of the server at the other end of `connection`, if it tells. It fails if that has ended.
    pub async fn replication_id(&self, connection: &Connection) -> Result<Option<u64>> {
        let steps: Vec<_> =
            [Step::plain("", cmd("PING"))].into_iter().chain(self.identity.question()).collect();
        let answer = self.send_on(connection, &steps, 0).await?.into_iter().nth(1);
        Ok(answer.and_then(|answer| self.identity.read(answer)))
    }

    /// Reads a key. The read may be merged with others that are waiting.
    pub async fn get(&self, class: &TrafficClass, key: &str) -> Result<Reply> {
        let pending = class.begin(Access::Read, 0);
        let reply = self.choose(class, Access::Read, &pending)?.get(key, class);
        self.unless_writes_refused(key, reply).await
    }

    /// The fast path of [`get`](Self::get), which takes none of the server's locks and clones no
    /// `Arc`. `None` if the class is heavy, the common connection is not open, or the write probe
    /// is due or was refused.
    pub fn try_get_fast<'s>(
        &self,
        class: &'s TrafficClass,
        key: &str,
    ) -> Option<(PendingReply<Reply>, PendingRequest<'s>)> {
        let pending = class.begin(Access::Read, 0);
        let common = self.connections[Access::Read as usize][0].load();
        let is_usable = |it: &&Connection| {
            !pending.is_heavy && !it.has_ended() && self.write_probe.is_up_to_date()
        };
        Some((common.as_deref().filter(is_usable)?.get(key, class), pending))
    }

    /// Runs commands of about `bytes` that only read `key`.
    pub async fn read(
        &self,
        class: &TrafficClass,
        key: &str,
        commands: impl Pipeline + 'static,
        bytes: usize,
    ) -> Result<Vec<Reply>> {
        let pending = class.begin(Access::Read, bytes);
        let replies = self.choose(class, Access::Read, &pending)?.send(commands, pending.weight());
        self.unless_writes_refused(key, replies).await
    }

    /// Returns the result of `read`, or an error if the server refuses invalidations.
    async fn unless_writes_refused<T>(
        &self,
        key: &str,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let probe_wait = self.write_probe.start_if_due(|| self.start_probe(key));
        let reply = read.await?;
        if let Some(probe_wait) = probe_wait {
            Box::pin(probe_wait.wait()).await;
        }
        self.write_probe.ensure_writable()?;
        Ok(reply)
    }

    /// Sends the steps with no other command between them, and returns a reply for each.
    pub async fn send(&self, via: Via<'_>, steps: &[Step<'_>]) -> Result<Vec<Reply>> {
        let bytes = steps.iter().map(Step::bytes).sum();
        let (connection, pending) = match via {
            Via::Common(access) => (self.connection(access, 0)?, None),
            Via::ByClass(class, access) => {
                let pending = class.begin(access, bytes);
                (self.choose(class, access, &pending)?, Some(pending))
            }
        };
        let weight = pending.as_ref().map_or(bytes, PendingRequest::weight);
        self.send_on(&connection, steps, weight).await
    }

    pub async fn send_on(
        &self,
        connection: &Connection,
        steps: &[Step<'_>],
        weight: usize,
    ) -> Result<Vec<Reply>> {
        let command = |step: &Step<'_>| match step.script {
            Some(script) if connection.is_first_with_script(script.bit) => {
                step.with_source().command
            }
            _ => Arc::clone(&step.command),
        };
        let replies =
            connection.send(steps.iter().map(command).collect::<Vec<_>>(), weight).await?;
        if let Some(refusal) =
            replies.iter().filter_map(Reply::error).find(|it| it.refuses_writes())
        {
            self.write_probe.record_refusal(&refusal.redacted());
            if refusal.code() == "READONLY" {
                // Reconnect, since the host name may resolve to the new master by now.
                self.connections.iter().flatten().for_each(|current| current.store(None));
            }
        }
        Ok(replies)
    }

    pub async fn send_one(&self, via: Via<'_>, step: &Step<'_>) -> Result<Reply> {
        Ok(self.send(via, std::slice::from_ref(step)).await?.pop().ok_or_else(unexpected)?)
    }

    /// Checks that the server takes invalidations now, for keys in the slot of `hash_tag`.
    pub async fn probe(&self, hash_tag: &str) -> Result<()> {
        let namespace = self.config.namespace.as_deref().unwrap_or_default();
        let key = format!("{namespace}:#probe:{{{hash_tag}}}");
        let probed_at = Instant::now();
        let step = Step::plain(&key, Cmd::del(&key));
        let outcome = retrying(|| self.send_one(Via::Common(Access::Write), &step)).await;
        if outcome.is_ok() {
            self.close_older_than_writes();
        }
        self.write_probe.record_outcome(&outcome, probed_at);
        outcome?;
        Ok(self.write_probe.ensure_writable()?)
    }

    /// After the write connection was reopened, closes the connections that are older than it. The
    /// host name may resolve to another server by now, and a probe says nothing about the old one.
    fn close_older_than_writes(&self) {
        let writes = self.connections[Access::Write as usize][0].load();
        let Some(opened_at) = writes.as_ref().map(|it| it.opened_at) else { return };
        if self.probed_writes.lock().replace(opened_at).is_some_and(|last| last != opened_at) {
            let is_older = |current: &&CurrentConnection| {
                current.load().as_ref().is_some_and(|it| it.opened_at < opened_at)
            };
            self.connections
                .iter()
                .flatten()
                .filter(is_older)
                .for_each(|current| current.store(None));
        }
    }

    fn start_probe(&self, key: &str) -> RunningProbe {
        // On a Cluster the probe must be in one of this node's slots. Elsewhere the key is left
        // out, since it may hold personal data.
        let hash_tag = if self.config.is_cluster { hash_tag(key) } else { "0" };
        let server = self.this.upgrade();
        let hash_tag = hash_tag.to_owned();
        let probe = async move {
            if let Some(server) = server {
                let _ = server.probe(&hash_tag).await;
            }
        };
        let (done, is_done) = futures_channel::oneshot::channel::<()>();
        // It runs on Seawall's own thread, so that it finishes even if the reader is cancelled.
        thread::spawn(probe.map(|()| drop(done)));
        is_done.map(drop).boxed().shared()
    }

    /// Opens a connection for a subscription, and returns it with its messages.
    pub fn open_for_messages(&self, capacity: usize) -> (Connection, mpsc::Receiver<Vec<u8>>) {
        let (sender, messages) = mpsc::channel(capacity);
        let config = ConnectionConfig {
            messages: Some(sender),
            clock: None,
            cutoffs_key: Arc::default(),
            needs_master: false,
            ping: None,
            // Losing a subscription drops every local copy, so it gets a longer timeout.
            timeout: self.config.timeout * 4,
            liveness: Arc::default(),
            ..self.connection_config(Access::Read, 0)
        };
        (Connection::open(config), messages)
    }

    /// Its clock, as far as it is known.
    pub fn now(&self) -> Millis {
        self.clock.as_ref().map_or(0, |clock| clock.at(Instant::now()))
    }

    /// Opens a spare connection early. A cache's first reads take one, since the size of its values
    /// is still unknown.
    pub fn open_first_spare(&self) {
        let _ = self.connection(Access::Read, 1);
    }

    fn choose(
        &self,
        class: &TrafficClass,
        access: Access,
        pending: &PendingRequest<'_>,
    ) -> Result<Arc<Connection>> {
        if !pending.is_heavy {
            return self.connection(access, 0);
        }
        // One at a time, or two caches could both take a connection that looked free.
        let choosing = self.choosing.lock();
        let first = |is_usable: &dyn Fn(&Connection) -> bool, takes_empty: bool| {
            let connections = &self.connections[access as usize];
            (1..=SPARES)
                .find(|&index| connections[index].load().as_deref().map_or(takes_empty, is_usable))
        };
        let owner = |it: &Connection| self.config.classes.get(ClassId(it.owner.load(Relaxed)));
        let index = first(&|it| owner(it).id == class.id, false)
            .or_else(|| first(&|it| owner(it).is_idle(access) && !it.is_busy(), true))
            .or_else(|| first(&|it| !it.is_busy(), true))
            .unwrap_or(1 + class.id.0 % SPARES);
        let spare =
            self.connection(access, index).inspect(|it| it.owner.store(class.id.0, Relaxed));
        drop(choosing);
        spare.or_else(|_| self.connection(access, 0))
    }

    fn connection(&self, access: Access, index: usize) -> Result<Arc<Connection>> {
        let current = &self.connections[access as usize][index];
        if let Some(connection) = current.load_full().filter(|it| !it.has_ended()) {
            return Ok(connection);
        }
        let _opening = self.opening.lock();
        match current.load_full().map(|connection| (connection.ended(), connection)) {
            Some((None, connection)) => return Ok(connection),
            Some((Some(ended), _)) => {
                let is_misconfigured =
                    matches!(ended.fault, Fault::Failed(BackendError::Misconfigured(_)));
                let pause =
                    if index > 0 || is_misconfigured { RECONNECT_LATER } else { RECONNECT_AFTER };
                if ended.failed_to_open_at.is_some_and(|at| at.elapsed() < pause) {
                    return Err(ended.fault);
                }
            }
            None => {}
        }
        let connection = Arc::new(Connection::open(self.connection_config(access, index)));
        current.store(Some(Arc::clone(&connection)));
        Ok(connection)
    }

    fn connection_config(&self, access: Access, index: usize) -> ConnectionConfig {
        let server = self.this.clone();
        let ping = move || {
            if let Some(server) = server.upgrade() {
                server.ping();
            }
        };
        let is_pinged = (access, index) == (Access::Read, 0);
        ConnectionConfig {
            dialer: Arc::clone(&self.config.dialer),
            endpoint: Arc::clone(&self.endpoint),
            timeout: self.config.timeout,
            classes: Arc::clone(&self.config.classes),
            liveness: Arc::clone(&self.liveness),
            ping: (!is_pinged).then(|| Box::new(ping) as _),
            clock: self.clock.clone(),
            cutoffs_key: Arc::clone(&self.cutoffs_key),
            largest_reply: self.config.largest_reply,
            needs_master: self.clock.is_some() && !self.config.is_cluster,
            messages: None,
            only_reads: access == Access::Read,
            merges_reads: !self.config.is_cluster,
            is_spare: index > 0,
        }
    }

    /// Any reply shows that the server is alive, so a busy connection needs no `PING`.
    fn ping(&self) {
        if let Some(connection) = self.connection(Access::Read, 0).ok().filter(|it| !it.is_busy()) {
            thread::spawn(connection.send(vec![Arc::new(cmd("PING"))], 0).map(drop));
        }
    }
}
