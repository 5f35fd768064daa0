//! A batch's dependencies are stored once, and not once for each of its keys.

use std::collections::HashMap;

use seawall::{Mode, cached, cached_batch};
use test_servers::{Proxy, Server};

use crate::patient;
use crate::support::{Db, DbError, Row, begin, row, secs, start, until};

#[cached(name = "owner", ttl = "1h", local_ttl = "1h", skip(db), handle = owners)]
async fn owner(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "card", ttl = "1h", local_ttl = "1h", skip(db), handle = cards)]
async fn card(db: &Db, id: u64) -> Row {
    owner(db, id).await
}

#[cached_batch(cards, keys = ids, skip(db))]
async fn many_cards(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
    let mut found = HashMap::new();
    for &id in ids {
        found.insert(id, owner(db, id).await?.unwrap_or_default());
    }
    Ok(found)
}

fn ids(count: u64) -> Vec<u64> {
    (0..count).collect()
}

pub fn list_keys(server: &Server) -> Vec<String> {
    server.keys().into_iter().filter(|key| key.starts_with("cache:#list:")).collect()
}

#[tokio::test]
async fn the_bytes_of_a_batch_grow_as_its_keys_do() {
    let bytes_for = async |count| {
        let (server, db) = (Server::start(), Db::new());
        let proxy = Proxy::to(server.port);
        // No lease is renewed, which would add bytes for the time that the load takes.
        let writer = start(patient(proxy.url()).lease(secs(3600))).await;
        writer.run(many_cards(&db, &ids(count))).await.unwrap();
        let bytes = proxy.request_bytes();

        let reader = start(patient(server.url())).await;
        assert_eq!(reader.run(many_cards(&db, &ids(count))).await.unwrap().len() as u64, count);
        assert_eq!(reader.enter(|| cards().stats().backend_hits), count);
        bytes
    };
    let [small, large] = [bytes_for(60).await, bytes_for(600).await];
    assert!(large < small * 11, "{small} bytes, and {large} for ten times the keys");
}

#[tokio::test]
async fn an_input_ends_every_record_of_the_batch_and_the_reload_removes_their_list() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    many_cards(&db, &ids(20)).await.unwrap();
    let old_lists = list_keys(&server);
    assert!(old_lists.len() == 1 && cards().peek(&3).await.is_some());

    db.set(7, "new");
    owners().invalidate(&7).await.unwrap();
    assert_eq!([cards().peek(&3).await, cards().peek(&7).await], [None, None]);
    assert_eq!(many_cards(&db, &ids(20)).await.unwrap()[&7], "new");
    let lists = list_keys(&server);
    assert!(lists.len() == 1 && lists != old_lists, "{lists:?}");
}

#[tokio::test]
async fn a_record_whose_list_is_gone_or_damaged_is_a_miss() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    for is_damaged in [false, true] {
        many_cards(&db, &ids(20)).await.unwrap();
        assert!(cards().peek(&3).await.is_some());
        let key = &list_keys(&server)[0];
        let text = server.get(key).unwrap();
        match is_damaged {
            true => server.set(key, format!("{}\n", text.rsplit_once(' ').unwrap().0).as_bytes()),
            false => server.run(&format!("DEL {key}")),
        }
        assert_eq!(cards().peek(&3).await, None);
    }
    many_cards(&db, &ids(20)).await.unwrap();
    assert!(cards().peek(&3).await.is_some(), "the next batch mends the list");
}

#[tokio::test]
async fn copies_that_were_read_one_by_one_follow_the_list() {
    let (server, db) = (Server::start(), Db::new());
    let writer = start(patient(server.url())).await;
    writer.run(many_cards(&db, &ids(20))).await.unwrap();
    let _reader = start(patient(server.url())).await.isolate();
    for id in [1, 2] {
        assert_eq!(card(&db, id).await, row("old"));
    }
    assert_eq!(cards().stats().backend_hits, 2);
    let explanation = cards().explain(&1).await.to_string();
    assert!(explanation.contains("cache:owner:"), "{explanation}");

    owners().invalidate(&19).await.unwrap();
    assert_eq!([cards().peek(&1).await, cards().peek(&2).await], [None, None]);
}

#[tokio::test]
async fn a_batch_that_waits_for_another_process_checks_the_list_a_few_times() {
    const KEYS: u64 = 300;
    let (server, db) = (Server::start(), Db::new());
    let config = patient(server.url()).lease(secs(60));
    let (first, second) = (start(config.clone()).await, start(config).await);
    let batch = |db: Db| async move { many_cards(&db, &ids(KEYS)).await.unwrap().len() as u64 };
    for id in 1..KEYS {
        first.run(owner(&db, id)).await.unwrap();
    }
    let gate = db.gate();
    let loading = begin(first.run(batch(db.clone()))).await;
    db.reaches(KEYS as usize).await;
    let waiting = begin(second.run(batch(db.clone()))).await;
    until(async || server.get("cache:card:299").is_some_and(|it| it.starts_with("sw1 W"))).await;

    server.run("CONFIG RESETSTAT");
    drop(gate);
    assert_eq!([loading.await.unwrap(), waiting.await.unwrap()], [KEYS; 2]);
    assert_eq!(second.enter(|| cards().stats().loads), 0);
    let reads = server.count("keyspace_hits");
    assert!(reads < KEYS * KEYS / 4, "{reads}, where each key alone makes {KEYS}");
}
