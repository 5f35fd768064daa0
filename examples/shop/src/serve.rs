//! Start-up and shutdown, in the order that a service needs.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::admin_token::AdminToken;
use crate::db::Db;
use crate::error::{Fatal, Result};
use crate::lifecycle::Lifecycle;
use crate::reads::Shops;
use crate::sessions::Sessions;
use crate::settings::Settings;
use crate::{http, lab, outbox};

const WARM_SHOPS: i64 = 200;
const LOAD_SECONDS: [f64; 7] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0];

pub async fn run(
    database: &Path,
    port: u16,
    token: Option<String>,
    session_idle: Duration,
) -> std::result::Result<(), Fatal> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let metrics = PrometheusBuilder::new().set_buckets(&LOAD_SECONDS)?.install_recorder()?;
    let Settings { config, audit_share } = Settings::from_env()?;
    seawall::init(config).await?;
    let sessions = Sessions::new(session_idle)?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.map_err(|error| Fatal::Port(port, error))?;
    let address = listener.local_addr()?;

    let (db, is_new) = Db::open(database).await?;
    let (shops, lifecycle) = (Shops { db: db.clone() }, Arc::<Lifecycle>::default());
    let token = AdminToken::new(token.as_deref());
    let app = http::router(
        shops.clone(),
        sessions,
        metrics.clone(),
        token.clone(),
        lifecycle.clone(),
        audit_share,
    );
    // Only the page answers during the warm-up. Requests for data wait for its end.
    let (signal, to_stop) = (stop_signal()?, lifecycle.clone());
    let stopped = signal.map(move |()| to_stop.stop());
    let serving = axum::serve(listener, app).with_graceful_shutdown(stopped);
    tokio::spawn(async move {
        if let Err(error) = prepare(&shops, is_new).await {
            tracing::warn!(%error, "starting with cold caches");
        }
        start_profiles();
        lifecycle.finish_warm_up(&db);
        greet(address, token.printed());
        tokio::join!(
            outbox::keep_draining(db),
            keep_filter_built(shops),
            keep_metrics_bounded(metrics)
        );
    });
    serving.await?;
    if let Err(error) = seawall::shutdown().await {
        tracing::warn!(%error, "the outbox keeps what Redis lacks for the next start");
    }
    Ok(())
}

async fn prepare(shops: &Shops, is_new: bool) -> Result<()> {
    if is_new {
        // Redis may hold an earlier database's rows.
        let caches = seawall::caches();
        let cleared = futures_util::future::join_all(caches.iter().map(|it| it.clear())).await;
        cleared.into_iter().try_for_each(|outcome| outcome)?;
    }
    outbox::drain(&shops.db).await?;
    let count = shops.rebuild_filter().await?;
    shops.types().await?;
    let report = seawall::warm(1..=WARM_SHOPS, |id| shops.get(id)).rate(2_000).await;
    tracing::info!(shops = count, warmed = report.done - report.failed, "ready");
    Ok(())
}

/// A cache samples its calls only once it has been asked for its profile.
fn start_profiles() {
    for cache in seawall::caches().iter().filter(|cache| !lab::owns(cache)) {
        let _empty = cache.profile();
    }
}

/// A rebuild forgets deleted shops. One is due at once where Redis has lost the filter.
async fn keep_filter_built(shops: Shops) {
    let unfiltered = || Shops::details().stats().unfiltered_misses;
    loop {
        let (due, before) = (Instant::now() + Duration::from_secs(10 * 60), unfiltered());
        while Instant::now() < due && unfiltered() == before {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        if let Err(error) = shops.rebuild_filter().await {
            tracing::warn!(%error, "the Bloom filter was not rebuilt");
        }
    }
}

/// The exporter keeps every sample until it is scraped or told this.
async fn keep_metrics_bounded(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

fn greet(address: SocketAddr, new_token: Option<&str>) {
    let fragment = new_token.map(|token| format!("#token={token}")).unwrap_or_default();
    println!(
        "Listening on http://{address}

  Open http://{address}/{fragment} to set off a stampede, or try:

  curl http://{address}/shops/1
  curl http://{address}/shops/1 -X PUT -d '{{\"name\": \"Corner Café\"}}'
  curl 'http://{address}/shops?ids=1,2,99999'
  curl http://{address}/metrics

Admin token: {}",
        new_token.unwrap_or("the one that you set")
    );
}
