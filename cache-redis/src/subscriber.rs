//! Hears notices for as long as it is sure to miss none.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cache_core::backend::{Event, Notice, Result};
use futures_util::StreamExt;
use futures_util::future::{Either, select, select_ok};
use redis::aio::{PubSubSink, PubSubStream};
use redis::{Client, Value};

use crate::address::Endpoint;
use crate::error::{from_redis, unavailable};
use crate::pool::{Pool, within};
use crate::router::{Router, Source};

const HEARTBEAT: Duration = Duration::from_secs(1);

pub(crate) async fn subscribe(
    router: &Router,
    channel: &str,
    report: &(dyn Fn(Event) + Send + Sync),
) -> Result<Infallible> {
    let masters = router.refresh().await?.masters();
    // A Cluster carries every notice to every node, so any one will do.
    let (sink, mut notices) = subscribe_to_any(&router.pool, &masters, channel).await?;
    report(Event::Subscribed);
    let hear = pin!(async {
        while let Some(message) = notices.next().await {
            if let Some(notice) = Notice::parse(message.get_payload_bytes()) {
                report(Event::Notice(notice));
            }
        }
        Err(unavailable("the server closed the subscription"))
    });
    select(hear, pin!(supervise(router, sink, &masters))).await.factor_first().0
}

/// Ends when the subscription is silent, or when a failover may have lost notices.
async fn supervise(
    router: &Router,
    mut sink: PubSubSink,
    masters: &[Arc<Endpoint>],
) -> Result<Infallible> {
    let mut failovers = None;
    loop {
        if let (Source::Sentinels { pool, .. }, None) = (&router.source, &failovers) {
            failovers = subscribe_to_any(pool, &router.seeds, "+switch-master").await.ok();
        }
        let heartbeat = pin!(tokio::time::sleep(HEARTBEAT));
        match &mut failovers {
            // An old master goes on taking writes for a while, so the switch can't wait.
            Some((_, events)) => {
                if let Either::Left((None, heartbeat)) = select(events.next(), heartbeat).await {
                    heartbeat.await;
                    failovers = None;
                }
            }
            None => heartbeat.await,
        }
        if router.refresh().await.is_ok_and(|layout| layout.masters() != masters) {
            return Err(unavailable("the masters have changed"));
        }
        let ping = async { sink.ping::<Value>().await.map_err(from_redis) };
        within(router.pool.timeout * 4, ping).await?;
    }
}

async fn subscribe_to_any(
    pool: &Pool,
    servers: &[Arc<Endpoint>],
    channel: &str,
) -> Result<(PubSubSink, PubSubStream)> {
    let subscribe = |server| {
        let subscribed = async move {
            let mut connection = Client::open(pool.login.at(server)?)?.get_async_pubsub().await?;
            connection.subscribe(channel).await?;
            Ok(connection.split())
        };
        Box::pin(within(pool.timeout * 8, async { subscribed.await.map_err(from_redis) }))
    };
    Ok(select_ok(servers.iter().map(Arc::as_ref).map(subscribe)).await?.0)
}
