//! The page, in a real browser. `SCREENSHOT=file.png` saves a picture of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::browser::Browser;
use crate::process::{MEMORY, Shop};

#[test]
fn a_stampede_makes_one_query_and_a_name_stays_text() {
    const NAME: &str = "<script>document.title = 1</script><img src=x>";
    let folder = tempfile::tempdir().unwrap();
    let (shop, mut browser) = (Shop::start(folder.path(), MEMORY), Browser::start());
    let size = json!({ "width": 900, "height": 700, "deviceScaleFactor": 1, "mobile": false });
    browser.send("Emulation.setDeviceMetricsOverride", size);
    browser.send("Page.navigate", json!({ "url": format!("{}/#token={}", shop.url, shop.token) }));
    browser.text_with("#caches", "logical_expire");

    browser.click("#defended");
    browser.click("[data-drill=stampede]");
    browser.text_with("#result", "queries");
    browser.click("#defended");
    browser.click("[data-drill=mass_expiry]");
    browser.text_with("#result", "20,000 calls made");
    browser.click("[data-drill=stampede]");
    let result = browser.text_with("#result", "calls made");
    assert!(result.contains("defence on: 2,000 calls made 1 query,"), "{result}");
    browser.text_with("#requests", "24,000");
    if let Ok(path) = std::env::var("SCREENSHOT") {
        let picture = browser.send("Page.captureScreenshot", json!({}));
        std::fs::write(path, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap())
            .unwrap();
    }

    shop.send("PUT /shops/1", &json!({ "name": NAME }).to_string());
    browser.click("#lookup button");
    assert_eq!(browser.text_with("#shop", "script"), NAME);
    assert_eq!(browser.evaluate("document.title + document.images.length"), "Seawall shop0");

    browser.evaluate("document.querySelector('#token').value = 'wrong'");
    browser.click("#caches button");
    browser.text_with("#result", "Enter the admin token");
}
