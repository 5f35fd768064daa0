//! Caches whose values stay in the process, and what they and the shared ones hear of each other.

use std::convert::Infallible;

use seawall::{Cache, cached, invalidates, refresh};
use tokio::time::sleep;
use tracing::Level;

use crate::support::{Db, Logs, Row, ms, row, secs, start, until, with_outages};
use crate::world::World;

suite! { everywhere:
    a_secret_reaches_no_log_and_no_explanation,
}

suite! { shared:
    it_hears_other_processes_and_shared_entries_follow_it,
    its_keys_leave_the_process_only_as_digests,
    its_filter_hears_of_new_rows,
    another_processes_repeats_spare_what_was_put,
    it_reloads_while_it_hears_nothing_and_keeps_what_was_put,
    a_value_from_an_unnamed_cache_stays_out_of_the_backend,
}

#[cached(name = "kept-here", ttl = "1h", local_only, bloom(capacity = 100), skip(db), handle = cache)]
async fn get(db: &Db, email: &str) -> Row {
    db.read(email.len() as u64).await
}

#[cached(name = "of-kept-here", ttl = "1h", skip(db), handle = pages)]
async fn page(db: &Db) -> Row {
    get(db, "kim@x").await
}

async fn it_hears_other_processes_and_shared_entries_follow_it(world: &World, db: &Db) {
    #[invalidates(cache, key = email)]
    async fn save(email: &str) {}

    let (peer, reader) = (world.peer().await, world.peer_without_copies().await);
    for way in ["attribute", "expire", "put", "refresh", "by name", "clear"] {
        // The load that finds an old copy may only leave a hint.
        until(async || {
            peer.run(page(db)).await.unwrap();
            reader.run(page(db)).await.unwrap();
            reader.run(pages().peek(&())).await.is_some()
        })
        .await;
        db.set(5, way);
        match way {
            "attribute" => save("kim@x").await,
            "expire" => cache().expire("kim@x").await.unwrap(),
            "put" => cache().put("kim@x", Some(way.into())).await.unwrap(),
            "refresh" => drop(refresh(get(db, "kim@x")).await),
            "by name" => seawall::cache("kept-here").unwrap().invalidate("kim@x").await.unwrap(),
            _ => cache().clear().await.unwrap(),
        }
        let has_stored = matches!(way, "put" | "refresh");
        assert_eq!(cache().peek("kim@x").await, has_stored.then(|| Some(way.into())), "{way}");
        assert_eq!(reader.run(pages().peek(&())).await, None, "{way}");
        until(async || peer.run(get(db, "kim@x")).await == row(way)).await;
        until(async || peer.run(page(db)).await == row(way)).await;
    }
}

async fn its_keys_leave_the_process_only_as_digests(world: &World, db: &Db) {
    let (peer, logs) = (world.peer().await, Logs::capture(Level::DEBUG));
    page(db).await.unwrap();
    let record = peer.run(pages().explain(&())).await.to_string();
    assert!(record.contains(":kept-here:#sha256-") && !record.contains("kim@x"), "{record}");
    cache().invalidate("kim@x").await.unwrap();
    until(async || logs.text().contains("notice")).await;
    let text = logs.text();
    assert!(
        text.lines().all(|line| !(line.contains("notice") && line.contains("kim@x"))),
        "{text}"
    );
}

async fn another_processes_repeats_spare_what_was_put(world: &World, db: &Db) {
    struct Tx;
    #[invalidates(cache, key = "kim@x")]
    async fn save(_: &mut Tx) {}

    get(db, "kim@x").await.unwrap();
    let peer = world.peer().await;
    peer.run(save(&mut Tx)).await;
    until(async || cache().peek("kim@x").await.is_none()).await;
    // A Cluster sends a notice for each neighbouring version, and the others may be on their way.
    sleep(ms(300)).await;
    cache().put("kim@x", Some("put".into())).await.unwrap();
    sleep(ms(1600)).await;
    assert_eq!(get(db, "kim@x").await, row("put"));
}

