//! Shops that share one Redis and one database.

use serde_json::json;
use tempfile::tempdir;
use test_servers::{Proxy, Server, wait_for};

use crate::process::{Shop, execute};

#[test]
fn two_processes_show_each_others_writes() {
    let (folder, server) = (tempdir().unwrap(), Server::start());
    let shops = [(); 2].map(|()| Shop::start(folder.path(), &[("REDIS_URL", &server.url())]));
    assert!(server.get("cache:shop:1").unwrap().contains(r#"{"id":1,"name":"Tea House 1","#));
    for (writer, reader, id) in [(&shops[0], &shops[1], 1), (&shops[1], &shops[0], 2)] {
        let (path, new_path) = (format!("/shops/{id}"), format!("/shops/{}", 25_000 + id));
        let region = format!("/regions/{id}/shops");
        let open = format!("{path}/open");
        let overview = format!("{path}/overview");
        for path in [&path, &open, &region, &new_path, &overview] {
            reader.get(path);
        }

        writer.send(&format!("PUT {path}"), r#"{"name": "Renamed", "open": false}"#);
        assert_eq!(reader.get(&open), json!({ "open": false }), "it keeps no copy of this");
        wait_for("the new name", || reader.get(&path)["name"] == "Renamed");
        wait_for("the region", || reader.get(&region)[0]["name"] == "Renamed");
        wait_for("the overview", || reader.get(&overview)["shop"]["name"] == "Renamed");
        writer.send("POST /shops", r#"{"name": "New"}"#);
        wait_for("the new shop", || reader.get(&new_path)["name"] == "New");
        writer.send(&format!("DELETE {path}"), "");
        wait_for("the deletion", || reader.get(&path)["error"].is_string());
    }
}

#[test]
fn a_crash_between_commit_and_invalidation_is_made_up_for() {
    let (folder, server) = (tempdir().unwrap(), Server::start());
    let proxy = Proxy::to(server.port);
    let shop = Shop::start(folder.path(), &[("REDIS_URL", &proxy.url())]);
    assert_eq!(shop.get("/shops/1/open"), json!({ "open": true }));
    // The commit succeeds, and no invalidation gets out before the kill.
    proxy.cut();
    assert_eq!(shop.send("PUT /shops/1", r#"{"name": "Renamed", "open": false}"#).0, 200);
    drop(shop);
    assert!(server.get("cache:shop:1").unwrap().contains("Tea House 1"));

    let shop = Shop::start(folder.path(), &[("REDIS_URL", &server.url())]);
    assert_eq!(shop.get("/shops/1")["name"], "Renamed");
    assert_eq!(shop.get("/shops/1/open"), json!({ "open": false }));
}

/// With concurrent writers, as in PostgreSQL, ids do not commit in their order. SQLite has one writer,
/// so the test chooses the ids.
#[test]
fn an_outbox_row_that_commits_after_a_higher_one_is_still_sent() {
    let (folder, server) = (tempdir().unwrap(), Server::start());
    let variables = [("REDIS_URL", &*server.url()), ("SEAWALL_TIMEOUT", "60s")];
    let _shop = Shop::start(folder.path(), &variables);
    let is_cached = |id| server.get(&format!("cache:shop:{id}")).is_some();
    assert!(is_cached(1) && is_cached(2));

    // Redis holds the first row's invalidation, so the second commits between the read and the delete.
    server.run("CLIENT PAUSE 60000 WRITE");
    execute(folder.path(), "INSERT INTO outbox VALUES (1000, 'shop', '1')");
    wait_for("the first row to be on its way", || server.count("blocked_clients") > 0);
    execute(folder.path(), "INSERT INTO outbox VALUES (999, 'shop', '2')");
    server.run("CLIENT UNPAUSE");
    wait_for("the first row", || !is_cached(1));
    wait_for("the row with the lower id", || !is_cached(2));
}
