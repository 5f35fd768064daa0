//! `#[cached_batch]`.

use std::collections::HashMap;

use futures_util::future::join_all;
use seawall::{Refusal, cached, cached_batch};

use crate::support::{Db, DbError, Row, begin, crowd, row, until};
use crate::world::World;

suite! { everywhere:
    a_batch_loads_only_what_is_missing_or_stale,
    a_batch_stores_its_own_keys_before_it_waits,
    a_batch_takes_over_from_a_cancelled_one,
    an_error_fails_the_batch_and_its_waiters,
    an_invalidation_fences_one_key_of_a_batch,
    overlapping_calls_load_each_key_once,
    a_refused_batch_gets_its_fallback,
}

type Rows = Result<HashMap<u64, String>, DbError>;

#[cached(name = "batches.get", strategy = "logical_expire", ttl = "1h", valid_if = id != 666, skip(db), handle = cache)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cached_batch(cache, keys = ids, skip(db))]
async fn get_many(db: Db, ids: Vec<u64>) -> Rows {
    db.read_many(&ids).await
}

fn old(ids: impl IntoIterator<Item = u64>) -> Rows {
    Ok(ids.into_iter().map(|id| (id, "old".to_owned())).collect())
}

async fn a_batch_loads_only_what_is_missing_or_stale(_: &World, db: &Db) {
    assert_eq!(get_many(db.clone(), vec![]).await, old([]));
    assert_eq!(get_many(db.clone(), (0..90).collect()).await, old(0..90));
    assert_eq!(get_many(db.clone(), (0..100).collect()).await, old(0..100));
    cache().expire(&5).await.unwrap();
    for _ in 0..2 {
        assert_eq!(get_many(db.clone(), vec![404, 5, 404, 666, 6]).await, old([5, 6]));
    }
    assert_eq!((get(db.clone(), 95).await, get(db.clone(), 404).await), (row("old"), Ok(None)));
    assert_eq!(db.log(), [(0..90).collect(), (90..100).collect(), vec![404, 5]]);
}

async fn a_batch_stores_its_own_keys_before_it_waits(_: &World, db: &Db) {
    let gate = db.gate();
    let single = begin(get(db.clone(), 1)).await;
    db.reaches(1).await;
    gate.pass_later_ones();
    let batch = begin(get_many(db.clone(), vec![1, 2, 3])).await;
    until(async || cache().peek(&3).await.is_some()).await;
    assert!(!batch.is_finished());
    drop(gate);
    assert_eq!((batch.await.unwrap(), single.await.unwrap()), (old(1..4), row("old")));
    assert_eq!(db.log(), [vec![1], vec![2, 3]]);
}

async fn a_batch_takes_over_from_a_cancelled_one(_: &World, db: &Db) {
    let gate = db.gate();
    let first = begin(get_many(db.clone(), (0..10).collect())).await;
    db.reaches(1).await;
    gate.pass_later_ones();
    let second = begin(get_many(db.clone(), (5..15).collect())).await;
    db.reaches(2).await;
    first.abort();
    assert_eq!(second.await.unwrap(), old(5..15));
    let mut taken_over = db.log()[2..].concat();
    taken_over.sort();
    assert_eq!(taken_over, [5, 6, 7, 8, 9]);
}

async fn an_error_fails_the_batch_and_its_waiters(_: &World, db: &Db) {
    db.fail(Some(DbError::Down));
    let gate = db.gate();
    let batch = begin(get_many(db.clone(), vec![1, 2])).await;
    db.reaches(1).await;
    let single = begin(get(db.clone(), 2)).await;
    drop(gate);
    assert_eq!(batch.await.unwrap(), Err(DbError::Down));
    assert_eq!((single.await.unwrap(), db.queries()), (Err(DbError::Down), 1));
    db.fail(None);
    assert_eq!(get_many(db.clone(), vec![1, 2]).await, old([1, 2]));
}

async fn an_invalidation_fences_one_key_of_a_batch(_: &World, db: &Db) {
    let gate = db.gate();
    let batch = begin(get_many(db.clone(), vec![1, 2])).await;
    db.reaches(1).await;
    cache().invalidate(&1).await.unwrap();
    drop(gate);
    batch.await.unwrap().unwrap();
    assert_eq!((cache().peek(&1).await, cache().peek(&2).await), (None, Some(Some("old".into()))));
}

async fn overlapping_calls_load_each_key_once(world: &World, db: &Db) {
    let peers = join_all((0..if world.is_shared { 3 } else { 1 }).map(|_| world.peer())).await;
    let peer = |index: u64| &peers[index as usize % peers.len()];
    let ids = |index: u64| (0..40).map(move |step| (index * 7 + step * (1 + index % 2 * 98)) % 100);
    let gate = db.gate();
    let singles = crowd(20, |index| peer(index).run(get(db.clone(), index * 5))).await;
    let batches = crowd(30, |it| peer(it).run(get_many(db.clone(), ids(it).collect()))).await;
    db.reaches(2).await;
    drop(gate);
    assert_eq!(singles.await.unwrap(), vec![row("old"); 20]);
    assert_eq!(batches.await.unwrap(), (0..30).map(|index| old(ids(index))).collect::<Vec<_>>());
    let mut loaded = db.log().concat();
    loaded.sort();
    assert_eq!(loaded, (0..100).collect::<Vec<_>>());
}

async fn a_refused_batch_gets_its_fallback(_: &World, db: &Db) {
    #[cached(name = "batches.get.2", ttl = "1h", breaker(min_calls = 1), fallback = |_| Ok(None), skip(db), handle = cache)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cached_batch(cache, keys = ids, skip(db), fallback = |why| Err(DbError::Refused(why)))]
    async fn get_many(db: &Db, ids: &[u64]) -> Rows {
        db.read_many(ids).await
    }
    db.fail(Some(DbError::Down));
    assert_eq!(get_many(db, &[1, 2]).await, Err(DbError::Down));
    assert_eq!(get_many(db, &[1, 2]).await, Err(DbError::Refused(Refusal::BreakerOpen)));
    assert_eq!((get(db, 1).await, db.queries()), (Ok(None), 1));
}
