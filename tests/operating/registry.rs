//! Caches by name.

use seawall::testing::isolate;
use seawall::{Error, Strategy, cached};
use tokio::time::advance;

use crate::support::{Db, Row, row, secs};

#[allow(dead_code)]
#[cached(name = "never.called", strategy = "pass_through", ttl = "1h 30m")]
async fn never_called() -> u8 {
    0
}

#[cached(name = "by.name", ttl = "1h", skip(db))]
async fn get(db: &Db, _region: &str, id: u64) -> Row {
    db.read(id).await
}

#[tokio::test]
async fn a_named_cache_is_listed_from_the_start_and_others_from_first_use() {
    #[cached(ttl = "1h")]
    async fn unnamed() -> u8 {
        0
    }
    let _guard = isolate();
    let policy = seawall::cache("never.called").unwrap().policy();
    assert_eq!(
        (policy.strategy, policy.ttl, policy.jitter),
        (Strategy::PassThrough, secs(5400), secs(540))
    );
    let is_listed = || seawall::caches().iter().any(|cache| cache.name().ends_with(".unnamed"));
    assert!(!is_listed());
    unnamed().await;
    assert!(is_listed());
    assert!(matches!(seawall::cache("typo"), Err(Error::UnknownCache(name)) if name == "typo"));
}

#[tokio::test(start_paused = true)]
async fn a_cache_is_operated_without_its_types() {
    let (_guard, db) = (isolate(), Db::new());
    let cache = seawall::cache(" by.name\n").unwrap();
    let read = async || [get(&db, "a:b", 1).await, get(&db, "a", 1).await];
    assert_eq!(read().await, [row("old"), row("old")]);
    db.set(1, "new");
    cache.invalidate_parts(&["a:b", "1"]).await.unwrap();
    assert_eq!(read().await, [row("new"), row("old")]);

    assert!(matches!(cache.set_ttl(secs(0)), Err(Error::ZeroTtl)));
    cache.set_ttl(secs(10)).unwrap();
    cache.clear().await.unwrap();
    assert_eq!(read().await, [row("new"), row("new")]);
    db.set(1, "newer");
    advance(secs(11)).await;
    assert_eq!(read().await, [row("newer"), row("newer")]);
    assert_eq!((cache.stats().loads, cache.policy().ttl), (7, secs(10)));
}

#[tokio::test]
async fn one_name_on_two_functions_fails_init() {
    #[allow(dead_code)]
    #[cached(name = "twice", ttl = "1h")]
    async fn first() {}

    #[allow(dead_code)]
    #[cached(name = "twice", ttl = "1h")]
    async fn second() {}

    let message = seawall::init(seawall::Config::new().mode(seawall::Mode::Memory)).await;
    let message = message.unwrap_err().to_string();
    assert!(["\"twice\"", "first", "second", "registry.rs"].iter().all(|it| message.contains(it)));
}
