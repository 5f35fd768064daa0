//! The public routes, on each backend.

use serde_json::json;
use tempfile::tempdir;

use crate::process::{MEMORY, Shop};

fn every_read_follows_every_write(variables: &[(&str, &str)]) {
    let folder = tempdir().unwrap();
    let audit = [("SEAWALL_AUDIT", "100%")];
    let shop = Shop::start(folder.path(), &[variables, &audit].concat());
    let read_all = |id: u32| {
        let of_shop =
            ["", "/open", "/coupons", "/delivery-area"].map(|it| format!("/shops/{id}{it}"));
        let others = ["/regions/900/shops".into(), format!("/brands/9000/branches/{id}")];
        of_shop.iter().chain(&others).map(|path| shop.get(path)).collect::<Vec<_>>()
    };
    let absent = read_all(25_001);
    assert_eq!(
        (&absent[0], &absent[4]),
        (&json!({ "error": "there is no such shop" }), &json!([]))
    );

    let draft = r#"{"name": " O'Brien; -- 茶 ", "region_id": 900, "brand_id": 9000, "coupons": 1}"#;
    let (status, created) = shop.send("POST /shops", draft);
    assert_eq!(
        (status, &created["id"], &created["name"]),
        (201, &json!(25_001), &json!("O'Brien; -- 茶"))
    );
    let seen = read_all(25_001);
    assert_eq!(seen[..3], [created.clone(), json!({ "open": true }), json!({ "coupons": 1 })]);
    assert_eq!(seen[3]["corners"].as_array().unwrap().len(), 360);
    assert_eq!((&seen[4], &seen[5]["branches"]), (&json!([created]), &json!(1)));

    assert_eq!(shop.send("POST /shops/25001/coupons", ""), (200, json!({ "coupons": 0 })));
    assert_eq!(shop.send("POST /shops/25001/coupons", "").0, 409);
    assert_eq!(shop.get("/shops/25001/coupons"), json!({ "coupons": 0 }));

    let (_, moved) =
        shop.send("PUT /shops/25001", r#"{"name": "Moved", "region_id": 901, "open": false}"#);
    let after = read_all(25_001);
    assert_eq!(after[..2], [moved.clone(), json!({ "open": false })]);
    assert_eq!((&after[4], &after[5]["name"]), (&json!([]), &json!("Moved")));
    assert_ne!(after[3], seen[3]);
    assert_eq!(shop.send("PUT /shops/25001", &moved.to_string()), (200, moved));

    assert_eq!(shop.send("DELETE /shops/25001", "").0, 204);
    assert_eq!(read_all(25_001), absent);
    assert_eq!(shop.send("DELETE /shops/25001", "").0, 404);

    composed_reads_follow_too(&shop);

    let caches = shop.get("/status")["caches"].take();
    let total = |field| -> u64 {
        caches.as_array().unwrap().iter().map(|it| it[field].as_u64().unwrap()).sum()
    };
    assert!(total("audited") > 0 && total("audit_mismatches") == 0, "{caches}");
}

fn composed_reads_follow_too(shop: &Shop) {
    let coupons = || [1, 2].map(|id| shop.get(&format!("/shops/{id}/overview"))["coupons"].clone());
    let transfer = |to: u32, count: u32| {
        shop.send(
            "POST /coupon-transfers",
            &json!({ "from": 1, "to": to, "coupons": count }).to_string(),
        )
    };
    assert_eq!(coupons(), [100, 100]);
    assert_eq!(
        transfer(2, 30),
        (200, json!({ "from": { "coupons": 70 }, "to": { "coupons": 130 } }))
    );
    assert_eq!(coupons(), [70, 130]);
    assert_eq!([transfer(2, 71).0, transfer(99_999, 1).0, transfer(1, 1).0], [409, 404, 400]);
    assert_eq!(coupons(), [70, 130], "those were rolled back");

    let named = |name: &str| shop.get(&format!("/shop-names/{name}"))["id"].clone();
    for _ in 0..3 {
        assert_eq!([named("Tea%20House%201%20"), named("Renamed")], [json!(1), json!(null)]);
    }
    shop.send("PUT /shops/1", r#"{"name": "Renamed", "type_id": 3}"#);
    assert_eq!([named("Tea%20House%201"), named("Renamed")], [json!(null), json!(1)]);
    let overview = shop.get("/shops/1/overview");
    assert_eq!([&overview["shop"]["name"], &overview["kind"]], ["Renamed", "Bakery"]);
}

#[cfg(any(feature = "memory", feature = "moka"))]
#[test]
fn in_memory() {
    every_read_follows_every_write(MEMORY);
}

#[cfg(feature = "redis")]
#[test]
fn on_redis_and_on_two_tiers() {
    let server = test_servers::Server::start();
    for backend in ["redis", "tiered"] {
        every_read_follows_every_write(&[
            ("REDIS_URL", &server.url()),
            ("SEAWALL_BACKEND", backend),
        ]);
    }
    assert!(server.get("cache:area:v1:25001").is_none_or(|entry| entry.contains("absent")));
}

#[test]
fn repeated_reads_and_absent_ids_spare_the_database() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    let before = shop.queries();
    for _ in 0..3 {
        let shops = shop.get("/shops?ids=9002,%209001,,9002,1,77777,");
        let ids: Vec<_> = shops.as_array().unwrap().iter().map(|shop| &shop["id"]).collect();
        assert_eq!(ids, [9002, 9001, 1]);
        assert_eq!(shop.get("/shops/9001")["name"], "Tea House 9001");
        assert_eq!(shop.get("/shop-types")[1], json!({ "id": 2, "name": "Noodle Bar" }));
    }
    for id in [0, -1, 25_001, 88_888] {
        assert_eq!(shop.send(&format!("GET /shops/{id}"), "").0, 404);
    }
    assert_eq!(shop.queries() - before, 1);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    let too_many = format!("GET /shops?ids={}", "1,".repeat(101));
    for (line, body, status, cause) in [
        ("GET /shops/abc", "", 400, "\"abc\" is not an id"),
        ("GET /brands/1/branches/x", "", 400, "\"x\" is not an id"),
        ("GET /shops/99999999999999999999", "", 400, "99999999999999999999"),
        ("GET /shops", "", 400, "`ids`"),
        ("GET /shops?ids=1,x", "", 400, "\"x\""),
        (&too_many, "", 400, "at most 100"),
        ("GET /regions/1/shops?page=0", "", 400, "page"),
        ("POST /shops", "{", 400, "EOF"),
        ("POST /shops", "{}", 400, "`name`"),
        ("PUT /shops/1", r#"{"nmae": "x"}"#, 400, "`nmae`"),
        ("PUT /shops/1", r#"{"open": "yes"}"#, 400, "open"),
        ("PUT /shops/1", r#"{"type_id": 99}"#, 400, "`type_id`"),
        ("PUT /shops/1", r#"{"id": 2}"#, 400, "`id`"),
        ("PUT /shops/1", &" ".repeat(17_000), 413, "16384 bytes"),
        ("POST /admin/drills", r#"{"drill": "scan"}"#, 400, "`defended`"),
        ("GET /admin/caches/typo/profile", "", 404, "cache"),
        ("PUT /shops/77777", "{}", 404, "shop"),
    ] {
        let (answered, error) = shop.send(line, body);
        assert!(
            answered == status && error["error"].as_str().unwrap().contains(cause),
            "{line}: {error}"
        );
    }
}
