//! What a caller sees of the cache: its headers, a session and a slow vendor.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::tempdir;
use test_servers::wait_for;

use crate::process::{MEMORY, Shop, command};

#[test]
fn headers_tell_how_a_read_was_answered_and_how_long_to_keep_it() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    for (path, headers) in [
        ("/shops/9000", ["MISS", "max-age=5"]),
        ("/shops/9000", ["HIT", "max-age=5"]),
        ("/shops?ids=9000,9001", ["MISS", "max-age=5"]),
        ("/shops/77777", ["HIT", "no-store"]),
        ("/shops/1/open", ["MISS", "no-store"]),
        ("/shops/abc", ["", "no-store"]),
    ] {
        assert_eq!(shop.cache_headers(path), headers, "{path}");
    }
    shop.send("PUT /admin/caches/shop/enabled", "false");
    assert_eq!(shop.cache_headers("/shops/9000"), ["BYPASS", "no-store"]);
}

#[test]
fn a_slow_vendor_is_not_waited_for_and_its_answer_is_kept() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    assert_eq!(shop.cache_headers("/shops/3/rating"), ["REFUSED", "no-store"]);
    wait_for("the vendor", || shop.get("/shops/3/rating") == json!({ "stars": 4 }));
    assert_eq!(shop.send("GET /shops/77777/rating", "").0, 404);
    let metrics = || shop.send_as("", "GET /metrics", "").1;
    assert!(metrics().contains("seawall_loads_total{cache=\"rating\"} 1\n"));
}

fn log_in(shop: &Shop) -> String {
    let (status, created) = shop.send("POST /session", r#"{"name": " Tea "}"#);
    assert_eq!(status, 201);
    created["token"].as_str().unwrap().to_owned()
}

fn whose(shop: &Shop, token: &str) -> Option<Value> {
    let (status, body) = shop.send_as(token, "GET /session", "");
    assert!(matches!(status, 200 | 401));
    (status == 200).then(|| serde_json::from_str::<Value>(&body).unwrap()["name"].take())
}

#[test]
fn a_session_lasts_while_it_is_used() {
    let folder = tempdir().unwrap();
    let shop = Shop::run(command(folder.path(), MEMORY).args(["--session-idle", "2 s"]));
    let [used, unused] = [(); 2].map(|()| log_in(&shop));
    for _ in 0..6 {
        sleep(Duration::from_millis(450));
        assert_eq!(whose(&shop, &used), Some(json!("Tea")));
    }
    assert_eq!(
        [whose(&shop, &unused), whose(&shop, "guess"), whose(&shop, "")],
        [None, None, None]
    );
    assert_eq!((shop.send_as(&used, "DELETE /session", "").0, whose(&shop, &used)), (204, None));
    assert_eq!(shop.send("POST /session", r#"{"name": ""}"#).0, 400);

    let refused = command(folder.path(), MEMORY).args(["--session-idle", "0s"]).output().unwrap();
    assert!(
        String::from_utf8(refused.stderr).unwrap().contains("--session-idle must be over zero")
    );
}

#[cfg(feature = "redis")]
#[test]
fn a_session_is_shared_under_its_digest_until_a_logout() {
    let (folder, server) = (tempdir().unwrap(), test_servers::Server::start());
    let shops = [(); 2].map(|()| Shop::start(folder.path(), &[("REDIS_URL", &server.url())]));
    let token = log_in(&shops[0]);
    assert_eq!(whose(&shops[1], &token), Some(json!("Tea")));
    let keys = server.keys().join(" ");
    assert!(keys.contains("cache:session:#sha256-") && !keys.contains(&token));
    assert_eq!(shops[0].send_as(&token, "DELETE /session", "").0, 204);
    wait_for("the logout", || whose(&shops[1], &token).is_none());
}

#[test]
fn a_login_that_is_not_stored_fails() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), &[("SEAWALL_BACKEND", "off")]);
    assert_eq!(shop.send("POST /session", r#"{"name": "Tea"}"#).0, 503);

    #[cfg(feature = "redis")]
    {
        let mut server = test_servers::Server::start();
        let shop = Shop::start(folder.path(), &[("REDIS_URL", &server.url())]);
        server.kill();
        let (status, refusal) = shop.send("POST /session", r#"{"name": "Tea"}"#);
        assert!(status == 503 && refusal["error"].to_string().contains("session"), "{refusal}");
    }
}
