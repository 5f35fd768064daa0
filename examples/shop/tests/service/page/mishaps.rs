//! What the page tells a person who does something in the wrong order, or whose shop fails.

use test_servers::wait_for;

use super::{SHOP_ROW, Site, figures, link, open};
use crate::process::{DEFAULT_AUDIT, Shop, execute};

const SESAME: (&str, &str) = ("SHOP_ADMIN_TOKEN", "sesame");

#[test]
fn signing_everyone_out_is_asked_first_and_no_login_is_lost() {
    const ROW: &str = "[data-name=session]";
    let site = Site::new();
    let shop = site.start(&[]);
    let log_in = || shop.send("POST /session", r#"{"name": "Tea"}"#);
    let works = |(_, login): &(u16, serde_json::Value)| {
        shop.send_as(login["token"].as_str().unwrap(), "GET /session", "").0 == 200
    };
    let (mut browser, first) = (open(&link(&shop)), log_in());
    for button in [".clear", ".switch"] {
        browser.click_times(&format!("{ROW} {button}"), 2);
        assert!(browser.text("#warning").contains("signs everyone out"), "{button}");
        browser.photograph("warning");
        // The focus is on the harmless answer.
        browser.press("Enter");
        browser.text_when("#warning", str::is_empty);
    }
    assert!(works(&first));

    browser.click(&format!("{ROW} .clear"));
    browser.click("#go-ahead");
    browser.text_with(ROW, "Cleared.");
    assert!(!works(&first) && works(&log_in()));

    browser.click(&format!("{ROW} .switch"));
    browser.click("#go-ahead");
    browser.text_with(ROW, "Off: nobody can log in");
    let (status, refusal) = log_in();
    assert!(status == 503 && refusal["error"].to_string().contains("switched off"), "{refusal}");
    browser.click(&format!("{ROW} .switch"));
    browser.text_with(ROW, "Switch off");
    assert!(works(&log_in()));
}

#[test]
fn a_token_that_was_set_is_asked_for_beside_the_button_on_a_phone() {
    let site = Site::new();
    let shop = site.start(&[SESAME]);
    let mut browser = open(&shop.url);
    browser.resize(390, 600);
    // So that the browser keeps no margin of its own below the button.
    browser.evaluate("document.documentElement.style.scrollPadding = 0");
    let (clear, row_message) = (format!("{SHOP_ROW} .clear"), format!("{SHOP_ROW} output"));
    for (button, message) in [
        ("#silent_write button", "#silent_write .message"),
        ("#explain", "#explanation"),
        (&clear, &row_message),
    ] {
        browser.click_at_the_bottom(button);
        let text = browser.text_with(message, "This needs the admin token");
        assert!(text.contains("Type") && text.contains("SHOP_ADMIN_TOKEN"), "{text}");
        assert!(browser.is_in_window(button) && browser.is_in_window(message), "{message}");
        assert!(browser.bounds(message)[1] - browser.bounds(button)[3] < 20.0, "{message}");
    }
    for (typed, state) in [("", "None yet"), ("x", "Wrong")] {
        browser.enter("#token", typed);
        assert!(browser.text_with("#token-state", state).contains("SHOP_ADMIN_TOKEN"));
    }
    browser.click("#scan button");
    browser.text_with("#scan .message", "The admin token is wrong");
    browser.photograph("narrow-token");
    assert!(!browser.text("body").contains("link"));
    browser.enter("#token", "sesame");
    browser.text_when("main", |text| !text.contains("admin token"));
}

#[test]
fn a_drill_that_is_cut_short_says_so_and_leaves_the_last_result() {
    const HIDE: &str = "ALTER TABLE shops RENAME TO hidden";
    const RESTORE: &str = "ALTER TABLE hidden RENAME TO shops";
    let site = Site::new();
    let shop = site.start(&[SESAME, DEFAULT_AUDIT]);
    let mut browser = open(&format!("{}/#token=sesame", shop.url));
    let calls = |shop: &Shop| shop.get("/status")["drill_calls"].as_u64().unwrap();
    browser.click("#stampede button");
    let result = figures(&mut browser, "stampede");

    // In the middle of one drill, and before the others.
    let before = calls(&shop);
    browser.click("#mass_expiry button");
    wait_for("the drill", || calls(&shop) > before);
    execute(site.folder.path(), HIDE);
    for drill in ["mass_expiry", "scan", "stampede", "silent_write"] {
        if drill != "mass_expiry" {
            browser.click(&format!("#{drill} button"));
        }
        let expected = "The database failed, so this drill has no result.";
        browser.text_with(&format!("#{drill} .message"), expected);
    }
    assert_eq!(browser.text("#mass_expiry .summary"), "");
    assert_eq!(figures(&mut browser, "stampede"), result);
    execute(site.folder.path(), RESTORE);

    // The shop is killed between the halves, while the page's second request is held back.
    browser.evaluate(
        "const send = fetch; fetch = async (path, options) => {
            if (options.body?.includes('true')) await new Promise((it) => window.release = it);
            return send(path, options);
        }",
    );
    browser.click("#stampede button");
    browser.text_with("#stampede .message", "Running with single flight");
    assert_eq!(browser.text("#stampede .with strong"), "–");
    drop(shop);
    browser.evaluate("release()");
    let told = browser.text_with("#stampede .message", "The shop did not answer");
    assert!(told.contains("cut short. The figures are from the run before"), "{told}");
    let _shop = site.start(&[SESAME]);
    browser.text_with("#notice", "The shop has restarted");
    browser.text_with("#token-state", "Accepted");
    assert_eq!(browser.text("#stampede .message"), told);
    assert_eq!(figures(&mut browser, "stampede"), result);
    browser.photograph("cut-short");
}

#[test]
fn a_lookup_outlasts_its_explanation_and_drills_are_no_traffic() {
    let site = Site::new();
    let shop = site.start(&[]);
    let mut browser = open(&link(&shop));
    browser.enter("#shop-id", "300");
    let answer = browser.text_with("#shop", "a miss");
    browser.text_with("#explanation", "cache:shop:300");
    browser.ask("#explanation", "it.textContent = ''");
    browser.click("#explain");
    browser.text_with("#explanation", "cache:shop:300");
    assert_eq!(browser.text("#shop"), answer);
    browser.ask("#shop-id", "it.value = 301");
    browser.click("#explain");
    browser.text_with("#explanation", "cache:shop:301");
    assert_eq!(browser.text("#shop"), "", "it was about another shop");

    browser.click("#stampede button");
    figures(&mut browser, "stampede");
    for _ in 1..40 {
        shop.get("/shops/1/open");
    }
    browser.text_when("#requests", |text| text == "40 requests");
    assert_eq!(browser.text("#queries"), "2 database queries");
    assert!(shop.send_as("", "GET /metrics", "").1.contains("shop_requests_total 40\n"));
}
