//! What a person sees on the page, in a real browser.

mod insight;
mod mishaps;

use serde_json::json;
use tempfile::{TempDir, tempdir};
use test_servers::{Server, free_port};

use crate::browser::Browser;
use crate::process::{DEFAULT_AUDIT, MEMORY, Shop, command};

const SHOP_ROW: &str = "[data-name=shop]";

fn link(shop: &Shop) -> String {
    format!("{}/#token={}", shop.url, shop.token)
}

fn open(url: &str) -> Browser {
    let mut browser = Browser::start();
    browser.resize(980, 915);
    browser.go_to(url);
    browser.text_with(SHOP_ROW, "logical_expire");
    browser
}

fn start() -> (Shop, Browser, TempDir) {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    let browser = open(&link(&shop));
    (shop, browser, folder)
}

/// Where shops can be started: on two tiers in a build with Redis, and else in memory.
struct Site {
    folder: TempDir,
    port: u16,
    redis: Option<Server>,
}

impl Site {
    fn new() -> Self {
        let redis = cfg!(feature = "redis").then(Server::start);
        Self { folder: tempdir().unwrap(), port: free_port(), redis }
    }

    fn start(&self, variables: &[(&str, &str)]) -> Shop {
        let url = self.redis.as_ref().map(Server::url).unwrap_or_default();
        // A busy machine must not look like an outage.
        let redis = [("REDIS_URL", &*url), ("SEAWALL_TIMEOUT", "10s")];
        let mut command = command(self.folder.path(), &[&redis, variables].concat());
        Shop::spawn(&mut command, self.port).greeted()
    }
}

/// The leading figures without the defence and with it, once the drill has ended.
fn figures(browser: &mut Browser, drill: &str) -> [u64; 2] {
    browser.text_with(&format!("#{drill} .summary"), "went from");
    ["without", "with"].map(|side| {
        browser.text(&format!("#{drill} .{side} strong")).replace(',', "").parse().unwrap()
    })
}

fn assert_side_by_side(browser: &mut Browser, drill: &str) {
    let [without, with] =
        ["without", "with"].map(|it| browser.bounds(&format!("#{drill} .{it} svg")));
    let width = browser.evaluate("document.documentElement.clientWidth").as_f64().unwrap();
    assert!(without[0] >= 0.0 && without[2] < with[0] && with[2] <= width, "{without:?} {with:?}");
    assert_eq!(without[1], with[1]);
}

#[test]
fn each_drill_keeps_both_results_on_one_scale() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), &[MEMORY[0], DEFAULT_AUDIT]);
    let mut browser = open(&link(&shop));
    browser.photograph("new");
    browser.click_times("#mass_expiry button", 2);
    assert_eq!(browser.text("#mass_expiry .message"), "Running without jitter…");
    browser.click("#scan button");
    browser.text_with("#scan .about", "Another drill is running");
    let [without, with] = figures(&mut browser, "mass_expiry");
    assert!(with < without && browser.text("#mass_expiry .with").contains("peak queries a second"));

    browser.click("#scan button");
    assert!(matches!(figures(&mut browser, "scan"), [5_000, 0..=100]));
    browser.click("#stampede button");
    assert!(matches!(figures(&mut browser, "stampede"), [2..=2_000, 1]));
    let defended = browser.text("#stampede .with");
    assert!(defended.starts_with("With single flight 1 query") && defended.contains("2,000 calls"));

    assert_eq!(figures(&mut browser, "mass_expiry"), [without, with]);
    for drill in ["stampede", "scan", "mass_expiry"] {
        assert_side_by_side(&mut browser, drill);
        let [without, with] = ["without", "with"].map(|side| {
            browser.ask(&format!("#{drill} .{side} path"), "it.getBBox().height").as_f64().unwrap()
        });
        assert!(without == 100.0 && 0.0 < with && with < 100.0, "{drill}: {without} and {with}");
    }
    // The audit is on, and has added no query to those.
    let status = shop.get("/status");
    let caches = status["caches"].as_array().unwrap();
    assert!(
        status["audit_share"] == 0.01 && caches.iter().all(|it| it["audited"] == 0),
        "{status}"
    );

    // Only for the picture. The fourth drill has a quicker test of its own.
    if std::env::var_os("SCREENSHOTS").is_some() {
        browser.resize(980, 965);
        browser.click("#silent_write button");
        figures(&mut browser, "silent_write");
    }
    browser.evaluate("scrollTo(0, 0)");
    browser.photograph("shop");
}

