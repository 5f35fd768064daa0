//! Subscribes to notices, and ends the subscription as soon as one may have been missed.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::backend::{BackendError, Event, Notice, Result};
use futures_util::future::{Either, select};
use redis::{Cmd, cmd};
use tokio::sync::mpsc::Receiver;

use crate::address::Endpoint;
use crate::connection::Connection;
use crate::dial::RenewedLogins;
use crate::error::{unavailable, unexpected};
use crate::router::{Discovery, Router};
use crate::server::Server;
use crate::thread;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How often a Cluster is asked for its masters when nothing suggests that they have changed.
const CLUSTER_REFRESH: Duration = Duration::from_secs(30);
/// How long after sentinels have refused a subscription they are asked again.
const SENTINEL_RETRY: Duration = Duration::from_secs(30);
/// If more notices than this are waiting to be read, the subscription ends.
const MOST_UNREAD: usize = 1 << 20;

type Report<'a> = &'a (dyn Fn(Event) + Send + Sync);

struct Subscription {
    connection: Connection,
    messages: Receiver<Vec<u8>>,
}

impl Subscription {
    /// Subscribes on the first of `servers` that accepts.
    async fn with_any(servers: Vec<Arc<Server>>, channel: &str) -> Result<(Self, Arc<Server>)> {
        let mut failure = unexpected();
        for server in servers {
            match Self::with(&server, channel).await {
                Ok(subscription) => return Ok((subscription, server)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn with(server: &Server, channel: &str) -> Result<Self> {
        let (connection, messages) = server.open_for_messages(MOST_UNREAD);
        run_command(&connection, cmd("SUBSCRIBE").arg(channel).take()).await?;
        Ok(Self { connection, messages })
    }

    /// Reports notices until `other` is done. It fails if the subscription ends or falls silent.
    async fn listen_until<T>(
        &mut self,
        report: Report<'_>,
        other: impl Future<Output = T>,
    ) -> Result<T> {
        let Self { connection, messages } = self;
        let listen = async {
            while let Some(message) = messages.recv().await {
                report_notice(report, &message);
            }
            connection.ended().map_or_else(unexpected, |ended| ended.fault.into())
        };
        let heartbeat = async {
            loop {
                thread::sleep(HEARTBEAT).await;
                if let Err(error) = run_command(connection, cmd("PING")).await {
                    return error;
                }
            }
        };
        match select(pin!(other), select(pin!(listen), pin!(heartbeat))).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right((ended, _)) => Err(ended.factor_first().0),
        }
    }

    /// Reports every notice that was published before now, and ends the subscription.
    async fn finish(mut self, report: Report<'_>) -> Result<()> {
        run_command(&self.connection, cmd("PING")).await?;
        while let Ok(message) = self.messages.try_recv() {
            report_notice(report, &message);
        }
        Ok(())
    }
}

fn report_notice(report: Report<'_>, message: &[u8]) {
    if let Some(notice) = Notice::parse(message) {
        report(Event::Notice(notice));
    }
}

async fn run_command(connection: &Connection, command: Cmd) -> Result<()> {
    let replies = connection.send(vec![Arc::new(command)], 0).await?;
    replies.into_iter().try_for_each(|reply| reply.into_value().map(drop))
}

pub(crate) async fn subscribe(
    router: &Router,
    channel: &str,
    report: Report<'_>,
) -> Result<Infallible> {
    let layout = router.refresh().await?;
    let logins = router.pool.config.dialer.renewed_logins();
    // A Cluster carries every notice to every node, so any one will do.
    let (subscription, server) =
        Subscription::with_any(router.rotated(layout.masters()), channel).await?;
    let masters = layout.endpoints();
    drop(layout);
    report(Event::Subscribed);
    let listen = keep_listening(subscription, &server, channel, logins, report);
    select(pin!(listen), pin!(watch_masters(router, &masters, report))).await.factor_first().0
}

/// A subscribed connection takes no `AUTH`. So a new login gets a new subscription, which begins
/// before the old one ends.
async fn keep_listening(
    mut subscription: Subscription,
    server: &Server,
    channel: &str,
    mut logins: Option<RenewedLogins>,
    report: Report<'_>,
) -> Result<Infallible> {
    loop {
        let successor = async {
            let Some(logins) = &mut logins else { return pending().await };
            drop(logins.next().await);
            Subscription::with(server, channel).await
        };
        match subscription.listen_until(report, successor).await? {
            Ok(new) => std::mem::replace(&mut subscription, new).finish(report).await?,
            Err(error) => report(Event::Impaired(error)),
        }
    }
}

/// Ends when a failover may have lost notices.
async fn watch_masters(
    router: &Router,
    masters: &[Arc<Endpoint>],
    report: Report<'_>,
) -> Result<Infallible> {
    let mut failovers = None;
    let mut subscribe_at = Instant::now();
    let mut refreshed_at = Instant::now();
    loop {
        let has_sentinels = matches!(router.discovery, Discovery::Sentinels { .. });
        if has_sentinels && failovers.is_none() && Instant::now() >= subscribe_at {
            match Subscription::with_any(router.rotated(router.seeds.clone()), "+switch-master")
                .await
            {
                Ok((subscription, _)) => failovers = Some(subscription),
                Err(BackendError::Unavailable(_)) => {}
                Err(error) => {
                    let why =
                        format!("the sentinels won't announce failovers, and are polled: {error}");
                    report(Event::Impaired(BackendError::Refused(why)));
                    subscribe_at = Instant::now() + SENTINEL_RETRY;
                }
            }
        }
        match &mut failovers {
            // Wake at once on a failover, since the old master goes on taking writes for a while.
            Some(subscription) => {
                if let Some(None) = thread::within(HEARTBEAT, subscription.messages.recv()).await {
                    failovers = None;
                    subscribe_at = Instant::now() + HEARTBEAT;
                }
            }
            None => thread::sleep(HEARTBEAT).await,
        }
        if has_sentinels || refreshed_at.elapsed() >= CLUSTER_REFRESH {
            refreshed_at = Instant::now();
            let _ = router.refresh().await;
        }
        if router.layout().await?.endpoints() != masters {
            return Err(unavailable("the masters have changed"));
        }
    }
}
