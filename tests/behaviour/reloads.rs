//! Background reloads: whose arguments they use, how many there are, and how they end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use seawall::cached;
use tokio::time::sleep;

use crate::support::{Db, DbError, Logs, Row, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    a_reload_uses_a_recent_callers_arguments,
    failed_reloads_warn_once_a_minute,
    shutdown_stops_reloads_and_lets_go_of_their_arguments,
}

suite! { shared:
    the_fleet_reloads_a_short_lived_value_once,
}

async fn a_reload_uses_a_recent_callers_arguments(_: &World, db: &Db) {
    #[cached(name = "reloads.get", strategy = "refresh_ahead", ttl = "1s", skip(db, token), handle = cache)]
    async fn get(db: &Db, token: (Arc<AtomicU64>, u64), id: u64) -> Result<u64, DbError> {
        db.read(id).await?;
        if token.1 < token.0.load(Relaxed) { Err(DbError::Down) } else { Ok(token.1) }
    }
    let oldest_valid = Arc::new(AtomicU64::new(0));
    get(db, (oldest_valid.clone(), 0), 1).await.unwrap();
    for token in 1..=2 {
        oldest_valid.store(token, Relaxed);
        assert_eq!(get(db, (oldest_valid.clone(), token), 1).await, Ok(token - 1));
        until(async || cache().peek(&1).await == Some(token)).await;
    }
    assert_eq!((cache().stats().load_failures, cache().stats().misses), (0, 1));
}

async fn failed_reloads_warn_once_a_minute(world: &World, db: &Db) {
    #[cached(strategy = "refresh_ahead", ttl = "100ms", keep_warm = "1h", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let logs = Logs::capture(tracing::Level::WARN);
    join_all((0..3).map(|id| get(db, id))).await;
    db.fail(Some(DbError::Down));
    db.reaches(9).await;
    assert_eq!(logs.count("a background reload failed"), 1);
    if world.is_paused {
        sleep(secs(100)).await;
        assert_eq!(logs.count("a background reload failed"), 2);
    }
}

async fn shutdown_stops_reloads_and_lets_go_of_their_arguments(_: &World, db: &Db) {
    #[cached(
        strategy = "refresh_ahead",
        ttl = "200ms",
        keep_warm = "1h",
        max_loads = 1,
        skip(db, _pool)
    )]
    async fn get(db: &Db, _pool: Arc<()>, id: u64) -> Row {
        db.read(id).await
    }
    let pool = Arc::new(());
    join_all((0..3).map(|id| get(db, pool.clone(), id))).await;
    let (gate, queries) = (db.gate(), db.queries() + 1);
    db.reaches(queries).await;
    seawall::shutdown().await.unwrap();
    until(async || Arc::strong_count(&pool) == 1 && db.running() == 0).await;
    drop(gate);
    sleep(ms(500)).await;
    assert_eq!(db.queries(), queries);
    db.set(1, "new");
    assert_eq!(get(db, pool.clone(), 1).await, row("new"), "a late call reloads for itself");
    sleep(ms(500)).await;
    assert_eq!(db.queries(), queries + 1);
}

async fn the_fleet_reloads_a_short_lived_value_once(world: &World, db: &Db) {
    /// Its lives are 2 s, 0.7 s and then long.
    #[cached(name = "reloads.get.2", strategy = "refresh_ahead", ttl = "1h", ttl_from = |it| ms([2000, 700, 60_000][2.min(*it)]), skip(db), handle = cache)]
    async fn get(db: &Db) -> usize {
        db.read(1).await.unwrap();
        db.queries() - 1
    }
    let peers = join_all((0..4).map(|_| world.peer())).await;
    join_all(peers.iter().map(|peer| peer.run(get(db)))).await;
    db.reaches(2).await;
    sleep(ms(300)).await;
    assert!(!world.is_paused || db.queries() == 2);
    db.reaches(3).await;
    sleep(ms(800)).await;
    assert_eq!((db.queries(), cache().peek(&()).await), (3, Some(2)));
}