#[test]
fn a_restart_and_a_freeze_show_and_the_token_follows() {
    let (folder, port) = (tempdir().unwrap(), free_port());
    let start = || Shop::spawn(&mut command(folder.path(), MEMORY), port).greeted();
    let shop = start();
    let mut browser = open(&link(&shop));
    browser.reload();
    browser.text_with("#token-state", "Accepted");
    assert_eq!(browser.evaluate("location.hash"), "");
    browser.click("#stampede button");
    figures(&mut browser, "stampede");
    browser.text_with("#caches", "For the drills");

    shop.signal("STOP");
    browser.text_with(
        "#notice",
        "The shop is not answering: it has stopped, or is frozen. The figures",
    );
    browser.ask("#caches", "it.scrollIntoView()");
    assert_eq!(browser.bounds("#notice")[1], 0.0, "it stays in view");
    browser.photograph("frozen");
    browser.enter("#shop-id", "9");
    browser.text_with("#shop", "Asking about shop 9…");
    shop.signal("CONT");
    browser.text_when("#notice", str::is_empty);

    drop(shop);
    let shop = start();
    browser.text_with("#notice", "The shop has restarted");
    for _ in 0..3 {
        shop.get("/shops/1/open");
    }
    browser.text_when("#requests", |text| text == "3 requests");
    assert_eq!(browser.text("#queries"), "1 database query");
    assert!(!browser.text("#caches").contains("For the drills"));
    browser.text_with("#token-state", "Wrong");
    browser.click("#scan button");
    browser.text_with("#scan .message", "The admin token is wrong");
    browser.photograph("restarted");

    browser.go_to(&link(&shop));
    browser.text_with("#token-state", "Accepted");
    assert_eq!(browser.text("#scan .message"), "");
    browser.click("#scan button");
    assert_eq!(figures(&mut browser, "scan")[0], 5_000);
}

#[test]
fn a_missing_token_and_a_wrong_one_are_told_apart() {
    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), MEMORY);
    let mut browser = open(&shop.url);
    browser.text_with("#token-state", "None yet");
    browser.click(&format!("{SHOP_ROW} .clear"));
    browser.text_with(SHOP_ROW, "This needs the admin token");
    browser.enter("#shop-id", "2");
    browser.text_with("#shop", "Shop 2 is");
    browser.text_with("#explanation", "This needs the admin token");
    browser.photograph("no-token");

    let padded = format!(" {} ", shop.token);
    for (typed, state) in
        [("x", "Wrong"), (&padded, "Accepted"), ("茶", "Wrong"), (&link(&shop), "Accepted")]
    {
        browser.enter("#token", typed);
        browser.text_with("#token-state", state);
    }
}

#[test]
fn lookups_count_as_hits_and_are_explained() {
    const NAME: &str = "<script>document.title = 1</script><img src=x>";
    let (shop, mut browser, _folder) = start();
    let count = |label| format!("{SHOP_ROW} [data-label='{label}']");
    assert_eq!([browser.text(&count("Hit ratio")), browser.text(&count("Loads"))], ["–", "200"]);
    for _ in 0..5 {
        browser.click("#lookup button");
    }
    browser.text_when(&count("Hits"), |hits| hits == "5");
    assert_eq!(
        [browser.text(&count("Misses")), browser.text(&count("Hit ratio"))],
        ["0", "100.0%"]
    );

    browser.ask("#shop-id", "it.value = 300");
    browser.click("#explain");
    browser.text_with("#explanation", "local: empty");
    shop.send("PUT /shops/300", &json!({ "name": NAME }).to_string());
    browser.click_times("#lookup button", 2);
    browser.text_with("#shop", &format!("Shop 300 is “{NAME}”: a miss"));
    assert_eq!(browser.evaluate("document.title + document.images.length"), "Seawall shop0");

    for (typed, answer, explanation) in [
        ("abc", "“abc” is not a shop's id", ""),
        (" ", "Enter a shop's id, such as 1.", ""),
        ("-1", "“-1” is not a shop's id", ""),
        ("99999999999999999999", "of up to 18 digits", ""),
        (
            "77,777",
            "There is no shop 77777: the cache knew that",
            "the Bloom filter has never seen",
        ),
        (" 07 ", "Shop 7 is", "cache:shop:7: a call gets the"),
    ] {
        browser.enter("#shop-id", typed);
        browser.text_with("#shop", answer);
        let shown = browser.text_with("#explanation", explanation);
        assert!(
            shown.contains(explanation) && shown.is_empty() == explanation.is_empty(),
            "{shown}"
        );
    }
    browser.ask("#lookup", "it.scrollIntoView()");
    browser.photograph("lookup");
}

