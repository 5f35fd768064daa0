//! Guarantee 11: a value whose inputs may be out of date is fresh for a second at most.

use futures_util::future::JoinAll;
use seawall::{cached, invalidate_tag};
use tokio::time::sleep;

use crate::support::{Db, DbError, Logs, Row, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    a_value_from_a_stale_one_is_provisional,
    a_value_from_a_fallback_is_provisional_and_backs_off,
    a_value_settles_though_some_input_is_always_stale,
    an_input_whose_reload_is_stuck_holds_no_load_for_long,
}

suite! { shared:
    a_provisional_value_is_provisional_in_other_processes,
    a_record_that_cannot_list_what_it_inherits_is_provisional,
}

#[cached(name = "provisional.menu", strategy = "logical_expire", ttl = "1h", skip(db), handle = menus)]
async fn menu(db: &Db) -> Row {
    db.read(1).await
}

#[cached(name = "provisional.menu_page", ttl = "1h", skip(db), handle = menu_pages)]
async fn menu_page(db: &Db) -> Row {
    menu(db).await
}

#[cached(name = "provisional.site", ttl = "1h", skip(db), handle = sites)]
async fn site(db: &Db) -> Row {
    menu_page(db).await
}

async fn make_menu_stale(db: &Db) {
    menu(db).await.unwrap();
    db.set(1, "new");
    menus().expire(&()).await.unwrap();
}

async fn a_value_from_a_stale_one_is_provisional(_: &World, db: &Db) {
    make_menu_stale(db).await;
    assert_eq!(site(db).await, row("old"));
    until(async || menus().peek(&()).await == Some(Some("new".into()))).await;
    sleep(secs(1)).await;
    assert_eq!(site(db).await, row("new"));
    sleep(secs(1)).await;
    assert_eq!((site(db).await, sites().stats().loads), (row("new"), 2));
}

async fn a_provisional_value_is_provisional_in_other_processes(world: &World, db: &Db) {
    let peer = world.peer().await;
    make_menu_stale(db).await;
    let gate = db.gate();
    until(async || {
        menu_page(db).await.unwrap();
        peer.run(menu_pages().peek(&())).await.is_some()
    })
    .await;
    assert_eq!(peer.run(site(db)).await, row("old"));
    drop(gate);
    until(async || peer.run(site(db)).await == row("new")).await;
}

async fn a_value_from_a_fallback_is_provisional_and_backs_off(world: &World, db: &Db) {
    #[cached(ttl = "1h", breaker(min_calls = 1, open_for = "1h"), fallback = |_| row("guess"), skip(db))]
    async fn vendor(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(name = "provisional.quote", strategy = "logical_expire", ttl = "1h", skip(db), handle = quotes)]
    async fn quote(db: &Db) -> Row {
        vendor(db).await
    }
    db.fail(Some(DbError::Down));
    assert_eq!(vendor(db).await, Err(DbError::Down));
    until(async || quote(db).await == row("guess") && quotes().stats().loads > 1).await;
    if world.is_paused {
        for _ in 0..1_200 {
            assert_eq!(quote(db).await, row("guess"));
            sleep(ms(100)).await;
        }
        assert!((8..16).contains(&quotes().stats().loads), "{:?}", quotes().stats());
    }
}

#[cached(name = "provisional.ranking", ttl = "1h", skip(db), handle = rankings)]
async fn ranking(db: &Db, _id: u64) -> Row {
    menu(db).await
}

/// The input is stale at each load, as one of many would be.
async fn a_value_settles_though_some_input_is_always_stale(_: &World, db: &Db) {
    let mut answers = Vec::new();
    for id in 0..4 {
        db.set(1, "old");
        menus().invalidate(&()).await.unwrap();
        make_menu_stale(db).await;
        answers.push(ranking(db, id).await);
        until(async || menus().peek(&()).await == Some(Some("new".into()))).await;
    }
    assert_eq!(answers, [row("old"), row("old"), row("old"), row("new")]);
    sleep(ms(1_100)).await;
    assert_eq!((ranking(db, 3).await, rankings().stats().loads), (row("new"), 4));
    menus().invalidate(&()).await.unwrap();
    assert_eq!(rankings().peek(&3).await, None);
}

async fn an_input_whose_reload_is_stuck_holds_no_load_for_long(_: &World, db: &Db) {
    for id in 0..3 {
        db.set(1, "old");
        menus().invalidate(&()).await.unwrap();
        make_menu_stale(db).await;
        assert_eq!(ranking(db, id).await, row("old"));
        until(async || menus().peek(&()).await == Some(Some("new".into()))).await;
    }
    menus().expire(&()).await.unwrap();
    db.set(1, "newer");
    let gate = db.gate();
    assert_eq!(ranking(db, 3).await, row("new"));
    drop(gate);
    until(async || ranking(db, 3).await == row("newer")).await;
}

async fn a_record_that_cannot_list_what_it_inherits_is_provisional(world: &World, db: &Db) {
    #[cached(ttl = "1h", skip(db))]
    async fn half(db: &Db, side: u64) -> Row {
        (0..4_500)
            .map(|n| seawall::depends_on(format!("{side}.{n}")))
            .collect::<JoinAll<_>>()
            .await;
        db.read(1).await
    }
    #[cached(ttl = "1h", skip(db))]
    async fn whole(db: &Db) -> Row {
        half(db, 0).await?;
        half(db, 1).await
    }
    // A tag's first use takes a second load.
    let backend = world.peer_without_copies().await;
    for side in [0, 0, 1, 1] {
        backend.run(half(db, side)).await.unwrap();
    }
    let logs = Logs::capture(tracing::Level::WARN);
    assert_eq!(backend.run(whole(db)).await, row("old"));
    assert_eq!(logs.count("is fresh for a second"), 1);
    db.set(1, "new");
    invalidate_tag("1.4499").await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(backend.run(whole(db)).await, row("new"));
}
