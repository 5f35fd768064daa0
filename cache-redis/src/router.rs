//! Sends a command to its key's master, on any topology.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use cache_core::backend::{BackendError, Result};
use redis::{Cmd, cmd};

use crate::address::{Address, Endpoint, Kind as Topology};
use crate::dial::{Dialer, Options, SetupError};
use crate::error::{ErrorReply, Fault, retrying, unavailable, unexpected};
use crate::pool::Pool;
use crate::reply::Reply;
use crate::scripts::Step;
use crate::server::{Lane, Server, Terms};
use crate::share::{Kind, Share, Shares};
use crate::thread;
use crate::topology::{Layout, ask_cluster, ask_sentinels};

const MOST_REDIRECTS: usize = 5;
/// The least time between two refreshes that trouble asks for.
const REFRESH_AFTER: Duration = Duration::from_millis(100);

pub(crate) enum Source {
    Fixed,
    Sentinels { master: String },
    Cluster,
}

pub(crate) struct Router {
    pub pool: Pool,
    pub source: Source,
    /// The server, the sentinels or some of the Cluster's nodes.
    pub seeds: Vec<Arc<Server>>,
    pub shares: Arc<Shares>,
    layout: ArcSwapOption<Layout>,
    is_refreshing: AtomicBool,
    /// Spreads questions over the nodes.
    turn: AtomicUsize,
    this: Weak<Self>,
}

