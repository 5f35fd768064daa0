//! A function, its handle, its batch and a built cache follow the same options in the same way.

use std::collections::HashMap;
use std::error::Error;

use seawall::{Breaker, BreakerState, Builder, Cache, Refusal, cached, cached_batch};

use crate::support::{Db, DbError, Row, begin, crowd, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    a_handle_has_its_functions_failure_if_and_fallback,
    a_handle_shares_errors_and_obeys_max_wait,
    a_batch_has_its_functions_failure_if,
    a_fallback_sees_its_key_through_the_handle,
    a_call_that_the_fallback_cannot_answer_waits_for_the_breaker,
    another_error_type_still_gets_the_defences,
    none_is_an_absence_under_every_build_method,
}

const DOWN: Row = Err(DbError::Down);
const OPEN: DbError = DbError::Refused(Refusal::BreakerOpen);

#[cached(
    name = "one_policy.get",
    ttl = "1h",
    max_stale = "1h",
    max_wait = "200ms",
    breaker(min_calls = 1, failure_rate = 0.1),
    failure_if = |error| *error != DbError::NotFound,
    fallback = |why| Err(DbError::Refused(why)),
    skip(db),
    handle = cache,
)]
async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached_batch(cache, keys = ids, skip(db))]
async fn get_many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
    db.read_many(ids).await
}

async fn by_handle(cache: &Cache<u64, Option<String>>, db: Db, id: u64) -> Row {
    cache.get_or_load(&id, move || async move { db.read(id).await }).await
}

async fn a_handle_has_its_functions_failure_if_and_fallback(_: &World, db: &Db) {
    let many = async |ids| {
        cache().get_many_or_load(ids, |ids| async move { db.read_many(&ids).await }).await
    };
    db.fail(Some(DbError::NotFound));
    assert_eq!(by_handle(cache(), db.clone(), 1).await, Err(DbError::NotFound));
    assert_eq!(cache().get_or_load_scoped(&1, || db.read(1)).await, Err(DbError::NotFound));
    assert_eq!(many(&[1, 2]).await, Err(DbError::NotFound));
    assert_eq!((cache().stats().breaker, cache().stats().load_failures), (BreakerState::Closed, 0));

    db.fail(Some(DbError::Down));
    assert_eq!(get(db, 1).await, DOWN);
    assert_eq!(by_handle(cache(), db.clone(), 1).await, Err(OPEN));
    assert_eq!(cache().get_or_load_scoped(&1, || db.read(1)).await, Err(OPEN));
    assert_eq!((many(&[1, 2]).await, db.queries()), (Err(OPEN), 4));
}

async fn a_handle_shares_errors_and_obeys_max_wait(_: &World, db: &Db) {
    let gate = db.gate();
    db.fail(Some(DbError::NotFound));
    let loader = begin(by_handle(cache(), db.clone(), 1)).await;
    db.reaches(1).await;
    let too_long = Err(DbError::Refused(Refusal::WaitedTooLong));
    assert_eq!(by_handle(cache(), db.clone(), 1).await, too_long);
    let waiters = crowd(5, |_| by_handle(cache(), db.clone(), 1)).await;
    drop(gate);
    assert_eq!(loader.await.unwrap(), Err(DbError::NotFound));
    assert_eq!((waiters.await.unwrap(), db.queries()), (vec![Err(DbError::NotFound); 5], 1));
}

async fn a_batch_has_its_functions_failure_if(_: &World, db: &Db) {
    get(db, 1).await.unwrap();
    cache().expire(&1).await.unwrap();
    db.fail(Some(DbError::NotFound));
    assert_eq!(get_many(db, &[1, 2]).await, Err(DbError::NotFound));
    assert_eq!((cache().stats().breaker, cache().stats().load_failures), (BreakerState::Closed, 0));
    db.fail(Some(DbError::Down));
    assert_eq!(get(db, 1).await, DOWN, "the answer removed the stale value");
}

