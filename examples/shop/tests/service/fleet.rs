//! Shops that share one Redis and one database.

use serde_json::json;
use tempfile::tempdir;
use test_servers::{Proxy, Server, wait_for};

use crate::process::Shop;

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
