//! Guarantee 12.

use std::collections::HashMap;
use std::future::pending;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use seawall::{cached, cached_batch, invalidate_tag, invalidates, transaction};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::support::{Db, DbError, Row, begin, ms, row, secs, until};
use crate::world::World;

suite! { everywhere:
    a_read_before_the_commit_does_not_outlive_it,
    a_row_that_was_rolled_back_is_stored_nowhere,
    its_loads_see_its_writes_and_store_nothing,
    a_load_inside_waits_for_nobody,
    nothing_is_reloaded_in_the_background,
    it_invalidates_however_it_ends,
    an_inner_transaction_is_part_of_the_outer,
    a_load_around_it_follows_its_calls,
}

#[cached(name = "account", ttl = "1h", max_loads = 1, tags = ["accounts"], skip(db), handle = accounts)]
async fn account(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[invalidates(accounts, key = id)]
async fn update(db: &Db, id: u64, text: &str) -> Row {
    db.set(id, text);
    account(db, id).await
}

async fn a_read_before_the_commit_does_not_outlive_it(_: &World, db: &Db) {
    let mut before = "old";
    for way in ["attribute", "key", "many", "expire", "put", "tag", "clear", "name"] {
        let (uncommitted, reader) = (Db::new(), db.clone());
        transaction(async {
            match way {
                "attribute" => update(&uncommitted, 1, way).await.map(|_| Ok(())).unwrap(),
                "key" => accounts().invalidate(&1).await,
                "many" => accounts().invalidate_many([1, 2, 1]).await,
                "expire" => accounts().expire(&1).await,
                "put" => accounts().put(&1, Some("uncommitted".into())).await,
                "tag" => invalidate_tag("accounts").await,
                "clear" => accounts().clear().await,
                _ => seawall::cache("account").unwrap().invalidate("1").await,
            }
            .unwrap();
            let outside = tokio::spawn(async move { account(&reader, 1).await });
            assert_eq!(outside.await.unwrap(), row(before));
            db.set(1, way);
        })
        .await;
        assert_eq!(account(db, 1).await, row(way));
        accounts().invalidate(&1).await.unwrap();
        before = way;
    }
}

async fn a_row_that_was_rolled_back_is_stored_nowhere(world: &World, db: &Db) {
    #[cached_batch(accounts, keys = ids, skip(db))]
    async fn many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
        db.read_many(ids).await
    }
    let uncommitted = Db::new();
    [1, 2].into_iter().for_each(|id| uncommitted.set(id, "never"));
    let seen =
        transaction(async { (account(&uncommitted, 1).await, many(&uncommitted, &[2]).await) });
    assert_eq!(seen.await, (row("never"), Ok(HashMap::from([(2, "never".into())]))));
    let peer = world.peer().await;
    for id in [1, 2] {
        assert_eq!(
            [peer.run(account(db, id)).await, account(db, id).await],
            [row("old"), row("old")]
        );
    }
}

async fn its_loads_see_its_writes_and_store_nothing(_: &World, db: &Db) {
    account(db, 1).await.unwrap();
    account(db, 2).await.unwrap();
    let uncommitted = Db::new();
    transaction(async {
        assert_eq!((account(&uncommitted, 1).await, uncommitted.queries()), (row("old"), 1));
        assert_eq!(update(&uncommitted, 1, "own").await, row("own"), "from the start of its body");
        assert_eq!((account(&uncommitted, 2).await, uncommitted.queries()), (row("old"), 3));
        assert_eq!(accounts().peek(&2).await, None);
    })
    .await;
    assert_eq!(
        [accounts().peek(&1).await, accounts().peek(&2).await],
        [None, Some(Some("old".into()))]
    );
}

async fn a_load_inside_waits_for_nobody(_: &World, db: &Db) {
    let (gate, shared) = (db.gate(), db.clone());
    let holder = begin(async move { account(&shared, 1).await }).await;
    db.reaches(1).await;
    let own = Db::new();
    for id in [1, 2] {
        own.set(id, "own");
        assert_eq!(transaction(account(&own, id)).await, row("own"));
    }
    drop(gate);
    assert_eq!(holder.await.unwrap(), row("old"));

    let gate = own.gate();
    let shared = own.clone();
    let inside = begin(async move { transaction(account(&shared, 2)).await }).await;
    own.reaches(3).await;
    assert_eq!(account(db, 2).await, row("old"), "and nobody waits for it");
    drop(gate);
    assert_eq!(inside.await.unwrap(), row("own"));
}

async fn nothing_is_reloaded_in_the_background(_: &World, db: &Db) {
    #[cached(name = "transactions.menu", strategy = "refresh_ahead", ttl = "200ms", skip(db), handle = menus)]
    async fn menu(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    menus().put(&1, Some("stale".into())).await.unwrap();
    menus().expire(&1).await.unwrap();
    assert_eq!(
        transaction(async { [menu(db, 1).await, menu(db, 2).await] }).await,
        [row("old"), row("old")]
    );
    sleep(ms(400)).await;
    assert_eq!((db.queries(), menus().peek(&1).await), (2, Some(Some("stale".into()))));
}

async fn it_invalidates_however_it_ends(world: &World, db: &Db) {
    #[invalidates(accounts, key = id)]
    async fn never_ends(id: u64, began: oneshot::Sender<()>) {
        began.send(()).unwrap();
        pending().await
    }
    let is_cached = async |id| accounts().peek(&id).await.is_some();
    for id in 1..=3 {
        account(db, id).await.unwrap();
    }
    let panics = transaction(async {
        accounts().invalidate(&1).await.unwrap();
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(AssertUnwindSafe(panics).catch_unwind().await.is_err());

    let (began, has_begun) = oneshot::channel();
    let task = tokio::spawn(transaction(async {
        accounts().invalidate(&2).await.unwrap();
        never_ends(3, began).await;
    }));
    has_begun.await.unwrap();
    assert!(is_cached(2).await);
    task.abort();
    assert!(task.await.is_err());
    assert_eq!([is_cached(1).await, is_cached(2).await, is_cached(3).await], [false; 3]);

    if world.is_paused {
        until(async || accounts().stats().pending_invalidations == 0).await;
        for id in 1..=3 {
            account(db, id).await.unwrap();
            db.set(id, "late commit");
        }
        sleep(secs(6)).await;
        for id in 1..=3 {
            assert_eq!(account(db, id).await, row("late commit"));
        }
    }
}

async fn an_inner_transaction_is_part_of_the_outer(_: &World, db: &Db) {
    #[invalidates(accounts, key = id, again_after = "300ms")]
    async fn on_a_primary(id: u64) {}
    account(db, 1).await.unwrap();
    transaction(async {
        transaction(on_a_primary(1)).await;
        sleep(ms(400)).await;
        assert!(tokio::spawn(accounts().peek(&1)).await.unwrap().is_some());
    })
    .await;
    assert_eq!(accounts().peek(&1).await, None);
    account(db, 1).await.unwrap();
    until(async || accounts().peek(&1).await.is_none()).await;
}

async fn a_load_around_it_follows_its_calls(_: &World, db: &Db) {
    #[cached(name = "transactions.statement", ttl = "1h", skip(db), handle = statements)]
    async fn statement(db: &Db) -> Row {
        transaction(account(db, 1)).await
    }
    assert_eq!([statement(db).await, statement(db).await], [row("old"), row("old")]);
    assert_eq!(statements().stats().loads, 1);
    update(db, 1, "new").await.unwrap();
    assert_eq!(statement(db).await, row("new"));
}
