//! The same policies without a macro, and caches by name.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use seawall::{Bloom, Breaker, Builder, Cache, Refusal, Strategy};

use crate::support::{Db, DbError, Row, begin, crowd, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    a_built_cache_coalesces_reloads_and_batches,
    a_built_cache_has_the_defences,
    a_built_cache_refreshes_ahead_until_it_is_dropped,
    a_cache_that_is_switched_off_still_invalidates,
}

type Rows = Cache<u64, Option<String>>;

fn builder() -> Builder<u64, Option<String>> {
    Cache::builder("rows").ttl(secs(3600))
}

async fn get(cache: Rows, db: Db, id: u64) -> Row {
    cache.get_or_load(&id, move || async move { db.read(id).await }).await
}

async fn a_built_cache_coalesces_reloads_and_batches(_: &World, db: &Db) {
    let cache = builder().strategy(Strategy::LogicalExpire).tags(|id| [*id]).build().unwrap();
    let get = |id| get(cache.clone(), db.clone(), id);
    let gate = db.gate();
    let callers = crowd(100, |_| get(1)).await;
    drop(gate);
    assert_eq!((callers.await.unwrap(), db.queries()), (vec![row("old"); 100], 1));

    db.set(1, "new");
    cache.expire(&1).await.unwrap();
    assert_eq!(get(1).await, row("old"));
    until(async || get(1).await == row("new")).await;
    db.set(1, "newer");
    cache.expire(&1).await.unwrap();
    assert_eq!(cache.get_or_load_scoped(&1, || db.read(1)).await, row("newer"));

    seawall::invalidate_tag(1).await.unwrap();
    let rows = cache.get_many_or_load(&[1, 2, 404], |ids| async move { db.read_many(&ids).await });
    assert_eq!((rows.await.unwrap().len(), db.log().pop()), (2, Some(vec![1, 2, 404])));
    assert_eq!((get(404).await, cache.stats().absence_hits), (Ok(None), 1));
}

async fn a_built_cache_has_the_defences(_: &World, db: &Db) {
    let cache = builder()
        .valid_if(|id| *id != 7)
        .bloom(Bloom::new(1_000, 0.001))
        .max_loads(1)
        .max_wait(ms(300))
        .breaker(Breaker::default().min_calls(3))
        .failure_if(|error: &DbError| *error != DbError::NotFound)
        .clone_errors::<DbError>()
        .fallback_error(|_, refusal| DbError::Refused(refusal))
        .build()
        .unwrap();
    let get = |id| get(cache.clone(), db.clone(), id);
    cache.rebuild_bloom(|| stream::iter(0..100).map(Ok::<_, Infallible>)).await.unwrap();
    assert_eq!((get(7).await, get(404).await, db.queries()), (Ok(None), Ok(None), 0));

    db.fail(Some(DbError::NotFound));
    assert_eq!([get(1).await, get(1).await], [Err(DbError::NotFound), Err(DbError::NotFound)]);
    db.fail(Some(DbError::Down));
    let gate = db.gate();
    let loader = begin(get(2)).await;
    db.reaches(3).await;
    assert_eq!(get(3).await, Err(DbError::Refused(Refusal::Overloaded)));
    let waiter = begin(get(2)).await;
    drop(gate);
    assert_eq!([loader.await.unwrap(), waiter.await.unwrap()], [const { Err(DbError::Down) }; 2]);
    assert_eq!(get(4).await, Err(DbError::Refused(Refusal::BreakerOpen)));
}

async fn a_built_cache_refreshes_ahead_until_it_is_dropped(_: &World, db: &Db) {
    let cache = builder().strategy(Strategy::RefreshAhead).ttl(ms(300)).build().unwrap();
    get(cache.clone(), db.clone(), 1).await.unwrap();
    db.reaches(2).await;
    drop(cache);
    tokio::time::sleep(ms(600)).await;
    assert_eq!(db.queries(), 2);
}

async fn a_cache_that_is_switched_off_still_invalidates(world: &World, db: &Db) {
    let (cache, peer) = (builder().build().unwrap(), world.peer().await);
    let peers_cache = peer.enter(|| builder().build().unwrap());
    let named = seawall::cache("rows").unwrap();
    get(cache.clone(), db.clone(), 1).await.unwrap();
    named.set_enabled(false);
    db.set(1, "new");
    for queries in [2, 3] {
        assert_eq!((get(cache.clone(), db.clone(), 1).await, db.queries()), (row("new"), queries));
    }
    named.invalidate("1").await.unwrap();
    assert_eq!(peer.run(get(peers_cache, db.clone(), 1)).await, row("new"));
    named.set_enabled(true);
    get(cache.clone(), db.clone(), 1).await.unwrap();
    assert_eq!(cache.peek(&1).await, Some(Some("new".into())));
}
