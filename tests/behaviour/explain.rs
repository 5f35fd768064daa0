//! `explain`, and the log of invalidations.

use std::convert::Infallible;

use futures_util::stream;
use seawall::cached;
use serde_json::{Value, json};

use crate::support::{Db, Logs, Row, begin, until};
use crate::world::World;

suite! { everywhere:
    it_shows_each_tier_with_its_tags_and_dependencies,
    it_says_why_a_call_would_load,
    it_shows_a_running_load_and_its_lease,
    it_explains_keys_that_no_tier_holds,
    each_invalidation_is_logged_with_its_cause,
}

suite! { shared:
    it_changes_nothing_and_says_what_it_cannot_check_by_name,
    a_notice_is_logged_as_the_cause,
}

#[cached(name = "explained.row", ttl = "1h", jitter = "0s", max_stale = "1h", valid_if = id > 0, skip(db), handle = rows)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "explained.page", ttl = "forever", tags = [language], skip(db), handle = pages)]
async fn page(db: &Db, language: &str, id: u64) -> Row {
    get(db.clone(), id).await
}

fn as_json(explanation: seawall::Explanation) -> Value {
    serde_json::to_value(explanation).unwrap()
}

/// The tier that a call asks first.
fn first_tier(world: &World) -> &'static str {
    if world.has_copies { "local" } else { "backend" }
}

async fn it_shows_each_tier_with_its_tags_and_dependencies(world: &World, db: &Db) {
    page(db, "en", 1).await.unwrap();
    let shown = as_json(pages().explain(&("en", 1)).await);
    assert_eq!(
        (&shown["served_from"], &shown["tags"]),
        (&json!(first_tier(world)), &json!(["en"]))
    );
    for (tier, is_used) in [("local", world.has_copies), ("backend", world.is_shared)] {
        assert_eq!(shown[tier]["state"], if is_used { "fresh" } else { "unused" });
        let Some(entry) = shown[tier]["entry"].as_object() else { continue };
        let [input] = &entry["dependencies"].as_array().unwrap()[..] else { panic!("{shown}") };
        assert!(
            input["key"].as_str().unwrap().ends_with(":explained.row:1")
                && input["changed"] == false
        );
        assert_eq!(entry["fresh_for_ms"], "forever");
    }
    let by_name = seawall::cache("explained.row").unwrap().explain("1").await;
    let text = by_name.to_string();
    assert!(text.contains(":explained.row:1: a call gets the") && !text.contains("old"), "{text}");
    let left = as_json(by_name)[first_tier(world)]["entry"]["fresh_for_ms"].as_u64().unwrap();
    assert!((3_500_000..=3_600_000).contains(&left));
    let by_parts = seawall::cache("explained.page").unwrap().explain_parts(&["en", "1"]).await;
    assert_eq!(as_json(by_parts)["served_from"], first_tier(world));
}

async fn it_says_why_a_call_would_load(world: &World, db: &Db) {
    let why = async |id| pages().explain(&("en", id)).await.to_string();
    assert!(why(1).await.contains("a call loads, since no tier has an entry"));
    page(db, "en", 1).await.unwrap();
    rows().invalidate(&1).await.unwrap();
    let text = why(1).await;
    assert!(
        text.contains("a call loads") && text.contains("a dependency was invalidated"),
        "{text}"
    );
    assert!(text.contains(":explained.row:1 (changed)"), "{text}");
    page(db, "en", 2).await.unwrap();
    seawall::invalidate_tag("en").await.unwrap();
    assert!(why(2).await.contains("not served (a tag was invalidated)"));
    rows().expire(&2).await.unwrap();
    let shown = as_json(rows().explain(&2).await);
    assert_eq!(
        (&shown[first_tier(world)]["state"], &shown["served_from"]),
        (&json!("stale"), &Value::Null)
    );
}

async fn it_shows_a_running_load_and_its_lease(world: &World, db: &Db) {
    let gate = db.gate();
    let loader = begin(get(db.clone(), 1)).await;
    db.reaches(1).await;
    let shown = as_json(rows().explain(&1).await);
    assert_eq!(shown["loading_here"], true);
    assert_eq!(shown["lease_ms"].as_u64().map(|left| left > 0), world.is_shared.then_some(true));
    if world.is_shared {
        let text = world.peer().await.run(rows().explain(&1)).await.to_string();
        assert!(
            text.contains("waits for the process that holds the lease")
                && text.contains("lease: held for")
        );
    }
    drop(gate);
    loader.await.unwrap().unwrap();
    assert_eq!(
        as_json(rows().explain(&1).await)["lease_ms"].as_u64(),
        world.is_shared.then_some(0)
    );
}

async fn it_explains_keys_that_no_tier_holds(_: &World, _: &Db) {
    #[cached(name = "explain.guarded", ttl = "1h", bloom(capacity = 10), handle = filtered)]
    async fn guarded(id: u64) -> Option<u64> {
        Some(id)
    }
    filtered().rebuild_bloom(stream::empty::<Result<u64, Infallible>>).await.unwrap();
    assert_eq!(
        (guarded(1).await, &as_json(filtered().explain(&1).await)["served_from"]),
        (None, &json!("filter"))
    );
    assert!(rows().explain(&0).await.to_string().contains("`valid_if` rejects"));
    assert!(pages().explain(&("x".repeat(2000), 1)).await.to_string().contains("too long"));
    let named = seawall::cache("explained.page").unwrap();
    assert!(named.explain("en").await.to_string().contains("its keys have 2 parts, not 1"));
    named.set_enabled(false);
    assert!(named.explain(&("en", 1)).await.to_string().contains("switched off"));
}

async fn each_invalidation_is_logged_with_its_cause(_: &World, db: &Db) {
    page(db, "en", 1).await.unwrap();
    page(db, "de", 2).await.unwrap();
    let logs = Logs::capture(tracing::Level::DEBUG);
    rows().invalidate(&1).await.unwrap();
    seawall::invalidate_tag("de").await.unwrap();
    page(db, "en", 1).await.unwrap();
    page(db, "de", 2).await.unwrap();
    rows().clear().await.unwrap();
    for line in [
        r#"invalidated cache="explained.row" key=1 cause=key"#,
        r#"invalidated tag="de" cause=tag"#,
        r#"found invalidated cache="explained.page" key=en:1 cause=dependency"#,
        r#"found invalidated cache="explained.page" key=de:2 cause=tag"#,
        r#"invalidated every key cache="explained.row" cause=key"#,
    ] {
        assert!(logs.count(line) > 0, "{line} in {}", logs.text());
    }
}

async fn it_changes_nothing_and_says_what_it_cannot_check_by_name(world: &World, db: &Db) {
    world.peer().await.run(page(db, "en", 1)).await.unwrap();
    let before = pages().stats();
    assert_eq!(as_json(pages().explain(&("en", 1)).await)["served_from"], "backend");
    let by_name = seawall::cache("explained.page").unwrap().explain(&("en", 1)).await;
    assert!(by_name.to_string().contains("only the handle can check"));
    assert_eq!(pages().stats(), before);
}

async fn a_notice_is_logged_as_the_cause(world: &World, db: &Db) {
    get(db.clone(), 1).await.unwrap();
    let (peer, logs) = (world.peer().await, Logs::capture(tracing::Level::DEBUG));
    peer.run(rows().invalidate(&1)).await.unwrap();
    until(async || logs.count(r#"cache="explained.row" key=1 cause=notice"#) > 0).await;
}