impl Router {
    pub fn new(
        address: Address,
        options: &Options,
        (namespace, timeout): (&str, Duration),
    ) -> std::result::Result<Arc<Self>, SetupError> {
        let shares = Shares::new();
        let pool = Pool::new(Terms {
            shares: Arc::clone(&shares),
            dialer: Dialer::new(address.login, false, options, timeout)?,
            timeout,
            namespace: Some(namespace.to_owned()),
            is_cluster: address.kind == Topology::Cluster,
        });
        let seeds_in = |pool: &Pool| address.seeds.iter().map(|seed| pool.server(seed)).collect();
        let (source, seeds): (_, Vec<_>) = match address.kind {
            Topology::Standalone => (Source::Fixed, seeds_in(&pool)),
            Topology::Cluster => (Source::Cluster, seeds_in(&pool)),
            Topology::Sentinel { master, login } => {
                let dialer = Dialer::new(login, true, options, timeout)?;
                let shares = Arc::clone(&shares);
                let terms = Terms { dialer, timeout, shares, namespace: None, is_cluster: false };
                (Source::Sentinels { master }, seeds_in(&Pool::new(terms)))
            }
        };
        Ok(Arc::new_cyclic(|this| Self {
            pool,
            source,
            seeds,
            shares,
            layout: ArcSwapOption::empty(),
            is_refreshing: AtomicBool::new(false),
            turn: AtomicUsize::new(std::process::id() as usize),
            this: this.clone(),
        }))
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.source, Source::Cluster)
    }

    /// The same servers, beginning with another each time.
    pub fn in_turn(&self, mut servers: Vec<Arc<Server>>) -> Vec<Arc<Server>> {
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(servers.len());
        servers.rotate_left(first.unwrap_or(0));
        servers
    }

    /// Asks where the masters are now.
    pub async fn refresh(&self) -> Result<Arc<Layout>> {
        let layout = Arc::new(match &self.source {
            Source::Fixed => Layout::single(Arc::clone(self.seeds.first().ok_or_else(unexpected)?)),
            Source::Sentinels { master } => ask_sentinels(&self.pool, &self.seeds, master).await?,
            Source::Cluster => {
                let known = self.layout.load_full().map(|layout| layout.masters());
                let known = self.in_turn(known.unwrap_or_default());
                ask_cluster(&self.pool, &[known, self.seeds.clone()].concat()).await?
            }
        });
        let old = self.layout.swap(Some(Arc::clone(&layout)));
        if old.is_some_and(|old| old.endpoints() != layout.endpoints()) {
            self.pool.forget_unused();
        }
        Ok(layout)
    }

    /// After a redirect or a failure, either of which may mean that a master has changed.
    fn refresh_soon(&self) {
        let is_due =
            !matches!(self.source, Source::Fixed) && !self.is_refreshing.swap(true, Relaxed);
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

    /// Passes on a server's outcome, and looks for a new master if it tells of trouble.
    pub fn watch<T>(
        &self,
        outcome: std::result::Result<T, Fault>,
    ) -> std::result::Result<T, Fault> {
        outcome.inspect_err(|_| self.refresh_soon())
    }

    /// A plain read of one key.
    pub async fn get(&self, key: &str) -> Result<Reply> {
        let share = self.shares.of(key);
        let quickly = |layout: &Layout| layout.master_of(key).ok()?.get_quickly(share, key);
        let queued = self.layout.load().as_deref().and_then(quickly);
        if let Some((reply, _under_way)) = queued {
            match self.watch(reply.await) {
                Ok(reply) if reply.error().is_none() => return Ok(reply),
                Err(Fault::Failed(error)) => return Err(error),
                Ok(_) | Err(Fault::Closed(_)) => {}
            }
        }
        Box::pin(self.get_with_care(share, key)).await
    }

    async fn get_with_care(&self, share: &Share, key: &str) -> Result<Reply> {
        let server = self.master_of(key).await?;
        let reply = retrying(|| async { self.watch(server.get(share, key).await) }).await?;
        if reply.error().is_none() {
            return Ok(reply);
        }
        let step = Step::plain(key, Cmd::get(key));
        Ok(Box::pin(self.follow(server, reply, Lane::Of(share, Kind::Read), &step)).await?)
    }

    /// Runs a write that is safe to repeat.
    pub async fn write(&self, step: &Step<'_>) -> Result<Reply> {
        let share = self.shares.of(step.key);
        self.send(Lane::Of(share, Kind::Write), step).await
    }

    pub async fn send(&self, lane: Lane<'_>, step: &Step<'_>) -> Result<Reply> {
        retrying(|| self.send_once(lane, step)).await
    }

    /// As [`send`](Self::send), for a step that must not run twice.
    pub async fn send_once(
        &self,
        lane: Lane<'_>,
        step: &Step<'_>,
    ) -> std::result::Result<Reply, Fault> {
        let server = self.master_of(step.key).await?;
        let reply = self.watch(server.send_one(lane, step).await)?;
        match reply.error() {
            None => Ok(reply),
            Some(_) => Box::pin(self.follow(server, reply, lane, step)).await,
        }
    }

    /// Runs writes that have one master, in order, in one round trip. Each must be safe to repeat.
    pub async fn write_in_order(&self, steps: &[Step<'_>]) -> Result<()> {
        let Some(first) = steps.first() else { return Ok(()) };
        let (server, share) = (self.master_of(first.key).await?, self.shares.of(first.key));
        let lane = Lane::Of(share, Kind::Write);
        let replies = retrying(|| async { self.watch(server.send(lane, steps).await) }).await?;
        let redone_from = replies.iter().position(|it| it.error().is_some()).unwrap_or(steps.len());
        // Later ones may have run before it, so they run again after it.
        for step in &steps[redone_from..] {
            Box::pin(self.send(lane, step)).await?.into_value()?;
        }
        Ok(())
    }

    /// Sends a step again if `reply` shows that it has not run: it was redirected, or its script is
    /// unknown.
    async fn follow(
        &self,
        mut server: Arc<Server>,
        mut reply: Reply,
        lane: Lane<'_>,
        step: &Step<'_>,
    ) -> std::result::Result<Reply, Fault> {
        let mut steps = vec![step.clone()];
        for _ in 0..MOST_REDIRECTS {
            let Some(error) = reply.error() else { return Ok(reply) };
            match error.code() {
                "NOSCRIPT" => steps.iter_mut().for_each(|step| *step = step.with_source()),
                code @ ("MOVED" | "ASK") if self.is_cluster() => {
                    server = self.redirect_target(error, &server.endpoint).await?;
                    steps.drain(..steps.len() - 1);
                    match code {
                        "ASK" => steps.insert(0, Step::plain(step.key, cmd("ASKING"))),
                        _ => self.refresh_soon(),
                    }
                }
                _ => {
                    if error.is_passing() {
                        self.refresh_soon();
                    }
                    return Ok(reply);
                }
            }
            reply = self.watch(server.send(lane, &steps).await)?.pop().ok_or_else(unexpected)?;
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
