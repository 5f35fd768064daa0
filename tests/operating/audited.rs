//! `isolate().audited()`, as a service's own tests use it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use seawall::testing::isolate;
use seawall::{Cache, cached, cached_batch, invalidates};
use serde::Serialize;
use tokio::time::{Instant, advance, sleep};

use crate::support::{Db, DbError, Row, begin, ms, row, secs};

#[cached(name = "strict", ttl = "1h", tags = [format!("row:{id}")], skip(db), handle = cache)]
async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

async fn panic_of<T>(call: impl Future<Output = T>) -> String {
    *AssertUnwindSafe(call).catch_unwind().await.err().expect("no panic").downcast().unwrap()
}

#[tokio::test]
async fn planted_mistakes_panic_with_the_function_the_key_and_what_differs() {
    #[cached(name = "strict.pair", ttl = "1h", skip(db), handle = pairs)]
    async fn pair(db: &Db, shop: u64, item: u64) -> Row {
        db.read(shop * 10 + item).await
    }
    #[invalidates(pairs, key = (item, shop))]
    async fn with_swapped_key(db: &Db, shop: u64, item: u64) {
        db.set(shop * 10 + item, "new");
    }
    #[invalidates(tags = [format!("rows:{id}")])]
    async fn with_typo(db: &Db, id: u64) {
        db.set(id, "new");
    }
    #[cached(ttl = "1h", skip(tenant))]
    async fn without_tenant(tenant: &str, id: u64) -> String {
        format!("{tenant}'s {id}")
    }
    let (_guard, db) = (isolate().audited(), Db::new());
    for _ in 0..2 {
        let _ = (
            get(&db, 1).await,
            get(&db, 2).await,
            pair(&db, 3, 4).await,
            without_tenant("a", 5).await,
        );
    }
    db.set(1, "new");
    with_typo(&db, 2).await;
    with_swapped_key(&db, 3, 4).await;
    let messages = tokio::join!(
        panic_of(get(&db, 1)),
        panic_of(get(&db, 2)),
        panic_of(pair(&db, 3, 4)),
        panic_of(without_tenant("b", 5)),
    );
    let changed = r#"value: cached "old", but now "new""#;
    for (message, parts) in [
        (messages.0, ["get` served", "key `1`", changed]),
        (messages.1, ["get` served", "key `2`", "dependencies: tag "]),
        (messages.2, ["pair` served", "key `3:4`", changed]),
        (messages.3, ["::without_tenant`", "key `5`", r#"cached "a's 5", but now "b's 5""#]),
    ] {
        assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not in {message}");
    }
    assert_eq!(get(&db, 1).await, row("new"), "it is mended too");
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_caller_panics_at_its_first_wrong_hit() {
    #[cached_batch(cache, keys = ids, skip(db))]
    async fn many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
        db.read_many(ids).await
    }
    #[cached(strategy = "logical_expire", ttl = "1h", skip(db))]
    async fn logical(db: Db) -> Row {
        db.read(1).await
    }
    #[cached(strategy = "refresh_ahead", ttl = "1h", skip(db))]
    async fn ahead(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(ttl = "1h", skip(conn))]
    async fn by_mutable_borrow(conn: &mut Db, name: String) -> Row {
        drop(name);
        conn.read(1).await
    }
    let (_guard, db) = (isolate().audited(), Db::new());
    let handle = Cache::local().ttl(secs(3600)).build().unwrap();
    let call = async |kind| match kind {
        0 => many(&db, &[1, 2]).await.map(|_| None),
        1 => logical(db.clone()).await,
        2 => ahead(&db).await,
        3 => by_mutable_borrow(&mut db.clone(), String::new()).await,
        _ => {
            let db = db.clone();
            handle.get_or_load(&(), async move || db.read(1).await).await
        }
    };
    let kinds = || 0..5;
    futures_util::future::try_join_all(kinds().map(call)).await.unwrap();
    db.set(1, "new");
    for message in futures_util::future::join_all(kinds().map(|kind| panic_of(call(kind)))).await {
        assert!(message.contains(r#"cached "old", but now "new""#), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn values_are_compared_by_partial_eq_or_else_by_serde() {
    #[derive(Clone, PartialEq)]
    struct OnlyEq(Option<String>);
    #[derive(Clone, Serialize)]
    struct OnlySerde {
        names: Vec<Option<String>>,
        sizes: HashMap<u8, u8>,
    }
    #[cached(ttl = "1h", local_only, skip(db))]
    async fn only_eq(db: &Db) -> OnlyEq {
        OnlyEq(db.read(1).await.unwrap())
    }
    #[cached(ttl = "1h", local_only, skip(db))]
    async fn only_serde(db: &Db) -> OnlySerde {
        OnlySerde {
            names: vec![None, db.read(1).await.unwrap()],
            sizes: (0..50).map(|it| (it, it)).collect(),
        }
    }
    #[cached(ttl = "1h", local_only)]
    async fn not_a_number() -> f64 {
        f64::NAN
    }
    let (_guard, db) = (isolate().audited(), Db::new());
    let built = Cache::local().ttl(secs(3600)).comparable().build().unwrap();
    let of_builder = || {
        built.get_or_load(&(), {
            let db = db.clone();
            async move || db.read(1).await.map(OnlyEq)
        })
    };
    for _ in 0..2 {
        let _ =
            (only_eq(&db).await, only_serde(&db).await, not_a_number().await, of_builder().await);
    }
    db.set(1, "new");
    let (by_eq, by_serde, by_builder) =
        tokio::join!(panic_of(only_eq(&db)), panic_of(only_serde(&db)), panic_of(of_builder()));
    assert!(by_eq.contains("the values differ") && by_builder.contains("the values differ"));
    assert!(by_serde.contains(r#"value.names[1]: cached "old", but now "new""#), "{by_serde}");
}

#[tokio::test(start_paused = true)]
async fn clocks_random_numbers_and_late_invalidations_fail_no_test() {
    #[cached(name = "strict.coin", ttl = "1h", skip(random))]
    async fn coin(random: &mut fastrand::Rng) -> bool {
        random.bool()
    }
    #[cached(name = "strict.seconds", ttl = "1h", skip(began))]
    async fn seconds(began: Instant) -> u64 {
        began.elapsed().as_secs()
    }
    #[invalidates(cache, key = id)]
    async fn slow_write(db: Db, id: u64) {
        db.set(id, "new");
        sleep(secs(30)).await;
    }
    let (_guard, db) = (isolate().audited(), Db::new());
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    let counter = Cache::local().ttl(secs(3600)).build().unwrap();
    for count in 0..200_u64 {
        coin(&mut random).await;
        seconds(began).await;
        counter.get_or_load_scoped(&(), async || Ok::<_, ()>(count)).await.unwrap();
        advance(secs(1)).await;
    }

    let _ = (get(&db, 1).await, get(&db, 2).await);
    let write = begin(slow_write(db.clone(), 1)).await;
    assert_eq!(get(&db, 1).await, row("old"));
    write.await.unwrap();
    db.set(2, "new");
    let by_hand = async {
        sleep(ms(500)).await;
        cache().invalidate(&2).await.unwrap();
    };
    assert_eq!(tokio::join!(get(&db, 2), by_hand).0, row("old"));
    assert_eq!(cache().stats().audited, 2);
}

struct Unique(Db);

#[cached(name = "strict.once", ttl = "1h", skip(db))]
async fn once(db: Unique) -> Row {
    db.0.read(1).await
}

async fn serve_one_wrong_hit() -> Db {
    let db = Db::new();
    once(Unique(db.clone())).await.unwrap();
    db.set(1, "new");
    assert_eq!(once(Unique(db.clone())).await, row("old"));
    db
}

#[tokio::test(start_paused = true)]
async fn a_body_that_runs_only_once_is_confirmed_by_the_next_hit() {
    let _guard = isolate().audited();
    let db = serve_one_wrong_hit().await;
    assert!(panic_of(once(Unique(db))).await.contains(r#"cached "old", but now "new""#));
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "could not be run twice in one call")]
async fn or_else_fails_the_test_at_its_end() {
    let _guard = isolate().audited();
    let db = serve_one_wrong_hit().await;
    db.set(1, "newer");
    assert_eq!(once(Unique(db)).await, row("old"));
    seawall::cache("strict.once").unwrap().clear().await.unwrap();
}
