//! `clear` on a Redis that holds more than one page of keys, or is moving slots.

use futures_util::future::join_all;
use seawall::{Mode, cached};
use test_servers::{Cluster, Host, Proxy, Server};

use crate::patient;
use crate::support::{Db, Process, Row, begin, ms, row, start, until};

#[cached(name = "clears.page", ttl = "1h", null_ttl = "1h", skip(db), handle = pages)]
async fn page(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn alone(url: String) -> Process {
    start(patient(url).mode(Mode::Redis)).await
}

/// Nobody sweeps while another has the lease for that.
fn hold_sweeps(server: &Server) {
    server.run("SET cache:#lock:#sweep-0 held");
}

#[tokio::test]
async fn it_takes_a_few_round_trips_and_holds_at_once_for_a_process_that_hears_nothing() {
    let (server, db) = (Server::start(), Db::new());
    server.fill("", 50_000);
    hold_sweeps(&server);
    let (proxy, host) = (Proxy::to(server.port), Host::before(server.port));
    host.refuse("SUBSCRIBE", "ERR no pub/sub on this plan");
    let (deaf, writer) = (alone(host.url()).await, alone(proxy.url()).await);
    deaf.run(page(db.clone(), 1)).await.unwrap();
    deaf.run(pages().put(&2, Some("put".into()))).await.unwrap();
    server.set(
        "cache:clears.page:3",
        b"sw1 - value json 9007199254740991 9007199254740991 0 5d1c09e2a47b3f00 0 \"released\"",
    );
    assert_eq!(deaf.run(page(db.clone(), 3)).await, row("released"));
    let gate = db.gate();
    let loading = begin(deaf.run(page(db.clone(), 4))).await;
    db.reaches(2).await;
    gate.pass_later_ones();
    (1..=4).for_each(|id| db.set(id, "new"));

    writer.run(pages().invalidate(&9)).await.unwrap();
    proxy.delay_replies(ms(100));
    let before = proxy.round_trips();
    writer.run(pages().clear()).await.unwrap();
    let round_trips = proxy.round_trips() - before;
    assert!(round_trips <= 8, "{round_trips}");
    proxy.delay_replies(ms(0));
    drop(gate);
    assert_eq!(loading.await.unwrap(), row("old"));
    assert_eq!(
        server.entry_keys().iter().filter(|it| it.starts_with("cache:clears.page:")).count(),
        4
    );
    for id in 1..=4 {
        assert_eq!(deaf.run(pages().peek(&id)).await, None);
    }

    // What comes after it stays, and the rest is swept by whoever is left.
    assert_eq!(deaf.run(page(db.clone(), 1)).await, row("new"));
    deaf.run(pages().put(&2, Some("later".into()))).await.unwrap();
    drop(writer);
    server.run("DEL cache:#lock:#sweep-0");
    until(async || server.entry_keys() == ["cache:clears.page:1", "cache:clears.page:2"]).await;
    assert_eq!(deaf.run(page(db.clone(), 2)).await, row("later"));
    assert_eq!(host.violations(), [""; 0]);
}

#[tokio::test]
async fn a_record_that_is_expired_or_leased_after_a_cut_off_stays_void() {
    #[cached(name = "clears.stale", ttl = "1h", strategy = "logical_expire", skip(db), handle = stale)]
    async fn get(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let (server, db) = (Server::start(), Db::new());
    server.fill("", 5_000);
    hold_sweeps(&server);
    let (writer, other) = (alone(server.url()).await, alone(server.url()).await);
    writer.run(get(db.clone(), 1)).await.unwrap();
    db.set(1, "new");
    writer.run(stale().clear()).await.unwrap();
    other.run(stale().expire(&1)).await.unwrap();
    assert_eq!(other.run(get(db.clone(), 1)).await, row("new"));
}

#[tokio::test]
async fn it_works_on_a_redis_that_is_out_of_memory() {
    let (server, db) = (Server::start(), Db::new());
    server.fill("", 5_000);
    let _process = alone(server.url()).await.isolate();
    page(db.clone(), 1).await.unwrap();
    server.run("CONFIG SET maxmemory 1");
    pages().clear().await.unwrap();
    assert_eq!(pages().peek(&1).await, None);
    seawall::shutdown().await.unwrap();
    assert_eq!(server.entry_keys(), [""; 0]);
}

#[tokio::test]
async fn a_slot_that_is_left_migrating_costs_one_notice_and_lets_no_key_escape() {
    for (filler, moves_first) in [(0, false), (0, true), (5_000, false), (5_000, true)] {
        let (cluster, db) = (Cluster::start(), Db::new());
        cluster.fill(filler);
        let (writer, other) = (alone(cluster.url()).await, start(patient(cluster.url())).await);
        other.run(join_all((0..100).map(|id| page(db.clone(), id)))).await;
        let (slot, from) = cluster.place_of("cache:clears.page:1");
        let to = (from + 1) % 3;
        cluster.begin_migration(slot, from, to);
        let client = test_servers::redis::Client::open(cluster.nodes[0].url()).unwrap();
        let mut connection = client.get_connection().unwrap();
        let mut notices = connection.as_pubsub();
        notices.subscribe("cache:#notices:0").unwrap();

        if moves_first {
            cluster.move_keys(slot, from, to);
        }
        writer.run(pages().clear()).await.unwrap();
        cluster.move_keys(slot, from, to);
        assert_eq!(writer.run(pages().peek(&1)).await, None);
        until(async || other.run(pages().peek(&1)).await.is_none()).await;
        writer.run(seawall::shutdown()).await.unwrap();
        until(async || cluster.nodes.iter().all(|node| node.entry_keys().is_empty())).await;

        cluster.nodes[0].run("PUBLISH cache:#notices:0 end");
        let texts =
            std::iter::repeat_with(|| notices.get_message().unwrap().get_payload().unwrap());
        let clears =
            texts.take_while(|it: &String| it != "end").filter(|it| it.contains("cleared"));
        // Each master's sweep ends with another, for older releases.
        assert!((1..=if filler == 0 { 1 } else { 4 }).contains(&clears.count()));
    }
}

#[tokio::test]
async fn a_scan_begins_anew_when_another_server_takes_the_address() {
    let servers = [Server::start(), Server::start()];
    let write_old_entries = "for n = 1, 20000 do redis.call('SET', 'cache:clears.page:' .. n, \
                             'sw1 - value json 9007199254740991 9007199254740991 0 1 0 \"old\"') end";
    for server in &servers {
        server.query::<()>(&["EVAL", write_old_entries, "0"]);
    }
    let proxy = Proxy::to(servers[0].port);
    // No engine, which would end all that the second server has.
    let backend = patient(proxy.url()).into_settings().unwrap().backend.unwrap();
    let cutoff = "0000000000000001\n1 0-16383 cache:clears.page: cache:clears.page:";
    servers.iter().for_each(|server| server.set("cache:#cutoffs", cutoff.as_bytes()));
    proxy.delay_replies(ms(20));
    assert_eq!(backend.read("cache:clears.page:1").await, Ok(None));
    until(async || servers[0].count("cmdstat_scan") >= 5).await;
    let lease = servers[0].get("cache:#lock:#sweep-0").unwrap();
    servers[1].run(&format!("SET cache:#lock:#sweep-0 {lease} PX 2000"));
    proxy.redirect(servers[1].port);
    proxy.reset();
    proxy.delay_replies(ms(0));
    until(async || servers[1].get("cache:#cutoffs").is_none()).await;
    assert_eq!(servers[1].query::<Vec<String>>(&["KEYS", "cache:clears.page:*"]).len(), 0);
}
