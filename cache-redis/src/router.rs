//! Sends a command to its key's master, on any topology.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::backend::Result;
use parking_lot::{Mutex, RwLock};
use redis::{Cmd, Value, pipe};

use crate::address::{Address, Endpoint, Kind};
use crate::connection::{Connection, Reply};
use crate::error::{unavailable, unexpected};
use crate::pool::Pool;
use crate::topology::{Layout, ask_cluster, ask_sentinels};

const MOST_REDIRECTS: usize = 5;
const REFRESH_ON_MOVE_AFTER: Duration = Duration::from_millis(100);

pub(crate) enum Source {
    Fixed,
    Sentinels { pool: Pool, master: String },
    Cluster,
}

pub(crate) struct Router {
    pub pool: Pool,
    pub source: Source,
    pub seeds: Vec<Arc<Endpoint>>,
    layout: RwLock<Option<Arc<Layout>>>,
    moved_at: Mutex<Option<Instant>>,
}

impl Router {
    pub fn new(address: Address, timeout: Duration) -> Self {
        Self {
            pool: Pool::new(address.login, timeout, true),
            source: match address.kind {
                Kind::Standalone => Source::Fixed,
                Kind::Cluster => Source::Cluster,
                Kind::Sentinel { master, login } => {
                    Source::Sentinels { pool: Pool::new(login, timeout, false), master }
                }
            },
            seeds: address.seeds.into_iter().map(Arc::new).collect(),
            layout: RwLock::default(),
            moved_at: Mutex::default(),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.source, Source::Cluster)
    }

    /// Asks where the masters are now. The subscriber does so with every heartbeat.
    pub async fn refresh(&self) -> Result<Arc<Layout>> {
        let layout = Arc::new(match &self.source {
            Source::Fixed => Layout::single((**self.seeds.first().ok_or_else(unexpected)?).clone()),
            Source::Sentinels { pool, master } => ask_sentinels(pool, &self.seeds, master).await?,
            Source::Cluster => {
                let known = self.layout.read().as_ref().map(|layout| layout.masters());
                let mut nodes = [self.seeds.clone(), known.unwrap_or_default()].concat();
                nodes.sort();
                nodes.dedup();
                ask_cluster(&self.pool, &nodes).await?
            }
        });
        *self.layout.write() = Some(Arc::clone(&layout));
        Ok(layout)
    }

    pub async fn master_of(&self, key: &str) -> Result<Arc<Endpoint>> {
        if let Some(layout) = &*self.layout.read() {
            return layout.master_of(key).cloned();
        }
        Box::pin(self.refresh()).await?.master_of(key).cloned()
    }

    pub async fn connection_for(&self, key: &str) -> Result<Arc<Connection>> {
        let ready = |layout: &Arc<Layout>| self.pool.ready(layout.master_of(key).ok()?);
        if let Some(connection) = self.layout.read().as_ref().and_then(ready) {
            return Ok(connection);
        }
        Box::pin(async { self.pool.get(&self.master_of(key).await?).await }).await
    }

    pub async fn send(&self, key: &str, command: Cmd) -> Result<Reply> {
        let connection = self.connection_for(key).await?;
        self.send_on(&connection, &command).await
    }

    /// Follows a Cluster's redirects. A command that is redirected has not run.
    pub async fn send_on(&self, connection: &Connection, command: &Cmd) -> Result<Reply> {
        let reply = connection.send(command).await?;
        match reply.error_code() {
            Some("MOVED" | "ASK") if self.is_cluster() => {
                Box::pin(self.follow(reply, command)).await
            }
            _ => Ok(reply),
        }
    }

    async fn follow(&self, mut reply: Reply, command: &Cmd) -> Result<Reply> {
        for _ in 0..MOST_REDIRECTS {
            let (Value::ServerError(error), Some(code @ ("MOVED" | "ASK"))) =
                (&reply.value, reply.error_code())
            else {
                return Ok(reply);
            };
            let target = error.details().and_then(|to| self.redirect_target(to));
            let connection = self.pool.get(&target.ok_or_else(unexpected)?).await?;
            reply = if code == "ASK" {
                let mut asking = pipe();
                asking.cmd("ASKING").add_command(command.clone());
                connection.send_all(&asking).await?.pop().ok_or_else(unexpected)?
            } else {
                self.note_move().await;
                connection.send(command).await?
            };
        }
        Err(unavailable("the Cluster's nodes disagree on a slot's master"))
    }

    /// Reads `<slot> <host>:<port>`. The host is left out when it is the one already in use.
    fn redirect_target(&self, details: &str) -> Option<Arc<Endpoint>> {
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        let host = if host.is_empty() { &self.seeds.first()?.host } else { host };
        Some(Arc::new(Endpoint { host: host.to_owned(), port: port.parse().ok()? }))
    }

    async fn note_move(&self) {
        let is_due = {
            let mut moved_at = self.moved_at.lock();
            moved_at.take_if(|at| at.elapsed() >= REFRESH_ON_MOVE_AFTER);
            let is_due = moved_at.is_none();
            moved_at.get_or_insert_with(Instant::now);
            is_due
        };
        if is_due {
            // The redirect is followed either way.
            let _ = self.refresh().await;
        }
    }
}