async fn its_filter_hears_of_new_rows(world: &World, db: &Db) {
    let keys = || futures_util::stream::iter([Ok::<_, Infallible>("kim@x".to_owned())]);
    cache().rebuild_bloom(keys).await.unwrap();
    assert_eq!([get(db, "kim@x").await, get(db, "lee@x").await], [row("old"), Ok(None)]);
    world.peer().await.run(cache().invalidate("lee@x")).await.unwrap();
    until(async || get(db, "lee@x").await == row("old")).await;
}

async fn it_reloads_while_it_hears_nothing_and_keeps_what_was_put(world: &World, db: &Db) {
    let (config, cut) = with_outages(world.config());
    let process = start(config).await;
    process.run(cache().put("session", Some("put".into()))).await.unwrap();
    process.run(get(db, "kim@x")).await.unwrap();
    cut.send(true).unwrap();
    until(async || process.enter(|| cache().stats().subscription_failures) > 0).await;
    if world.is_paused {
        db.set(5, "new");
        sleep(secs(10)).await;
        assert_eq!(process.run(get(db, "kim@x")).await, row("new"));
    }
    db.set(5, "newer");
    cut.send(false).unwrap();
    until(async || process.run(get(db, "kim@x")).await == row("newer")).await;
    assert_eq!(process.run(get(db, "session")).await, row("put"));
}

async fn a_value_from_an_unnamed_cache_stays_out_of_the_backend(world: &World, db: &Db) {
    #[cached(name = "of-unnamed", ttl = "1h", skip(db, rows), handle = outer)]
    async fn derived(db: &Db, rows: &Cache<u64, Option<String>>) -> Row {
        rows.get_or_load_scoped(&1, || db.read(1)).await
    }
    let rows = Cache::local().ttl(secs(3600)).build().unwrap();
    derived(db, &rows).await.unwrap();
    assert_eq!(world.peer().await.run(outer().peek(&())).await, None);
    db.set(1, "new");
    rows.invalidate(&1).await.unwrap();
    assert_eq!(derived(db, &rows).await, row("new"));
}

async fn a_secret_reaches_no_log_and_no_explanation(world: &World, _: &Db) {
    #[cached(name = "introspect", ttl = "1h", hash_key = false, handle = tokens)]
    async fn introspect(token: &str) -> usize {
        token.len()
    }
    #[cached(name = "of-secret", ttl = "1h", handle = outer)]
    async fn caller() -> usize {
        introspect("hunter2").await
    }
    #[cached(cache = cache)]
    async fn check(cache: &Cache<String, bool>, api_key: &str) -> bool {
        api_key.is_empty()
    }
    let (peer, logs) = (world.peer().await, Logs::capture(Level::DEBUG));
    let hashed = Cache::builder("hashed-secrets").ttl(secs(3600)).hash_key().build().unwrap();
    let plain = Cache::builder("plain-secrets").ttl(secs(3600)).build().unwrap();
    let mut shown = String::new();
    for _ in 0..2 {
        caller().await;
        peer.run(introspect("hunter2")).await;
        for cache in [&hashed, &plain] {
            check(cache, "hunter2").await;
            shown += &cache.explain("hunter2").await.to_string();
        }
    }
    shown += &tokens().explain("hunter2").await.to_string();
    shown += &serde_json::json!(seawall::cache("introspect").unwrap().explain("hunter2").await)
        .to_string();
    shown += &outer().explain(&()).await.to_string();
    tokens().invalidate("hunter2").await.unwrap();
    until(async || !world.is_shared || logs.text().contains("notice")).await;
    shown += &logs.text();
    assert!(shown.contains("introspect:#secret") && !shown.contains("hunter2"), "{shown}");
    assert!(hashed.peek("hunter2").await.is_some());
    assert_eq!(plain.peek("hunter2").await.is_some(), !cfg!(feature = "redis"));
    plain.put("session", true).await.unwrap();
    assert!(check(&plain, "session").await);
    assert_eq!(logs.count("`.hash_key()` to its cache"), usize::from(cfg!(feature = "redis")));
}
