//! Passwords, ACL users, database numbers and sockets.

use std::convert::Infallible;

use seawall::cached;
use test_servers::{Cluster, Server};

use crate::support::{Db, Logs, row, start, until};
use crate::traffic::{cache, get};
use crate::{patient, refusal};

fn login(server: &Server, credentials: &str) -> String {
    server.url().replace("//", &format!("//{credentials}@"))
}

/// The grants as the manual gives them.
fn documented_grants() -> String {
    let (_, rest) = include_str!("../../docs/redis.md").split_once("ACL SETUSER seawall").unwrap();
    let words = rest.split("```").next().unwrap().split_whitespace();
    words.filter(|word| word.starts_with(['+', '~', '&'])).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn the_documented_grants_are_enough_and_each_missing_one_is_named() {
    #[cached(name = "access.everything", ttl = "1h", tags = ["all"], bloom(capacity = 10, error_rate = 0.01), handle = every)]
    async fn everything(id: u64) -> Option<u64> {
        Some(id)
    }
    let (server, grants) = (Server::start(), documented_grants());
    let url = login(&server, "app:hunter2");
    for missing in grants.split(' ').filter(|grant| *grant != "+info") {
        let rest: Vec<_> = grants.split(' ').filter(|grant| *grant != missing).collect();
        server.run(&format!("ACL SETUSER app reset resetchannels on >hunter2 {}", rest.join(" ")));
        let message = refusal(patient(format!("{url}/1"))).await;
        assert!(message.contains(missing), "{missing}: {message}");
    }

    server.run(&format!("ACL SETUSER app reset resetchannels on >hunter2 {grants}"));
    let _process = start(patient(format!("{url}/1"))).await.isolate();
    let ids = || futures_util::stream::iter([Ok::<_, Infallible>(1)]);
    every().rebuild_bloom(ids).await.unwrap();
    assert_eq!(tokio::join!(everything(1), everything(2)), (Some(1), None));
    every().put(&2, Some(3)).await.unwrap();
    every().expire(&2).await.unwrap();
    seawall::invalidate_tag("all").await.unwrap();
    every().clear().await.unwrap();
    assert_eq!(every().stats().backend_errors, 0);
}

#[tokio::test]
async fn a_wrong_address_is_an_error_that_names_its_cause() {
    let (server, cluster) =
        (Server::with_config("requirepass p@ss/hunter2", &[]), Cluster::start());
    let logs = Logs::capture(tracing::Level::TRACE);
    let right = login(&server, ":p%40ss%2Fhunter2");
    for (url, cause) in [
        (server.url(), "asks for a password"),
        (login(&server, ":hunter2"), "refused the user name or the password"),
        (login(&server, "nobody:hunter2"), "refused the user name or the password"),
        (format!("{right}/99"), "database number"),
        (right.replace("redis:", "redis+cluster:"), "no Cluster node"),
        (right.replace("redis:", "http:"), "must start with redis://"),
        (format!("{right}x"), "port"),
        (cluster.nodes[0].url(), "use redis+cluster://"),
    ] {
        let message = refusal(patient(url)).await;
        assert!(message.contains(cause), "{cause}: {message}");
    }
    for url in [format!(" {right}/ \r\n"), login(&server, ":p@ss/hunter2")] {
        start(patient(url)).await.run(cache().invalidate(&1)).await.unwrap();
    }
    assert_eq!(logs.count("hunter2"), 0);
}

#[tokio::test]
async fn databases_and_namespaces_stay_apart() {
    let (server, db) = (Server::start(), Db::new());
    let first = start(patient(format!("{}/3", server.url()))).await;
    first.run(get(&db, 1)).await.unwrap();
    assert!(server.info("keyspace").contains("db3:keys=3,"));
    db.set(1, "new");
    for config in [patient(server.url()), patient(format!("{}/3", server.url())).namespace("b")] {
        let other = start(config).await;
        assert_eq!(other.run(get(&db, 1)).await, row("new"));
        other.run(cache().clear()).await.unwrap();
    }
    assert_eq!(first.run(get(&db, 1)).await, row("old"));
}

#[tokio::test]
async fn a_sentinel_url_carries_both_logins_and_a_database() {
    let master = Server::with_config("requirepass hunter2", &[]);
    let config = format!(
        "requirepass other\nsentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main hunter2",
        master.port
    );
    let sentinel = Server::with_config(&config, &["--sentinel"]);
    let url = format!("redis+sentinel://:hunter2@127.0.0.1:{}", sentinel.port);
    assert!(refusal(patient(format!("{url}/main"))).await.contains("sentinel_password"));
    assert!(
        refusal(patient(format!("{url}/typo?sentinel_password=other"))).await.contains("no master")
    );
    let process = start(patient(format!("{url}/main/2?sentinel_password=other"))).await;
    process.run(cache().invalidate(&1)).await.unwrap();
}

#[tokio::test]
async fn a_unix_socket_and_valkeys_scheme_reach_the_same_server() {
    let (folder, db) = (tempfile::tempdir().unwrap(), Db::new());
    let socket = folder.path().join("redis.sock").display().to_string();
    let server = Server::with_config(&format!("unixsocket {socket}\nrequirepass hunter2"), &[]);
    let by_socket = start(patient(format!("unix://:hunter2@{socket}?db=2"))).await;
    let by_port = login(&server, ":hunter2").replace("redis:", "valkey:") + "/2";
    let by_port = start(patient(by_port)).await;
    for process in [&by_socket, &by_port] {
        assert_eq!(process.run(get(&db, 1)).await, row("old"));
    }
    assert_eq!(db.queries(), 1);
    db.set(1, "new");
    by_port.run(cache().invalidate(&1)).await.unwrap();
    until(async || by_socket.run(get(&db, 1)).await == row("new")).await;
}