async fn a_fallback_sees_its_key_through_the_handle(_: &World, db: &Db) {
    #[cached(
        name = "one_policy.get.2",
        ttl = "1h",
        breaker(min_calls = 1),
        fallback = |_| Ok(Some(format!("{city} {id}"))),
        skip(db),
        handle = cache,
    )]
    async fn get(db: &Db, city: &str, id: u64) -> Row {
        db.read(id).await
    }
    db.fail(Some(DbError::Down));
    assert_eq!(get(db, "Bern", 1).await, DOWN);
    assert_eq!(cache().get_or_load_scoped(&("Oslo", 2), || db.read(2)).await, row("Oslo 2"));
    let keys = [("Rome".to_owned(), 3)];
    let many = cache().get_many_or_load(&keys, |_| async { Err(DbError::Down) }).await;
    assert_eq!((many, db.queries()), (Ok([(keys[0].clone(), "Rome 3".into())].into()), 1));
}

async fn a_call_that_the_fallback_cannot_answer_waits_for_the_breaker(_: &World, db: &Db) {
    #[cached(
        name = "one_policy.get.3",
        ttl = "1h",
        breaker(min_calls = 1, open_for = "1s"),
        fallback = |_| Ok(Some(db.queries().to_string())),
        skip(db),
        handle = cache,
    )]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    db.fail(Some(DbError::Down));
    assert_eq!([get(db, 1).await, get(db, 1).await], [DOWN, row("1")]);
    db.fail(None);
    let gate = db.gate();
    let callers = crowd(20, |id| by_handle(cache(), db.clone(), id)).await;
    db.reaches(2).await;
    assert_eq!((cache().stats().breaker, db.queries()), (BreakerState::HalfOpen, 2), "one probe");
    drop(gate);
    assert_eq!((callers.await.unwrap(), db.queries()), (vec![row("old"); 20], 21));
}

fn builder(name: &str) -> Builder<u64, Option<String>> {
    Cache::builder(name).ttl(secs(3600))
}

async fn another_error_type_still_gets_the_defences(_: &World, db: &Db) {
    let breaker = Breaker::default().min_calls(2).open_for(secs(1));
    let cache = builder("rows").max_stale(secs(60)).max_wait(ms(50)).breaker(breaker);
    let cache = cache.fallback_error(|_, _| "another type").build().unwrap();
    let get = |id| {
        let (cache, db) = (cache.clone(), db.clone());
        async move { by_handle(&cache, db, id).await }
    };
    get(1).await.unwrap();
    cache.expire(&1).await.unwrap();
    db.fail(Some(DbError::Down));
    let gate = db.gate();
    let loader = begin(get(1)).await;
    db.reaches(2).await;
    assert_eq!(get(1).await, row("old"), "`max_wait` ends in the stale value");
    drop(gate);
    assert_eq!((loader.await.unwrap(), get(1).await), (row("old"), row("old")));

    let boxed = async || Err::<_, Box<dyn Error + Send + Sync>>("it was loaded".into());
    let refused = cache.get_or_load_scoped(&2, boxed).await.unwrap_err();
    assert_eq!(refused.downcast_ref(), Some(&Refusal::BreakerOpen));

    db.fail(None);
    let waiter = begin(get(3)).await;
    until(async || {
        let queries = db.queries();
        let is_open = cache.stats().breaker == BreakerState::Open;
        assert!(queries == 2 || !is_open, "it loaded while the breaker was open");
        !is_open
    })
    .await;
    assert_eq!(waiter.await.unwrap(), row("old"));
}

async fn none_is_an_absence_under_every_build_method(_: &World, db: &Db) {
    struct Text;

    impl seawall::Codec<Option<String>> for Text {
        fn encode(value: &Option<String>) -> Result<Vec<u8>, seawall::CodecError> {
            Ok(value.clone().unwrap_or_default().into_bytes())
        }

        fn decode(bytes: &[u8]) -> Result<Option<String>, seawall::CodecError> {
            Ok((!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes).into_owned()))
        }
    }
    let builder = |name| builder(name).null_ttl(secs(0));
    for cache in
        [builder("a").build(), builder("b").build_local(), builder("c").build_with::<Text>()]
    {
        let (cache, before) = (cache.unwrap(), db.queries());
        for id in [1, 404, 1, 404] {
            assert_eq!(by_handle(&cache, db.clone(), id).await.unwrap().is_some(), id == 1);
        }
        assert_eq!(db.log()[before..].concat(), [1, 404, 404], "{}", cache.name());
    }
}
