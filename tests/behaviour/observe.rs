//! What `observe` says of each way to answer a call.

use std::collections::HashMap;
use std::time::Duration;

use seawall::Status::{self, Bypassed, Coalesced, Hit, Loaded, Refused, Stale};
use seawall::{bypass, cached, cached_batch, observe, refresh, transaction, untracked};
use tokio::time::sleep;

use crate::support::{Db, DbError, Row, begin, ms, row, secs};
use crate::world::World;

suite! { everywhere:
    a_load_and_a_hit_tell_their_age_and_what_is_left,
    each_other_answer_has_its_status,
    it_sees_direct_calls_through_other_contexts,
    a_batch_gives_one_for_each_key,
    a_fenced_value_is_not_called_fresh,
}

suite! { shared:
    a_record_has_no_age_and_a_wait_for_its_process_is_coalesced,
}

#[cached(
    name = "observed", ttl = "1h", jitter = "0s", max_stale = "1h", valid_if = id > 0, skip(db), handle = cache,
    max_wait = "10s", breaker(min_calls = 5), fallback = |_| Ok(None),
)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn statuses(calls: impl Future) -> Vec<Status> {
    observe(calls).await.1.into_iter().map(|it| it.status).collect()
}

async fn a_load_and_a_hit_tell_their_age_and_what_is_left(world: &World, db: &Db) {
    let calls = async {
        get(db.clone(), 1).await.unwrap();
        sleep(ms(200)).await;
        get(db.clone(), 1).await
    };
    let (output, seen) = observe(calls).await;
    let [load, hit] = &seen[..] else { panic!("{seen:?}") };
    assert_eq!(
        (output, &*hit.cache, load.status, hit.status),
        (row("old"), "observed", Loaded, Hit)
    );
    assert!(load.age.unwrap() < secs(10) && load.fresh_for > secs(3590));
    assert!((secs(3590)..=secs(3600) - ms(199)).contains(&hit.fresh_for));
    assert_eq!(
        hit.age.map(|age| (ms(200)..secs(10)).contains(&age)),
        world.has_copies.then_some(true)
    );
}

async fn each_other_answer_has_its_status(_: &World, db: &Db) {
    let gate = db.gate();
    let loader = begin(get(db.clone(), 1)).await;
    db.reaches(1).await;
    let waiter = begin(statuses(get(db.clone(), 1))).await;
    drop(gate);
    assert_eq!((loader.await.unwrap(), waiter.await.unwrap()), (row("old"), vec![Coalesced]));

    cache().expire(&1).await.unwrap();
    db.fail(Some(DbError::Down));
    let calls = async {
        for id in [0, 1, 2, 3, 4, 5, 1] {
            let _ = get(db.clone(), id).await;
        }
    };
    let seen = observe(calls).await.1;
    assert!(seen.iter().all(|it| it.fresh_for == Duration::ZERO));
    let seen: Vec<_> = seen.iter().map(|it| it.status).collect();
    assert_eq!(seen, [Hit, Stale, Loaded, Loaded, Loaded, Refused, Stale]);
    seawall::cache("observed").unwrap().set_enabled(false);
    assert_eq!(statuses(get(db.clone(), 1)).await, [Bypassed]);
}

async fn it_sees_direct_calls_through_other_contexts(_: &World, db: &Db) {
    #[cached(name = "observe.page", strategy = "logical_expire", ttl = "1h", skip(db), handle = pages)]
    async fn page(db: &Db, id: u64) -> usize {
        get(db.clone(), id).await.unwrap();
        statuses(get(db.clone(), id)).await.len()
    }
    let calls = async {
        assert_eq!(page(db, 1).await, 1);
        assert_eq!(refresh(statuses(untracked(get(db.clone(), 1)))).await, [Loaded]);
        assert_eq!(statuses(bypass(page(db, 1))).await, [Bypassed]);
        transaction(async { (get(db.clone(), 1).await, get(db.clone(), 2).await) })
            .await
            .0
            .unwrap();
        tokio::spawn(get(db.clone(), 1)).await.unwrap().unwrap();
        cache().peek(&1).await;
        page(db, 3).await;
        pages().expire(&3).await.unwrap();
        page(db, 3).await;
    };
    assert_eq!(
        statuses(calls).await,
        [Loaded, Loaded, Bypassed, Bypassed, Bypassed, Loaded, Stale]
    );
}

async fn a_batch_gives_one_for_each_key(_: &World, db: &Db) {
    #[cached_batch(cache, keys = ids, skip(db))]
    async fn many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
        db.read_many(ids).await
    }
    get(db.clone(), 1).await.unwrap();
    assert_eq!(statuses(many(db, &[2, 1, 404, 0, 2, 0])).await, [Hit, Hit, Loaded, Loaded]);
}

async fn a_fenced_value_is_not_called_fresh(_: &World, db: &Db) {
    let gate = db.gate();
    let loader = begin(observe(get(db.clone(), 1))).await;
    db.reaches(1).await;
    cache().invalidate(&1).await.unwrap();
    drop(gate);
    let seen = loader.await.unwrap().1;
    assert_eq!((seen[0].status, seen[0].fresh_for, seen[0].age), (Loaded, Duration::ZERO, None));
}

async fn a_record_has_no_age_and_a_wait_for_its_process_is_coalesced(world: &World, db: &Db) {
    let (peer, gate) = (world.peer().await, db.gate());
    let loader = begin(peer.run(get(db.clone(), 1))).await;
    db.reaches(1).await;
    let waiter = begin(statuses(get(db.clone(), 1))).await;
    sleep(ms(500)).await;
    drop(gate);
    assert_eq!((loader.await.unwrap(), waiter.await.unwrap()), (row("old"), vec![Coalesced]));
    let seen = observe(get(db.clone(), 1)).await.1;
    assert_eq!((seen[0].status, seen[0].age, seen[0].fresh_for > secs(3590)), (Hit, None, true));
}
