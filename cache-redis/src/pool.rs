//! One connection for each server and tokio runtime.
//!
//! A connection is driven by the runtime that made it, and dies or stalls with it. So each runtime
//! has its own, which also spares a hop between threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::backend::{BackendError, Result};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::RwLock;
use tokio::runtime::{Handle, Id};

use crate::address::{Endpoint, Login};
use crate::connection::Connection;
use crate::error::unavailable;

const RECONNECT_AFTER: Duration = Duration::from_millis(50);
const FORGET_AFTER: Duration = Duration::from_secs(10 * 60);

type Opening = Shared<BoxFuture<'static, Result<Arc<Connection>>>>;

struct Link {
    runtime: Id,
    endpoint: Arc<Endpoint>,
    opening: Opening,
    opened_at: Instant,
}

impl Link {
    fn needs_reopening(&self) -> bool {
        match self.opening.peek() {
            Some(Ok(connection)) => !connection.is_usable(),
            Some(Err(_)) => self.opened_at.elapsed() >= RECONNECT_AFTER,
            None => false,
        }
    }

    fn is_forgotten(&self) -> bool {
        match self.opening.peek() {
            Some(Ok(connection)) => connection.idle_for() >= FORGET_AFTER,
            _ => self.opened_at.elapsed() >= FORGET_AFTER,
        }
    }
}

pub(crate) struct Pool {
    pub login: Login,
    pub timeout: Duration,
    /// Sentinels have no `TIME`.
    samples_clock: bool,
    links: RwLock<Vec<Link>>,
}

impl Pool {
    pub fn new(login: Login, timeout: Duration, samples_clock: bool) -> Self {
        Self { login, timeout, samples_clock, links: RwLock::default() }
    }

    /// This runtime's connection, if it is open and well.
    pub fn ready(&self, endpoint: &Arc<Endpoint>) -> Option<Arc<Connection>> {
        let runtime = Handle::try_current().ok()?.id();
        let links = self.links.read();
        let link =
            links.iter().find(|link| link.runtime == runtime && link.endpoint == *endpoint)?;
        link.opening.peek()?.as_ref().ok().filter(|connection| connection.is_usable()).cloned()
    }

    pub async fn get(&self, endpoint: &Arc<Endpoint>) -> Result<Arc<Connection>> {
        if let Some(connection) = self.ready(endpoint) {
            return Ok(connection);
        }
        let runtime =
            Handle::try_current().map_err(|_| unavailable("there is no tokio runtime"))?;
        let id = runtime.id();
        let is_ours = |link: &Link| link.runtime == id && link.endpoint == *endpoint;
        let opening = {
            let mut links = self.links.write();
            links.retain(|link| !(link.is_forgotten() || is_ours(link) && link.needs_reopening()));
            links.iter().find(|link| is_ours(link)).map(|it| it.opening.clone()).unwrap_or_else(
                || {
                    let opening = self.open(endpoint).shared();
                    // Driven by a task too, so that a slow handshake outlasts its first caller's deadline.
                    runtime.spawn(opening.clone());
                    links.push(Link {
                        runtime: id,
                        endpoint: Arc::clone(endpoint),
                        opening: opening.clone(),
                        opened_at: Instant::now(),
                    });
                    opening
                },
            )
        };
        opening.await
    }

    /// A connection that nobody else uses.
    pub fn open(&self, endpoint: &Arc<Endpoint>) -> BoxFuture<'static, Result<Arc<Connection>>> {
        let (login, endpoint) = (self.login.clone(), Arc::clone(endpoint));
        let (timeout, samples_clock) = (self.timeout, self.samples_clock);
        Box::pin(within(timeout * 8, async move {
            let connection = Connection::open(&login, &endpoint, timeout).await?;
            if samples_clock {
                connection.sample_clock().await?;
            }
            Ok(Arc::new(connection))
        }))
    }
}

pub(crate) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| Err(BackendError::Unavailable(format!("no answer within {timeout:?}")));
    tokio::time::timeout(timeout, work).await.unwrap_or_else(late)
}
