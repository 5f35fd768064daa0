//! A Redis that goes back in time, while a process lives through it.

use futures_util::future::join_all;
use seawall::{Config, Mode, cached};
use test_servers::{Proxy, Server};

use crate::patient;
use crate::support::{Db, Logs, Process, Row, row, start, until};

#[cached(name = "rollbacks.role", ttl = "1h", tags = [id], bloom(capacity = 1000), skip(db), handle = roles)]
async fn role(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "rollbacks.can", ttl = "1h", skip(db))]
async fn can(db: &Db, id: u64) -> Row {
    role(db, id).await
}

#[cached(name = "rollbacks.session", ttl = "1h", idle = "30m", handle = sessions)]
async fn session(_id: u64) -> Option<String> {
    None
}

/// Rows 1 to 5 are each invalidated in another way, and row 200 is inserted. Row 0 stays.
const CHANGED: [u64; 6] = [1, 2, 3, 4, 5, 200];

async fn fill(process: &Process, db: &Db) {
    let ids = || futures_util::stream::iter((0..100).map(Ok::<u64, std::io::Error>));
    let fill = async {
        roles().rebuild_bloom(ids).await.unwrap();
        for id in [0].into_iter().chain(CHANGED) {
            until(async || can(db, id).await.is_ok() && can(db, id).await.is_ok()).await;
            sessions().put(&id, Some("in".into())).await.unwrap();
        }
    };
    process.run(fill).await;
}

async fn change(process: &Process, db: &Db) {
    CHANGED.iter().for_each(|id| db.set(*id, "new"));
    let change = async {
        roles().invalidate_many([1, 200]).await?;
        roles().expire(&2).await?;
        roles().put(&3, Some("new".into())).await?;
        seawall::invalidate_tag(4).await?;
        seawall::refresh(role(db, 5)).await.unwrap();
        sessions().invalidate(&1).await
    };
    process.run(change).await.unwrap();
}

async fn is_all_new(process: &Process, db: &Db) -> bool {
    let is_new = async |id| can(db, id).await == row("new") && role(db, id).await == row("new");
    let all = async { !join_all(CHANGED.map(is_new)).await.contains(&false) };
    process.run(all).await && process.run(session(1)).await.is_none()
}

/// Waits until each process has written a mark since the last invalidation.
async fn await_marks(server: &Server) {
    let marks = || server.query::<Vec<String>>(&["KEYS", "*:#mark:*"]);
    let read = || marks().iter().map(|key| server.get(key)).collect::<Vec<_>>();
    until(async || {
        let before = read();
        let reads = server.count("cmdstat_ping");
        until(async || server.count("cmdstat_ping") >= reads + 2 * before.len() as u64).await;
        read() == before
    })
    .await;
}

fn alone(url: String) -> Config {
    patient(url).mode(Mode::Redis)
}

/// A server whose default user has the manual's grants, with or without `+info`.
fn server_for(may_ask_who: bool) -> (Server, String) {
    let info = if may_ask_who { "" } else { "-info" };
    let server = Server::with_config(&format!("user app on >secret ~* &* +@all {info}"), &[]);
    let url = server.url().replace("//", "//app:secret@");
    (server, url)
}

#[tokio::test]
async fn what_a_recent_snapshot_lacks_is_repeated_and_the_rest_kept() {
    for may_ask_who in [true, false] {
        let ((mut server, url), db) = (server_for(may_ask_who), Db::new());
        let writer = start(alone(url.clone())).await;
        fill(&writer, &db).await;
        await_marks(&server).await;
        server.run("SAVE");
        change(&writer, &db).await;
        server.restart();

        assert!(is_all_new(&writer, &db).await, "the writer's very first reads");
        writer.run(seawall::shutdown()).await.unwrap();
        let new = start(alone(url)).await;
        assert!(is_all_new(&new, &db).await);
        let loads = db.queries();
        assert_eq!((new.run(can(&db, 0)).await, db.queries()), (row("old"), loads));
        assert!(new.run(session(0)).await.is_some());
    }
}

#[tokio::test]
async fn an_idle_process_repeats_the_invalidations_of_one_that_has_ended() {
    let (mut server, db) = (Server::start(), Db::new());
    let _witness = start(patient(server.url())).await;
    fill(&start(patient(server.url())).await, &db).await;
    await_marks(&server).await;
    server.run("SAVE");
    change(&start(patient(server.url())).await, &db).await;
    await_marks(&server).await;
    server.restart();
    let new = start(patient(server.url())).await;
    until(async || is_all_new(&new, &db).await).await;
    assert!(new.run(session(0)).await.is_some());
}

#[tokio::test]
async fn a_snapshot_from_before_a_process_began_is_ended_whole_and_only_once() {
    for filler in [0, 5_000] {
        let (mut server, db) = (Server::start(), Db::new());
        server.fill("", filler);
        fill(&start(patient(server.url())).await, &db).await;
        server.run("SAVE");
        change(&start(patient(server.url())).await, &db).await;
        let proxy = Proxy::to(server.port);
        let (first, late) = (start(alone(server.url())).await, start(alone(proxy.url())).await);
        await_marks(&server).await;
        proxy.redirect(test_servers::free_port());
        let logs = Logs::capture(tracing::Level::WARN);
        server.restart();

        assert!(is_all_new(&first, &db).await && first.run(session(0)).await.is_none());
        assert!(is_all_new(&start(alone(server.url())).await, &db).await);
        first.run(sessions().put(&7, Some("in".into()))).await.unwrap();
        proxy.redirect(server.port);
        until(async || late.run(session(7)).await.is_some()).await;
        assert_eq!(logs.count("gone back in time"), 1);
    }
}

#[tokio::test]
async fn a_switch_behind_one_address_loses_nothing() {
    let (old, db) = (Server::start(), Db::new());
    let config = format!("repl-diskless-sync-delay 0\nreplicaof 127.0.0.1 {}", old.port);
    old.run("CONFIG SET repl-diskless-sync-delay 0");
    let new = Server::with_config(&config, &[]);
    until(async || new.info("replication").contains("master_link_status:up")).await;
    let proxy = Proxy::to(old.port);
    let writer = start(alone(proxy.url())).await;
    fill(&writer, &db).await;
    await_marks(&old).await;
    new.run("REPLICAOF NO ONE");
    change(&writer, &db).await;
    proxy.redirect(new.port);
    proxy.reset();
    assert!(is_all_new(&writer, &db).await);
    writer.run(seawall::shutdown()).await.unwrap();
    let later = start(alone(new.url())).await;
    assert!(is_all_new(&later, &db).await && later.run(session(0)).await.is_some());
}

#[tokio::test]
async fn a_restart_or_a_reconnection_that_loses_nothing_ends_no_session() {
    for may_ask_who in [true, false] {
        let (mut server, url) = server_for(may_ask_who);
        let (writer, other) = (start(alone(url.clone())).await, start(alone(url)).await);
        for id in 0..2 {
            writer.run(sessions().put(&id, Some("in".into()))).await.unwrap();
            match id {
                0 => server.run("CLIENT KILL USER app"),
                _ => {
                    server.run("SAVE");
                    server.restart();
                }
            }
            for process in [&writer, &other] {
                until(async || process.run(session(id)).await.is_some()).await;
            }
            await_marks(&server).await;
            assert!(
                other.run(session(id)).await.is_some() && other.run(session(0)).await.is_some()
            );
        }
    }
}
