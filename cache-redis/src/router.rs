//! Sends a command to its key's master, on any topology. It follows redirects, and tries once more
//! if the connection has just ended.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use cache_core::backend::{BackendError, Result, Shard, Token};
use redis::{Cmd, cmd};

use crate::address::{Address, Endpoint, Topology};
use crate::cutoffs::{KnownLists, List, SETTLE_FOR, VoidUntil, cutoffs_key};
use crate::dial::{Dialer, Options, SetupError};
use crate::error::{ErrorReply, Fault, first_success, retrying, unavailable, unexpected};
use crate::header::millis;
use crate::pool::Pool;
use crate::reply::Reply;
use crate::scripts::Step;
use crate::server::{Server, ServerConfig, Via};
use crate::slots::ANCHORS;
use crate::thread;
use crate::topology::{Layout, ask_cluster, ask_sentinels};
use crate::traffic::{Access, TrafficClass, TrafficClasses};

const MOST_REDIRECTS: usize = 5;
/// The least time between two refreshes after failures or redirects.
const REFRESH_AFTER: Duration = Duration::from_millis(100);

/// How the masters are found.
pub(crate) enum Discovery {
    Fixed,
    Sentinels { master: String },
    Cluster,
}

pub(crate) struct Router {
    pub pool: Pool,
    pub discovery: Discovery,
    /// The server, the sentinels or some of the Cluster's nodes.
    pub seeds: Vec<Arc<Server>>,
    pub classes: Arc<TrafficClasses>,
    pub namespace: String,
    pub cutoffs: KnownLists,
    layout: ArcSwapOption<Layout>,
    is_refreshing: AtomicBool,
    /// Counts calls of `rotated`, which spreads requests over the nodes.
    turn: AtomicUsize,
    this: Weak<Self>,
}

