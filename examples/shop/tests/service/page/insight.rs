//! The audit, the memory budget and the profile, as the page shows them.

use serde_json::json;
use test_servers::wait_for;

use super::{SHOP_ROW, Site, assert_side_by_side, figures, link, open};
use crate::browser::Browser;
use crate::process::execute;

#[test]
fn the_audit_finds_and_mends_rows_that_changed_unannounced() {
    let site = Site::new();
    let shop = site.start(&[("SEAWALL_AUDIT", "25%"), ("SEAWALL_AUDIT_GRACE", "200ms")]);
    let mut browser = open(&link(&shop));
    browser.click("#silent_write button");
    assert_eq!(figures(&mut browser, "silent_write"), [10, 0]);
    for side in ["without", "with"] {
        assert!(browser.text(&format!("#silent_write .{side}")).contains("10 of 30 at first"));
    }
    let summary = browser.text("#silent_write .summary");
    assert!(
        summary.contains("from 10 to 0") && summary.contains("found 10 mismatches"),
        "{summary}"
    );
    assert!(!summary.contains("evicted"), "{summary}");
    assert_side_by_side(&mut browser, "silent_write");
    let [without, with] = ["without", "with"].map(|side| {
        browser.ask(&format!("#silent_write .{side} path"), "it.getBBox().width").as_f64().unwrap()
    });
    assert!(0.0 < with && with < without, "the bars end at {with} and {without}");
    browser.photograph("audit-drill");

    // The drill's rows were copies, and its mismatches are not the shop's.
    let mismatches = |name| format!("[data-name='{name}'] [data-label=Mismatches]");
    browser.text_when(&mismatches("shop.lab.audit.on"), |text| text == "10");
    assert_eq!(browser.text("[data-name='shop.lab.audit.off'] [data-label=Audited]"), "0");
    assert!(browser.text("#audit").contains("0 mismatches in 0 audited hits For 25% of hits"));
    assert_eq!(shop.get("/shops/1/coupons"), json!({ "coupons": 100 }));

    let is_open = || shop.get("/shops/1/open")["open"] == true;
    assert!(is_open());
    execute(site.folder.path(), "DROP TRIGGER shop_opened; UPDATE shops SET open = 0 WHERE id = 1");
    assert!(is_open());
    wait_for("the audit", || !is_open());
    assert!(browser.text_with("#audit", "1 mismatch in").contains("It mended entries of “open”"));
    assert_eq!(browser.text(&mismatches("open")), "1");
    browser.ask("#audit", "it.scrollIntoView()");
    browser.photograph("audit");

    drop(shop);
    let shop = site.start(&[("SEAWALL_AUDIT", "off")]);
    browser.go_to(&link(&shop));
    browser.text_with("#audit", "Off Nothing checks the hits");
    browser.text_with("#token-state", "Accepted");
    browser.click("#silent_write button");
    browser.text_with("#silent_write .message", "The audit is off");
}

#[test]
fn bytes_hot_keys_and_the_curve_show_and_no_secret_does() {
    const MARKUP: &str = "<img><script>";
    let site = Site::new();
    let shop = site.start(&[("SEAWALL_MAX_BYTES", "128KiB")]);
    let (_, login) = shop.send("POST /session", r#"{"name": "Tea"}"#);
    let session = login["token"].as_str().unwrap();
    // More shops than the budget has room for, with the low ids asked for most.
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let ids = [(); 100].map(|()| (50.0 * 60_f64.powf(random.f64())).floor().to_string());
        shop.get(&format!("/shops?ids={}", ids.join(",")));
        for _ in 0..5 {
            shop.get("/shops/7");
        }
        shop.get("/shop-names/%3Cimg%3E%3Cscript%3E");
        assert_eq!(shop.send_as(session, "GET /session", "").0, 200);
    }

    let mut browser = open(&shop.url);
    browser.text_with("#profile-state", "This needs the admin token");
    assert!(!shop.get("/status").to_string().contains("img"), "anyone may read that");
    let kibibytes = |text: &str| text.split_once(" KiB").unwrap().0.parse::<f64>().unwrap();
    wait_for("the bytes on the page to be the shop's", || {
        let status = shop.get("/status");
        let cache = status["caches"].as_array().unwrap().iter().find(|it| it["name"] == "shop");
        let cell = format!("{SHOP_ROW} [data-label=Bytes]");
        [(&*cell, cache.unwrap()), ("#budget-used", &status["budget"])].iter().all(
            |(place, held)| {
                (kibibytes(&browser.text(place)) - held["bytes"].as_f64().unwrap() / 1024.0).abs()
                    < 0.1
            },
        )
    });
    let used = kibibytes(&browser.text_with("#budget-used", "of 128 KiB"));
    assert!(used > 64.0, "{used}");

    browser.go_to(&link(&shop));
    browser.text_with("#profile-state", "calls in the last");
    assert_eq!(browser.text("#hot-keys .key"), "7");
    let profile = shop.get("/admin/caches/shop/profile");
    let curve = profile["curve"].as_array().unwrap();
    let ratios: Vec<_> = curve.iter().map(|it| it["hit_ratio"].as_f64().unwrap()).collect();
    assert!(ratios[0] < ratios[1] && ratios[1] < ratios[3], "{ratios:?}");
    assert_eq!(browser.text("#rooms"), "Half Now Twice Ten times");
    for (place, ratio) in ratios.into_iter().enumerate() {
        let cell = browser.text(&format!("#ratios :nth-child({})", place + 1));
        let number: f64 = cell.trim_end_matches('%').parse().unwrap();
        let point = format!("it.getAttribute('d').slice(1).split('L')[{place}].split(' ')[1] * 1");
        let height = 100.0 - browser.ask("#curve .line", &point).as_f64().unwrap();
        assert!((number - 100.0 * ratio).abs() < 0.1 && (height - number).abs() < 0.1, "{cell}");
        assert!(browser.ask("#curve", "it.ariaLabel").to_string().contains(&cell));
    }
    browser.ask("#profile", "it.scrollIntoView()");
    browser.photograph("profile");

    let choose = |browser: &mut Browser, name: &str| {
        browser.ask("#profiled", &format!("it.value = '{name}', it.onchange()"));
    };
    choose(&mut browser, "named");
    browser.text_with("#hot-keys", MARKUP);
    assert_eq!(browser.evaluate("document.images.length"), 0);
    choose(&mut browser, "region");
    browser.text_with("#profile-state", "No calls");
    assert_eq!(browser.text("#profile-figures"), "");
    choose(&mut browser, "session");
    browser.text_with("#hot-keys", "sha256");
    assert!(!shop.get("/admin/caches/session/profile").to_string().contains(session));

    for width in [320, 390, 730, 960] {
        browser.resize(width, 844);
        assert_eq!(browser.overflowing_elements(), 0, "at {width}");
    }
    browser.resize(390, 844);
    for part in ["audit", "profile"] {
        browser.ask(&format!("#{part}"), "it.scrollIntoView()");
        browser.photograph(&format!("narrow-{part}"));
    }
}
