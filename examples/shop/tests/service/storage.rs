//! The database file.

use serde_json::json;
use tempfile::tempdir;
use test_servers::wait_for;

use crate::process::{MEMORY, Shop, command, execute};

#[test]
fn a_database_of_format_1_opens_whole() {
    let folder = tempdir().unwrap();
    execute(folder.path(), include_str!("../format-1.sql"));
    let shop = Shop::start(folder.path(), MEMORY);
    let kept = json!({ "id": 7, "name": "Kept", "type_id": 3, "brand_id": 4, "region_id": 5 });
    assert_eq!(shop.get("/shops?ids=1,7"), json!([kept]));
    assert_eq!(shop.get("/shops/7/open"), json!({ "open": false }));
    assert_eq!(shop.get("/shops/7/coupons"), json!({ "coupons": 6 }));
    assert_eq!(shop.get("/shop-types"), json!([{ "id": 3, "name": "Bakery" }]));
    assert_eq!(
        shop.get("/admin/audit"),
        json!([{ "at": 1_798_000_000, "shop_id": 7, "reason": "Why" }])
    );
    assert_eq!(shop.send("POST /shops", r#"{"name": "Next", "type_id": 3}"#).1["id"], 8);
}

#[test]
fn a_write_behind_the_services_back_reaches_the_cache() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    let read = || {
        [
            shop.get("/shops/1/coupons")["coupons"].take(),
            shop.get("/regions/1/shops")[0]["id"].take(),
        ]
    };
    assert_eq!(read(), [100, 1]);
    execute(folder.path(), "UPDATE shops SET coupons = 5, region_id = 2 WHERE id = 1");
    wait_for("the outbox", || read() == [5, 251]);
}

#[test]
fn a_file_that_is_not_ours_is_refused_and_left_alone() {
    let (newer, junk) = (tempdir().unwrap(), tempdir().unwrap());
    execute(newer.path(), "PRAGMA user_version = 2");
    std::fs::write(junk.path().join("shop.db"), "not a database").unwrap();
    for (folder, cause) in [(&newer, "has format 2"), (&junk, "not a database")] {
        let output = command(folder.path(), MEMORY).args(["--port", "0"]).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(cause), "{message}");
    }
    assert_eq!(std::fs::read_to_string(junk.path().join("shop.db")).unwrap(), "not a database");
}