impl Router {
    pub fn new(
        address: Address,
        options: &Options,
        namespace: &str,
        timeout: Duration,
    ) -> std::result::Result<Arc<Self>, SetupError> {
        let classes = TrafficClasses::new();
        let pool = Pool::new(ServerConfig {
            classes: Arc::clone(&classes),
            dialer: Dialer::new(address.login, false, options, timeout)?,
            timeout,
            largest_reply: options.largest_reply(),
            namespace: Some(namespace.to_owned()),
            is_cluster: address.topology == Topology::Cluster,
        });
        let seeds_in = |pool: &Pool| address.seeds.iter().map(|seed| pool.server(seed)).collect();
        let (discovery, seeds): (_, Vec<_>) = match address.topology {
            Topology::Standalone => (Discovery::Fixed, seeds_in(&pool)),
            Topology::Cluster => (Discovery::Cluster, seeds_in(&pool)),
            Topology::Sentinel { master, login } => {
                let dialer = Dialer::new(login, true, options, timeout)?;
                let classes = Arc::clone(&classes);
                let config = ServerConfig {
                    dialer,
                    timeout,
                    largest_reply: options.largest_reply(),
                    classes,
                    namespace: None,
                    is_cluster: false,
                };
                (Discovery::Sentinels { master }, seeds_in(&Pool::new(config)))
            }
        };
        Ok(Arc::new_cyclic(|this| Self {
            pool,
            discovery,
            seeds,
            classes,
            namespace: namespace.to_owned(),
            cutoffs: KnownLists::default(),
            layout: ArcSwapOption::empty(),
            is_refreshing: AtomicBool::new(false),
            turn: AtomicUsize::new(std::process::id() as usize),
            this: this.clone(),
        }))
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.discovery, Discovery::Cluster)
    }

    pub fn anchors(&self) -> &'static [String] {
        static NONE: [String; 1] = [String::new()];
        if self.is_cluster() { &ANCHORS } else { &NONE }
    }

    /// As they were when they were last asked for.
    pub fn known_shards(&self) -> Arc<[Shard]> {
        self.layout.load().as_ref().map_or_else(|| [Shard::WHOLE].into(), |layout| layout.shards())
    }

    /// The serial of the open connection on which `slot` is read, or 0.
    pub fn read_connection(&self, slot: u16) -> u64 {
        let layout = self.layout.load();
        layout
            .as_ref()
            .and_then(|it| it.master_of_slot(slot).ok())
            .map_or(0, |it| it.read_connection())
    }

    pub fn cutoffs_key(&self, anchor: &str) -> String {
        cutoffs_key(&self.namespace, anchor)
    }

    /// Reads the list of cut-offs that holds for `key`. A master with no anchor has any other's.
    pub async fn list_of(&self, key: &str) -> Result<Arc<List>> {
        let keys: Vec<_> = match self.master_of(key).await?.cutoffs_key() {
            Some(own) => vec![own],
            None => self
                .layout()
                .await?
                .masters()
                .iter()
                .filter_map(|it| it.cutoffs_key())
                .take(2)
                .collect(),
        };
        let read = async |key: &Arc<String>| {
            let reply =
                self.send(Via::Common(Access::Read), &Step::plain(key, Cmd::get(&**key))).await?;
            Ok(Arc::new(List::parse(&reply.into_text()?.unwrap_or_default())))
        };
        let list = first_success(keys.iter().map(read).collect()).await?;
        self.cutoffs.add(Arc::clone(&list));
        Ok(list)
    }

    /// Until when what `reply` shows of `key` is void.
    pub async fn void_until(&self, reply: &Reply, key: &str) -> Result<VoidUntil> {
        if let Some(known) = self.cutoffs.void_until(reply.cutoffs, key) {
            return Ok(known);
        }
        let list = Box::pin(self.list_of(key)).await?;
        // A cut-off that has been lifted since the reply would be missing.
        let waited = self.master_of(key).await?.now().saturating_sub(reply.now);
        match list.stamp == reply.cutoffs || waited < millis(SETTLE_FOR) / 2 {
            true => Ok(list.void_until(key)),
            false => Err(BackendError::Refused("its list of cut-offs came too late".into())),
        }
    }

    /// Runs a script that is told what is void, and again if its reply shows that more was.
    /// `read` gives the answer in a reply, and the token that it is about.
    pub async fn past_cutoffs<T, F: Future<Output = Result<Reply>>>(
        &self,
        key: &str,
        run: impl Fn(VoidUntil) -> F,
        read: impl Fn(Reply) -> Result<(T, Token)>,
    ) -> Result<T> {
        let mut told = self.cutoffs.guess(key);
        for _ in 0..MOST_REDIRECTS {
            let reply = run(told).await?;
            let now = reply.now;
            told = self.void_until(&reply, key).await?;
            let (answer, token) = read(reply)?;
            if !told.voids(token, now) {
                return Ok(answer);
            }
        }
        Err(BackendError::Refused("the cache is cleared again and again".into()))
    }

    /// The same servers, starting with a different one each time.
    pub fn rotated(&self, mut servers: Vec<Arc<Server>>) -> Vec<Arc<Server>> {
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(servers.len());
        servers.rotate_left(first.unwrap_or(0));
        servers
    }

    /// Asks where the masters are now.
    pub async fn refresh(&self) -> Result<Arc<Layout>> {
        let layout = Arc::new(match &self.discovery {
            Discovery::Fixed => {
                Layout::single(Arc::clone(self.seeds.first().ok_or_else(unexpected)?))
            }
            Discovery::Sentinels { master } => {
                ask_sentinels(&self.pool, &self.seeds, master).await?
            }
            Discovery::Cluster => {
                let known = self.layout.load_full().map(|layout| layout.masters());
                let known = self.rotated(known.unwrap_or_default());
                ask_cluster(&self.pool, &[known, self.seeds.clone()].concat()).await?
            }
        });
        let old = self.layout.swap(Some(Arc::clone(&layout)));
        if old.is_some_and(|old| old.endpoints() != layout.endpoints()) {
            self.pool.forget_unused();
        }
        Ok(layout)
    }

    /// Refreshes in the background. A redirect or a failure may mean that a master has changed.
    fn refresh_soon(&self) {
        let is_due =
            !matches!(self.discovery, Discovery::Fixed) && !self.is_refreshing.swap(true, Relaxed);
        if let Some(router) = self.this.upgrade().filter(|_| is_due) {
            thread::spawn(async move {
                let _ = router.refresh().await;
                thread::sleep(REFRESH_AFTER).await;
                router.is_refreshing.store(false, Relaxed);
            });
        }
    }

    pub async fn layout(&self) -> Result<Arc<Layout>> {
        match self.layout.load_full() {
            Some(layout) => Ok(layout),
            None => Box::pin(self.refresh()).await,
        }
    }

    pub async fn master_of(&self, key: &str) -> Result<Arc<Server>> {
        if let Some(layout) = &*self.layout.load() {
            return layout.master_of(key).cloned().inspect_err(|_| self.refresh_soon());
        }
        Box::pin(self.refresh()).await?.master_of(key).cloned()
    }

    /// As [`retrying`], and looks for a new master after a failure.
    pub async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, Fault>>,
    {
        retrying(|| async { self.refresh_on_error(attempt().await) }).await
    }

    fn refresh_on_error<T>(
        &self,
        outcome: std::result::Result<T, Fault>,
    ) -> std::result::Result<T, Fault> {
        outcome.inspect_err(|_| self.refresh_soon())
    }

    /// A plain read of one key.
    pub async fn get(&self, key: &str) -> Result<Reply> {
        let class = self.classes.of(key);
        let fast = |layout: &Layout| layout.master_of(key).ok()?.try_get_fast(class, key);
        let queued = self.layout.load().as_deref().and_then(fast);
        if let Some((reply, _pending)) = queued {
            match self.refresh_on_error(reply.receive().await) {
                Ok(reply) if reply.error().is_none() => return Ok(reply),
                Err(Fault::Failed(error)) => return Err(error),
                Ok(_) | Err(Fault::Closed(_)) => {}
            }
        }
        Box::pin(self.get_slow(class, key)).await
    }

    async fn get_slow(&self, class: &TrafficClass, key: &str) -> Result<Reply> {
        let server = self.master_of(key).await?;
        let reply = self.retrying(|| server.get(class, key)).await?;
        if reply.error().is_none() {
            return Ok(reply);
        }
        let step = Step::plain(key, Cmd::get(key));
        Ok(Box::pin(self.follow(server, reply, Via::ByClass(class, Access::Read), &step)).await?)
    }

    /// Runs a write that is safe to repeat.
    pub async fn write(&self, step: &Step<'_>) -> Result<Reply> {
        let class = self.classes.of(step.key);
        self.send(Via::ByClass(class, Access::Write), step).await
    }

    pub async fn send(&self, via: Via<'_>, step: &Step<'_>) -> Result<Reply> {
        retrying(|| self.send_once(via, step)).await
    }

    /// As [`send`](Self::send), for a step that must not run twice.
    pub async fn send_once(
        &self,
        via: Via<'_>,
        step: &Step<'_>,
    ) -> std::result::Result<Reply, Fault> {
        let server = self.master_of(step.key).await?;
        let reply = self.refresh_on_error(server.send_one(via, step).await)?;
        match reply.error() {
            None => Ok(reply),
            Some(_) => Box::pin(self.follow(server, reply, via, step)).await,
        }
    }

    /// Runs writes that have one master, in order, in one round trip. Each must be safe to repeat.
    pub async fn write_in_order(&self, steps: &[Step<'_>]) -> Result<()> {
        let Some(first) = steps.first() else { return Ok(()) };
        let server = self.master_of(first.key).await?;
        let class = self.classes.of(first.key);
        let via = Via::ByClass(class, Access::Write);
        let replies = self.retrying(|| server.send(via, steps)).await?;
        let first_failed =
            replies.iter().position(|it| it.error().is_some()).unwrap_or(steps.len());
        // Repeat from the first that failed. The later steps may have run already, but must run
        // again to keep the order.
        for step in &steps[first_failed..] {
            Box::pin(self.send(via, step)).await?.into_value()?;
        }
        Ok(())
    }

    /// Sends a step again if `reply` shows that it has not run: it was redirected, or its script is
    /// unknown.
    async fn follow(
        &self,
        mut server: Arc<Server>,
        mut reply: Reply,
        via: Via<'_>,
        step: &Step<'_>,
    ) -> std::result::Result<Reply, Fault> {
        let mut steps = vec![step.clone()];
        for _ in 0..MOST_REDIRECTS {
            let Some(error) = reply.error() else { return Ok(reply) };
            match error.code() {
                "NOSCRIPT" => steps.iter_mut().for_each(|step| *step = step.with_source()),
                code @ ("MOVED" | "ASK") if self.is_cluster() => {
                    let target = self.redirect_target(error, &server.endpoint).await?;
                    // After a failover the old master's connection must not vouch for the new one's answers.
                    if code == "MOVED" && !self.layout().await?.has(&target) {
                        server.close_read_connection();
                    }
                    server = target;
                    steps.drain(..steps.len() - 1);
                    match code {
                        "ASK" => steps.insert(0, Step::plain(step.key, cmd("ASKING"))),
                        _ => self.refresh_soon(),
                    }
                }
                _ => {
                    if error.is_transient() {
                        self.refresh_soon();
                    }
                    return Ok(reply);
                }
            }
            reply = self
                .refresh_on_error(server.send(via, &steps).await)?
                .pop()
                .ok_or_else(unexpected)?;
        }
        Err(unavailable("the Cluster's nodes disagree on a slot's master").into())
    }

    /// Reads `<slot> <host>:<port>`. An empty host is that of the node that answered, and `?` is
    /// one that it doesn't know.
    async fn redirect_target(&self, redirect: &ErrorReply, from: &Endpoint) -> Result<Arc<Server>> {
        let parsed = redirect.details().split_once(' ').and_then(|(slot, target)| {
            let (host, port) = target.rsplit_once(':')?;
            Some((slot.parse().ok()?, host, Some(port.parse().ok()?)))
        });
        let (slot, host, port) = parsed.ok_or_else(unexpected)?;
        if host != "?" {
            let host = if host.is_empty() { &from.host } else { host };
            return Ok(self.pool.server(&Endpoint { host: host.to_owned(), port }));
        }
        let layout = self.layout().await?;
        let is_target = |it: &Arc<Server>| it.endpoint.port == port && *it.endpoint != *from;
        let mut candidates = layout.masters();
        candidates.retain(is_target);
        match (&candidates[..], redirect.code()) {
            ([only], _) => Ok(Arc::clone(only)),
            (_, "MOVED") => self.refresh().await?.master_of_slot(slot).cloned(),
            _ => Err(BackendError::Refused("a key is moving to a node without an address".into())),
        }
    }
}
