//! The admin routes and the metrics.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::tempdir;
use test_servers::wait_for;

use crate::process::{MEMORY, Shop, execute};

const MASS_EXPIRY: &str = r#"{"drill": "mass_expiry", "defended": true}"#;

#[test]
fn every_admin_route_needs_the_token() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), &[MEMORY[0], ("SHOP_ADMIN_TOKEN", " sesame\r\n")]);
    assert!(!shop.token.contains("sesame"), "a token from the environment is not printed");
    for (line, body) in [
        ("GET /admin/token", ""),
        ("GET /admin/audit", ""),
        ("POST /admin/shops/1/refresh", r#"{"reason": "a test"}"#),
        ("GET /admin/caches/shop/explain?key=1", ""),
        ("GET /admin/caches/shop/profile", ""),
        ("POST /admin/caches/shop/clear", ""),
        ("PUT /admin/caches/open/enabled", "false"),
        ("POST /admin/drills", r#"{"drill": "scan", "defended": true}"#),
    ] {
        for wrong in ["", "sesam", "sesame2"] {
            assert_eq!(shop.send_as(wrong, line, body).0, 401, "{line}");
        }
        assert!(matches!(shop.send_as("sesame", line, body).0, 200 | 204), "{line}");
    }
    assert_eq!(shop.send_as("sesame", "POST /admin/caches/typo/clear", "").0, 404);

    let before = shop.queries();
    for path in ["/shops/1/open", "/shops/1/open", "/shops/1", "/shops/1", "/shops/88888"] {
        shop.get(path);
    }
    assert_eq!(shop.queries() - before, 3, "`open` is off, and `shop` is empty but has its filter");
}

#[test]
fn a_forced_refresh_has_a_reason_a_limit_and_a_record() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    let refresh = |id, reason| {
        shop.send(
            &format!("POST /admin/shops/{id}/refresh"),
            &format!(r#"{{"reason": "{reason}"}}"#),
        )
    };
    execute(
        folder.path(),
        "DROP TRIGGER shop_edited; UPDATE shops SET name = 'Fixed' WHERE id = 1",
    );
    assert_eq!(shop.get("/shops/1")["name"], "Tea House 1");
    assert_eq!(refresh(1, " ").0, 400);
    assert_eq!(refresh(1, "a fix by hand").1["name"], "Fixed");
    assert_eq!([1, 1, 1, 2].map(|id| refresh(id, "again").0), [200, 200, 429, 200]);
    let audit = shop.get("/admin/audit");
    assert_eq!(
        (audit.as_array().unwrap().len(), &audit[3]["reason"]),
        (4, &"a fix by hand".into())
    );
    execute(folder.path(), "UPDATE audit SET at = at - 601");
    assert_eq!(refresh(1, "later").0, 200);
}

#[test]
fn a_key_is_explained_by_its_parts() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    shop.get("/regions/3/shops");
    let found = shop.get("/admin/caches/region/explain?key=3&key=%201");
    assert_eq!(found["explanation"]["served_from"], "local");
    assert!(found["text"].as_str().unwrap().contains("tags: region:3"), "{found}");
    let text = |query| shop.get(&format!("/admin/caches/{query}"))["text"].to_string();
    assert!(text("region/explain?key=3").contains("have 2 parts, not 1"));
    assert!(text("shop/explain?key=77777").contains("the Bloom filter has never seen"));
    assert!(text("types/explain").contains("fresh local copy"));
    assert_eq!(shop.send("GET /admin/caches/shop/explain?id=1", "").0, 400);
    assert_eq!(shop.send("GET /admin/caches/typo/explain?key=1", "").0, 404);
}

#[test]
fn a_drill_runs_alone_and_tells_of_a_pause_and_of_evictions() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), &[MEMORY[0], ("SEAWALL_MAX_BYTES", "192KiB")]);
    std::thread::scope(|threads| {
        let drill = threads.spawn(|| shop.send("POST /admin/drills", MASS_EXPIRY));
        wait_for("the drill", || shop.get("/status")["drill_calls"] != 0);
        for (line, body, status) in [
            ("POST /admin/drills", r#"{"drill": "scan", "defended": true}"#, 409),
            ("PUT /admin/caches/shop.lab.avalanche.jittered/enabled", "false", 409),
            ("POST /admin/caches/shop.lab.avalanche.jittered/clear", "", 409),
            ("POST /admin/caches/open/clear", "", 204),
        ] {
            assert_eq!(shop.send(line, body).0, status, "{line}");
        }
        shop.signal("STOP");
        std::thread::sleep(Duration::from_secs(1));
        shop.signal("CONT");
        let (_, run) = drill.join().unwrap();
        assert_eq!([&run["was_paused"], &run["lacked_room"]], [true, true]);
        let counts = run["timeline"].as_array().unwrap().iter().map(|it| it[1].as_u64().unwrap());
        assert_eq!((&run["calls"], &run["queries"]), (&20_000.into(), &counts.sum::<u64>().into()));
    });
}

#[test]
fn a_drill_does_not_hold_the_shutdown_back() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    std::thread::scope(|threads| {
        let drill = threads.spawn(|| shop.send("POST /admin/drills", MASS_EXPIRY));
        wait_for("the drill", || shop.get("/status")["drill_calls"] != 0);
        shop.signal("INT");
        let told = drill.join().unwrap().1;
        assert_eq!(told["error"], "the shop is stopping, so this drill has no result");
    });
}

#[cfg(feature = "redis")]
#[test]
fn a_lost_filter_is_rebuilt_and_a_lost_redis_spoils_a_drill() {
    let (folder, mut server) = (tempdir().unwrap(), test_servers::Server::start());
    let shop = Shop::start(folder.path(), &[("REDIS_URL", &server.url())]);
    server.run("FLUSHALL");
    let mut absent = 900_000..;
    wait_for("the filter", || {
        shop.cache_headers(&format!("/shops/{}", absent.next().unwrap()))[0] == "HIT"
    });
    std::thread::scope(|threads| {
        let before = shop.get("/status")["drill_calls"].take();
        let drill = threads.spawn(|| shop.send("POST /admin/drills", MASS_EXPIRY));
        wait_for("the drill", || shop.get("/status")["drill_calls"] != before);
        server.kill();
        assert_eq!(drill.join().unwrap().0, 503);
    });
}

fn promtool(arguments: &[&str], input: &str) {
    let mut command = Command::new(std::env::var("PROMTOOL").unwrap_or("promtool".into()));
    let child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
    let mut child = child.expect("install promtool, or set PROMTOOL to its path");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "promtool {arguments:?}");
}

#[test]
fn the_metrics_pass_promtool() {
    let folder = tempdir().unwrap();
    let (_, metrics) = Shop::start(folder.path(), MEMORY).send_as("", "GET /metrics", "");
    assert!(metrics.contains("seawall_loads_total{cache=\"shop\"} 200\n"));
    promtool(&["check", "metrics"], &metrics);
}