#[test]
fn a_cache_that_is_off_says_so_and_shows_no_false_drill() {
    const DRILL_ROW: &str = "[data-name='shop.lab.breakdown.plain']";
    let site = Site::new();
    let shop = site.start(&[]);
    let mut browser = open(&link(&shop));
    browser.click("#stampede button");
    let result = figures(&mut browser, "stampede");
    for row in [SHOP_ROW, DRILL_ROW] {
        browser.text_with(row, "Switch off");
        browser.click_times(&format!("{row} .switch"), 2);
        browser.text_with(row, "Off: every call loads");
    }
    browser.click("#lookup button");
    browser.text_with("#shop", "the cache is off, so the database was asked");
    browser.click("#stampede button");
    browser.text_with("#stampede .message", "shop.lab.breakdown.plain, is switched off");
    browser.photograph("switched-off");
    assert_eq!(figures(&mut browser, "stampede"), result);
    browser.click(&format!("{DRILL_ROW} .switch"));
    browser.text_when("#stampede .message", str::is_empty);
    assert_eq!(figures(&mut browser, "stampede"), result);

    let folder = tempdir().unwrap();
    let shop = Shop::start(folder.path(), &[("SEAWALL_BACKEND", "off")]);
    browser.go_to(&link(&shop));
    browser.text_with("#notice", "Every cache is off");
    browser.click(&format!("{SHOP_ROW} .switch"));
    browser.text_with(SHOP_ROW, "restart without SEAWALL_BACKEND=off");
    browser.click("#scan button");
    browser.text_with("#scan .message", "Every cache is off");
}

#[test]
fn it_works_in_a_narrow_window_from_the_keyboard() {
    let (_shop, mut browser, _folder) = start();
    browser.resize(390, 844);
    let focused = |browser: &mut Browser| browser.ask(":focus-visible", "it.ariaLabel ?? it.id");
    let tab_to = |browser: &mut Browser, label: &str| {
        let is_reached = (0..60).any(|_| {
            browser.press("Tab");
            focused(browser) == label
        });
        assert!(is_reached, "Tab never comes to {label}");
    };
    tab_to(&mut browser, "Run: Stampede (breakdown)");
    browser.press("Enter");
    assert_eq!(figures(&mut browser, "stampede")[1], 1);
    assert_eq!(focused(&mut browser), "Run: Stampede (breakdown)");
    assert_side_by_side(&mut browser, "stampede");
    browser.photograph("narrow-drills");

    tab_to(&mut browser, "explain");
    browser.press("Enter");
    browser.text_with("#explanation", "cache:shop:1");
    browser.photograph("narrow-lookup");
    tab_to(&mut browser, "Switch off shop");
    browser.press("Enter");
    browser.text_with(SHOP_ROW, "Off: every call loads");
    assert_eq!(focused(&mut browser), "Switch on shop");
    browser.photograph("narrow-caches");

    assert_eq!(browser.overflowing_elements(), 0);
    let [name, button] = [".name", ".switch"].map(|it| browser.bounds(&format!("{SHOP_ROW} {it}")));
    assert!(name[1] >= 0.0 && button[3] <= 844.0, "{name:?} {button:?}");
}

#[cfg(feature = "redis")]
#[test]
fn the_warm_up_and_the_loss_of_redis_show() {
    use std::time::Duration;

    let (folder, port, server) = (tempdir().unwrap(), free_port(), test_servers::Server::start());
    let (proxy, mut browser) = (test_servers::Proxy::to(server.port), Browser::start());
    // Some 80 round trips in a row, so the warm-up lasts until the delay is taken away.
    proxy.delay_replies(Duration::from_millis(500));
    let variables = [("REDIS_URL", &*proxy.url()), ("SEAWALL_TIMEOUT", "2s")];
    let shop = Shop::spawn(&mut command(folder.path(), &variables), port);
    test_servers::wait_for("its port", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    browser.go_to(&shop.url);
    browser.text_with("#notice", "warming its caches");
    browser.photograph("warm-up");
    browser.click("#lookup button");
    assert_eq!(browser.text("#requests"), "0 requests");

    proxy.delay_replies(Duration::ZERO);
    let shop = shop.greeted();
    browser.text_with("#shop", "a hit, with no query");
    browser.text_when("#notice", str::is_empty);
    assert_eq!(browser.text("#queries"), "0 database queries");

    proxy.cut();
    browser.text_with("#notice", "Redis is not answering");
    browser.go_to(&link(&shop));
    browser.text_with("#token-state", "Accepted");
    browser.click("#stampede button");
    browser.text_with("#stampede .message", "Redis did not answer, so this drill has no result.");
    proxy.mend();
    browser.text_when("#notice", str::is_empty);
}
